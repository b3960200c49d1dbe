//! A small JSON client that shares no code with the program under test.
//!
//! Objects are named by key, `Deployment.apps/web/console`. A key or manifest of a namespaced kind may leave the
//! Namespace out, and then means the client's own.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::tls::http_client;
use super::wait::PATIENCE;
use super::{Identity, Manifest, RUNTIME, eventually};

const JSON: &str = "application/json";
pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";

/// The field manager of this client's writes, unless one is named.
pub const MANAGER: &str = "someone-else";

/// A failed request. Without an answer, the code is 0.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.code, self.message)
    }
}

#[derive(Clone)]
struct Resource {
    api_version: String,
    plural: String,
    namespaced: bool,
}

impl Resource {
    fn path(&self, namespace: Option<&str>) -> String {
        let scope = namespace
            .filter(|_| self.namespaced)
            .map(|name| format!("/namespaces/{name}"));
        format!(
            "{}{}/{}",
            api_path(&self.api_version),
            scope.unwrap_or_default(),
            self.plural
        )
    }
}

fn api_path(api_version: &str) -> String {
    if api_version.contains('/') {
        format!("/apis/{api_version}")
    } else {
        format!("/api/{api_version}")
    }
}

#[derive(Clone)]
pub struct Client {
    identity: Identity,
    namespace: String,
    http: reqwest::Client,
    built_in: Arc<Mutex<HashMap<String, Resource>>>,
}

impl Client {
    pub fn new(identity: &Identity) -> Self {
        let http = http_client(identity.ca_pem.as_deref());
        Self {
            identity: identity.clone(),
            namespace: "default".into(),
            http,
            built_in: Arc::default(),
        }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self.clone()
        }
    }

    #[track_caller]
    pub fn get(&self, key: &str) -> Value {
        let Some(object) = self.find(key) else {
            panic!("{key} does not exist")
        };
        object
    }

    /// `None` where the object is absent or its kind is not served.
    #[track_caller]
    pub fn find(&self, key: &str) -> Option<Value> {
        match self
            .path(key)
            .and_then(|path| self.request("GET", &path, &Value::Null))
        {
            Err(Refusal { code: 404, .. }) => None,
            answer => Some(accepted("get", key, answer)),
        }
    }

    #[track_caller]
    pub fn exists(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    #[track_caller]
    pub fn wait_for(&self, key: &str) -> Value {
        eventually(&format!("{key} exists"), || self.find(key))
    }

    #[track_caller]
    pub fn wait_until_gone(&self, key: &str) {
        eventually(&format!("{key} is gone"), || !self.exists(key));
    }

    /// The objects of a kind such as `Deployment.apps`, in this client's Namespace if the kind is namespaced.
    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.list_in(kind, Some(&self.namespace))
    }

    #[track_caller]
    pub fn list_everywhere(&self, kind: &str) -> Vec<Value> {
        self.list_in(kind, None)
    }

    #[track_caller]
    fn list_in(&self, kind: &str, namespace: Option<&str>) -> Vec<Value> {
        let resource = accepted("list", kind, self.resource(kind));
        let list = accepted(
            "list",
            kind,
            self.request("GET", &resource.path(namespace), &Value::Null),
        );
        let typed = |item: &Value| {
            item.clone()
                .with("/apiVersion", &resource.api_version)
                .with("/kind", kind.split('.').next())
        };
        items(&list["items"]).map(typed).collect()
    }

    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        accepted("create", &object.key(), self.try_create(&object))
    }

    pub fn try_create(&self, object: &Value) -> Result<Value, Refusal> {
        self.request(
            "POST",
            &format!("{}?fieldManager={MANAGER}", self.collection(object)?),
            object,
        )
    }

    /// Creates a CRD unless it exists, and waits until its kind is served.
    #[track_caller]
    pub fn install_crd(&self, crd: Value) {
        let kind = format!(
            "{}.{}",
            crd.text("/spec/names/kind"),
            crd.text("/spec/group")
        );
        self.apply(crd);
        eventually(&format!("{kind} is served"), || self.resource(&kind));
    }

    #[track_caller]
    pub fn apply(&self, object: Value) -> Value {
        self.apply_as(MANAGER, object)
    }

    /// A forced server-side apply.
    #[track_caller]
    pub fn apply_as(&self, manager: &str, object: Value) -> Value {
        let answer = self.collection(&object).and_then(|collection| {
            let path = format!(
                "{collection}/{}?fieldManager={manager}&force=true",
                object.name()
            );
            RUNTIME.block_on(self.send("PATCH", &path, "application/apply-patch+yaml", &object))
        });
        accepted("apply", &object.key(), answer)
    }

    /// A JSON merge patch, in which null removes a field.
    #[track_caller]
    pub fn patch(&self, key: &str, patch: Value) -> Value {
        self.patch_as(MANAGER, key, patch)
    }

    #[track_caller]
    pub fn patch_as(&self, manager: &str, key: &str, patch: Value) -> Value {
        accepted(
            "patch",
            key,
            self.merge(key, &format!("?fieldManager={manager}"), &patch),
        )
    }

    #[track_caller]
    pub fn annotate(&self, key: &str, name: &str, value: impl Into<Value>) -> Value {
        self.patch(
            key,
            json!({"metadata": {"annotations": {name: value.into()}}}),
        )
    }

    #[track_caller]
    pub fn patch_status(&self, key: &str, status: Value) -> Value {
        let suffix = format!("/status?fieldManager={MANAGER}");
        accepted(
            "patch the status of",
            key,
            self.merge(key, &suffix, &json!({"status": status})),
        )
    }

    #[track_caller]
    pub fn delete(&self, key: &str) {
        let options = json!({"propagationPolicy": "Background"});
        accepted(
            "delete",
            key,
            self.path(key)
                .and_then(|path| self.request("DELETE", &path, &options)),
        );
    }

    /// Any request; a null body is none. An answer that is not JSON comes back as a string.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        RUNTIME.block_on(self.send(method, path, JSON, body))
    }

    /// The URL path of an object, at the preferred version of its kind.
    pub fn path(&self, key: &str) -> Result<String, Refusal> {
        let (kind, namespace, name) = match key.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, self.namespace.as_str(), name),
            [kind, namespace, name] => (kind, namespace, name),
            _ => panic!("{key} is not of the form Kind.group/namespace/name"),
        };
        Ok(format!(
            "{}/{name}",
            self.resource(kind)?.path(Some(namespace))
        ))
    }

    pub(super) fn prepare(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(
            method.parse().unwrap(),
            format!("{}{path}", self.identity.server),
        );
        request.bearer_auth(&self.identity.token)
    }

    pub(super) async fn send(
        &self,
        method: &str,
        path: &str,
        format: &str,
        body: &Value,
    ) -> Result<Value, Refusal> {
        let mut request = self.prepare(method, path).timeout(PATIENCE);
        if !body.is_null() {
            request = request
                .header("content-type", format)
                .body(body.to_string());
        }
        let unanswered = |error: reqwest::Error| Refusal {
            code: 0,
            message: format!("{error:?}"),
        };
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        let text = response.text().await.map_err(unanswered)?;
        if !status.is_success() {
            return Err(Refusal {
                code: status.as_u16(),
                message: text,
            });
        }
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    fn merge(&self, key: &str, suffix: &str, patch: &Value) -> Result<Value, Refusal> {
        let path = self.path(key)? + suffix;
        RUNTIME.block_on(self.send("PATCH", &path, MERGE_PATCH, patch))
    }

    fn collection(&self, object: &Value) -> Result<String, Refusal> {
        let resource = Resource {
            api_version: object.text("/apiVersion").into(),
            ..self.resource(&object.kind())?
        };
        Ok(resource.path(
            object["metadata"]["namespace"]
                .as_str()
                .or(Some(&self.namespace)),
        ))
    }

    /// Custom kinds come, go and change versions during a test, so only built-in ones are remembered.
    fn resource(&self, kind: &str) -> Result<Resource, Refusal> {
        if let Some(known) = self.built_in.lock().get(kind) {
            return Ok(known.clone());
        }
        let (name, group) = kind.split_once('.').unwrap_or((kind, ""));
        let resource = self.discover(name, group)?;
        if !group.contains('.') || group.ends_with(".k8s.io") {
            self.built_in.lock().insert(kind.into(), resource.clone());
        }
        Ok(resource)
    }

    fn discover(&self, kind: &str, group: &str) -> Result<Resource, Refusal> {
        let versions = match group {
            "" => json!([{"groupVersion": "v1"}]),
            _ => self.request("GET", &format!("/apis/{group}"), &Value::Null)?["versions"].take(),
        };
        for api_version in items(&versions).map(|version| version.text("/groupVersion")) {
            let served = self.request("GET", &api_path(api_version), &Value::Null)?;
            let is_wanted =
                |entry: &&Value| entry["kind"] == kind && !entry.text("/name").contains('/');
            if let Some(entry) = items(&served["resources"]).find(is_wanted) {
                let (plural, namespaced) =
                    (entry.text("/name").into(), entry["namespaced"] == true);
                return Ok(Resource {
                    api_version: api_version.into(),
                    plural,
                    namespaced,
                });
            }
        }
        Err(Refusal {
            code: 404,
            message: format!("the group {group:?} has no kind {kind}"),
        })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn accepted<T>(verb: &str, key: &str, answer: Result<T, Refusal>) -> T {
    match answer {
        Ok(value) => value,
        Err(refusal) => panic!("cannot {verb} {key}: {refusal}"),
    }
}
