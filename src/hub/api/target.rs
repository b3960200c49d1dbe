//! SyncTarget: one member, and what flows to and from it.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::{
    CustomResource,
    core::{Selector, SelectorExt},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ConditionType,
    condition::Conditions,
    definition::api_of,
    pin::{PinOrder, PinReport, RecordName, StoredPinReport},
};
use crate::object::{Api, Key, Live, json::is_terminating, selector};

const LEASE_PREFIX: &str = "sync-target-";
/// The annotation by which an administrator lets a link delete again after a restore of the hub.
pub const CONFIRM_RESTORE: &str = "syncpod.dev/confirm-restore";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "syncpod.dev",
    version = "v1alpha1",
    kind = "SyncTarget",
    root = "StoredSyncTarget",
    status = "SyncTargetStatus",
    derive = "Default",
    doc = "A member cluster, and what flows to and from it.",
    validation = Rule::new("self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')")
        .message("the name must be a DNS label: up to 63 lower-case letters, digits and inner hyphens"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Heartbeat", type_ = "string", json_path = r#".status.conditions[?(@.type=="HeartbeatHealthy")].status"#),
    printcolumn(name = "Paused", type_ = "boolean", json_path = ".spec.paused"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Member", type_ = "string", json_path = ".status.memberID", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].message"#, priority = 1)
)]
#[serde(rename_all = "camelCase")]
pub struct SyncTargetSpec {
    /// The member's kubeconfig, in the hub's own Namespace. Without it, an agent in the member pulls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig_secret_ref: Option<SecretRef>,
    /// The hub Namespaces that this member receives. If absent, it receives none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// The objects in those Namespaces that it receives. If absent, all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_selector: Option<LabelSelector>,
    /// How Namespaces are named on the member: with a hash added, or as on the hub.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "namespaceMapping is immutable"}]))]
    pub namespace_mapping: NamespaceMapping,
    /// What deleting a hub object does. Wait, the default for push: the object stays until its copy
    /// is gone. Background, the default for pull: the copy follows. Orphan: the copy stays.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
    /// Stops all syncing. Health is still reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Guards on deletion to lift.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_prune: Vec<AllowPrune>,
    /// What flows down to the member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["resource"]))]
    pub resources: Vec<ResourceRule>,
    /// What is mirrored from the member to the hub.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["resource"]))]
    pub upsync: Vec<UpsyncRule>,
    /// What the hub's users may do with the pods of their copies. It needs `sync hub --pod-access`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pod_access: Vec<PodAccess>,
    /// Runs a resolver on the member, by which pods find Services under the hub's Namespace names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<Dns>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PodAccess {
    Logs,
    Exec,
}

impl PodAccess {
    pub const ALL: [Self; 2] = [Self::Logs, Self::Exec];

    pub fn name(self) -> &'static str {
        match self {
            Self::Logs => "logs",
            Self::Exec => "exec",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dns {
    /// An image of CoreDNS 1.8.4 or later.
    #[schemars(pattern(r"^\S+$"))]
    pub image: String,
    /// The member's cluster domain.
    #[serde(default = "Dns::default_domain")]
    #[schemars(
        pattern(r"^[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)*$"),
        length(max = 180)
    )]
    pub cluster_domain: String,
}

impl Dns {
    fn default_domain() -> String {
        "cluster.local".into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    #[serde(default = "SecretRef::default_key")]
    pub key: String,
}

impl SecretRef {
    /// The key that Cluster API uses in its kubeconfig Secrets.
    pub fn default_key() -> String {
        "value".into()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum NamespaceMapping {
    #[default]
    Hashed,
    Same,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Wait,
    Background,
    Orphan,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AllowPrune {
    Many,
    Data,
}

const RESOURCE: &str = r"^[a-z][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*)*$";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRule {
    /// The plural and the group, such as `configmaps` or `deployments.apps`.
    #[schemars(pattern(RESOURCE), length(max = 253))]
    pub resource: String,
    /// Report each copy in a SyncStatus. Without it, only failures are reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub collect_status: bool,
    /// Write the copy's status into the hub object, if no other target selects it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copy_status: bool,
    /// Copy the member's CRD to the hub, and follow its changes.
    #[serde(
        default,
        rename = "importCRD",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub import_crd: bool,
    /// Delete and create the copy of a custom resource when the member refuses to update it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recreate: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpsyncRule {
    /// The plural and the group, such as `secrets`.
    #[schemars(pattern(RESOURCE), length(max = 253))]
    pub resource: String,
    /// If absent, every such object in the mapped Namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

impl UpsyncRule {
    /// An invalid selector is read as selecting everything. No link syncs such a rule,
    /// because its target has a `spec_error`.
    pub fn label_selector(&self) -> Selector {
        self.selector
            .as_ref()
            .and_then(|found| selector::parse(found).ok())
            .unwrap_or_default()
    }

    pub fn selects(&self, object: &Value) -> bool {
        self.label_selector().matches(&labels(object))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SyncTargetStatus {
    /// The UID of the member's kube-system Namespace, pinned on first contact.
    #[serde(rename = "memberID", skip_serializing_if = "Option::is_none")]
    pub member_id: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upsync: Vec<ResourceStatus>,
    /// The first few deletions that are held, and Namespaces and mirrors that cannot be written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// The resources whose hub objects may carry this target's finalizer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finalized: Vec<String>,
    /// For `sync rollout`, as JSON: the pin on the member's record, and its pod's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = StoredPinReport::BYTES))]
    pub pin: Option<StoredPinReport>,
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceStatus {
    pub resource: String,
    pub state: ResourceState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// With importCRD: a digest of the member's schema, by which members find that they disagree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_digest: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ResourceState {
    Syncing,
    Pending,
    Forbidden,
    NotServed,
    SchemaConflict,
}

pub fn targets() -> Arc<Api> {
    Arc::new(Api {
        has_status: true,
        ..api_of::<StoredSyncTarget>()
    })
}

/// A SyncTarget read from the hub, with its selectors parsed.
#[derive(Debug)]
pub struct SyncTarget {
    pub key: Key,
    pub uid: Box<str>,
    pub version: Box<str>,
    pub generation: i64,
    pub finalizers: Vec<String>,
    pub deleting: bool,
    /// The value of [`CONFIRM_RESTORE`].
    pub confirmed_restore: Option<u64>,
    pub pin_order: Option<PinOrder>,
    pub spec: SyncTargetSpec,
    pub status: SyncTargetStatus,
    /// What is wrong with the spec, which then selects nothing and must not be acted on.
    pub spec_error: Option<String>,
    namespaces: Option<Selector>,
    objects: Selector,
}

impl SyncTarget {
    pub fn read(live: &Live) -> Self {
        let object = live.value();
        let mut spec_error = None;
        let StoredSyncTarget { spec, status, .. } = StoredSyncTarget::deserialize(&object)
            .unwrap_or_else(|error| {
                spec_error = Some(format!("it cannot be read: {error}"));
                StoredSyncTarget::default()
            });
        let mut parse = |field: &str, selector: &Option<LabelSelector>| {
            let parsed = selector::parse(selector.as_ref()?);
            parsed
                .inspect_err(|error| {
                    spec_error = Some(format!("spec.{field} is not valid: {error}"))
                })
                .ok()
        };
        let namespaces = parse("namespaceSelector", &spec.namespace_selector);
        let objects = parse("objectSelector", &spec.object_selector).unwrap_or_default();
        spec.upsync
            .iter()
            .for_each(|rule| drop(parse("upsync.selector", &rule.selector)));
        Self {
            key: live.key.clone(),
            uid: live.uid.clone(),
            version: live.resource_version.clone(),
            finalizers: Vec::deserialize(&object["metadata"]["finalizers"]).unwrap_or_default(),
            generation: live.generation.unwrap_or_default(),
            deleting: live.terminating,
            confirmed_restore: object["metadata"]["annotations"][CONFIRM_RESTORE]
                .as_str()
                .and_then(|it| it.parse().ok()),
            pin_order: PinOrder::of(&object),
            namespaces: namespaces.filter(|_| spec_error.is_none()),
            objects,
            spec,
            status: status.unwrap_or_default(),
            spec_error,
        }
    }

    pub fn name(&self) -> &str {
        self.key.name()
    }

    pub fn is_push(&self) -> bool {
        self.spec.kubeconfig_secret_ref.is_some()
    }

    /// Whether its link may carry objects and pins: the spec is valid, and not paused.
    pub fn may_sync(&self) -> bool {
        !self.spec.paused && self.spec_error.is_none()
    }

    pub fn deletion_policy(&self) -> DeletionPolicy {
        self.spec.deletion_policy.unwrap_or(if self.is_push() {
            DeletionPolicy::Wait
        } else {
            DeletionPolicy::Background
        })
    }

    /// Whether its link keeps a finalizer on each hub object until the copy is deleted.
    pub fn waits_for_copies(&self) -> bool {
        self.deletion_policy() == DeletionPolicy::Wait
    }

    /// Whether it sends only imported resources, as a target written by `sync bind` does.
    pub fn is_binding(&self) -> bool {
        let rules = &self.spec.resources;
        !rules.is_empty() && rules.iter().all(|rule| rule.import_crd)
    }

    /// `None` with `namespaceMapping: Same`, where Namespace names need no translation.
    pub fn dns(&self) -> Option<&Dns> {
        self.spec
            .dns
            .as_ref()
            .filter(|_| self.spec.namespace_mapping == NamespaceMapping::Hashed)
    }

    pub fn owner_reference(&self) -> OwnerReference {
        let api = targets();
        OwnerReference {
            api_version: api.api_version(),
            kind: api.kind.name().into(),
            name: self.name().into(),
            uid: self.uid.to_string(),
            ..OwnerReference::default()
        }
    }

    pub fn finalizer(&self) -> String {
        format!("finalizer.syncpod.dev/{}", self.name())
    }

    /// The name of its heartbeat Lease on the hub.
    pub fn lease_name(&self) -> String {
        format!("{LEASE_PREFIX}{}", self.name())
    }

    /// The inverse of [`Self::lease_name`].
    pub fn name_of_lease(lease_name: &str) -> Option<&str> {
        lease_name.strip_prefix(LEASE_PREFIX)
    }

    pub fn rule(&self, resource: &str) -> Option<&ResourceRule> {
        self.spec
            .resources
            .iter()
            .find(|rule| rule.resource == resource)
            .filter(|_| !self.deleting)
    }

    pub fn imports(&self, resource: &str) -> bool {
        self.rule(resource).is_some_and(|rule| rule.import_crd)
    }

    pub fn upsync_rule(&self, resource: &str) -> Option<&UpsyncRule> {
        self.spec
            .upsync
            .iter()
            .find(|rule| rule.resource == resource)
    }

    pub fn selects_namespace(&self, namespace: &Value) -> bool {
        self.namespaces
            .as_ref()
            .is_some_and(|selector| selector.matches(&labels(namespace)))
    }

    /// A pull target does not receive a terminating Namespace, because the agent's Role there is being deleted.
    pub fn receives(&self, namespace: &Value) -> bool {
        self.selects_namespace(namespace) && (self.is_push() || !is_terminating(namespace))
    }

    pub fn selects_object(&self, object: &Value) -> bool {
        self.objects.selects_all() || self.objects.matches(&labels(object))
    }

    /// Its link's last report, if that is about this record.
    pub fn pin_report(&self, record: &RecordName) -> Option<PinReport> {
        let report = self.status.pin.as_ref()?.read()?;
        (report.record == *record).then_some(report)
    }

    /// Whether what its link last reported may be out of date.
    pub fn is_stale(&self) -> bool {
        let has_failed = |check| self.status.conditions.holds(check) == Some(false);
        [
            ConditionType::SecretValid,
            ConditionType::ControlPlaneHealthy,
            ConditionType::HeartbeatHealthy,
        ]
        .into_iter()
        .any(has_failed)
    }
}

fn labels(object: &Value) -> BTreeMap<String, String> {
    BTreeMap::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}

#[cfg(test)]
impl SyncTarget {
    /// Its UID is `uid-NAME`.
    pub fn for_test(name: &str, spec: &Value) -> Self {
        let metadata =
            serde_json::json!({"name": name, "uid": format!("uid-{name}"), "generation": 1});
        let object = serde_json::json!({"metadata": metadata, "spec": spec});
        Self::read(&crate::cluster::Detail::Whole.summarize(&targets(), object))
    }
}
