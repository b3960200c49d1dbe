//! Every field of a HelmRelease that is read, or has no effect here. Any other is refused.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::expand::flux::{
    fields::{CommonMetadata, Dependency, HealthRule, ObjectReference, Spec},
    helm_chart::HelmChart,
    helm_output::{CrdPolicy, HookRendering},
    helm_values::ValuesReference,
    overlay::Patches,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HelmRelease {
    pub chart: Option<ChartTemplate>,
    pub chart_ref: Option<ObjectReference>,
    pub release_name: Option<String>,
    pub target_namespace: Option<String>,
    pub storage_namespace: Option<String>,
    pub values: Map<String, Value>,
    pub values_from: Vec<ValuesReference>,
    pub post_renderers: Vec<PostRenderer>,
    pub post_render_strategy: Option<HookRendering>,
    pub common_metadata: CommonMetadata,
    pub install: Install,
    pub upgrade: Upgrade,
    pub rollback: Rollback,
    pub uninstall: Uninstall,

    pub depends_on: Vec<Dependency>,
    pub wait_strategy: Option<Named<WaitStrategy>>,
    pub health_check_exprs: Vec<HealthRule>,
    pub timeout: Option<String>,
    pub suspend: bool,
    pub service_account_name: Option<String>,
}

impl Spec for HelmRelease {
    const VERSIONS: &[&str] = &["v2", "v2beta2", "v2beta1"];
    const WITHOUT_EFFECT: &str = "interval maxHistory persistentClient
        chart.metadata.labels chart.metadata.annotations chart.spec.interval chart.spec.reconcileStrategy
        driftDetection.mode driftDetection.ignore.paths driftDetection.ignore.target.group
        driftDetection.ignore.target.version driftDetection.ignore.target.kind
        driftDetection.ignore.target.name driftDetection.ignore.target.namespace
        driftDetection.ignore.target.labelSelector driftDetection.ignore.target.annotationSelector
        test.enable test.ignoreFailures test.timeout test.filters.name test.filters.exclude
        install.disableOpenAPIValidation install.disableTakeOwnership install.disableWaitForJobs
        install.replace install.serverSideApply install.strategy.name install.strategy.retryInterval
        install.remediation.retries install.remediation.ignoreTestFailures install.remediation.remediateLastFailure
        upgrade.disableOpenAPIValidation upgrade.disableTakeOwnership upgrade.disableWait upgrade.disableWaitForJobs
        upgrade.chartNameChangeStrategy upgrade.cleanupOnFail upgrade.force upgrade.serverSideApply
        upgrade.strategy.retryInterval upgrade.remediation.ignoreTestFailures
        rollback.cleanupOnFail rollback.disableWait rollback.disableWaitForJobs rollback.force
        rollback.recreate rollback.serverSideApply rollback.timeout
        uninstall.disableWait uninstall.keepHistory uninstall.timeout";
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChartTemplate {
    pub spec: HelmChart,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PostRenderer {
    pub kustomize: Option<Patches>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Install {
    pub create_namespace: bool,
    pub crds: Option<CrdPolicy>,
    #[serde(rename = "skipCRDs")]
    pub skip_crds: bool,
    pub disable_hooks: bool,
    pub disable_schema_validation: bool,
    pub disable_wait: bool,
    pub timeout: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Upgrade {
    pub crds: Option<CrdPolicy>,
    pub disable_hooks: bool,
    pub disable_schema_validation: bool,
    pub preserve_values: bool,
    pub remediation: Remediation,
    pub strategy: Option<Named<UpgradeStrategy>>,
    pub timeout: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Remediation {
    pub retries: i64,
    pub remediate_last_failure: Option<bool>,
    pub strategy: Option<RemediationStrategy>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Rollback {
    pub disable_hooks: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Uninstall {
    pub disable_hooks: bool,
    pub deletion_propagation: Option<Propagation>,
}

#[derive(Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Named<T> {
    pub name: T,
}

#[derive(Deserialize, PartialEq)]
pub enum UpgradeStrategy {
    RemediateOnFailure,
    RetryOnFailure,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum WaitStrategy {
    Poller,
    Legacy,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum RemediationStrategy {
    Rollback,
    Uninstall,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}
