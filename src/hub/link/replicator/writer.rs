//! Writes and prunes a replicator's replicas, with the sync pod's engine.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

use crate::{
    cluster::{ApiError, Detail, Seen},
    hub::{
        api::{AllowPrune, MemberEntry, MemberState},
        link::{
            connection::MemberConnection, down::first_copies::CopyProgress,
            resource::SyncedResource,
        },
        rules::LinkId,
    },
    object::{Api, Health, Key, Kind, Live, Object, apis},
    plan::{Allow, Hold, Outcome, Policy, Reason, SetKind, SourceEvent, State, Wording},
    reconcile::{Config, DesiredChange, Engine, Mode, Notice, PruneVerifier},
    report::one_line,
    runtime::Journal,
};

fn copied_kinds(resources: &[SyncedResource]) -> Vec<(Arc<Api>, Detail)> {
    let kind = |resource: &SyncedResource| match resource.collect_status || resource.copy_status {
        true => (resource.member.clone(), Detail::Whole),
        false => (resource.member.clone(), Detail::Metadata),
    };
    let namespaces = (apis::namespaces(), Detail::Metadata);
    resources.iter().map(kind).chain([namespaces]).collect()
}

fn policy(kind: SetKind, lifted: &[AllowPrune]) -> Policy {
    let allow = Allow {
        many: lifted.contains(&AllowPrune::Many),
        data: kind == SetKind::Mirrors || lifted.contains(&AllowPrune::Data),
        // One tenant's invalid object must not hold up another's deletion.
        failed: true,
        ..Allow::default()
    };
    Policy {
        kind,
        allow,
        ignore_waves: true,
        ..Policy::default()
    }
}

pub struct ReplicaWriter {
    pub engine: Engine,
}

/// How a desired copy is doing on the member.
pub struct CopyState {
    pub entry: MemberEntry,
    /// Whether the member has the desired version.
    pub is_current: bool,
    /// The copy, unless it is missing or the name is taken by someone else's object.
    pub live: Option<Arc<Live>>,
}

impl ReplicaWriter {
    /// Sends `changes` the key of each replica that the engine, or anyone else, writes, and `None`
    /// when any may have changed.
    pub fn new(
        link: &MemberConnection,
        kind: SetKind,
        resources: &[SyncedResource],
        verifier: Arc<dyn PruneVerifier>,
        changes: UnboundedSender<Option<Key>>,
    ) -> Self {
        let (target, options) = (&link.target, &link.hub.options);
        let (cluster, owner, always_tracked) = if kind == SetKind::Mirrors {
            let owner = LinkId::mirrors(target.name(), &options.namespace);
            let kinds = resources.iter().map(|it| (it.hub.clone(), Detail::Whole));
            (&link.on_hub, owner, kinds.collect())
        } else {
            (
                &link.on_member,
                link.copies.clone(),
                copied_kinds(resources),
            )
        };
        let journal = Journal::worded(Wording::TargetSpec);
        let listener = move |notice: Notice| {
            journal.note(notice);
            let _ = match notice {
                Notice::Outcome(key, _) | Notice::Touched(key) => changes.send(Some(key.clone())),
                Notice::CacheState => changes.send(None),
                _ => Ok(()),
            };
        };
        let config = Config {
            has_gates: false,
            is_pod: false,
            owner,
            policy: policy(kind, &target.spec.allow_prune),
            mode: Mode::Forever,
            interval: options.interval,
            timeout: options.settings.timeout,
            // A tenant's Route must not make the hub dial anything.
            prober: None,
            always_tracked,
            verifier: Some(verifier),
            membership: None,
            metrics: options.metrics.clone(),
            listener: Box::new(listener),
        };
        Self {
            engine: Engine::new(cluster.clone(), config),
        }
    }

    /// Whether any replica is to be deleted. One whose recreation is held after a restore counts, since
    /// recreating deletes it.
    pub fn has_orphans(&self) -> bool {
        let is_held = |_: &Key, outcome: &Outcome| {
            matches!(
                outcome.reason.as_deref(),
                Some(Reason::RecreationHeld(Hold::HubWentBack))
            )
        };
        self.engine.has_orphans() || !self.engine.outcomes(is_held).is_empty()
    }

    /// The engine prunes nothing while it takes its source to be changing, which is how this suspends it.
    pub fn suspend_pruning(&self, suspended: bool) {
        self.engine.note_source(SourceEvent::Loaded);
        if !suspended {
            self.engine.note_source(SourceEvent::Settled);
        }
    }

    /// Returns the replica, or the equal one that the engine already has.
    pub fn upsert(&self, replica: Arc<Object>) -> Arc<Object> {
        self.set_desired(DesiredChange::Insert(replica.clone()));
        let kept = self
            .engine
            .desired(|desired| desired.get(&replica.key).cloned());
        kept.unwrap_or(replica)
    }

    pub fn remove(&self, replica: &Key) {
        self.set_desired(DesiredChange::Remove(replica.clone()));
    }

    fn set_desired(&self, change: DesiredChange) {
        // Only replacing the whole set can fail, on a duplicate key.
        let _ = self.engine.desire(change);
    }

    pub fn owns(&self, live: &Live) -> bool {
        self.engine.owner().owns(live)
    }

    /// The cached replica, if it is ours and not terminating.
    pub fn active_replica(&self, key: &Key) -> Option<Arc<Live>> {
        match self.engine.cache().get(key) {
            Seen::Present(live) if self.owns(&live) && !live.terminating => Some(live),
            _ => None,
        }
    }

    /// The `plural.group` name of a kind, if the cluster served it at the last pass.
    pub fn resource_name(&self, kind: &Kind) -> Option<String> {
        self.engine
            .desired(|desired| desired.catalog().preferred(kind).map(|api| api.resource()))
    }

    pub fn is_first_run_done(&self) -> bool {
        self.engine.is_first_run_done()
    }

    /// Whether the last pass could not do its work.
    pub fn is_stuck(&self) -> bool {
        !self.engine.errors().is_empty()
    }

    /// Whether RBAC is refusing a request.
    pub fn is_refused(&self) -> bool {
        let is_denied = |_: &Key, outcome: &Outcome| {
            let failure = outcome.reason.as_ref().and_then(|reason| reason.failure());
            failure.is_some_and(|failure| failure.denied)
        };
        !self.engine.outcomes(is_denied).is_empty()
    }

    /// A kind that cannot be watched, and why.
    pub fn failed_list(&self) -> Option<(Kind, ApiError)> {
        let (kind, _, error) = self.engine.cache().failed_lists().into_iter().next()?;
        Some((kind, error))
    }

    /// The errors of the last pass, and a line for each chosen object that is failing or held.
    pub fn problems(&self, is_chosen: impl Fn(&Key, State) -> bool) -> Vec<String> {
        let outcomes = self.engine.outcomes(|key, &Outcome { state, .. }| {
            let is_problem = state.is_failure() || state == State::Held;
            is_problem && is_chosen(key, state)
        });
        let lines = outcomes.into_iter().map(|(key, outcome)| {
            let why = outcome.explanation(Wording::TargetSpec).unwrap_or_default();
            format!("{} {key}: {why}", outcome.state)
        });
        self.engine
            .errors()
            .into_iter()
            .chain(lines)
            .map(|line| one_line(&line))
            .collect()
    }

    /// `None` until the engine has a lasting outcome for this version, and while its cache is stale.
    pub fn copy_state(&self, copy: &Object) -> Option<CopyState> {
        let outcome = self.engine.outcome(&copy.key)?;
        let live = match self.engine.cache().get(&copy.key) {
            Seen::Present(live) => Some(live),
            Seen::Absent => None,
            Seen::Unknown(_) => return None,
        };
        if outcome.is_transient() || outcome.state == State::Pending {
            return None;
        }
        let has_digest = live
            .as_ref()
            .is_some_and(|live| live.digest == Some(copy.digest));
        Some(CopyState {
            entry: entry_for(&outcome, live.as_ref().map(|it| self.engine.health_of(it))),
            is_current: outcome.state.is_applied() && has_digest,
            live: live.filter(|_| outcome.state != State::Conflict),
        })
    }

    pub fn progress(&self, copy: &Object) -> CopyProgress {
        let outcome = self.engine.outcome(&copy.key);
        let why = || {
            let why = outcome
                .as_ref()
                .and_then(|it| it.explanation(Wording::TargetSpec));
            why.map_or("it has not been written".into(), |why| one_line(&why))
        };
        match &outcome {
            Some(it) if it.state.is_applied() => CopyProgress::Made,
            Some(it) if it.is_transient() || it.state == State::Pending => {
                CopyProgress::Awaited(why())
            }
            Some(it) if it.state == State::Failed => match self.active_replica(&copy.key) {
                Some(_) => CopyProgress::Made,
                None => CopyProgress::Refused(why()),
            },
            Some(_) => CopyProgress::NotDue,
            None => CopyProgress::Awaited(why()),
        }
    }

    /// Why an orphaned copy still exists. `None` if nothing holds its deletion up.
    pub fn why_not_deleted(&self, copy: &Live) -> Option<String> {
        if copy.terminating {
            return Some("the copy's finalizers have yet to run".into());
        }
        let outcome = self
            .engine
            .outcome(&copy.key)
            .filter(|outcome| !outcome.state.is_write())?;
        outcome.explanation(Wording::TargetSpec)
    }
}

/// `health` is `None` if the copy does not exist.
fn entry_for(outcome: &Outcome, health: Option<Option<Health>>) -> MemberEntry {
    let why = &match outcome.reason.as_deref() {
        // The usual advice is to add an annotation, but ours are stripped from copies.
        Some(Reason::Immutable {
            message,
            holds_data: false,
            ..
        }) => format!(
            "{message}; undo the change, or have the copy recreated: that takes `recreate: true` on a custom resource's rule, and a deletionPolicy other than Orphan"
        ),
        reason => reason.map(ToString::to_string).unwrap_or_default(),
    };
    match (outcome.state, health) {
        (State::Conflict | State::Protected | State::Contested, _) => {
            MemberState::Conflict.because(why)
        }
        (state, _) if !state.is_applied() => MemberState::Failed.because(why),
        (_, None) => MemberState::Missing.because("the copy was deleted on the member"),
        (_, Some(Some(Health::Progressing(why)))) => {
            MemberState::Progressing.because(&why.in_words())
        }
        (_, Some(Some(Health::Unbound(_)))) => MemberState::Progressing.because("it is not bound"),
        (_, Some(Some(Health::Failed(why)))) => MemberState::Failed.because(&why.in_words()),
        (_, Some(_)) => MemberState::Ready.because(""),
    }
}
