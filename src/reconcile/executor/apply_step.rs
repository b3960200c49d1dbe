//! Runs one `Apply` step: its objects side by side, each as soon as its kind is served.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Backoff, Cluster},
    object::{Key, Kind},
    plan::{Plan, State, Step, Unserved},
    reconcile::{
        apply::Applier,
        config::{Config, Notice, SharedDesiredSet},
        error::PassError,
        object_state::Trigger,
        observer::Observer,
        outcomes::Outcomes,
        record_store::RecordStore,
    },
};

const DISCOVERY_POLL: Backoff = Backoff::millis(50, 2000);
/// A new CRD takes a moment to be served, so only a wait of this many polls is reported.
const POLLS_BEFORE_NOTICE: u32 = 5;

pub struct ApplyStep {
    pub config: Arc<Config>,
    pub cluster: Cluster,
    pub desired: SharedDesiredSet,
    pub observer: Arc<Observer>,
    pub records: Arc<RecordStore>,
    pub outcomes: Arc<Outcomes>,
    pub applier: Arc<Applier>,
    /// When the wait for each unserved kind ends. One bundle waits only once for a kind.
    pub kind_deadlines: Mutex<HashMap<Kind, Instant>>,
}

impl ApplyStep {
    pub async fn run(&self, keys: &[Key]) -> Result<(), PassError> {
        let (waiting, ready) = keys.iter().partition(|key| self.must_wait(key));
        tokio::try_join!(self.apply_each(ready), self.apply_when_served(waiting))?;
        Ok(())
    }

    /// Runs the plan's `Apply` steps, and no others.
    pub async fn run_all(&self, plan: &Plan) -> Result<(), PassError> {
        for step in &plan.steps {
            if let Step::Apply(keys) = step {
                self.run(keys).await?;
            }
        }
        Ok(())
    }

    /// Lets a new bundle wait for its kinds again.
    pub fn reset_deadlines(&self) {
        self.kind_deadlines.lock().clear();
    }

    async fn apply_each(&self, keys: Vec<&Key>) -> Result<(), PassError> {
        let is_checking_server = &Cell::new(false);
        let apply = |key: &Key| {
            let key = self.desired.read().current_key(key);
            async move {
                let outcome = self.applier.apply(&key, Trigger::Step).await;
                self.config.notify(Notice::Tried);
                // If the server is down, each further object would only wait for its own timeout.
                let may_be_down = outcome.is_some_and(|outcome| outcome.is_transient());
                if may_be_down && !is_checking_server.replace(true) {
                    let check = self.cluster.check_ready().await;
                    check.map_err(PassError::during("finish the pass"))?;
                    is_checking_server.set(false);
                }
                Ok(())
            }
        };
        stream::iter(keys)
            .map(Ok)
            .try_for_each_concurrent(self.cluster.concurrency(), apply)
            .await
    }

    async fn apply_when_served(&self, mut waiting: Vec<&Key>) -> Result<(), PassError> {
        let mut polls = 0;
        while !waiting.is_empty() {
            self.observer.discover().await?;
            self.outcomes.retain_desired(&self.desired.read());
            self.observer
                .track_new_kinds(&self.records.record().unwrap_or_default())
                .await;
            let ready = waiting.extract_if(.., |key| !self.must_wait(key)).collect();
            self.apply_each(ready).await?;
            if polls == POLLS_BEFORE_NOTICE {
                for kind in BTreeSet::from_iter(waiting.iter().map(|key| key.kind())) {
                    self.config.notify(Notice::Waiting(&kind));
                }
            }
            if !waiting.is_empty() {
                sleep(DISCOVERY_POLL.after(polls)).await;
            }
            polls += 1;
        }
        Ok(())
    }

    /// Whether the object's kind is not served yet, but is expected to be.
    fn must_wait(&self, key: &Key) -> bool {
        let desired = self.desired.read();
        let object = desired
            .get(key)
            .filter(|object| object.directives.apply && object.directives.unapplied_hook.is_none());
        let Some(Unserved::Await(provider)) = object.and_then(|object| desired.unserved(object))
        else {
            return false;
        };
        let provider_state = provider.and_then(|provider| self.outcomes.state(&provider));
        if provider_state.is_some_and(State::is_failure) || !self.records.writes_take_effect() {
            return false;
        }
        let now = Instant::now();
        now < *self
            .kind_deadlines
            .lock()
            .entry(key.kind())
            .or_insert(now + self.config.timeout)
    }
}
