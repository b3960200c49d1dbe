//! Decides whether a member's CRD may be copied to the hub.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    hub::api::{GROUP, SyncTarget},
    object::{Digest, Live, fields},
};

const IMPORTED_BY: &str = "syncpod.dev/imported-by";
pub const SCHEMA_DIGEST: &str = "syncpod.dev/schema-digest";

/// The CRD as the hub gets it. It has none of a set's marks, so nothing of ours ever deletes it.
pub struct Import {
    pub body: Value,
    pub digest: String,
}

#[derive(Debug, PartialEq)]
pub enum ImportAction {
    InSync,
    Write,
    Conflict(String),
}

impl Import {
    pub fn new(target: &str, definition: &Value) -> Result<Self, String> {
        let mut spec = definition["spec"].clone();
        let group = format!(".{}", spec["group"].as_str().unwrap_or_default());
        if ["k8s.io", "kubernetes.io", GROUP]
            .iter()
            .any(|reserved| group.ends_with(&format!(".{reserved}")))
        {
            return Err(format!(
                "the group {} is reserved, so it is never imported",
                &group[1..]
            ));
        }
        if spec["scope"] != "Namespaced" {
            return Err("it is cluster-scoped, so it is never imported".into());
        }
        // The hub cannot call the member's webhook, and without it only the stored version is right.
        if spec["conversion"]["strategy"] == "Webhook"
            && let Some(versions) = spec["versions"].as_array_mut()
        {
            versions.retain(|version| version["storage"] == true);
            versions
                .iter_mut()
                .for_each(|version| version["served"] = true.into());
        }
        spec["conversion"] = json!({"strategy": "None"});
        let digest = Digest::of(&spec).to_string();
        let metadata = json!({"name": definition["metadata"]["name"], "annotations": {IMPORTED_BY: target, SCHEMA_DIGEST: digest}});
        Ok(Self {
            body: json!({"apiVersion": definition["apiVersion"], "kind": definition["kind"], "metadata": metadata, "spec": spec}),
            digest,
        })
    }

    /// `peers` are the other targets that import this resource.
    pub fn decide(&self, on_hub: Option<&Live>, peers: &[Arc<SyncTarget>]) -> ImportAction {
        let Some(live) = on_hub else {
            return ImportAction::Write;
        };
        let (resource, object) = (live.key.name(), live.value());
        let annotations = &object["metadata"]["annotations"];
        let Some(importer) = annotations[IMPORTED_BY].as_str() else {
            return ImportAction::Conflict(
                "the hub has a CRD of that name that was not imported; remove it, or drop importCRD".into(),
            );
        };
        if annotations[SCHEMA_DIGEST] == self.digest {
            let is_intact = fields::gaps(&self.body, &live.our_fields()).is_empty();
            return if is_intact {
                ImportAction::InSync
            } else {
                ImportAction::Write
            };
        }
        let disagrees = |peer: &&Arc<SyncTarget>| match reported_digest(peer, resource) {
            Some(digest) => digest != self.digest,
            None => peer.name() == importer,
        };
        match peers.iter().find(disagrees) {
            Some(peer) => ImportAction::Conflict(format!(
                "the member {} has another schema; the hub follows once they agree",
                peer.name()
            )),
            None => ImportAction::Write,
        }
    }
}

pub fn reported_digest<'a>(target: &'a SyncTarget, resource: &str) -> Option<&'a str> {
    target
        .status
        .resources
        .iter()
        .find(|status| status.resource == resource)?
        .schema_digest
        .as_deref()
}
