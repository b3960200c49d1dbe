//! The engine: makes one cluster match one set of desired objects.
//!
//! It observes through a cache, decides with [`crate::plan`], and reads an object afresh before it
//! changes or deletes it, so a stale cache can cost a request but never cause a wrong write. Any
//! step can be dropped and run again.

mod api_error;
mod autoscaler;
mod converge;
mod coverage;
mod guard;
mod incremental;
mod jobs;
mod keyed_mutex;
mod ledger;
mod pass;
mod preview;
mod prune;
mod readiness;
mod record;
mod recreate;
mod run;
mod survey;
mod uninstall;
mod write;

use std::{sync::Arc, time::Duration};

pub use incremental::{PruneCandidate, PruneVerifier};
use ledger::Ledger;
use parking_lot::Mutex;
pub use pass::PassError;
use tokio::sync::{Notify, OnceCell, mpsc};

use crate::{
    cluster::{ApiError, Cache, Change, Cluster, Detail, Query, Reflector},
    inventory::Owner,
    object::{Api, Digest, Identity, Key, Kind, Object},
    plan::{Duplicate, Outcome, Phase, Policy},
    probe::Prober,
    queue::Queue,
    report::{Metrics, Role},
};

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

pub struct Config {
    pub owner: Owner,
    pub policy: Policy,
    pub mode: Mode,
    /// Between full passes when all is well.
    pub interval: Duration,
    /// The bound on each wait.
    pub timeout: Duration,
    /// Without one, Routes are not probed.
    pub prober: Option<Prober>,
    /// Kinds to record and follow even while nothing of them is desired.
    pub standing_kinds: Vec<(Arc<Api>, Detail)>,
    pub verifier: Option<Arc<dyn PruneVerifier>>,
    pub metrics: Arc<Metrics>,
    pub listener: Box<dyn Fn(Notice) + Send + Sync>,
}

/// What the engine tells its owner as it works.
#[derive(Clone, Copy)]
pub enum Notice<'a> {
    Phase {
        phase: Phase,
        objects: usize,
    },
    /// One more object of the phase has been tried.
    Tried,
    Waiting(&'a Kind),
    /// While waiting for readiness: the problems have changed in number.
    NotReady(&'a [String]),
    /// An object was written, or its outcome is not what it was.
    Outcome(&'a Key, &'a Outcome),
    /// The watch reported a change to this object.
    Touched(&'a Key),
    /// A pass ended with these errors and notes.
    PassEnded {
        errors: &'a [String],
        notes: &'a [String],
    },
}

pub struct Engine {
    config: Config,
    cluster: Cluster,
    cache: Cache,
    ledger: Mutex<Ledger>,
    /// Present when watching.
    record_reflector: Option<Reflector>,
    /// Held from reading the record to writing it.
    record_turn: tokio::sync::Mutex<()>,
    /// Held for the length of a pass.
    pass_turn: tokio::sync::Mutex<()>,
    turns: keyed_mutex::KeyedMutex,
    identity: OnceCell<Option<Identity>>,
    changes: tokio::sync::Mutex<mpsc::UnboundedReceiver<Change>>,
    pass_wanted: Notify,
    superseded: Notify,
    repairs: Queue<Key>,
}

impl Engine {
    pub fn new(cluster: Cluster, config: Config) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        let sender = matches!(config.mode, Mode::UntilReady | Mode::Forever).then_some(sender);
        let record = Query::one(&record::api(), &config.owner.record_key());
        Self {
            record_reflector: sender
                .clone()
                .map(|sender| Reflector::start(&cluster, record, Some(sender))),
            cache: Cache::new(cluster.clone(), sender),
            cluster: if config.mode == Mode::Preview {
                cluster.dry_run()
            } else {
                cluster
            },
            config,
            ledger: Mutex::default(),
            record_turn: tokio::sync::Mutex::default(),
            pass_turn: tokio::sync::Mutex::default(),
            turns: keyed_mutex::KeyedMutex::default(),
            identity: OnceCell::new(),
            changes: changes.into(),
            pass_wanted: Notify::new(),
            superseded: Notify::new(),
            repairs: Queue::default(),
        }
    }

    /// Replaces what is desired, and abandons a pass that is under way. These objects are the whole
    /// set: whatever else is ours becomes an orphan.
    pub fn desire(&self, objects: Vec<Arc<Object>>, hash: Option<Digest>) -> Result<(), Duplicate> {
        self.ledger
            .lock()
            .replace(objects, hash, &self.config.owner)?;
        self.superseded.notify_waiters();
        Ok(())
    }

    pub fn hash(&self) -> Option<Digest> {
        self.ledger.lock().hash
    }

    /// Deletes nothing while what is desired may be in the middle of a change.
    pub fn suspend_pruning(&self, suspended: bool) {
        self.ledger.lock().unsettled = suspended;
        if !suspended {
            self.request_pass();
        }
    }

    pub fn request_pass(&self) {
        self.pass_wanted.notify_one();
    }

    pub fn role(&self) -> Role {
        if !self.cluster.may_write() {
            Role::Standby
        } else if self
            .ledger
            .lock()
            .record
            .as_ref()
            .is_some_and(|stored| stored.record.paused)
        {
            Role::Paused
        } else {
            Role::Writer
        }
    }

    /// The outcome for a write that we may not make now, if we may not.
    fn write_blocked(&self) -> Option<Outcome> {
        let pending = |reason| crate::plan::State::Pending.because(reason);
        match self.role() {
            _ if self.is_preview() => None,
            Role::Writer => None,
            Role::Standby => Some(pending("this process is a standby")),
            Role::Paused => Some(
                pending("the set is paused").until("remove syncpod.dev/paused from its record"),
            ),
        }
    }

    fn is_preview(&self) -> bool {
        self.config.mode == Mode::Preview
    }

    async fn identity(&self) -> Result<Option<&Identity>, ApiError> {
        Ok(self
            .identity
            .get_or_try_init(|| self.cluster.identity())
            .await?
            .as_ref())
    }

    fn tell(&self, notice: Notice) {
        (self.config.listener)(notice);
    }

    fn announce(&self, key: &Key, outcome: &Outcome) {
        self.config.metrics.count_outcome(outcome);
        self.ledger.lock().log_repair(key, outcome);
        self.tell(Notice::Outcome(key, outcome));
    }
}
