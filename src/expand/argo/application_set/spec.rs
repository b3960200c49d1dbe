//! Every field of an ApplicationSet that is read, or has no effect here. Any other is refused.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

type Texts = BTreeMap<String, String>;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ApplicationSetSpec {
    pub generators: Vec<Generator>,
    pub template: Template,
    pub template_patch: Option<String>,
    #[serde(default)]
    pub go_template: bool,
    #[serde(default)]
    pub go_template_options: Vec<GoOption>,
    #[serde(default)]
    pub sync_policy: SyncPolicy,

    // No effect.
    strategy: Option<Strategy>,
    apply_nested_selectors: Option<bool>,
    preserved_fields: Option<PreservedFields>,
    ignore_application_differences: Option<Vec<IgnoredDifference>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub enum GoOption {
    #[serde(rename = "missingkey=error")]
    MissingKeyFails,
    /// With `zero`, a missing key of a map is nil, which prints as the default does.
    #[serde(
        rename = "missingkey=default",
        alias = "missingkey=invalid",
        alias = "missingkey=zero"
    )]
    MissingKeyIsNil,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Template {
    metadata: TemplateMetadata,
    /// It is checked in each Application.
    pub spec: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct TemplateMetadata {
    name: String,
    namespace: String,
    labels: Texts,
    annotations: Texts,
    finalizers: Vec<String>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Generator {
    pub list: Option<ListGenerator>,
    pub git: Option<GitGenerator>,
    pub matrix: Option<MatrixGenerator>,
    pub selector: Selector,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ListGenerator {
    pub elements: Vec<Map<String, Value>>,
    pub elements_yaml: String,
    pub template: Template,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct GitGenerator {
    #[serde(rename = "repoURL")]
    pub repo_url: String,
    pub revision: String,
    pub directories: Vec<GitPath>,
    pub files: Vec<GitPath>,
    pub path_param_prefix: String,
    pub values: Texts,
    pub template: Template,

    // No effect.
    requeue_after_seconds: i64,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct GitPath {
    pub path: String,
    #[serde(default)]
    pub exclude: bool,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct MatrixGenerator {
    pub generators: Vec<Generator>,
    #[serde(default)]
    pub template: Template,
}

/// Unlike a selector of labels, it may have any text as a value.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Texts,
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct SyncPolicy {
    pub preserve_resources_on_deletion: bool,
    pub applications_sync: ApplicationsSync,
}

/// `create-only` and `create-delete` are refused. They never update an Application, so its first form would have to
/// be stored.
#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ApplicationsSync {
    #[default]
    Sync,
    CreateUpdate,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Strategy {
    r#type: Option<AllAtOnce>,
    deletion_order: Option<AllAtOnce>,
}

#[derive(Deserialize, Serialize)]
enum AllAtOnce {
    AllAtOnce,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct PreservedFields {
    annotations: Vec<String>,
    labels: Vec<String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct IgnoredDifference {
    name: String,
    json_pointers: Vec<String>,
    jq_path_expressions: Vec<String>,
}
