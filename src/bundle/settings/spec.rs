//! `sync.yaml` as it is written.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};

use super::expand::Expand;
use crate::{
    bundle::{never_null::never_null, translation::TranslationSpec},
    health::RuleSpec,
};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WaitSpec {
    All,
}

#[derive(Clone, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map of settings"
)]
pub struct SettingsSpec {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub namespaces: Option<BTreeMap<String, String>>,
    pub checksum_salt: Option<String>,
    /// Ignored here. Values end up in manifests, so they are read with kubectl's YAML rules instead.
    #[serde(rename = "values")]
    _values: IgnoredAny,
    pub translations: Option<BTreeMap<String, Vec<TranslationSpec>>>,
    pub wait: Option<WaitSpec>,
    pub health: Option<Vec<RuleSpec>>,
    #[serde(deserialize_with = "never_null")]
    pub chart: Option<ChartSpec>,
    pub values_files: Option<Vec<String>>,
    #[serde(deserialize_with = "never_null")]
    pub sets: Option<Vec<EntrySpec>>,
    #[serde(deserialize_with = "never_null")]
    pub expand: Option<Vec<Expand>>,
}

/// One entry of `sets`. It repeats the fields of [`SettingsSpec`], because `deny_unknown_fields` does not work with
/// `flatten`.
#[derive(Clone, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map with a set's name and its `path`, `from` or `chart`"
)]
pub struct EntrySpec {
    pub name: Option<String>,
    #[serde(deserialize_with = "never_null")]
    pub path: Option<String>,
    #[serde(deserialize_with = "never_null")]
    pub each: Option<String>,
    #[serde(deserialize_with = "never_null")]
    pub from: Option<String>,
    pub depends_on: Option<Vec<String>>,
    #[serde(deserialize_with = "never_null")]
    pub service_account: Option<String>,
    pub keys: Option<Vec<PlatformKey>>,
    pub release_name: Option<String>,
    pub timeout: Option<String>,
    /// `true`, `false` or `force`, as text.
    pub rollback_on_failure: Option<String>,
    #[serde(deserialize_with = "never_null")]
    pub prune: Option<bool>,
    pub allow_prune: Option<Vec<String>>,

    namespace: Option<String>,
    namespaces: Option<BTreeMap<String, String>>,
    checksum_salt: Option<String>,
    #[serde(rename = "values")]
    _values: IgnoredAny,
    translations: Option<BTreeMap<String, Vec<TranslationSpec>>>,
    wait: Option<WaitSpec>,
    health: Option<Vec<RuleSpec>>,
    #[serde(deserialize_with = "never_null")]
    chart: Option<ChartSpec>,
    values_files: Option<Vec<String>>,
    #[serde(deserialize_with = "never_null")]
    expand: Option<Vec<Expand>>,
}

/// A credential of the platform, which a tenant's set may use only if its entry lists it under `keys`.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PlatformKey {
    /// The keys for encrypted files, and the platform's values that were encrypted.
    Sops,
    Git,
    Registry,
}

impl EntrySpec {
    /// Moves out the fields that an entry shares with a set's own `sync.yaml`.
    pub(super) fn take_settings(&mut self) -> SettingsSpec {
        SettingsSpec {
            namespace: self.namespace.take(),
            namespaces: self.namespaces.take(),
            checksum_salt: self.checksum_salt.take(),
            translations: self.translations.take(),
            wait: self.wait.take(),
            health: self.health.take(),
            chart: self.chart.take(),
            values_files: self.values_files.take(),
            expand: self.expand.take(),
            ..SettingsSpec::default()
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a map with `from`, and perhaps `name` and `version`"
)]
pub struct ChartSpec {
    /// A repository's URL, a chart's, or a path.
    pub from: String,
    pub name: Option<String>,
    /// A version or a range of versions.
    pub version: Option<String>,
}
