//! The requests that create, update or recreate one object, or preview that.

use std::sync::Arc;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{Engine, converge::unchecked, guard::Guard};
use crate::{
    cluster::{ApiError, Backoff, Cause, Cluster, Detail, Propagation, Query},
    diff,
    object::{Api, Key, Live, marks},
    plan::{
        Drift, Outcome, Stage, State,
        update::{self, Decision, Subject, Surroundings, Update},
    },
};

/// How often to start over when the object changes between our read and our write.
const ATTEMPTS: usize = 8;
const DELETION_POLL: Backoff = Backoff::millis(20, 1000);

pub(super) struct Attempt<'a> {
    engine: &'a Engine,
    cluster: Cluster,
    pub subject: Subject<'a>,
    pub api: &'a Api,
    /// How this version of the object fared last time.
    pub before: Option<State>,
    /// The object as we last read or wrote it.
    pub live: Option<Arc<Live>>,
    pub autoscaled: bool,
}

impl<'a> Attempt<'a> {
    pub fn new(engine: &'a Engine, subject: Subject<'a>, api: &'a Api, before: Option<State>) -> Self {
        Self { engine, cluster: engine.cluster.clone(), subject, api, before, live: None, autoscaled: false }
    }

    pub async fn run(&mut self, mut presumed_absent: bool) -> Result<Outcome, ApiError> {
        if self.subject.key.kind_str() == "Secret" {
            self.cluster = self.cluster.discreet(&self.subject.object.value());
        }
        presumed_absent &= self.engine.restraint().is_none();
        let mut attempt = 1;
        loop {
            let found = match std::mem::take(&mut presumed_absent) {
                true => None,
                false => self.cluster.get(self.api, self.subject.key).await?,
            };
            let result = match &found {
                None => self.create().await,
                Some(value) => self.update(value).await,
            };
            match result {
                Err(error) if matches!(error.cause, Cause::Conflict | Cause::AlreadyExists) && attempt < ATTEMPTS => {
                    attempt += 1
                }
                Err(error) if self.engine.is_preview() => return self.excuse(error, found),
                result => return result,
            }
        }
    }

    async fn create(&mut self) -> Result<Outcome, ApiError> {
        if let Some(finished) = self.engine.finished_job(self.subject) {
            return Ok(finished);
        }
        let mut outcome = self.subject.noting_withheld(State::Created.into());
        if self.before.is_some_and(|state| state.is_applied() || state == State::Contested) {
            outcome = outcome.undoing(Drift::default());
        }
        if let Some(restraint) = self.restraint(&outcome) {
            return Ok(restraint);
        }
        let created = self.apply(self.subject.creation(), Cluster::IF_ABSENT).await?;
        Ok(self.conclude(outcome, &Value::Null, created))
    }

    async fn update(&mut self, value: &Value) -> Result<Outcome, ApiError> {
        let (subject, key) = (self.subject, self.subject.key);
        self.cluster = self.cluster.discreet(value);
        let live = Arc::new(Detail::Health.summarize(self.api, value.clone()));
        self.live = Some(live.clone());
        if let Some(finished) = self.engine.finished_job(subject).filter(|_| live.terminating) {
            return Ok(finished);
        }
        let around = Surroundings {
            autoscaled: subject.could_rescale(value) && self.check_autoscaler_or_guess(value).await?,
            protected_by_namespace: self.engine.is_protected_by_namespace(key).await?,
        };
        let update = match subject.decide(value, &live, around) {
            Decision::Leave(outcome) => return Ok(outcome),
            Decision::Write(update) => update,
        };
        if update.doubtful && !diff::differs(value, &self.preview(value, &update).await?) {
            return Ok(subject.noting_withheld(State::Unchanged.into()));
        }
        if let Some(restraint) = self.restraint(&update.outcome) {
            return Ok(restraint);
        }
        match self.write(value, &update).await {
            Ok(written) => Ok(self.conclude(update.outcome, value, written)),
            Err(error) if error.cause == Cause::Invalid && update::may_recreate(key, subject.object) => {
                self.recreate(value, &live, update.body).await
            }
            Err(error) if error.mentions_immutability() => Ok(State::Failed.because(match update::holds_data(key) {
                true => format!("{error}; an object of this kind is never recreated, so replace it by hand"),
                false => {
                    format!("{error}; to have it deleted and created again, mark it syncpod.dev/recreate: \"true\"")
                }
            })),
            Err(error) => Err(error),
        }
    }

    async fn write(&self, live: &Value, update: &Update) -> Result<Value, ApiError> {
        let Some(prelude) = &update.prelude else { return self.apply(update.body.clone(), version(live)).await };
        // The prelude must not be left standing by an apply that was bound to fail.
        let preview = self.preview(live, update).await?;
        if self.engine.is_preview() {
            return Ok(preview);
        }
        let edited = self.cluster.edit(self.api, self.subject.key, "", live, &prelude.edited).await?;
        self.apply(update.body.clone(), version(&edited)).await
    }

    async fn preview(&self, live: &Value, update: &Update) -> Result<Value, ApiError> {
        let (cluster, key) = (self.cluster.dry_run(), self.subject.key);
        let mut body = update
            .prelude
            .as_ref()
            .map_or_else(|| update.body.clone(), |prelude| prelude.without_dependents(&update.body));
        body["metadata"]["resourceVersion"] = version(live).into();
        let mut applied = cluster.apply(self.api, key, &body).await?;
        let Some(prelude) = &update.prelude else { return Ok(applied) };
        prelude.simulate(&mut applied);
        cluster.edit(self.api, key, "", live, &applied).await
    }

    async fn apply(&self, mut body: Value, version: &str) -> Result<Value, ApiError> {
        body["metadata"]["resourceVersion"] = version.into();
        self.cluster.apply(self.api, self.subject.key, &body).await
    }

    async fn recreate(&mut self, value: &Value, live: &Live, mut body: Value) -> Result<Outcome, ApiError> {
        let key = self.subject.key;
        let stays = |why: &dyn std::fmt::Display| {
            State::Failed.because(format!("it cannot be updated, and is not recreated: {why}"))
        };
        body["metadata"]["annotations"].as_object_mut().map(|annotations| annotations.remove(marks::ADOPTED));
        // The server looks for the name only after everything else has passed.
        match self.cluster.dry_run().create(self.api, key.namespace(), &body).await {
            Err(error) if error.cause != Cause::AlreadyExists => {
                return Ok(Outcome {
                    transient: error.is_transient(),
                    ..stays(&format!("its replacement was refused: {error}"))
                });
            }
            _ => {}
        }
        let keeps_pods = key.kind_str() == "StatefulSet.apps";
        if let Some(hold) = Guard::new(self.engine).before_recreation(live, value, keeps_pods).await {
            return Ok(Outcome { release: Outcome::from(hold.clone()).release, ..stays(&hold) });
        }
        let outcome = State::Recreated.because("an immutable field changed");
        if self.engine.is_preview() {
            return Ok(Outcome { diff: diff::unified(key, &diff::projection(value, &body), &body), ..outcome });
        }
        let propagation = if keeps_pods { Propagation::Orphan } else { Propagation::Background };
        if self.cluster.delete(self.api, live, propagation).await?.is_some()
            && !self.engine.await_gone(self.api, live).await?
        {
            return Ok(State::Failed.because("it was deleted for recreation, but its finalizers have yet to run"));
        }
        let created = self.apply(body, Cluster::IF_ABSENT).await?;
        Ok(self.conclude(outcome, value, created))
    }

    fn conclude(&mut self, outcome: Outcome, before: &Value, after: Value) -> Outcome {
        let key = self.subject.key;
        if !self.engine.is_preview() {
            let is_same = version(before) == version(&after) && !before.is_null();
            self.live = Some(self.engine.cache.note(self.api, key, after));
            return if is_same { State::Unchanged.into() } else { outcome };
        }
        let diff = diff::unified(key, before, &after);
        let reason = outcome.reason.or_else(|| diff.is_none().then(|| "only our marks".into()));
        Outcome { diff, reason, ..outcome }
    }

    /// Why this write must not be made now, if it must not.
    fn restraint(&self, outcome: &Outcome) -> Option<Outcome> {
        self.engine.restraint().or_else(|| {
            let drift = outcome.drift.as_ref()?;
            self.engine.ledger.lock().slots.get(self.subject.key)?.fight.truce()?;
            let contested = State::Contested.because(format!("it keeps being changed: {drift}"));
            Some(contested.until("stop the other writer, or list the field in syncpod.dev/ignore"))
        })
    }

    /// In a preview, a refusal may only mean that an earlier write of the same pass is not real.
    fn excuse(&self, error: ApiError, found: Option<Value>) -> Result<Outcome, ApiError> {
        let ledger = self.engine.ledger.lock();
        let would_write = |key: &Key| ledger.state(key).is_some_and(State::is_write);
        let is_redefined =
            ledger.providers.definition(&self.api.kind).is_some_and(|definition| would_write(&definition.key));
        let is_named = |key: &Key| {
            error.message.contains(&format!("\"{}\"", key.name()))
                || error.message.contains(&format!("name {} ", key.name()))
        };
        let lacks_new_object = matches!(error.cause, Cause::NotFound | Cause::Forbidden)
            && error.message.contains("found")
            && ledger
                .slots
                .keys()
                .any(|key| Stage::of(key) < Stage::of(self.subject.key) && would_write(key) && is_named(key));
        let lacks_home =
            error.cause == Cause::NotFound && self.subject.key.namespace() == Some(&self.subject.owner.namespace);
        let why = match () {
            () if error.is_transient() => return Err(error),
            () if lacks_new_object || lacks_home => &error.message,
            () if is_redefined => "its CRD changes first",
            () => return Err(error),
        };
        let state = if found.is_some() { State::Changed } else { State::Created };
        Ok(unchecked(self.subject, state, &found.unwrap_or_default(), why))
    }

    /// Whether an HPA, live or in the bundle, targets this object.
    pub async fn check_autoscaler(&mut self) -> Result<bool, ApiError> {
        const HPA: &str = "HorizontalPodAutoscaler.autoscaling";
        let key = self.subject.key;
        let targets_us = |hpa: &Value| update::is_scaled_by(key, hpa);
        self.autoscaled = {
            let ledger = self.engine.ledger.lock();
            let first = Key::new(&HPA.into(), key.namespace(), "");
            let beside = ledger
                .slots
                .range(first..)
                .take_while(|(hpa, _)| hpa.kind_str() == HPA && hpa.namespace() == key.namespace());
            beside.map(|(_, slot)| &slot.object).any(|hpa| hpa.directives.apply && targets_us(&hpa.value()))
        };
        if !self.autoscaled && key.namespace().is_some() {
            let query = Query::all(&Api::v1(HPA, "horizontalpodautoscalers", true), key.namespace(), Detail::Whole);
            self.cluster.list_each(&query, |hpa| self.autoscaled |= targets_us(&hpa)).await?;
        }
        Ok(self.autoscaled)
    }

    async fn check_autoscaler_or_guess(&mut self, live: &Value) -> Result<bool, ApiError> {
        match self.check_autoscaler().await {
            Err(error) if error.cause == Cause::Forbidden => Ok(update::looks_autoscaled(live)),
            result => result,
        }
    }
}

impl Engine {
    pub(super) async fn is_protected_by_namespace(&self, key: &Key) -> Result<bool, ApiError> {
        let Some(name) = key.namespace().filter(|_| update::shares_namespace_protection(key)) else { return Ok(false) };
        let api = Api::v1("Namespace", "namespaces", false);
        let namespace = self.cluster.get(&api, &Key::new(&api.kind, None, name)).await?;
        Ok(namespace.is_some_and(|namespace| Live::new(&api.kind, &namespace).protected))
    }

    /// Whether a deleted object went within the timeout.
    pub(super) async fn await_gone(&self, api: &Api, live: &Live) -> Result<bool, ApiError> {
        let (deadline, mut round) = (Instant::now() + self.config.timeout, 0);
        while self.cluster.get(api, &live.key).await?.is_some_and(|found| found["metadata"]["uid"] == *live.uid) {
            if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(DELETION_POLL.after(round)).await;
            round += 1;
        }
        Ok(true)
    }
}

fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
}
