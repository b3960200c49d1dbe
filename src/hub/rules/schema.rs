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
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ImportError {
    #[error("the group {0} is reserved, so it is never imported")]
    ReservedGroup(String),
    #[error("it is cluster-scoped, so it is never imported")]
    ClusterScoped,
    #[error("the hub has a CRD of that name that was not imported; remove it, or drop importCRD")]
    NotImported,
    #[error("the member {0} has another schema; the hub follows once they agree")]
    PeerDisagrees(String),
}

impl Import {
    pub fn new(target: &str, definition: &Value) -> Result<Self, ImportError> {
        let mut spec = definition["spec"].clone();
        let group = format!(".{}", spec["group"].as_str().unwrap_or_default());
        if ["k8s.io", "kubernetes.io", GROUP]
            .iter()
            .any(|reserved| group.ends_with(&format!(".{reserved}")))
        {
            return Err(ImportError::ReservedGroup(group[1..].into()));
        }
        if spec["scope"] != "Namespaced" {
            return Err(ImportError::ClusterScoped);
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
    pub fn decide(
        &self,
        on_hub: Option<&Live>,
        peers: &[Arc<SyncTarget>],
    ) -> Result<ImportAction, ImportError> {
        let Some(live) = on_hub else {
            return Ok(ImportAction::Write);
        };
        let resource = live.key.name();
        let object = live.value();
        let annotations = &object["metadata"]["annotations"];
        let Some(importer) = annotations[IMPORTED_BY].as_str() else {
            return Err(ImportError::NotImported);
        };
        if annotations[SCHEMA_DIGEST] == self.digest {
            let is_intact = fields::gaps(&self.body, &live.our_fields()).is_empty();
            return Ok(if is_intact {
                ImportAction::InSync
            } else {
                ImportAction::Write
            });
        }
        let disagrees = |peer: &&Arc<SyncTarget>| match reported_digest(peer, resource) {
            Some(digest) => digest != self.digest,
            None => peer.name() == importer,
        };
        match peers.iter().find(disagrees) {
            Some(peer) => Err(ImportError::PeerDisagrees(peer.name().into())),
            None => Ok(ImportAction::Write),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{cluster::Detail, object::identity::apis};

    fn import(group: &str, scope: &str) -> Result<Import, ImportError> {
        Import::new("east", &json!({"spec": {"group": group, "scope": scope}}))
    }

    #[test]
    fn reserved_and_cluster_scoped_definitions_are_refused() {
        let reserved = |group: &str| Some(ImportError::ReservedGroup(group.into()));
        for (group, scope, expected) in [
            ("example.test", "Namespaced", None),
            ("not-k8s.io", "Namespaced", None),
            ("gateway.k8s.io", "Namespaced", reserved("gateway.k8s.io")),
            ("syncpod.dev", "Namespaced", reserved("syncpod.dev")),
            ("example.test", "Cluster", Some(ImportError::ClusterScoped)),
        ] {
            assert_eq!(import(group, scope).err(), expected, "{group}");
        }
    }

    #[test]
    fn the_hub_follows_a_new_schema_once_all_importers_agree() {
        let import = import("example.test", "Namespaced").unwrap();
        let disagrees = || Err(ImportError::PeerDisagrees("west".into()));
        for (imported_by, peer_digest, expected) in [
            (None, None, Err(ImportError::NotImported)),
            (Some("east"), None, Ok(ImportAction::Write)),
            (Some("west"), None, disagrees()),
            (Some("east"), Some("old"), disagrees()),
            (Some("west"), Some(&*import.digest), Ok(ImportAction::Write)),
        ] {
            let annotations = json!({IMPORTED_BY: imported_by, SCHEMA_DIGEST: "old"});
            let on_hub = json!({"metadata": {"name": "things", "annotations": annotations}});
            let on_hub = Detail::Whole.summarize(&apis::custom_resource_definitions(), on_hub);
            let mut peer = SyncTarget::for_test("west", &json!({}));
            let reported =
                json!([{"resource": "things", "state": "Syncing", "schemaDigest": peer_digest}]);
            peer.status.resources = serde_json::from_value(reported).unwrap();
            assert_eq!(
                import.decide(Some(&on_hub), &[peer.into()]),
                expected,
                "{imported_by:?} {peer_digest:?}"
            );
        }
    }
}
