//! Applies, edits, creates and deletes.

use bytes::Bytes;
use http::Method;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Map, Value, json};

use super::request::{Request, collection_url, decode, object_url};
use crate::{
    cluster::{ApiError, Cause, Cluster},
    object::{Api, Key, Live, is_built_in, json},
};

/// A delete's `propagationPolicy`. It is always sent, because the default for a Job orphans its pods.
#[derive(Clone, Copy, Debug)]
pub enum Propagation {
    Background,
    /// The object stays until its dependents are gone.
    Foreground,
    Orphan,
    /// In the background, and without the grace period that only a kubelet ends.
    Immediate,
}

impl Cluster {
    /// An apply with this `resourceVersion`, which no object has, creates the object or is a conflict.
    pub const IF_ABSENT: &str = "1";

    /// A forced server-side apply. A `resourceVersion` in the body is a precondition.
    pub async fn apply(&self, api: &Api, key: &Key, body: &Value) -> Result<Value, ApiError> {
        self.check_dry_run(api)?;
        let is_creation = body["metadata"]["resourceVersion"] == Self::IF_ABSENT;
        // An aggregated server may patch only what exists, as OpenShift's does with roles and Projects.
        let may_need_post = is_creation && !is_built_in(api.kind.group());
        match self.apply_at(api, object_url(api, key), body).await {
            Err(error) if may_need_post && error.may_mean_apply_cannot_create() => {
                let mut body = body.clone();
                json::remove(&mut body, "/metadata", &["resourceVersion"]);
                self.create(api, key.namespace(), &body).await
            }
            result => result,
        }
    }

    pub async fn apply_status(
        &self,
        api: &Api,
        key: &Key,
        body: &Value,
    ) -> Result<Value, ApiError> {
        self.apply_at(api, object_url(api, key) + "/status", body)
            .await
    }

    /// A webhook may quote the Secret that it refuses, so every write of one masks its values.
    fn masking(&self, api: &Api, object: &Value) -> Self {
        match api.kind.as_str() {
            "Secret" => self.redacting(object),
            _ => self.clone(),
        }
    }

    async fn apply_at(&self, api: &Api, url: String, body: &Value) -> Result<Value, ApiError> {
        // The schema of a built-in kind refuses unknown fields at any level. `Strict` would only parse
        // the body a second time to find repeated keys, which a serialized `Value` cannot have.
        let validation = match is_built_in(api.kind.group()) {
            true => "Ignore",
            false => "Strict",
        };
        let request = Request::apply(url, body).with("fieldValidation", validation);
        self.masking(api, body).write(request).await
    }

    /// Turns `before` into `after` with a merge patch, unless the object has changed since `before` was read.
    pub async fn edit(
        &self,
        api: &Api,
        key: &Key,
        subresource: &str,
        before: &Value,
        after: &Value,
    ) -> Result<Value, ApiError> {
        self.check_dry_run(api)?;
        let mut patch = merge_patch(before, after);
        if let Some(version) = before["metadata"].get("resourceVersion") {
            patch["metadata"]["resourceVersion"] = version.clone();
        }
        let url = object_url(api, key) + subresource;
        let request = Request::patch(url, "application/merge-patch+json", &patch);
        let masking = self.masking(api, before).masking(api, after);
        masking.write(request).await
    }

    /// Replaces all annotations. It is a conflict if they are not `before`, which is null for none.
    pub async fn replace_annotations(
        &self,
        api: &Api,
        key: &Key,
        before: &Value,
        after: &Value,
    ) -> Result<Value, ApiError> {
        let path = "/metadata/annotations";
        let patch = json!([
            {"op": "test", "path": path, "value": before},
            {"op": "add", "path": path, "value": after},
        ]);
        let request = Request::patch(object_url(api, key), "application/json-patch+json", &patch);
        match self.write(request).await {
            // The server answers a failed test with 422.
            Err(error) if error.cause == Cause::Invalid => Err(ApiError::new(
                Cause::Conflict,
                format!("the annotations of {key} have changed"),
            )),
            result => result,
        }
    }

    pub async fn create(
        &self,
        api: &Api,
        namespace: Option<&str>,
        body: &Value,
    ) -> Result<Value, ApiError> {
        self.check_dry_run(api)?;
        let request = Request::create(collection_url(api, namespace), body);
        self.masking(api, body).write(request).await
    }

    /// Makes a Namespace for our own bookkeeping. It gets no marks, so we never delete it.
    pub async fn create_namespace(&self, name: &str) -> Result<(), ApiError> {
        let mut namespace = Namespace::default();
        namespace.metadata.name = Some(name.into());
        match self.create_cluster_scoped(&namespace).await {
            Err(error) if error.cause != Cause::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes with the UID and `resourceVersion` of `live` as preconditions. Returns the object if
    /// finalizers keep it for now.
    pub async fn delete(
        &self,
        api: &Api,
        live: &Live,
        propagation: Propagation,
    ) -> Result<Option<Value>, ApiError> {
        self.check_dry_run(api)?;
        let policy = match propagation {
            Propagation::Foreground => "Foreground",
            Propagation::Orphan => "Orphan",
            Propagation::Background | Propagation::Immediate => "Background",
        };
        let options = json!({
            "propagationPolicy": policy,
            "gracePeriodSeconds": matches!(propagation, Propagation::Immediate).then_some(0),
            "preconditions": {"uid": live.uid, "resourceVersion": live.resource_version},
            "dryRun": if self.dry_run { json!(["All"]) } else { json!([]) },
        });
        let request = Request::delete(object_url(api, &live.key), &options);
        match self.write(request).await {
            Ok(answer) => Ok(Some(answer).filter(json::is_terminating)),
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn check_dry_run(&self, api: &Api) -> Result<(), ApiError> {
        if self.dry_run && api.ignores_dry_run() {
            let message = "OpenShift carries out a dry run of this kind for real, so none was sent; \
                           put the tag in an ImageStream's spec.tags instead";
            return Err(ApiError::new(Cause::Rejected, message));
        }
        Ok(())
    }

    async fn write(&self, request: Request) -> Result<Value, ApiError> {
        decode(&self.send_write(request).await?)
    }

    /// Adds this handle's field manager and dry run.
    pub(super) async fn send_write(&self, mut request: Request) -> Result<Bytes, ApiError> {
        if request.method != Method::DELETE {
            request = request.with("fieldManager", &self.manager);
        }
        if self.dry_run {
            request = request.with("dryRun", "All");
            request.writes = false;
        }
        self.send(&request).await
    }
}

/// The RFC 7386 patch from one value to another.
fn merge_patch(before: &Value, after: &Value) -> Value {
    let (Some(before), Some(after)) = (before.as_object(), after.as_object()) else {
        return after.clone();
    };
    let mut patch = Map::new();
    for name in before.keys().filter(|name| !after.contains_key(*name)) {
        patch.insert(name.clone(), Value::Null);
    }
    for (name, value) in after {
        let old = before.get(name);
        if old != Some(value) {
            patch.insert(name.clone(), merge_patch(old.unwrap_or_default(), value));
        }
    }
    patch.into()
}
