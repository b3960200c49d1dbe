//! Every field of an Application that is read, or has no effect here. Any other is refused.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::expand::argo::project::Destination;

pub type Texts = BTreeMap<String, String>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ApplicationSpec {
    pub project: String,
    pub source: Option<SourceSpec>,
    pub sources: Vec<SourceSpec>,
    pub destination: Destination,
    pub sync_policy: SyncPolicy,
    pub ignore_differences: Vec<IgnoredDifference>,

    // No effect.
    info: Vec<Parameter>,
    revision_history_limit: i64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SourceSpec {
    #[serde(rename = "repoURL")]
    pub repo_url: String,
    pub target_revision: String,
    pub path: String,
    pub chart: String,
    pub r#ref: String,
    pub directory: DirectoryOptions,
    pub helm: HelmOptions,
    pub kustomize: KustomizeOptions,

    // No effect.
    name: String,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct DirectoryOptions {
    pub recurse: bool,
    pub include: String,
    pub exclude: String,

    // No effect, since a file of jsonnet is refused.
    jsonnet: JsonnetOptions,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct JsonnetOptions {
    ext_vars: Vec<JsonnetVariable>,
    tlas: Vec<JsonnetVariable>,
    libs: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct JsonnetVariable {
    name: String,
    value: String,
    code: bool,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HelmOptions {
    pub release_name: String,
    pub namespace: String,
    pub value_files: Vec<String>,
    pub ignore_missing_value_files: bool,
    pub values: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values_object: Option<serde_json::Map<String, Value>>,
    pub parameters: Vec<Parameter>,
    pub file_parameters: Vec<FileParameter>,
    pub skip_crds: bool,
    pub skip_schema_validation: bool,
    pub kube_version: String,
    pub api_versions: Vec<String>,

    // No effect.
    version: HelmVersion,
    skip_tests: bool,
    pass_credentials: bool,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
enum HelmVersion {
    #[default]
    #[serde(rename = "v3", alias = "")]
    Current,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Parameter {
    pub name: String,
    pub value: String,
    pub force_string: bool,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct FileParameter {
    pub name: String,
    pub path: String,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct KustomizeOptions {
    pub name_prefix: String,
    pub name_suffix: String,
    pub namespace: String,
    pub images: Vec<String>,
    pub replicas: Vec<Replicas>,
    pub common_labels: Texts,
    pub force_common_labels: bool,
    pub label_without_selector: bool,
    pub label_include_templates: bool,
    pub common_annotations: Texts,
    pub force_common_annotations: bool,
    pub common_annotations_envsubst: bool,
    pub patches: Vec<Patch>,
    pub components: Vec<String>,
    pub ignore_missing_components: bool,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Replicas {
    pub name: String,
    /// A number, or its text.
    pub count: Value,
}

/// As in a kustomization.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Patch {
    #[serde(skip_serializing_if = "String::is_empty")]
    path: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    patch: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<PatchTarget>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    options: BTreeMap<String, bool>,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct PatchTarget {
    group: String,
    version: String,
    kind: String,
    namespace: String,
    name: String,
    label_selector: String,
    annotation_selector: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SyncPolicy {
    pub automated: Option<Automated>,
    pub sync_options: Vec<String>,
    pub managed_namespace_metadata: Option<NamespaceMetadata>,

    // No effect.
    retry: Retry,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Automated {
    pub enabled: Option<bool>,
    pub prune: bool,

    // No effect.
    self_heal: bool,
    allow_empty: bool,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct NamespaceMetadata {
    pub labels: Texts,
    pub annotations: Texts,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Retry {
    limit: i64,
    refresh: bool,
    backoff: Backoff,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Backoff {
    duration: String,
    factor: i64,
    max_duration: String,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct IgnoredDifference {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub json_pointers: Vec<String>,
    pub jq_path_expressions: Vec<String>,
    /// Refused unless it is empty.
    pub managed_fields_managers: Vec<String>,
}
