//! Runs a link's CoreDNS on the member, and holds workloads back until it serves their Namespace.
//! It never deletes the resolver, which pods may go on using after the link has ended.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Notify, mpsc::unbounded_channel},
    time::{Instant, sleep},
};

use crate::{
    cluster::{ApiError, Backoff, Cause, Query, Reflector, poll_until},
    hub::{
        api::Dns,
        link::context::LinkContext,
        options::RETRY,
        requests::{MANAGER, MANIFEST_DIGEST, apply_over},
        rules::dns,
    },
    object::{Api, Key, Object, apis},
};

/// The Service's cluster IP, kept on the Deployment so that a deleted Service can be recreated with the same address.
const ADDRESS: &str = "syncpod.dev/cluster-ip";
/// The Namespaces that the running pods have rules for, kept on the Service for a link that starts while
/// CoreDNS is rolling out.
const COVERED: &str = "syncpod.dev/covered-namespaces";
/// The server frees a Service's address only after it has reported the deletion.
const ADDRESS_RELEASE: Duration = Duration::from_secs(10);
const ADDRESS_POLL: Backoff = Backoff::millis(20, 1000);

pub struct Resolver {
    context: Arc<LinkContext>,
    dns: Dns,
    state: Mutex<ResolverState>,
    remapped: Notify,
}

#[derive(Default)]
struct ResolverState {
    address: Option<String>,
    is_up: bool,
    /// The member's Namespaces that the last finished rollout had rules for.
    covered: BTreeSet<String>,
    problem: Option<String>,
}

impl Resolver {
    /// `None` without `spec.dns`. The resolver's state is read before this returns, so that a restart of the
    /// link delays no workload.
    pub async fn start(context: &Arc<LinkContext>) -> Option<Arc<Self>> {
        let dns = context.target.dns()?.clone();
        let resolver = Self {
            context: context.clone(),
            dns,
            state: Mutex::default(),
            remapped: Notify::new(),
        };
        resolver.reconcile().await;
        Some(resolver.into())
    }

    pub fn problem(&self) -> Option<String> {
        self.state.lock().problem.clone()
    }

    /// Whether the resolver has no available pod. During a rollout its old pods still answer.
    pub fn is_down(&self) -> bool {
        !self.state.lock().is_up
    }

    pub fn note_remapping(&self) {
        self.remapped.notify_one();
    }

    /// Points a workload's pods at the resolver. `None` until the resolver has rules for its Namespace.
    pub fn point(&self, copy: Object) -> Option<Object> {
        let Some(path) = dns::pod_spec_path(&copy.value()) else {
            return Some(copy);
        };
        let state = self.state.lock();
        let is_covered = state.covered.contains(copy.key.namespace()?);
        let address = state.address.as_ref().filter(|_| is_covered)?;
        Some(dns::point(&copy, path, address, &self.dns.cluster_domain))
    }

    /// Calls `release` when more Namespaces are covered. Returns if the resolver's address has
    /// changed, since every workload's copy must then be made again.
    pub async fn run(&self, release: impl Fn()) {
        let (sender, mut changes) = unbounded_channel();
        let member = &self.context.on_member;
        let _watches = [apis::services(), deployments()].map(|api| {
            let query = Query::one(&api, &self.key(&api));
            Reflector::start(member, query, Some(sender.clone()))
        });
        loop {
            let has_problem = self.problem().is_some();
            tokio::select! {
                _ = changes.recv() => while changes.try_recv().is_ok() {},
                () = self.remapped.notified() => {}
                () = sleep(RETRY.cap), if has_problem => {}
            }
            let seen = |state: &ResolverState| (state.address.clone(), state.covered.clone());
            let (address, covered) = seen(&self.state.lock());
            self.reconcile().await;
            let now = seen(&self.state.lock());
            if address.is_some() && address != now.0 {
                return;
            }
            if covered != now.1 {
                release();
            }
        }
    }

    fn key(&self, api: &Api) -> Key {
        api.key(
            Some(&self.context.hub.options.namespace),
            &self.context.id.resolver_name(),
        )
    }

    async fn reconcile(&self) {
        let options = &self.context.hub.options;
        let problem = if options.allows_resource(&deployments().resource()) {
            self.apply().await.unwrap_or_else(|error| {
                Some(format!("the DNS resolver cannot be written: {error}"))
            })
        } else {
            Some("the DNS resolver is a Deployment, which the agent's --allow-resource does not name".into())
        };
        self.state.lock().problem = problem;
    }

    /// Returns why the resolver is not ready, if it is not.
    async fn apply(&self) -> Result<Option<String>, ApiError> {
        let (member, key) = (&self.context.on_member, self.key(&deployments()));
        // A Corefile made from an incomplete Namespace map would lose rules that pods rely on.
        if !self.context.is_mapped() {
            return Ok(Some(
                "the DNS resolver waits for the lists of Namespaces".into(),
            ));
        }
        let corefile = dns::corefile(
            &self.context.namespace_map.lock().names(),
            &self.dns.cluster_domain,
        );
        let (services, deployments) = (apis::services(), deployments());
        let service_key = self.key(&services);
        let (service, deployment) = tokio::try_join!(
            member.get(&services, &service_key),
            member.get(&deployments, &key)
        )?;
        let service = match (service, &deployment) {
            (None, Some(deployment)) => self.restore_service(deployment).await?,
            (service, _) => service,
        };
        let noted = service
            .as_ref()
            .and_then(|it| it["metadata"]["annotations"][COVERED].as_str());
        let covered = match deployment.as_ref().and_then(dns::served_corefile) {
            Some(served) => dns::covered(served),
            None => noted
                .unwrap_or_default()
                .split_whitespace()
                .map(Into::into)
                .collect(),
        };
        let mut manifest = dns::service(&key);
        manifest["metadata"]["annotations"][COVERED] = covered.iter().join(" ").into();
        let service = apply_over(member, &services, manifest, MANIFEST_DIGEST, service).await?;
        let mut manifest = dns::deployment(&key, &self.dns, &corefile);
        manifest["metadata"]["annotations"][ADDRESS] = service["spec"]["clusterIP"].clone();
        let deployment =
            apply_over(member, &deployments, manifest, MANIFEST_DIGEST, deployment).await?;

        let mut state = self.state.lock();
        state.address = service["spec"]["clusterIP"].as_str().map(Into::into);
        state.is_up = deployment["status"]["availableReplicas"].as_i64() > Some(0);
        state.covered = if state.is_up {
            covered
        } else {
            BTreeSet::new()
        };
        let is_rolling = dns::served_corefile(&deployment).is_none();
        Ok(is_rolling.then(|| format!("the DNS resolver is not ready; see {key} on the member")))
    }

    /// Creates the Service with the address that it had, if that is known and still free.
    async fn restore_service(&self, deployment: &Value) -> Result<Option<Value>, ApiError> {
        let Some(address) = deployment["metadata"]["annotations"][ADDRESS].as_str() else {
            return Ok(None);
        };
        let api = apis::services();
        let key = self.key(&api);
        let mut manifest = dns::service(&key);
        manifest["spec"]["clusterIP"] = address.into();
        let member = self.context.on_member.managed_by(MANAGER);
        let create = async || match member.create(&api, key.namespace(), &manifest).await {
            Err(error) if error.cause == Cause::Invalid => Ok(None),
            created => created.map(Some),
        };
        let created = poll_until(ADDRESS_POLL, Instant::now() + ADDRESS_RELEASE, create).await?;
        if created.is_none() {
            tracing::warn!(
                "the DNS resolver has lost its address {address}, so existing Jobs and bare Pods must be created again"
            );
        }
        Ok(created)
    }
}

fn deployments() -> Arc<Api> {
    Api::v1("Deployment.apps", "deployments", true)
}
