//! Every field of a Kustomization that is read, or has no effect here. Any other is refused.

use serde::Deserialize;
use serde_json::Value;

use crate::expand::flux::{
    drift::IgnoreRule,
    fields::{CommonMetadata, Dependency, HealthRule, LocalReference, ObjectReference, Spec},
    overlay::{Image, JsonPatch, Patch},
    post_build::PostBuild,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Kustomization {
    pub source_ref: Option<ObjectReference>,
    pub path: String,
    pub target_namespace: Option<String>,
    pub name_prefix: Option<String>,
    pub name_suffix: Option<String>,
    pub patches: Vec<Patch>,
    pub patches_strategic_merge: Vec<Value>,
    pub patches_json6902: Vec<JsonPatch>,
    pub images: Vec<Image>,
    pub components: Vec<String>,
    pub ignore_missing_components: bool,
    pub build_metadata: Vec<String>,
    pub common_metadata: CommonMetadata,
    pub post_build: PostBuild,
    pub decryption: Option<Decryption>,
    pub ignore: Vec<IgnoreRule>,

    pub depends_on: Vec<Dependency>,
    pub prune: bool,
    pub deletion_policy: DeletionPolicy,
    pub force: bool,
    pub wait: bool,
    pub health_checks: Vec<ObjectReference>,
    pub health_check_exprs: Vec<HealthRule>,
    pub interval: Option<String>,
    pub timeout: Option<String>,
    pub suspend: bool,
    pub service_account_name: Option<String>,
}

impl Spec for Kustomization {
    const VERSIONS: &[&str] = &["v1", "v1beta2"];
    const WITHOUT_EFFECT: &str = "retryInterval validation decryption.serviceAccountName";
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Decryption {
    #[serde(rename = "provider")]
    _provider: Provider,
    pub secret_ref: Option<LocalReference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Provider {
    Sops,
}

#[derive(Default, Deserialize)]
pub enum DeletionPolicy {
    #[default]
    MirrorPrune,
    Delete,
    WaitForTermination,
    Orphan,
}
