//! What the owner of an engine gives it, and what the engine tells its owner.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::future::LocalBoxFuture;
use parking_lot::RwLock;

use crate::{
    cluster::{ApiError, Detail, SharedReads},
    inventory::{MemberRecord, Owner},
    object::{Api, HookEvent, Key, Kind, Live},
    plan::{DesiredSet, Hold, Outcome, Phase, Policy, prune::PruneAction},
    probe::Prober,
    report::{Metrics, Problem, Stall},
};

/// Every part of the engine reads the desired set. The engine replaces its objects, and the observer its catalog.
pub type SharedDesiredSet = RwLock<DesiredSet>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Works out what a pass would do, with the server's dry runs.
    Preview,
    /// Lists for each pass, and reports all that the passes did.
    Once,
    /// Watches, and reports all that the passes did.
    UntilReady,
    /// Watches, and reports the present.
    Forever,
}

impl Mode {
    pub fn judges_readiness(self) -> bool {
        matches!(self, Self::UntilReady | Self::Forever)
    }

    /// Whether the report keeps the writes and notes of earlier passes.
    pub fn keeps_history(self) -> bool {
        self != Self::Forever
    }
}

pub struct Config {
    pub owner: Owner,
    pub policy: Policy,
    pub mode: Mode,
    /// Whether a run of one pass watches too, because its gates and hooks wait for the cluster.
    pub has_gates: bool,
    /// Whether the process runs in a pod, whose own workload may be in the bundle.
    pub is_pod: bool,
    /// Between full passes when all is well.
    pub interval: Duration,
    /// The bound on each wait.
    pub timeout: Duration,
    /// Without one, Routes are not probed.
    pub prober: Option<Prober>,
    /// Kinds to record and watch even while nothing of them is desired.
    pub always_tracked: Vec<(Arc<Api>, Detail)>,
    pub verifier: Option<Arc<dyn PruneVerifier>>,
    pub membership: Option<Membership>,
    pub metrics: Arc<Metrics>,
    pub listener: Box<dyn Fn(Notice) + Send + Sync>,
}

/// What a platform gives the engines that it runs.
#[derive(Clone)]
pub struct Membership {
    pub reads: Arc<SharedReads>,
    /// Whether the platform's record is paused, which pauses each set.
    pub is_paused: Arc<AtomicBool>,
    /// What the set's record is to say. `None` leaves that as it is.
    pub record: Option<MemberRecord>,
}

impl Config {
    pub(super) fn watches(&self) -> bool {
        self.mode.judges_readiness() || (self.mode == Mode::Once && self.has_gates)
    }

    pub(super) fn notify(&self, notice: Notice) {
        (self.listener)(notice);
    }

    pub(super) fn always_tracked(&self) -> Vec<Kind> {
        let apis = self.always_tracked.iter();
        apis.map(|(api, _)| api.kind.clone()).collect()
    }
}

/// An orphan, and the API through which it was listed.
pub type PruneCandidate = (Arc<Api>, Arc<Live>);

/// For an owner whose desired objects come from a watch, and so may be incomplete. Before anything
/// is deleted or released, it is asked to confirm that with a read of the source.
pub trait PruneVerifier: Send + Sync {
    /// One action for each orphan.
    fn verify<'a>(&'a self, orphans: &'a [PruneCandidate]) -> LocalBoxFuture<'a, Vec<PruneAction>>;

    /// Reads the source of a verified orphan once more, as the last thing before the write.
    fn recheck<'a>(&'a self, api: &'a Api, orphan: &'a Live) -> LocalBoxFuture<'a, PruneAction>;

    /// Does what has to be done before this object exists. After an error it is not created.
    fn before_creation(&self, key: &Key) -> LocalBoxFuture<'_, Result<(), ApiError>>;

    /// Why no object may be deleted to be created again, if none may.
    fn before_recreation(&self) -> LocalBoxFuture<'_, Option<Hold>>;

    /// The group in which the guard on mass deletion counts and holds this orphan. `None` if it is exempt.
    fn group(&self, orphan: &Key) -> Option<String>;
}

/// What the engine tells its owner as it works.
#[derive(Clone, Copy)]
pub enum Notice<'a> {
    Phase {
        phase: Phase,
        objects: usize,
    },
    Wave(i32),
    Hook {
        event: HookEvent,
        key: &'a Key,
    },
    /// The release has come to a gate that it cannot pass yet. This repeats as the cluster changes.
    Stalled(&'a Stall),
    /// The pass waits for finalizers.
    Deleting {
        first: &'a Key,
        objects: usize,
    },
    /// The pass waits for a webhook to answer for this kind.
    WaitingForWebhook(&'a Kind),
    /// One more object of the phase has been tried.
    Tried,
    /// The pass waits for the cluster to serve this kind.
    Waiting(&'a Kind),
    /// While waiting for readiness: the problems have changed in number.
    NotReady(&'a [Problem]),
    /// An object was written, or its outcome is not what it was.
    Outcome(&'a Key, &'a Outcome),
    /// The watch reported a change to this object.
    Touched(&'a Key),
    /// A kind's cache became current or stale, which may change what is known of all its objects.
    CacheState,
    /// A pass ended with these errors and notes.
    PassEnded {
        errors: &'a [String],
        notes: &'a [String],
    },
}
