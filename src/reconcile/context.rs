//! All the state of an engine. The parts that have none of their own are functions that borrow it.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::{
    sync::{Mutex as AsyncMutex, OnceCell, mpsc},
    time::Instant,
};

use super::{
    Config, Mode, Notice,
    apply::ApplyState,
    checks::{CheckResults, Checks},
    config::SharedDesiredSet,
    deadlines::Deadlines,
    gates::Gates,
    jobs::{JobRuns, SeenRuns},
    object_state::Tried,
    outcomes::{FollowUp, Outcomes},
    pass_state::PassState,
    read_only::ReadOnly,
    record_store::{RecordState, RecordStore},
    status_waits::StatusWaits,
    triggers::Triggers,
};
use crate::{
    cluster::{ApiError, Cache, Change, Cluster, Seen},
    history::Chunks,
    inventory::{Claim, MemberRecord, Record},
    object::{
        Api, Catalog, Digest, Identity, Key, Kind, Live,
        controller_fields::{API_SERVICE, CRD},
    },
    plan::{DesiredSet, Outcome, State, platform::Transfer},
};

const LONGEST_ADDED_REST: Duration = Duration::from_secs(60);

pub struct Context {
    pub config: Config,
    /// In a preview, this handle makes only dry runs.
    pub cluster: Cluster,
    /// `cluster` without impersonation, for a set that has an account of its own.
    pub own_cluster: Cluster,
    pub desired: SharedDesiredSet,
    pub cache: Cache,
    /// What the watches report.
    pub changes: AsyncMutex<mpsc::UnboundedReceiver<Change>>,
    pub has_observed: AtomicBool,

    pub triggers: Triggers,
    /// Held for the length of a pass.
    pub in_pass: AsyncMutex<()>,
    pub passes: PassState,
    pub gates: Gates,
    pub deadlines: Deadlines,
    pub status_waits: StatusWaits,
    pub outcomes: Outcomes,
    pub applying: ApplyState,
    /// When we last wrote a webhook configuration.
    pub webhook_written: Mutex<Option<Instant>>,
    read_only: ReadOnly,
    identity: OnceCell<Option<Identity>>,
    record: RecordState,
    seen_runs: SeenRuns,
    check_results: CheckResults,
}

impl Context {
    pub fn new(cluster: Cluster, config: Config) -> Self {
        let cluster = match config.mode {
            Mode::Preview => cluster.dry_run(),
            _ => cluster,
        };
        let (sender, changes) = mpsc::unbounded_channel();
        let sender = config.watches().then_some(sender);
        let (own_cluster, mut cache) = (
            cluster.as_self(),
            Cache::new(cluster.clone(), sender.clone()),
        );
        // A set with an account of its own must not see more than that account may.
        if let Some(membership) = config
            .membership
            .as_ref()
            .filter(|_| !cluster.is_impersonating())
        {
            cache = cache.sharing(membership.reads.clone(), &config.owner.id);
        }
        Self {
            desired: RwLock::new(DesiredSet::new(&config.owner.namespace)),
            record: RecordState::new(&config, &own_cluster, sender),
            cache,
            changes: changes.into(),
            has_observed: AtomicBool::new(false),
            read_only: ReadOnly::default(),
            identity: OnceCell::new(),
            triggers: Triggers::default(),
            in_pass: AsyncMutex::default(),
            passes: PassState::default(),
            gates: Gates::default(),
            deadlines: Deadlines::new(config.timeout),
            status_waits: StatusWaits::default(),
            outcomes: Outcomes::default(),
            applying: ApplyState::default(),
            webhook_written: Mutex::default(),
            seen_runs: SeenRuns::default(),
            check_results: CheckResults::default(),
            config,
            cluster,
            own_cluster,
        }
    }

    /// The guard must not be held across an `await`.
    pub fn desired(&self) -> RwLockReadGuard<'_, DesiredSet> {
        self.desired.read()
    }

    /// The desired bundle's hash, as the record spells it.
    pub fn hash_text(&self) -> Option<String> {
        self.desired().hash().map(|hash| hash.to_string())
    }

    /// The version of a kind that the cluster prefers, as of the last discovery.
    pub fn api_of(&self, kind: &Kind) -> Option<Arc<Api>> {
        self.desired().catalog().preferred(kind).cloned()
    }

    /// The object, if the cache has it. `None` does not show that it is absent.
    pub fn cached(&self, key: &Key) -> Option<Arc<Live>> {
        match self.cache.get(key) {
            Seen::Present(live) => Some(live),
            Seen::Absent | Seen::Unknown(_) => None,
        }
    }

    pub fn is_preview(&self) -> bool {
        self.config.mode == Mode::Preview
    }

    /// Whether this is a preview by an account that may only read. Call it after RBAC has refused a request.
    pub async fn is_read_only(&self) -> bool {
        self.is_preview()
            && self
                .read_only
                .ask(&self.own_cluster, &self.config.owner)
                .await
    }

    /// [`Self::is_read_only`] without a request, so `false` until the first refusal.
    pub fn is_known_read_only(&self) -> bool {
        self.read_only.is_known()
    }

    /// The time that a set of a platform adds to each polling interval. Hundreds of sets may be unready at once, so
    /// those in which nothing changes are polled less and less often.
    pub fn added_rest(&self) -> Duration {
        match self.config.membership {
            Some(_) => (self.triggers.unchanged_for() / 2).min(LONGEST_ADDED_REST),
            None => Duration::ZERO,
        }
    }

    /// Waits for `time`, and then for [`Self::added_rest`] unless something changes.
    pub async fn rest(&self, time: Duration) {
        let changed = self.triggers.something_changed();
        let added = self.added_rest();
        tokio::time::sleep(time).await;
        let _ = tokio::time::timeout(added, changed).await;
    }

    /// Whether we keep running in a pod, whose own workload may be in the bundle.
    pub fn is_pod(&self) -> bool {
        self.config.mode == Mode::Forever && self.config.is_pod
    }

    pub fn notify(&self, notice: Notice) {
        self.config.notify(notice);
    }

    /// The ServiceAccount that we run as, if we do. Asks the server until it has answered once.
    pub async fn fetch_identity(&self) -> Result<Option<&Identity>, ApiError> {
        let answer = self
            .identity
            .get_or_try_init(|| self.own_cluster.identity());
        Ok(answer.await?.as_ref())
    }

    /// Sends no request.
    pub fn known_identity(&self) -> Option<&Identity> {
        self.identity.get()?.as_ref()
    }

    pub fn records(&self) -> RecordStore<'_> {
        RecordStore {
            config: &self.config,
            cluster: &self.own_cluster,
            desired: &self.desired,
            state: &self.record,
        }
    }

    pub fn chunks(&self) -> Chunks<'_> {
        Chunks {
            cluster: &self.cluster,
            owner: &self.config.owner,
        }
    }

    pub fn jobs(&self) -> JobRuns<'_> {
        JobRuns {
            desired: &self.desired,
            records: self.records(),
            seen: &self.seen_runs,
        }
    }

    pub fn checks(&self) -> Checks<'_> {
        Checks {
            cluster: &self.cluster,
            desired: &self.desired,
            cache: &self.cache,
            results: &self.check_results,
        }
    }

    pub fn store(&self, key: &Key, digest: Digest, tried: Tried) -> FollowUp {
        self.note_api_change(key, tried.outcome.state);
        self.outcomes.store(&self.config, key, digest, tried)
    }

    pub fn store_orphan(&self, live: &Live, outcome: Option<Outcome>) {
        if let Some(outcome) = &outcome {
            self.note_api_change(&live.key, outcome.state);
        }
        self.outcomes.store_orphan(&self.config, live, outcome);
    }

    fn note_api_change(&self, key: &Key, state: State) {
        if let Some(membership) = &self.config.membership
            && matches!(key.kind_str(), CRD | API_SERVICE)
            && (state.is_write() || state == State::Deleting)
        {
            membership.reads.note_api_change();
        }
    }

    /// The cluster's APIs. In a platform, another set's answer serves if it is no older than `age`.
    pub async fn catalog(&self, age: Duration) -> Result<Arc<Catalog>, ApiError> {
        match &self.config.membership {
            Some(membership) => membership.reads.catalog(age).await,
            None => Ok(self.cluster.catalog().await?.into()),
        }
    }

    /// What becomes of a desired object that has this other owner.
    pub fn transfer(&self, key: &Key, claim: &Claim) -> Transfer {
        let (desired, owner) = (self.desired(), &self.config.owner);
        let claims = desired.claims.as_deref();
        Transfer::of(claims, key, owner, claim, desired.is_rollback())
    }

    pub fn takes(&self, key: &Key, claim: &Claim) -> bool {
        self.config.policy.takes(claim) || self.transfer(key, claim) == Transfer::Take
    }

    /// Reads what the platform says of the set now, or else what the set's record has kept of that.
    pub fn member<T: Default>(&self, read: impl Fn(&MemberRecord) -> T) -> T {
        let given = self.config.membership.as_ref();
        let given = given.and_then(|it| it.record.as_ref()).map(&read);
        let recorded = || self.records().read(|it| it.member.as_ref().map(&read))?;
        given.or_else(recorded).unwrap_or_default()
    }

    /// Call it after reading the record and before listing, because an object with a health check is listed with
    /// its status.
    pub fn desire_health_checks(&self) {
        let keys = self.member(|it| it.health_checks.clone());
        self.desired.write().set_health_checks(keys);
    }

    /// Stores the outcome of a hook that the applier did not write.
    pub fn store_hook(&self, key: &Key, outcome: Outcome) {
        let digest = self.desired().get(key).map(|object| object.digest);
        if let Some(digest) = digest {
            self.store(key, digest, outcome.into());
        }
    }

    /// Whether the record says that the desired bundle has been applied in full.
    pub fn is_bundle_applied(&self) -> bool {
        let applied = |record: &Record| Digest::parse(record.applied_hash.as_deref()?);
        let applied = self.records().read(applied).flatten();
        applied.is_some() && applied == self.desired().hash()
    }

    /// The objects of a revision that was refused count as untried again, so that no repair writes one ahead of its step.
    pub fn end_refusal(&self) {
        for key in self.gates.end_refusal() {
            self.outcomes.forget(&key);
        }
    }
}
