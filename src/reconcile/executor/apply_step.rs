//! Applies the objects of one step side by side, each as soon as its kind is served and its webhook answers.

use std::{cell::Cell, collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    cluster::{Backoff, Cluster, Seen},
    object::Key,
    plan::{Outcome, State, Step, Unserved, webhooks},
    reconcile::{
        apply::Applier,
        config::{Config, Notice, SharedDesiredSet},
        deadlines::{Deadlines, Wait},
        error::PassError,
        gates::Gates,
        object_state::Trigger,
        observer::Observer,
        outcomes::Outcomes,
        record_store::RecordStore,
    },
};

const DISCOVERY_POLL: Backoff = Backoff::millis(50, 2000);
/// A new CRD takes a moment to be served, so only a wait of this many polls is reported.
const POLLS_BEFORE_NOTICE: u32 = 5;
const WEBHOOK_RETRY: Backoff = Backoff::millis(100, 1000);
/// API servers learn of a webhook configuration through a watch, and give no sign when they have.
const WEBHOOK_PROPAGATION: Duration = Duration::from_millis(500);

pub struct ApplyStep {
    pub config: Arc<Config>,
    pub cluster: Cluster,
    pub desired: SharedDesiredSet,
    pub observer: Arc<Observer>,
    pub records: Arc<RecordStore>,
    pub outcomes: Arc<Outcomes>,
    pub gates: Arc<Gates>,
    pub deadlines: Arc<Deadlines>,
    pub applier: Arc<Applier>,
    /// When we last wrote a webhook configuration.
    pub webhook_written: Mutex<Option<Instant>>,
}

impl ApplyStep {
    /// It is these objects' turn.
    pub async fn run(&self, keys: &[Key]) -> Result<(), PassError> {
        self.gates.open(keys);
        let (waiting, ready) = keys.iter().partition(|key| self.must_wait(key));
        let when_served = async {
            let mut waiting = waiting;
            while let Some(ready) = self.next_served(&mut waiting).await? {
                self.apply_each(ready, Trigger::Step).await?;
            }
            Ok(())
        };
        tokio::try_join!(self.apply_each(ready, Trigger::Step), when_served)?;
        Ok(())
    }

    /// Runs the `Apply` steps among these, and no others.
    pub async fn run_all(&self, steps: &[Step]) -> Result<(), PassError> {
        for step in steps {
            if let Step::Apply(keys) = step {
                self.run(keys).await?;
            }
        }
        Ok(())
    }

    /// Looks at the objects of these steps without opening their gates.
    pub async fn check_all(&self, steps: &[Step]) -> Result<(), PassError> {
        for step in steps {
            self.apply_each(step.applied_keys(), Trigger::Step).await?;
        }
        Ok(())
    }

    /// Applies a hook, or an object ahead of its turn.
    pub async fn run_ahead(&self, key: &Key) -> Result<Option<Outcome>, PassError> {
        self.wait_until_served(key).await?;
        Ok(self.apply(key, Trigger::Forced).await)
    }

    /// Ends at once unless the object's kind is expected to be served soon.
    pub async fn wait_until_served(&self, key: &Key) -> Result<(), PassError> {
        if self.must_wait(key) {
            self.next_served(&mut vec![key]).await?;
        }
        Ok(())
    }

    pub async fn create_missing(&self, keys: &[Key]) -> Result<(), PassError> {
        let mut missing = Vec::new();
        for key in keys
            .iter()
            .filter(|key| !matches!(self.observer.cache().get(key), Seen::Present(_)))
        {
            let Some((api, _)) = self.desired.read().with_api(key) else {
                continue;
            };
            let found = self.cluster.get(&api, key).await;
            let found = found.map_err(PassError::during("read what an object needs"))?;
            missing.extend(found.is_none().then_some(key));
        }
        self.apply_each(missing, Trigger::Forced).await
    }

    /// Stores the outcome of a hook that the applier did not write.
    pub fn store_hook(&self, key: &Key, outcome: Outcome) {
        let digest = self.desired.read().get(key).map(|object| object.digest);
        if let Some(digest) = digest {
            self.outcomes.store_hook(key, digest, outcome);
        }
    }

    /// Discovers the APIs again, and lists the kinds that are new.
    pub async fn rediscover(&self) -> Result<(), PassError> {
        self.observer.discover().await?;
        self.outcomes.retain_desired(&self.desired.read());
        self.observer
            .track_new_kinds(&self.records.record().unwrap_or_default())
            .await;
        Ok(())
    }

    async fn apply_each(&self, keys: Vec<&Key>, trigger: Trigger) -> Result<(), PassError> {
        let is_checking_server = &Cell::new(false);
        let apply = |key| async move {
            let outcome = self.apply(key, trigger).await;
            self.config.notify(Notice::Tried);
            // If the server is down, each further object would only wait for its own timeout.
            let may_be_down = outcome.is_some_and(|outcome| outcome.is_transient());
            if may_be_down && !is_checking_server.replace(true) {
                let check = self.cluster.check_ready().await;
                check.map_err(PassError::during("finish the pass"))?;
                is_checking_server.set(false);
            }
            Ok(())
        };
        stream::iter(keys)
            .map(Ok)
            .try_for_each_concurrent(self.cluster.concurrency(), apply)
            .await
    }

    async fn apply(&self, key: &Key, trigger: Trigger) -> Option<Outcome> {
        let key = &self.desired.read().current_key(key);
        let has_webhook = !self
            .desired
            .read()
            .providers()
            .webhooks_for(&key.kind())
            .is_empty();
        let outcome =
            match has_webhook && self.records.writes_take_effect() && !self.gates.is_closed(key) {
                true => self.apply_past_webhook(key, trigger).await,
                false => self.applier.apply(key, trigger).await,
            };
        if webhooks::is_configuration(key)
            && outcome
                .as_ref()
                .is_some_and(|outcome| outcome.state.is_write())
        {
            *self.webhook_written.lock() = Some(Instant::now());
        }
        outcome
    }

    /// The webhook's server is part of the bundle, and may still be starting.
    async fn apply_past_webhook(&self, key: &Key, trigger: Trigger) -> Option<Outcome> {
        let written = *self.webhook_written.lock();
        if let Some(written) = written {
            sleep_until(written + WEBHOOK_PROPAGATION).await;
        }
        let mut failures = 0;
        loop {
            let outcome = self.applier.apply(key, trigger).await?;
            if !outcome.awaits_webhook()
                || Instant::now() >= self.deadlines.of(Wait::Webhook(key.kind()))
            {
                return Some(outcome);
            }
            if failures == 0 {
                self.config.notify(Notice::WaitingForWebhook(&key.kind()));
            }
            sleep(WEBHOOK_RETRY.after(failures)).await;
            failures += 1;
        }
    }

    /// Waits until some of the objects need wait no longer, and takes them out. `None` if there are none.
    async fn next_served<'k>(
        &self,
        waiting: &mut Vec<&'k Key>,
    ) -> Result<Option<Vec<&'k Key>>, PassError> {
        let mut polls = 0;
        while !waiting.is_empty() {
            self.rediscover().await?;
            let ready = Vec::from_iter(waiting.extract_if(.., |key| !self.must_wait(key)));
            if !ready.is_empty() {
                return Ok(Some(ready));
            }
            if polls == POLLS_BEFORE_NOTICE {
                for kind in BTreeSet::from_iter(waiting.iter().map(|key| key.kind())) {
                    self.config.notify(Notice::Waiting(&kind));
                }
            }
            sleep(DISCOVERY_POLL.after(polls)).await;
            polls += 1;
        }
        Ok(None)
    }

    /// Whether the object's kind is not served yet, but is expected to be.
    fn must_wait(&self, key: &Key) -> bool {
        let desired = self.desired.read();
        let object = desired.get(key).filter(|object| object.directives.apply);
        let Some(Unserved::Await(provider)) = object.and_then(|object| desired.unserved(object))
        else {
            return false;
        };
        let provider_state = provider.and_then(|provider| self.outcomes.state(&provider));
        if provider_state.is_some_and(State::is_failure) || !self.records.writes_take_effect() {
            return false;
        }
        Instant::now() < self.deadlines.of(Wait::Kind(key.kind()))
    }
}
