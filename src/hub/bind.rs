//! `sync bind`: makes a provider's API available on the hub, in one step.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    api::{self, ConditionType, ResourceRule, SecretRef, SyncTarget, SyncTargetSpec, UpsyncRule},
    cluster_id, definitions,
    link::missing_verbs,
    namespaces, read_targets,
    rules::{
        credential::Credential,
        rights::READ,
        schema::{Import, ImportAction},
    },
};
use crate::{
    cluster::{ApiError, Cluster, Detail, Lease, Settings},
    object::{Api, Key, apis, fields::Manager, secret},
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
    pub async fn establish(
        &self,
        hub: &Cluster,
        settings: &Settings,
    ) -> Result<Vec<String>, BindError> {
        let unusable = |problem: String| BindError::Kubeconfig {
            file: self.provider_kubeconfig.clone(),
            problem,
        };
        let credential = self.read_credential().map_err(unusable)?;
        let kubeconfig = credential
            .rebuild(&self.exec_plugins)
            .map_err(|error| unusable(error.to_string()))?;
        let parsed = credential
            .to_kubeconfig(&self.exec_plugins)
            .map_err(|error| unusable(error.to_string()))?;
        let provider = Cluster::from_kubeconfig(parsed, settings).await;
        let provider = provider.map_err(|_| {
            unusable("no client can be made from its certificates, token or plugin".into())
        })?;

        let resources = self.check(hub, &provider).await?;
        self.write(&hub.managed_by(MANAGER), &kubeconfig, &resources)
            .await
            .map_err(BindError::Hub)?;
        self.await_ready(hub, settings.timeout).await?;
        Ok(resources)
    }

    /// The user's own file is trusted to name other files, which are read in here.
    fn read_credential(&self) -> Result<Credential, String> {
        let text = std::fs::read(&self.provider_kubeconfig).map_err(|error| error.to_string())?;
        let mut credential = Credential::read(&text, self.provider_context.as_deref())
            .map_err(|error| error.to_string())?;
        let folder = self.provider_kubeconfig.parent().unwrap_or(Path::new("."));
        for fields in [&mut credential.cluster, &mut credential.user] {
            for name in [
                "certificate-authority",
                "client-certificate",
                "client-key",
                "tokenFile",
            ] {
                let Some(path) = fields
                    .remove(name)
                    .and_then(|path| Some(folder.join(path.as_str()?)))
                else {
                    continue;
                };
                let content = std::fs::read(&path)
                    .map_err(|error| format!("its {name} {}: {error}", path.display()))?;
                match name {
                    "tokenFile" => fields.insert(
                        "token".into(),
                        String::from_utf8_lossy(&content).trim().into(),
                    ),
                    _ => fields.insert(format!("{name}-data"), secret::encode(content).into()),
                };
            }
        }
        Ok(credential)
    }

    /// Returns the resources that the target is to have.
    async fn check(&self, hub: &Cluster, provider: &Cluster) -> Result<Vec<String>, BindError> {
        let targets = read_targets(hub).await.map_err(BindError::Hub)?;
        let (existing, others): (Vec<_>, Vec<_>) = targets
            .into_iter()
            .partition(|target| target.name() == self.target);
        let catalog = provider.catalog().await.map_err(BindError::Provider)?;
        let (mut problems, mut apis) = (Vec::new(), Vec::new());
        for name in &self.resources {
            let Some(api) = catalog.search(name) else {
                problems
                    .push(format!("the provider does not serve {name}; list what it has with kubectl api-resources"));
                continue;
            };
            let problem = self
                .check_import(hub, provider, &api.resource(), &others)
                .await
                .err();
            problems.extend(problem.map(|why| format!("{name}: {why}")));
            apis.push(api.clone());
        }
        problems.extend(
            self.check_rights(provider, &apis)
                .await
                .map_err(BindError::Provider)?,
        );
        if problems.is_empty() {
            problems.extend(match existing.first() {
                Some(existing) => self.check_target(
                    existing,
                    &cluster_id(provider).await.map_err(BindError::Provider)?,
                ),
                None => self.check_secret(hub).await.map_err(BindError::Hub)?,
            });
        }
        if !problems.is_empty() {
            return Err(BindError::Refused(problems.join("\n")));
        }
        // Dropping a resource would orphan its copies, so binding again only adds.
        let kept = existing
            .iter()
            .flat_map(|target| &target.spec.resources)
            .map(|rule| rule.resource.clone());
        Ok(Vec::from_iter(
            apis.iter()
                .map(|api| api.resource())
                .chain(kept)
                .collect::<BTreeSet<_>>(),
        ))
    }

    async fn check_import(
        &self,
        hub: &Cluster,
        provider: &Cluster,
        resource: &str,
        others: &[Arc<SyncTarget>],
    ) -> Result<(), String> {
        let (api, key) = (definitions(), Key::new(&definitions().kind, None, resource));
        let definition = provider
            .get(&api, &key)
            .await
            .map_err(|error| format!("its CRD cannot be read: {error}"))?;
        let import = Import::new(
            &self.target,
            &definition.ok_or("it has no CRD on the provider, so it cannot be imported")?,
        )?;
        // Whoever binds need not be able to read the hub's CRDs; the link checks again.
        let on_hub = hub
            .get(&api, &key)
            .await
            .ok()
            .flatten()
            .map(|found| Detail::Whole.summarize(&api, found));
        let peers: Vec<_> = others
            .iter()
            .filter(|other| other.rule(resource).is_some_and(|rule| rule.import_crd))
            .cloned()
            .collect();
        match import.decide(on_hub.as_ref(), &peers) {
            ImportAction::Conflict(why) => Err(why),
            ImportAction::InSync | ImportAction::Write => Ok(()),
        }
    }

    async fn check_rights(
        &self,
        provider: &Cluster,
        apis: &[Arc<Api>],
    ) -> Result<Vec<String>, ApiError> {
        let (everywhere, home) = ((None, None), (Some(self.namespace.as_str()), None));
        let names: Vec<_> = apis.iter().map(|api| api.resource()).collect();
        let mut needs = vec![
            (namespaces(), everywhere, MANAGE),
            (Lease::api(), home, &["get", "create", "patch"]),
            (
                apis::config_maps(),
                home,
                &["get", "list", "watch", "create", "patch"],
            ),
        ];
        needs.extend(
            self.secret_selector
                .as_ref()
                .map(|_| (secrets(), everywhere, READ)),
        );
        needs.extend(apis.iter().map(|api| (api.clone(), everywhere, MANAGE)));
        needs.extend(
            names
                .iter()
                .map(|name| (definitions(), (None, Some(name.as_str())), READ)),
        );
        let mut problems = Vec::new();
        for (api, scope, verbs) in needs {
            let verbs = missing_verbs(provider, &api, scope, verbs)
                .await?
                .join(", ");
            let place = scope
                .0
                .map(|namespace| format!(" in {namespace}"))
                .unwrap_or_default();
            if !verbs.is_empty() {
                let resource = api.resource();
                problems.push(format!(
                    "this kubeconfig may not {verbs} {resource}{place} on the provider; ask for those rights"
                ));
            }
        }
        Ok(problems)
    }

    fn check_target(&self, existing: &SyncTarget, provider_id: &str) -> Option<String> {
        let (name, spec) = (&self.target, &existing.spec);
        let is_this_binding = spec.kubeconfig_secret_ref == Some(self.secret_ref())
            && !spec.resources.is_empty()
            && spec.resources.iter().all(|rule| rule.import_crd)
            && existing
                .status
                .member_id
                .as_ref()
                .is_none_or(|pinned| pinned == provider_id);
        if !is_this_binding {
            return Some(format!(
                "the SyncTarget {name} exists, and is no binding to this provider; choose another --target"
            ));
        }
        // What a selector no longer selects is deleted, which a forgotten flag must not bring about.
        let secret_rule = spec.upsync.iter().find(|rule| rule.resource == "secrets");
        let flag = if spec.namespace_selector.as_ref() != Some(&self.namespace_selector) {
            "--namespace-selector"
        } else if secret_rule.is_some_and(|rule| rule.selector != self.secret_selector) {
            "--secret-selector"
        } else {
            return None;
        };
        Some(format!(
            "the SyncTarget {name} has another {flag}; repeat that one, or edit the target first"
        ))
    }

    async fn check_secret(&self, hub: &Cluster) -> Result<Option<String>, ApiError> {
        let key = self.secret_key();
        let is_foreign = |secret: &serde_json::Value| {
            !Manager::all(secret).any(|manager| manager.name() == MANAGER)
        };
        let foreign = hub.get(&secrets(), &key).await?.filter(is_foreign);
        Ok(foreign.map(|_| {
            format!("{key} exists, and sync bind did not write it; choose another --target")
        }))
    }

    fn secret_ref(&self) -> SecretRef {
        SecretRef {
            name: format!("{}-kubeconfig", self.target),
            key: SecretRef::default_key(),
        }
    }

    fn secret_key(&self) -> Key {
        Key::new(
            &secrets().kind,
            Some(&self.namespace),
            &self.secret_ref().name,
        )
    }

    async fn write(
        &self,
        hub: &Cluster,
        kubeconfig: &serde_json::Value,
        resources: &[String],
    ) -> Result<(), ApiError> {
        let secret_ref = self.secret_ref();
        let data = json!({&secret_ref.key: secret::encode(crate::bundle::to_yaml(kubeconfig))});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret_ref.name}, "data": data});

        let rule = |resource: &String| ResourceRule {
            resource: resource.clone(),
            import_crd: true,
            copy_status: true,
            collect_status: false,
        };
        let spec = SyncTargetSpec {
            kubeconfig_secret_ref: Some(secret_ref),
            namespace_selector: Some(self.namespace_selector.clone()),
            resources: resources.iter().map(rule).collect(),
            upsync: self
                .secret_selector
                .iter()
                .map(|selector| UpsyncRule {
                    resource: "secrets".into(),
                    selector: Some(selector.clone()),
                })
                .collect(),
            ..SyncTargetSpec::default()
        };
        let targets = api::targets();
        let target = json!({"apiVersion": targets.api_version(), "kind": targets.kind.name(), "metadata": {"name": self.target}, "spec": spec});
        // Both are tried before either is stored.
        for hub in [hub.dry_run(), hub.clone()] {
            hub.redacting(&secret)
                .apply(&secrets(), &self.secret_key(), &secret)
                .await?;
            hub.apply(
                &targets,
                &Key::new(&targets.kind, None, &self.target),
                &target,
            )
            .await?;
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
                    .get(ConditionType::Ready)
                    .filter(|ready| ready.observed_generation == Some(target.generation))
            });
            if ready.is_some_and(|ready| ready.status == "True") {
                return Ok(());
            }
            if Instant::now() > deadline {
                let why = ready.map_or("no `sync hub` has seen it; is one running?", |ready| {
                    &ready.message
                });
                return Err(BindError::NotReady(self.target.clone(), why.into()));
            }
            sleep(Duration::from_millis(200)).await;
        }
    }
}

fn secrets() -> Arc<Api> {
    apis::secrets()
}
