//! `sync bind`: makes a provider's API available on the hub, in one step.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    api::{self, Check, ResourceRule, SecretRef, Spec, Target, UpsyncRule},
    cluster_id, definitions,
    link::lacking,
    namespaces, read_targets,
    rules::{credential::Credential, rights::READ, schema::Import},
};
use crate::{
    cluster::{ApiError, Cluster, Settings},
    object::{Api, Key, secret},
    plan::rbac::MANAGE,
};

const MANAGER: &str = "sync-bind";

pub struct Binding {
    pub target: String,
    pub resources: Vec<String>,
    pub provider_kubeconfig: PathBuf,
    pub provider_context: Option<String>,
    pub exec_plugins: Vec<PathBuf>,
    /// Where the hub keeps its Secrets.
    pub namespace: String,
    pub namespace_selector: LabelSelector,
    /// The provider's Secrets that come back, if any do.
    pub secret_selector: Option<LabelSelector>,
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot use {file}: {problem}")]
    Kubeconfig { file: PathBuf, problem: String },
    /// Found before anything was written.
    #[error("{0}\nnothing was written")]
    Refused(String),
    #[error("on the provider: {0}")]
    Provider(ApiError),
    #[error("on the hub: {0}")]
    Hub(ApiError),
    #[error("the SyncTarget {0} was written but is not ready: {1}")]
    NotReady(String, String),
}

impl Binding {
    /// Returns the resources under their full names.
    pub async fn establish(&self, hub: &Cluster, settings: &Settings) -> Result<Vec<String>, BindError> {
        let unusable = |problem: String| BindError::Kubeconfig { file: self.provider_kubeconfig.clone(), problem };
        let credential = self.read_credential().map_err(unusable)?;
        let kubeconfig = credential.rebuild(&self.exec_plugins).map_err(|error| unusable(error.to_string()))?;
        let parsed = credential.to_kubeconfig(&self.exec_plugins).map_err(|error| unusable(error.to_string()))?;
        let provider = Cluster::from_kubeconfig(parsed, settings).await;
        let provider =
            provider.map_err(|_| unusable("no client can be made from its certificates, token or plugin".into()))?;

        let existing =
            read_targets(hub).await.map_err(BindError::Hub)?.into_iter().find(|target| target.name() == self.target);
        let resources = self.check(&provider, existing.as_deref()).await?;
        self.write(&hub.managed_by(MANAGER), &kubeconfig, &resources).await.map_err(BindError::Hub)?;
        self.await_ready(hub, settings.timeout).await?;
        Ok(resources)
    }

    /// The user's own file is trusted to name other files, which are read in here.
    fn read_credential(&self) -> Result<Credential, String> {
        let text = std::fs::read(&self.provider_kubeconfig).map_err(|error| error.to_string())?;
        let mut credential =
            Credential::read(&text, self.provider_context.as_deref()).map_err(|error| error.to_string())?;
        let folder = self.provider_kubeconfig.parent().unwrap_or(Path::new("."));
        for fields in [&mut credential.cluster, &mut credential.user] {
            for name in ["certificate-authority", "client-certificate", "client-key", "tokenFile"] {
                let Some(path) = fields.remove(name).and_then(|path| Some(folder.join(path.as_str()?))) else {
                    continue;
                };
                let content =
                    std::fs::read(&path).map_err(|error| format!("its {name} {}: {error}", path.display()))?;
                match name {
                    "tokenFile" => fields.insert("token".into(), String::from_utf8_lossy(&content).trim().into()),
                    _ => fields.insert(format!("{name}-data"), secret::encode(content).into()),
                };
            }
        }
        Ok(credential)
    }

    async fn check(&self, provider: &Cluster, existing: Option<&Target>) -> Result<Vec<String>, BindError> {
        let catalog = provider.catalog().await.map_err(BindError::Provider)?;
        let (mut problems, mut resources) = (Vec::new(), Vec::new());
        let mut needs = vec![(namespaces(), MANAGE)];
        needs.extend(self.secret_selector.as_ref().map(|_| (Api::v1("Secret", "secrets", true), READ)));
        for name in &self.resources {
            let Some(api) = catalog.search(name) else {
                problems
                    .push(format!("the provider does not serve {name}; list what it has with kubectl api-resources"));
                continue;
            };
            match provider.get(&definitions(), &Key::new(&definitions().kind, None, &api.resource())).await {
                Ok(Some(definition)) => {
                    problems.extend(Import::new(&self.target, &definition).err().map(|why| format!("{name}: {why}")))
                }
                Ok(None) => problems.push(format!("{name} has no CRD on the provider, so it cannot be imported")),
                Err(error) => problems.push(format!("the CRD of {name} cannot be read: {error}")),
            }
            needs.push((api.clone(), MANAGE));
            resources.push(api.resource());
        }
        for (api, verbs) in needs {
            let lacking = lacking(provider, &api, verbs).await.map_err(BindError::Provider)?;
            if !lacking.is_empty() {
                problems.push(format!(
                    "this kubeconfig may not {} {} on the provider; ask for those rights",
                    lacking.join(", "),
                    api.resource()
                ));
            }
        }
        if let Some(existing) = existing.filter(|_| problems.is_empty()) {
            let id = cluster_id(provider).await.map_err(BindError::Provider)?;
            if existing.status.member_id.as_ref().is_some_and(|pinned| *pinned != id)
                || existing.spec.resources.iter().any(|rule| !rule.import_crd)
            {
                problems.push(format!(
                    "the SyncTarget {} exists, and is no binding to this provider; choose another --target",
                    self.target
                ));
            }
            // Dropping a resource would orphan its copies, so binding again only adds.
            resources.extend(existing.spec.resources.iter().map(|rule| rule.resource.clone()));
        }
        resources.sort();
        resources.dedup();
        if problems.is_empty() { Ok(resources) } else { Err(BindError::Refused(problems.join("\n"))) }
    }

    async fn write(&self, hub: &Cluster, kubeconfig: &serde_json::Value, resources: &[String]) -> Result<(), ApiError> {
        let secret_ref = SecretRef { name: format!("{}-kubeconfig", self.target), key: SecretRef::default_key() };
        let secrets = Api::v1("Secret", "secrets", true);
        let data = json!({&secret_ref.key: secret::encode(crate::bundle::to_yaml(kubeconfig))});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret_ref.name}, "data": data});
        let secret_key = Key::new(&secrets.kind, Some(&self.namespace), &secret_ref.name);

        let rule = |resource: &String| ResourceRule {
            resource: resource.clone(),
            import_crd: true,
            copy_status: true,
            collect_status: false,
        };
        let spec = Spec {
            kubeconfig_secret_ref: Some(secret_ref),
            namespace_selector: Some(self.namespace_selector.clone()),
            resources: resources.iter().map(rule).collect(),
            upsync: self
                .secret_selector
                .iter()
                .map(|selector| UpsyncRule { resource: "secrets".into(), selector: Some(selector.clone()) })
                .collect(),
            ..Spec::default()
        };
        let targets = api::targets();
        let target = json!({"apiVersion": targets.api_version(), "kind": targets.kind.name(), "metadata": {"name": self.target}, "spec": spec});
        // Both are tried before either is stored.
        for hub in [hub.dry_run(), hub.clone()] {
            hub.discreet(&secret).apply(&secrets, &secret_key, &secret).await?;
            hub.apply(&targets, &Key::new(&targets.kind, None, &self.target), &target).await?;
        }
        Ok(())
    }

    async fn await_ready(&self, hub: &Cluster, patience: Duration) -> Result<(), BindError> {
        let deadline = Instant::now() + patience;
        loop {
            let targets = read_targets(hub).await.map_err(BindError::Hub)?;
            let target = targets.iter().find(|target| target.name() == self.target);
            let ready = target.and_then(|target| {
                target
                    .status
                    .conditions
                    .get(Check::Ready)
                    .filter(|ready| ready.observed_generation == Some(target.generation))
            });
            if ready.is_some_and(|ready| ready.status == "True") {
                return Ok(());
            }
            if Instant::now() > deadline {
                let why = ready.map_or("no `sync hub` has seen it; is one running?", |ready| &ready.message);
                return Err(BindError::NotReady(self.target.clone(), why.into()));
            }
            sleep(Duration::from_millis(200)).await;
        }
    }
}
