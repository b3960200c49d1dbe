//! The requests that create or update one object.

use std::sync::Arc;

use serde_json::Value;

use super::{Engine, recreate};
use crate::{
    cluster::{ApiError, Cause, Cluster, retry_on_conflict},
    diff, health,
    object::{Api, Key, Live, apis},
    plan::{
        Drift, Outcome, State,
        update::{self, ApplyFacts, ApplyInput, Decision, Update},
    },
};

/// How often to start over when the object changes between our read and our write.
const ATTEMPTS: u32 = 8;

pub(super) struct Attempt<'a> {
    pub engine: &'a Engine,
    pub cluster: Cluster,
    pub subject: ApplyInput<'a>,
    pub api: &'a Api,
    /// How this version of the object fared last time.
    pub before: Option<State>,
    /// The object as we last read or wrote it.
    pub live: Option<Arc<Live>>,
    pub autoscaled: bool,
    /// The outcome of an update whose prelude is written. Starting over would no longer find its cause.
    begun: Option<Outcome>,
}

impl<'a> Attempt<'a> {
    pub fn new(
        engine: &'a Engine,
        subject: ApplyInput<'a>,
        api: &'a Api,
        before: Option<State>,
    ) -> Self {
        Self {
            engine,
            cluster: engine.cluster.clone(),
            subject,
            api,
            before,
            live: None,
            autoscaled: false,
            begun: None,
        }
    }

    pub async fn run(&mut self, mut presumed_absent: bool) -> Result<Outcome, ApiError> {
        if self.subject.key.kind_str() == "Secret" {
            self.cluster = self.cluster.redacting(&self.subject.object.value());
        }
        presumed_absent &= self.engine.write_blocked().is_none();
        let mut last_read = None;
        let result = retry_on_conflict(ATTEMPTS, async || {
            last_read = None;
            let found = match std::mem::take(&mut presumed_absent) {
                true => None,
                false => self.cluster.get(self.api, self.subject.key).await?,
            };
            match last_read.insert(found) {
                None => self.create().await,
                Some(value) => self.update(value).await,
            }
        })
        .await;
        match (result, last_read) {
            (Err(error), Some(found)) if self.engine.is_preview() => {
                self.tolerate_in_preview(error, found)
            }
            (result, _) => result,
        }
    }

    async fn create(&mut self) -> Result<Outcome, ApiError> {
        if let Some(finished) = self.engine.finished_job(self.subject) {
            return Ok(finished);
        }
        let mut outcome = self.subject.noting_withheld(State::Created.into());
        if self
            .before
            .is_some_and(|state| state.is_applied() || state == State::Contested)
        {
            outcome = outcome.undoing(Drift::default());
        }
        if let Some(restraint) = self.write_blocked(&outcome) {
            return Ok(restraint);
        }
        let created = self
            .apply(self.subject.creation(), Cluster::IF_ABSENT)
            .await?;
        Ok(self.conclude(outcome, &Value::Null, created))
    }

    async fn update(&mut self, value: &Value) -> Result<Outcome, ApiError> {
        let (subject, key) = (self.subject, self.subject.key);
        self.cluster = self.cluster.redacting(value);
        let live = Arc::new(Live {
            health: Some(health::built_in().judge(&self.api.kind, value)),
            ..Live::new(&self.api.kind, value)
        });
        self.live = Some(live.clone());
        if let Some(finished) = self
            .engine
            .finished_job(subject)
            .filter(|_| live.terminating)
        {
            return Ok(finished);
        }
        let around = ApplyFacts {
            autoscaled: subject.could_rescale(value)
                && self.check_autoscaler_or_guess(value).await?,
            protected_by_namespace: self.engine.is_protected_by_namespace(key).await?,
        };
        let update = match subject.decide(value, &live, around) {
            Decision::Leave(outcome) => return Ok(outcome),
            Decision::Write(update) => update,
        };
        let is_invalid = |result: &Result<_, ApiError>| {
            result
                .as_ref()
                .is_err_and(|error| error.cause == Cause::Invalid)
        };
        let result = self.carry_out(value, &update).await;
        if is_invalid(&result)
            && !update::holds_data(key)
            && let Some(displacing) = update.displacing(value)
        {
            let result = self.carry_out(value, &displacing).await;
            if !is_invalid(&result) {
                return result;
            }
        }
        // The mirror of a volume holds no data.
        let may_recreate =
            self.engine.config.policy.mirrors || update::may_recreate(key, subject.object);
        match result {
            Err(error) if error.cause == Cause::Invalid && may_recreate => {
                // What was refused may have been a dry run, which no restraint stops.
                match self.write_blocked(&update.outcome) {
                    Some(restraint) => Ok(restraint),
                    None => self.recreate(value, &live, update.body).await,
                }
            }
            Err(error) if error.mentions_immutability() => {
                Ok(recreate::refusal(key, &error, value, &update.body))
            }
            result => result,
        }
    }

    async fn carry_out(&mut self, live: &Value, update: &Update) -> Result<Outcome, ApiError> {
        if update.doubtful && !diff::differs(live, &self.preview(live, update).await?) {
            return Ok(self.subject.noting_withheld(State::Unchanged.into()));
        }
        if let Some(restraint) = self.write_blocked(&update.outcome) {
            return Ok(restraint);
        }
        let written = self.write(live, update).await?;
        let outcome = self.begun.take().unwrap_or_else(|| update.outcome.clone());
        Ok(self.conclude(outcome, live, written))
    }

    async fn write(&mut self, live: &Value, update: &Update) -> Result<Value, ApiError> {
        if update.prelude.edited == *live {
            return self.apply(update.body.clone(), version(live)).await;
        }
        // The prelude must not be left standing by an apply that was bound to fail.
        let preview = self.preview(live, update).await?;
        if self.engine.is_preview() {
            return Ok(preview);
        }
        let edited = self
            .cluster
            .edit(
                self.api,
                self.subject.key,
                "",
                live,
                &update.prelude.without_digest(),
            )
            .await?;
        self.begun.get_or_insert_with(|| update.outcome.clone());
        self.apply(update.body.clone(), version(&edited)).await
    }

    pub async fn apply(&self, mut body: Value, version: &str) -> Result<Value, ApiError> {
        body["metadata"]["resourceVersion"] = version.into();
        self.cluster.apply(self.api, self.subject.key, &body).await
    }

    pub fn conclude(&mut self, outcome: Outcome, before: &Value, after: Value) -> Outcome {
        let key = self.subject.key;
        if !self.engine.is_preview() {
            let is_same = version(before) == version(&after) && !before.is_null();
            self.live = Some(self.engine.cache.note(self.api, key, after));
            return if is_same {
                State::Unchanged.into()
            } else {
                outcome
            };
        }
        let diff = diff::unified(key, before, &after);
        let reason = outcome
            .reason
            .or_else(|| diff.is_none().then(|| "only our marks".into()));
        Outcome {
            diff,
            reason,
            ..outcome
        }
    }

    /// Why this write must not be made now, if it must not.
    fn write_blocked(&self, outcome: &Outcome) -> Option<Outcome> {
        self.engine.write_blocked().or_else(|| {
            let drift = outcome.drift.as_ref()?;
            self.engine
                .ledger
                .lock()
                .slots
                .get(self.subject.key)?
                .fight
                .not_before()?;
            let contested = State::Contested.because(format!("it keeps being changed: {drift}"));
            Some(contested.until("stop the other writer, or list the field in syncpod.dev/ignore"))
        })
    }
}

impl Engine {
    pub(super) async fn is_protected_by_namespace(&self, key: &Key) -> Result<bool, ApiError> {
        let Some(name) = key
            .namespace()
            .filter(|_| update::shares_namespace_protection(key))
        else {
            return Ok(false);
        };
        let api = apis::namespaces();
        let namespace = self
            .cluster
            .get(&api, &Key::new(&api.kind, None, name))
            .await?;
        Ok(namespace.is_some_and(|namespace| Live::new(&api.kind, &namespace).protected))
    }
}

pub(super) fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap_or_default()
}
