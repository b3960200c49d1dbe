//! The steps of `sync bind`: connect, check, write the Secret and the target, and wait for Ready.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    BindError, Binding, ProviderKubeconfigError, binding::MANAGER, checks, read_credential,
};
use crate::{
    bundle::to_yaml,
    cluster::{ApiError, Backoff, Cluster, Settings, poll_until},
    hub::{
        api::{self, ConditionType},
        read_targets,
        rules::credential::CredentialError,
    },
    object::{apis, secret},
};

const READY_POLL: Backoff = Backoff::millis(200, 200);

impl Binding {
    /// Returns the target's resources under their full names.
    pub async fn establish(
        &self,
        hub: &Cluster,
        settings: &Settings,
    ) -> Result<Vec<String>, BindError> {
        let (provider, kubeconfig) =
            self.connect(settings)
                .await
                .map_err(|problem| BindError::Kubeconfig {
                    file: self.provider_kubeconfig.clone(),
                    problem,
                })?;
        let resources = checks::run(self, hub, &provider).await?;
        self.write(&hub.managed_by(MANAGER), &kubeconfig, &resources)
            .await
            .map_err(BindError::on_hub)?;
        self.await_ready(hub, settings.timeout).await?;
        Ok(resources)
    }

    /// Returns a client for the provider, and the kubeconfig to store for the hub.
    async fn connect(
        &self,
        settings: &Settings,
    ) -> Result<(Cluster, Value), ProviderKubeconfigError> {
        let credential =
            read_credential(&self.provider_kubeconfig, self.provider_context.as_deref())?;
        let kubeconfig = credential.rebuild(&self.exec_plugins)?;
        let parsed = credential.to_kubeconfig(&self.exec_plugins)?;
        let provider = Cluster::from_kubeconfig(parsed, settings)
            .await
            .map_err(|_| CredentialError::NoClient)?;
        Ok((provider, kubeconfig))
    }

    async fn write(
        &self,
        hub: &Cluster,
        kubeconfig: &Value,
        resources: &[String],
    ) -> Result<(), ApiError> {
        let secret_ref = self.secret_ref();
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": secret_ref.name},
            "data": {&secret_ref.key: secret::encode(to_yaml(kubeconfig))},
        });
        let target = api::body::target_spec(&self.target, &self.target_spec(resources));
        let target_key = api::targets().key(None, &self.target);
        // Dry-run both first, so that a refused target leaves no Secret behind.
        for hub in [hub.dry_run(), hub.clone()] {
            hub.apply(&apis::secrets(), &self.secret_key(), &secret)
                .await?;
            hub.apply(&api::targets(), &target_key, &target).await?;
        }
        Ok(())
    }

    async fn await_ready(&self, hub: &Cluster, timeout: Duration) -> Result<(), BindError> {
        let mut ready = None;
        let check = async || {
            let targets = read_targets(hub).await.map_err(BindError::Hub)?;
            let target = targets.iter().find(|target| target.name() == self.target);
            let stored = target.map(|it| (&it.status.conditions, it.generation));
            ready = stored.and_then(|(all, now)| all.current(ConditionType::Ready, now).cloned());
            Ok(ready.as_ref().filter(|it| it.status == "True").map(drop))
        };
        let outcome = poll_until(READY_POLL, Instant::now() + timeout, check).await?;
        outcome.ok_or_else(|| {
            let unseen = "no `sync hub` has seen it; is one running?";
            BindError::NotReady(
                self.target.clone(),
                ready.map_or(unseen.into(), |it| it.message),
            )
        })
    }
}
