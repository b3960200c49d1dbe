//! Keeps one link running for each target that this process serves.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::unbounded_channel,
    task::{JoinHandle, spawn_local},
    time::timeout,
};
use tracing::Instrument;

use super::{
    Options, PodAccessServer, ProcessRole, RequestError,
    api::{self, SyncTarget},
    deselection, install,
    link::{Link, MemberAccess},
    options::RETRY,
    pod_access::registration,
    state::Hub,
    summary, target_controller,
};
use crate::{
    cluster::{Change, Cluster, Detail, Query, Reflector, retry_until_ok},
    object::apis,
};

/// How often to look for a link whose task has ended. Only a panic ends one.
const LINK_CHECK: Duration = Duration::from_secs(2);

pub struct Supervisor {
    pub(super) hub: Arc<Hub>,
    pub(super) role: ProcessRole,
    pod_access: Option<PodAccessServer>,
    links: Mutex<BTreeMap<String, RunningLink>>,
    blocker: Mutex<Option<Blocker>>,
    target_reflector: Mutex<Option<Arc<Reflector>>>,
}

/// Why this process cannot work at all.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum Blocker {
    #[error("it is starting")]
    Starting,
    #[error("cannot start on the hub: {0}")]
    CannotStart(String),
    #[error("the hub has no SyncTarget {0}; create it")]
    NoTarget(String),
    #[error("the SyncTarget {name} has the UID {uid}, not that of --target-uid; refusing to sync")]
    OtherUid { name: String, uid: Box<str> },
    #[error("the SyncTarget {0} names a Secret, so the hub serves it; refusing to sync")]
    PushTarget(String),
}

struct RunningLink {
    link: Arc<Link>,
    task: JoinHandle<()>,
}

impl RunningLink {
    fn start(hub: &Arc<Hub>, target: &Arc<SyncTarget>, access: MemberAccess) -> Self {
        let link = Arc::new(Link::new(hub.clone(), target.clone(), access));
        let span = tracing::error_span!("link", target = target.name());
        Self {
            link: link.clone(),
            task: spawn_local(async move { link.run().await }.instrument(span)),
        }
    }
}

/// Aborting the task also ends all of the link's watches.
impl Drop for RunningLink {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Supervisor {
    pub fn new(
        cluster: Cluster,
        role: ProcessRole,
        options: Options,
        pod_access: Option<PodAccessServer>,
    ) -> Self {
        Self {
            hub: Arc::new(Hub::new(cluster, options)),
            role,
            pod_access,
            links: Mutex::default(),
            blocker: Mutex::default(),
            target_reflector: Mutex::default(),
        }
    }

    /// Must run inside a `LocalSet`, and be followed by [`Self::stop`].
    pub async fn run(&self) -> ! {
        *self.blocker.lock() = Some(Blocker::Starting);
        let blocked = |error: RequestError| {
            self.set_blocker(Some(Blocker::CannotStart(error.to_string())));
        };
        retry_until_ok(RETRY, async || self.prepare().await, blocked).await;
        match self.role {
            ProcessRole::Agent { .. } => self.supervise().await,
            ProcessRole::Hub => tokio::select! {
                never = self.supervise() => never,
                never = target_controller::run(&self.hub) => never,
                never = deselection::run(&self.hub) => never,
                never = summary::run(&self.hub) => never,
                never = self.serve_pod_access() => never,
            },
        }
    }

    async fn serve_pod_access(&self) -> ! {
        if let Some(server) = &self.pod_access {
            server.run(&self.hub).await;
        }
        let (cluster, home) = (&self.hub.cluster, &self.hub.options.namespace);
        let unregister = async || registration::unregister(cluster, home).await;
        let log =
            |error| tracing::debug!("cannot look for the APIService of --pod-access: {error}");
        retry_until_ok(RETRY, unregister, log).await;
        std::future::pending().await
    }

    /// Ends every link, and releases its Lease so that another process can take over at once.
    pub async fn stop(&self) {
        *self.target_reflector.lock() = None;
        *self.blocker.lock() = None;
        self.pod_access.iter().for_each(PodAccessServer::end_term);
        let links: Vec<_> = std::mem::take(&mut *self.links.lock())
            .into_values()
            .map(|running| running.link.clone())
            .collect();
        join_all(links.iter().map(|link| link.release())).await;
    }

    /// Why this process is not ready. A hub is ready whatever its members do; an agent is ready
    /// only if its one link is.
    pub(super) fn readiness_problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(reflector) = &*self.target_reflector.lock()
            && let Err(error) = reflector.check()
        {
            problems.push(format!("SyncTargets cannot be watched: {error}"));
        }
        problems.extend(self.blocker.lock().as_ref().map(Blocker::to_string));
        problems.extend(self.pod_access.as_ref().and_then(PodAccessServer::problem));
        if let ProcessRole::Agent { .. } = self.role {
            if self.has_ended_link() {
                problems.push("the link has failed and starts again; see the log".into());
            }
            let links = self.links.lock();
            problems.extend(links.values().flat_map(|running| running.link.problems()));
        }
        problems
    }

    async fn prepare(&self) -> Result<(), RequestError> {
        let (cluster, options) = (&self.hub.cluster, &self.hub.options);
        let id = options.read_hub_id(cluster).await?;
        if let ProcessRole::Hub = self.role {
            install::run(cluster, &options.namespace).await?;
        }
        self.hub.set_id(id);
        Ok(())
    }

    async fn supervise(&self) -> ! {
        let (sender, mut changes) = unbounded_channel();
        let targets = self.hub.watches.of(&api::targets(), &sender);
        let secrets = matches!(self.role, ProcessRole::Hub).then(|| {
            let home = &self.hub.options.namespace;
            let query = Query::all(&apis::secrets(), Some(home), Detail::Whole);
            self.hub.watches.join(query, &sender)
        });
        *self.target_reflector.lock() = Some(targets.clone());
        loop {
            if targets.check().is_ok() {
                self.hub.refresh_targets(&targets);
                self.reconcile_links(secrets.as_deref());
            }
            let mut burst: Vec<Change> = Vec::new();
            while timeout(LINK_CHECK, changes.recv_many(&mut burst, 1024))
                .await
                .is_err()
                && !self.has_ended_link()
            {}
        }
    }

    fn has_ended_link(&self) -> bool {
        let links = self.links.lock();
        links.values().any(|running| running.task.is_finished())
    }

    fn reconcile_links(&self, secrets: Option<&Reflector>) {
        let mut old = std::mem::take(&mut *self.links.lock());
        let link_for = |target: Arc<SyncTarget>| {
            let running = old
                .remove(target.name())
                .filter(|running| running.link.serves(&target) && !running.task.is_finished());
            let running = match self.access(&target, secrets) {
                // A running link is kept while its Secret cannot be read for a moment.
                None => running?,
                Some(access) => running
                    .filter(|running| running.link.uses(&access))
                    .unwrap_or_else(|| RunningLink::start(&self.hub, &target, access)),
            };
            running.link.note(&target);
            Some((target.name().to_owned(), running))
        };
        let served = self.served_targets();
        self.set_blocker(served.as_ref().err().cloned());
        let links = served.into_iter().flatten().filter_map(link_for).collect();
        *self.links.lock() = links;
        for (name, running) in old {
            tracing::info!(target = name, "link stopped");
            let link = running.link.clone();
            spawn_local(async move { link.release().await });
        }
    }

    fn served_targets(&self) -> Result<Vec<Arc<SyncTarget>>, Blocker> {
        let ProcessRole::Agent {
            target: name, uid, ..
        } = &self.role
        else {
            let mut targets = self.hub.targets();
            targets.retain(|target| target.is_push());
            return Ok(targets);
        };
        Ok(vec![agent_target(
            name,
            uid.as_deref(),
            self.hub.target(name),
        )?])
    }

    /// How the link reaches its member. `None` while the kubeconfig's Secret cannot be read for a moment.
    fn access(&self, target: &SyncTarget, secrets: Option<&Reflector>) -> Option<MemberAccess> {
        if let ProcessRole::Agent { member, .. } = &self.role {
            return Some(MemberAccess::Local(member.clone()));
        }
        let reference = target.spec.kubeconfig_secret_ref.as_ref()?;
        MemberAccess::from_secret(secrets?, &self.hub.options.namespace, reference)
    }

    fn set_blocker(&self, blocker: Option<Blocker>) {
        let old = std::mem::replace(&mut *self.blocker.lock(), blocker.clone());
        if let Some(blocker) = blocker.filter(|new| old.as_ref() != Some(new)) {
            tracing::warn!("{blocker}");
        }
    }
}

/// Checks that an agent may serve the target that the hub has under its `--target` name.
fn agent_target(
    name: &str,
    expected_uid: Option<&str>,
    found: Option<Arc<SyncTarget>>,
) -> Result<Arc<SyncTarget>, Blocker> {
    let Some(target) = found.filter(|target| !target.deleting) else {
        return Err(Blocker::NoTarget(name.into()));
    };
    if expected_uid.is_some_and(|uid| *uid != *target.uid) {
        return Err(Blocker::OtherUid {
            name: name.into(),
            uid: target.uid.clone(),
        });
    }
    if target.is_push() {
        return Err(Blocker::PushTarget(name.into()));
    }
    Ok(target)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_agent_serves_only_its_own_pull_target() {
        let pull = json!({});
        let push = json!({"kubeconfigSecretRef": {"name": "a"}});
        let other_uid = Blocker::OtherUid {
            name: "east".into(),
            uid: "uid-east".into(),
        };
        for (spec, expected_uid, expected) in [
            (Some(&pull), None, None),
            (Some(&pull), Some("uid-east"), None),
            (Some(&pull), Some("other"), Some(other_uid)),
            (Some(&push), None, Some(Blocker::PushTarget("east".into()))),
            (None, None, Some(Blocker::NoTarget("east".into()))),
        ] {
            let found = spec.map(|spec| Arc::new(SyncTarget::for_test("east", spec)));
            assert_eq!(agent_target("east", expected_uid, found).err(), expected);
        }
    }
}
