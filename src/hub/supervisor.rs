//! Keeps one link running for each target that this process serves.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::unbounded_channel,
    task::{JoinHandle, spawn_local},
    time::sleep,
};
use tracing::Instrument;

use super::{
    Hub, Options, RETRY,
    api::{self, ConditionState, ConditionType, SecretRef, SyncTarget},
    cluster_id, definitions, heartbeat,
    link::{Link, MemberAccess},
    rules::schema::SCHEMA_DIGEST,
    summary,
    watches::Watches,
};
use crate::{
    cluster::{ApiError, Change, Cluster, Detail, Query, Reflector},
    object::{Digest, Key, Object, apis, fields, secret},
    plan::{Reason, State},
    report::{Entry, Problem, Report, Role},
    server::View,
};

/// Which links this process runs.
pub enum ProcessRole {
    /// Those of all push targets; and it looks after every target's health and summaries.
    Hub,
    /// That of one pull target, from inside its member.
    Agent {
        target: String,
        uid: Option<String>,
        member: Cluster,
    },
}

pub struct Supervisor {
    hub: Arc<Hub>,
    role: ProcessRole,
    links: Mutex<BTreeMap<String, RunningLink>>,
    /// Why this process cannot work at all, if it cannot.
    blocker: Mutex<Option<String>>,
    target_reflector: Mutex<Option<Arc<Reflector>>>,
}

struct RunningLink {
    link: Arc<Link>,
    task: JoinHandle<()>,
}

impl RunningLink {
    fn start(hub: &Arc<Hub>, target: &Arc<SyncTarget>, access: MemberAccess) -> Self {
        let link = Arc::new(Link::new(hub.clone(), target.clone(), access));
        let (running, span) = (
            link.clone(),
            tracing::error_span!("link", target = target.name()),
        );
        Self {
            link,
            task: spawn_local(async move { running.run().await }.instrument(span)),
        }
    }
}

/// With the task go all its watches.
impl Drop for RunningLink {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Supervisor {
    pub fn new(cluster: Cluster, role: ProcessRole, options: Options) -> Self {
        let hub = Arc::new(Hub {
            watches: Watches::new(cluster.clone()),
            cluster,
            options,
            id: OnceLock::new(),
            targets: Mutex::default(),
        });
        Self {
            hub,
            role,
            links: Mutex::default(),
            blocker: Mutex::default(),
            target_reflector: Mutex::default(),
        }
    }

    /// Must run inside a `LocalSet`, and be followed by [`Self::stop`].
    pub async fn run(&self) -> ! {
        *self.blocker.lock() = Some("it is starting".into());
        let mut round = 0;
        while let Err(error) = self.prepare().await {
            self.set_blocker(Some(format!("cannot start on the hub: {error}")));
            sleep(RETRY.after(round)).await;
            round += 1;
        }
        match self.role {
            ProcessRole::Agent { .. } => self.supervise().await,
            ProcessRole::Hub => tokio::select! {
                never = self.supervise() => never,
                never = heartbeat::run(&self.hub) => never,
                never = summary::run(&self.hub) => never,
            },
        }
    }

    /// Ends every link, and lets another process take each over at once.
    pub async fn stop(&self) {
        *self.target_reflector.lock() = None;
        *self.blocker.lock() = None;
        let links: Vec<_> = std::mem::take(&mut *self.links.lock())
            .into_values()
            .map(|running| running.link.clone())
            .collect();
        join_all(links.iter().map(|link| link.release())).await;
    }

    async fn prepare(&self) -> Result<(), ApiError> {
        let (cluster, options) = (&self.hub.cluster, &self.hub.options);
        let id = match &options.hub_id {
            Some(id) => id.clone(),
            None => cluster_id(cluster).await?,
        };
        if let ProcessRole::Hub = self.role {
            if cluster
                .get(
                    &super::namespaces(),
                    &super::namespace_key(&options.namespace),
                )
                .await?
                .is_none()
            {
                cluster.create_namespace(&options.namespace).await?;
            }
            for definition in api::definitions() {
                install(cluster, definition).await?;
            }
        }
        self.hub.id.get_or_init(|| id);
        Ok(())
    }

    async fn supervise(&self) -> ! {
        let (sender, mut changes) = unbounded_channel();
        let targets = self.hub.watches.of(&api::targets(), &sender);
        let secrets = Query::all(
            &apis::secrets(),
            Some(&self.hub.options.namespace),
            Detail::Whole,
        );
        let secrets =
            matches!(self.role, ProcessRole::Hub).then(|| self.hub.watches.join(secrets, &sender));
        *self.target_reflector.lock() = Some(targets.clone());
        loop {
            if targets.check().is_ok() {
                self.hub.read_targets(&targets);
                self.match_links(secrets.as_deref());
            }
            let mut burst: Vec<Change> = Vec::new();
            changes.recv_many(&mut burst, 1024).await;
        }
    }

    fn match_links(&self, secrets: Option<&Reflector>) {
        let mut old = std::mem::take(&mut *self.links.lock());
        let mut link_for = |target: Arc<SyncTarget>| {
            let running = old
                .remove(target.name())
                .filter(|running| running.link.serves(&target));
            let running = match self.access(&target, secrets) {
                // Not knowing the Secret for a while is no reason to stop a link that works.
                None => running?,
                Some(access) => running
                    .filter(|running| running.link.uses(&access))
                    .unwrap_or_else(|| RunningLink::start(&self.hub, &target, access)),
            };
            Some((target.name().to_owned(), running))
        };
        let links = self
            .served()
            .into_iter()
            .filter_map(&mut link_for)
            .collect();
        *self.links.lock() = links;
        for (name, running) in old {
            tracing::info!(target = name, "link stopped");
            let link = running.link.clone();
            spawn_local(async move { link.release().await });
        }
    }

    fn served(&self) -> Vec<Arc<SyncTarget>> {
        let ProcessRole::Agent {
            target: name, uid, ..
        } = &self.role
        else {
            self.set_blocker(None);
            return self
                .hub
                .targets()
                .into_iter()
                .filter(|target| target.is_push())
                .collect();
        };
        let target = self.hub.target(name).filter(|target| !target.deleting);
        let blocker = match &target {
            None => Some(format!("the hub has no SyncTarget {name}; create it")),
            Some(target) if uid.as_deref().is_some_and(|uid| *uid != *target.uid) => Some(format!(
                "the SyncTarget {name} has the UID {}, not that of --target-uid; refusing to sync",
                target.uid
            )),
            Some(target) if target.is_push() => Some(format!(
                "the SyncTarget {name} names a Secret, so the hub serves it; refusing to sync"
            )),
            Some(_) => None,
        };
        let served = target.filter(|_| blocker.is_none());
        self.set_blocker(blocker);
        served.into_iter().collect()
    }

    /// `None` while it is not known.
    fn access(&self, target: &SyncTarget, secrets: Option<&Reflector>) -> Option<MemberAccess> {
        if let ProcessRole::Agent { member, .. } = &self.role {
            return Some(MemberAccess::Local(member.clone()));
        }
        let (secrets, SecretRef { name, key }) =
            (secrets?, target.spec.kubeconfig_secret_ref.as_ref()?);
        let place = Key::new(&"Secret".into(), Some(&self.hub.options.namespace), name);
        let missing = |message: String| {
            Some(MemberAccess::Refused(ConditionState::no(
                "SecretMissing",
                message,
            )))
        };
        match secrets.check() {
            Err(error) if error.is_transient() => return None,
            Err(error) => return missing(format!("{place} cannot be read: {error}")),
            Ok(()) => {}
        }
        match secrets
            .get(&place)
            .map(|live| live.value()["data"][key].as_str().and_then(secret::decode))
        {
            None => missing(format!(
                "{place} does not exist; create it with the member's kubeconfig under the key {key}"
            )),
            Some(None) => missing(format!(
                "{place} has no key {key}; add it, or set kubeconfigSecretRef.key"
            )),
            Some(Some(kubeconfig)) => Some(MemberAccess::Kubeconfig(place, kubeconfig)),
        }
    }

    fn set_blocker(&self, blocker: Option<String>) {
        let old = std::mem::replace(&mut *self.blocker.lock(), blocker.clone());
        if let Some(blocker) = blocker.filter(|new| old.as_ref() != Some(new)) {
            tracing::warn!("{blocker}");
        }
    }
}

impl Hub {
    /// Each reader of the targets' watch calls this first, as it cannot know who is woken first.
    pub(super) fn read_targets(&self, reflector: &Reflector) {
        let mut targets = self.targets.lock();
        let read = |live: Arc<crate::object::Live>| {
            let known = targets
                .get(live.key.name())
                .filter(|known| known.version == live.resource_version)
                .cloned();
            (
                live.key.name().to_owned(),
                known.unwrap_or_else(|| Arc::new(SyncTarget::read(&live))),
            )
        };
        *targets = reflector.all().into_iter().map(read).collect();
    }
}

/// Writes one of our CRDs unless it is in place. It gets no set's marks, so it is never pruned.
async fn install(cluster: &Cluster, mut definition: serde_json::Value) -> Result<(), ApiError> {
    let Ok(key) = Object::key_of(&definition) else {
        return Ok(());
    };
    definition["metadata"]["annotations"][SCHEMA_DIGEST] =
        Digest::of(&definition).to_string().into();
    let live = cluster.get(&definitions(), &key).await?.unwrap_or_default();
    let is_current = live["metadata"]["annotations"][SCHEMA_DIGEST]
        == definition["metadata"]["annotations"][SCHEMA_DIGEST];
    if !is_current
        || !fields::gaps(&definition, &fields::ours(&live).unwrap_or_default()).is_empty()
    {
        cluster.apply(&definitions(), &key, &definition).await?;
        tracing::info!(object = %key, "installed");
    }
    Ok(())
}

impl View for Supervisor {
    fn report(&self) -> Report {
        let (set, only) = match &self.role {
            ProcessRole::Hub => ("hub", None),
            ProcessRole::Agent { target, .. } => ("agent", Some(target)),
        };
        let entry = |target: &Arc<SyncTarget>| {
            let verdict = target.status.conditions.readiness(target.generation);
            let outcome = match verdict.holds {
                true if target.status.problems.is_empty() => State::Unchanged.into(),
                true => State::Held.because(Reason::Reported(target.status.problems.join("; "))),
                false
                    if target.status.conditions.get(ConditionType::Ready).is_none()
                        || verdict.reason == "Pending" =>
                {
                    State::Pending.because(Reason::Reported(verdict.message))
                }
                false => State::Failed.because(Reason::Reported(format!(
                    "{}: {}",
                    verdict.reason, verdict.message
                ))),
            };
            Entry::new(target.key.clone(), outcome)
        };
        let lease_role = if self.hub.cluster.may_write() {
            Role::Writer
        } else {
            Role::Standby
        };
        let mut report = Report {
            set: set.into(),
            namespace: self.hub.options.namespace.clone(),
            role: lease_role,
            problems: self.problems(),
            ..Report::default()
        };
        report.set_objects(
            self.hub
                .targets()
                .iter()
                .filter(|target| only.is_none_or(|name| name == target.name()))
                .map(entry)
                .collect(),
        );
        report
    }

    /// A hub is ready whatever its members do; an agent is as ready as its one link.
    fn problems(&self) -> Vec<Problem> {
        let unwatched = self
            .target_reflector
            .lock()
            .as_ref()
            .and_then(|reflector| reflector.check().err());
        let mut problems: Vec<_> = unwatched
            .map(|error| format!("SyncTargets cannot be watched: {error}"))
            .into_iter()
            .collect();
        problems.extend(self.blocker.lock().clone());
        if let ProcessRole::Agent { .. } = self.role {
            problems.extend(
                self.links
                    .lock()
                    .values()
                    .flat_map(|running| running.link.problems()),
            );
        }
        problems.into_iter().map(Problem::Process).collect()
    }
}
