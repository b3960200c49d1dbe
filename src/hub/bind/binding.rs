//! What `sync bind` was asked for, and the objects that express it.

use std::path::PathBuf;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::ProviderKubeconfigError;
use crate::{
    hub::{
        RequestError,
        api::{ResourceRule, SecretRef, SyncTargetSpec, UpsyncRule},
    },
    object::{Key, apis},
};

pub const MANAGER: &str = "sync-bind";

pub struct Binding {
    pub target: String,
    pub resources: Vec<String>,
    pub provider_kubeconfig: PathBuf,
    pub provider_context: Option<String>,
    pub exec_plugins: Vec<PathBuf>,
    /// Where the hub keeps its Secrets.
    pub namespace: String,
    pub namespace_selector: LabelSelector,
    /// Selects the provider's Secrets that are mirrored to the hub. `None` mirrors none.
    pub secret_selector: Option<LabelSelector>,
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot use {file}: {problem}")]
    Kubeconfig {
        file: PathBuf,
        problem: ProviderKubeconfigError,
    },
    /// The checks that run before the first write found these problems.
    #[error("{0}\nnothing was written")]
    Refused(String),
    #[error("on the provider: {0}")]
    Provider(RequestError),
    #[error("on the hub: {0}")]
    Hub(RequestError),
    #[error("the SyncTarget {0} was written but is not ready: {1}")]
    NotReady(String, String),
}

impl BindError {
    pub(super) fn on_provider(error: impl Into<RequestError>) -> Self {
        Self::Provider(error.into())
    }

    pub(super) fn on_hub(error: impl Into<RequestError>) -> Self {
        Self::Hub(error.into())
    }
}

impl Binding {
    pub(super) fn secret_ref(&self) -> SecretRef {
        SecretRef {
            name: format!("{}-kubeconfig", self.target),
            key: SecretRef::default_key(),
        }
    }

    pub(super) fn secret_key(&self) -> Key {
        apis::secrets().key(Some(&self.namespace), &self.secret_ref().name)
    }

    pub(super) fn target_spec(&self, resources: &[String]) -> SyncTargetSpec {
        let import = |resource: &String| ResourceRule {
            resource: resource.clone(),
            import_crd: true,
            copy_status: true,
            ..ResourceRule::default()
        };
        let mirror_secrets = |selector: &LabelSelector| UpsyncRule {
            resource: "secrets".into(),
            selector: Some(selector.clone()),
        };
        SyncTargetSpec {
            kubeconfig_secret_ref: Some(self.secret_ref()),
            namespace_selector: Some(self.namespace_selector.clone()),
            resources: resources.iter().map(import).collect(),
            upsync: self.secret_selector.iter().map(mirror_secrets).collect(),
            ..SyncTargetSpec::default()
        }
    }
}
