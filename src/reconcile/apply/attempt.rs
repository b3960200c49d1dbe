//! One try at one object: read it, ask the plan module what it needs, and have a writer do that.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{
    autoscaler::is_autoscaled,
    recreate,
    writer::{Destination, Writer, Written},
};
use crate::{
    cluster::{ApiError, Cause, Propagation, retry_on_conflict},
    diff,
    inventory::Ownership,
    object::{Api, ContentMark, Live, share},
    plan::{
        Drift, Outcome, Reason, State,
        apply::{estimate, stale_versions},
        platform::Transfer,
        shared_object::{self, Sharing},
        update::{self, ApplyFacts, Decision, MetadataCheck, Update},
    },
    reconcile::{
        Context,
        prune::{Guard, is_protected_by_namespace, pruner},
    },
};

/// How often to start over when the object changes between our read and our write.
const ATTEMPTS: u32 = 8;

pub struct ApplyAttempt<'a, W> {
    context: &'a Context,
    to: Destination<'a>,
    writer: W,
    /// The object as we last read or wrote it.
    pub live: Option<Arc<Live>>,
    pub autoscaled: bool,
    /// The mark that a config gets with its write. A preview has no live object to read it from.
    pub content: Option<ContentMark>,
}

impl<'a, W: Writer> ApplyAttempt<'a, W> {
    pub fn new(context: &'a Context, to: Destination<'a>, writer: W) -> Self {
        Self {
            context,
            to,
            writer,
            live: None,
            autoscaled: false,
            content: None,
        }
    }

    /// Whether the cached metadata shows that the object needs no write.
    pub async fn is_current(&mut self, cached: &Arc<Live>) -> bool {
        let is_current = match self.to.input.check_metadata(cached) {
            MetadataCheck::Current => true,
            MetadataCheck::Scaled => Box::pin(self.check_autoscaler()).await.unwrap_or(false),
            MetadataCheck::NeedsReading => false,
        };
        self.live = is_current.then(|| cached.clone());
        is_current
    }

    /// The outcome, if the cached metadata shows that the object needs no write or must not get one.
    pub async fn by_cache(&mut self, cached: &Arc<Live>) -> Option<Outcome> {
        let input = self.to.input;
        if let Some(outcome) = input.left_alone(cached) {
            self.live = Some(cached.clone());
            return input
                .unwritten_keep_mark(cached)
                .is_none()
                .then_some(outcome);
        }
        let is_current = self.is_current(cached).await;
        is_current.then(|| input.noting_withheld(State::Unchanged.into()))
    }

    /// With `skip_first_read`, it tries to create the object at once.
    pub async fn run(&mut self, skip_first_read: bool) -> Outcome {
        loop {
            let was_known = self.context.is_known_read_only();
            let outcome = self.run_once(skip_first_read && !was_known).await;
            let failure = outcome.reason.as_deref().and_then(Reason::failure);
            let is_denied = failure.is_some_and(|it| it.denied);
            if was_known || !is_denied || !Box::pin(self.context.is_read_only()).await {
                return outcome;
            }
        }
    }

    async fn run_once(&mut self, mut skip_first_read: bool) -> Outcome {
        let input = self.to.input;
        self.to.cluster = self.to.cluster.redacting_desired(input.object);
        skip_first_read &= input.left_absent().is_none();
        let mut found = None;
        let mut is_read_failure = false;
        let result = retry_on_conflict(ATTEMPTS, async || {
            if !std::mem::take(&mut skip_first_read) {
                let read = self.to.cluster.get(self.to.api, input.key).await;
                is_read_failure = read.is_err();
                found = read?;
            }
            match &found {
                None => self.create().await,
                Some(found) => match self.update(found).await {
                    Err(error)
                        if error.names_dropped_version() || error.may_blame_other_version() =>
                    {
                        self.after_other_version(found, error).await
                    }
                    result => result,
                },
            }
        });
        match result.await {
            Ok(outcome) => outcome,
            Err(error) if is_read_failure => {
                match error.is_rbac_denial() && self.context.is_known_read_only() {
                    true => State::Skipped.because(Reason::NotReadable),
                    false => error.into(),
                }
            }
            Err(error) => self.writer.refused(&self.to, error, found.as_ref()),
        }
    }

    async fn create(&mut self) -> Result<Outcome, ApiError> {
        if let Some(outcome) = self.finished_job().or(self.to.input.left_absent()) {
            return Ok(outcome);
        }
        let mut outcome = self.to.input.noting_withheld(State::Created.into());
        let before = self.context.outcomes.state(self.to.input.key);
        if before.is_some_and(|state| state.is_applied() || state == State::Contested) {
            outcome = outcome.undoing(Drift::default());
        } else if let Some(verifier) = &self.context.config.verifier {
            verifier.before_creation(self.to.input.key).await?;
        }
        if let Some(blocked) = self.write_blocked(&outcome) {
            return Ok(blocked);
        }
        if !self.context.records().writes_take_effect() {
            self.content = self.to.input.configs.mark_of_created(self.to.input.object);
        }
        let written = self.writer.create(&self.to, outcome).await?;
        Ok(self.keep(written))
    }

    async fn update(&mut self, found: &Value) -> Result<Outcome, ApiError> {
        let input = self.to.input;
        self.to.cluster = self.to.cluster.redacting(found);
        let mut live = Live::new(&self.to.api.kind, found);
        live.health = Some(
            self.context
                .desired()
                .health()
                .judge(&self.to.api.kind, found),
        );
        let live = self.live.insert(Arc::new(live)).clone();
        if let Some(finished) = self.finished_job().filter(|_| live.terminating) {
            return Ok(finished);
        }
        let transfer = match input.owner.ownership(&live) {
            Ownership::Other(claim) => self.context.transfer(input.key, &claim),
            _ => Transfer::None,
        };
        if let Transfer::Leave(set) = transfer {
            return Ok(State::Skipped.because(Reason::HasMoved(set)));
        }
        let has_moved_here = transfer == Transfer::Take;
        let is_kept = self.context.desired().is_kept_by_rollback(input.key);
        if is_kept && !live.has_version(input.object.digest) {
            return Ok(State::Skipped.because(Reason::KeptByRollback));
        }
        if let Some(outcome) = input.left_alone(&live) {
            if let Some((name, text)) = input.unwritten_keep_mark(&live) {
                if let Some(blocked) = self.not_allowed() {
                    return Ok(blocked);
                }
                let mut marked = found.clone();
                marked["metadata"]["annotations"][name] = text;
                self.to.repair(found, &marked).await?;
            }
            return Ok(outcome);
        }
        if !has_moved_here && let Some(sharing) = shared_object::decide(input, found, &live) {
            return self.share(found, sharing).await;
        }
        let facts = ApplyFacts {
            autoscaled: input.could_rescale(found) && self.check_autoscaler_or_guess(found).await?,
            protected_by_namespace: is_protected_by_namespace(&self.to.cluster, input.key).await?,
            has_moved_here,
        };
        let update = match input.decide(found, &live, facts) {
            Decision::Leave(outcome) => return Ok(outcome),
            Decision::Write(_) if is_kept => {
                return Ok(State::Skipped.because(Reason::KeptByRollback));
            }
            Decision::Write(update) => update,
        };
        self.content = ContentMark::read(&update.body["metadata"]);
        let may_recreate = input.may_recreate(&live, self.context.member(|it| it.recreates));
        match update.ignored {
            Some(_) if may_recreate && !update::holds_data(input.key) => {
                return self.recreate(found, *update).await;
            }
            Some(change) => return Ok(State::Failed.because(recreate::ignored(input.key, change))),
            None => {}
        }
        match self.send(found, &update).await {
            Err(error) if error.cause == Cause::Invalid => {
                self.after_invalid(found, *update, may_recreate, error)
                    .await
            }
            result => result,
        }
    }

    /// In a preview the cluster makes only dry runs.
    async fn share(&mut self, found: &Value, sharing: Sharing) -> Result<Outcome, ApiError> {
        let (body, mut outcome) = match sharing {
            Sharing::Leave(outcome) => return Ok(outcome),
            Sharing::Write(body, outcome) => (body, outcome),
        };
        if let Some(blocked) = self.write_blocked(&outcome) {
            return Ok(blocked);
        }
        let (api, input) = (self.to.api, self.to.input);
        let cluster = self.to.cluster.managed_by(&share::manager(&input.owner.id));
        let applied = cluster.apply(api, input.key, &body).await?;
        if !cluster.is_dry_run() {
            self.live = Some(self.context.cache.note(api, input.key, applied));
        } else {
            outcome.diff = diff::unified(input.key, found, &applied);
        }
        Ok(outcome)
    }

    async fn send(&mut self, found: &Value, update: &Update) -> Result<Outcome, ApiError> {
        if update.doubtful {
            let after = match self.context.is_known_read_only() {
                true => estimate::applied(found, &update.body),
                false => self.to.dry_run(found, update).await?,
            };
            if !diff::differs(found, &after) {
                return Ok(self.to.input.noting_withheld(State::Unchanged.into()));
            }
        }
        if let Some(blocked) = self.write_blocked(&update.outcome) {
            return Ok(blocked);
        }
        let written = self.writer.update(&self.to, found, update).await?;
        Ok(self.keep(written))
    }

    /// Moves the `managedFields` entries of versions that cannot hold the object to ours, and tries again.
    async fn after_other_version(
        &mut self,
        found: &Value,
        error: ApiError,
    ) -> Result<Outcome, ApiError> {
        if let Some(blocked) = self.not_allowed() {
            return Ok(blocked);
        }
        let mut stale = BTreeSet::new();
        // The CRD may have changed since discovery, so the server is asked for each version.
        for api_version in stale_versions::other_versions(found) {
            // The server does not say which version lacks the field.
            if !error.names_dropped_version() {
                stale.insert(api_version);
                continue;
            }
            let version = api_version.rsplit('/').next().unwrap_or_default();
            let api = Api {
                version: version.into(),
                ..self.to.api.clone()
            };
            match self.to.cluster.get(&api, self.to.input.key).await {
                Err(error) if error.cause == Cause::NotServed => _ = stale.insert(api_version),
                result => drop(result?),
            }
        }
        if stale.is_empty() {
            return Err(error);
        }
        let moved = stale_versions::moved(found, &stale);
        match self.to.repair(found, &moved).await? {
            Some(repaired) => self.update(&repaired).await,
            None => Err(error),
        }
    }

    /// The server found the update invalid. Another manager's field may exclude one of ours, or an
    /// immutable field may have changed.
    async fn after_invalid(
        &mut self,
        found: &Value,
        update: Update,
        may_recreate: bool,
        error: ApiError,
    ) -> Result<Outcome, ApiError> {
        let input = self.to.input;
        if let Some(displacing) = update
            .displacing(found)
            .filter(|_| !update::holds_data(input.key))
        {
            match self.send(found, &displacing).await {
                Err(error) if error.cause == Cause::Invalid => {}
                result => return result,
            }
        }
        if error.is_about_node_port() {
            Err(error)
        } else if may_recreate {
            self.recreate(found, update).await
        } else if error.mentions_immutability() {
            Ok(State::Failed.because(recreate::immutable(input.key, &error, found, &update.body)))
        } else {
            Err(error)
        }
    }

    async fn recreate(&mut self, found: &Value, update: Update) -> Result<Outcome, ApiError> {
        // What was refused may have been a dry run, which is sent even while writes are blocked.
        if let Some(blocked) = self.write_blocked(&update.outcome) {
            return Ok(blocked);
        }
        let body = update.replacement();
        let guard = Guard::new(self.context);
        if let Some(reason) = recreate::objection(&self.to, &guard, found, &body).await {
            return Ok(State::Failed.because(reason));
        }
        let propagation = match recreate::keeps_dependents(self.to.input.key) {
            true => Propagation::Orphan,
            false => pruner::propagation(self.context),
        };
        let written = self
            .writer
            .replace(&self.to, found, body, propagation)
            .await?;
        Ok(self.keep(written))
    }

    fn keep(&mut self, written: Written) -> Outcome {
        self.live = written.live.or(self.live.take());
        written.outcome
    }

    /// The outcome for a Job that is gone, if this version of it has already run.
    fn finished_job(&self) -> Option<Outcome> {
        let run = self.context.jobs().run(self.to.input.key)?;
        Some(State::Finished.because(Reason::JobRan(run)))
    }

    /// What to report in place of a write that must not be made now.
    fn write_blocked(&self, outcome: &Outcome) -> Option<Outcome> {
        self.not_allowed().or_else(|| {
            let drift = outcome.drift.as_deref()?;
            let backoff = self
                .context
                .outcomes
                .read(self.to.input.key, |object| object.backoff)?;
            let contested = || State::Contested.because(Reason::Contested(drift.clone()));
            backoff.not_before().is_some().then(contested)
        })
    }

    /// The outcome for a write that has to wait, as a repair must until the pass has checked and recorded its
    /// revision. Exempt are dry runs, the Namespace for a new record, and repairs beside a refused revision, whose
    /// changes are behind a gate.
    fn not_allowed(&self) -> Option<Outcome> {
        let context = self.context;
        if let Some(blocked) = context.records().write_blocked() {
            return Some(blocked);
        }
        let is_exempt = self.to.cluster.is_dry_run()
            || context.gates.has_refusal()
            || (context.records().uid().is_none()
                && *self.to.input.key == context.config.owner.namespace_key());
        (!is_exempt && context.records().awaits_revision())
            .then(|| State::Pending.because(Reason::NotRecorded))
    }

    async fn check_autoscaler(&mut self) -> Result<bool, ApiError> {
        self.autoscaled = is_autoscaled(self.context, &self.to).await?;
        Ok(self.autoscaled)
    }

    async fn check_autoscaler_or_guess(&mut self, found: &Value) -> Result<bool, ApiError> {
        match self.check_autoscaler().await {
            Err(error) if error.cause == Cause::Forbidden => Ok(update::looks_autoscaled(found)),
            result => result,
        }
    }
}
