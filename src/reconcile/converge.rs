//! Reconciles one object: decides whether it needs a look at all, and keeps the books.

use std::sync::Arc;

use super::{Engine, ledger::LiveFingerprint, preview::unchecked, write::Attempt};
use crate::{
    cluster::Seen,
    object::{Api, Key, Object, is_built_in},
    plan::{
        Outcome, Providers, State, Unserved,
        update::{ApplyInput, MetadataCheck},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trigger {
    Pass,
    /// The watch reported something.
    Event,
    /// Look, whatever is remembered.
    Retry,
}

impl Engine {
    /// Returns whether it failed for a reason that lay with the server.
    pub(super) async fn reconcile(&self, key: &Key, trigger: Trigger) -> bool {
        let _turn = self.turns.take(key).await;
        let seen = self.cache.get(key);
        let stamp = match &seen {
            Seen::Present(live) => LiveFingerprint::of(live),
            _ => LiveFingerprint::default(),
        };
        let Some((object, before)) = self.due(key, trigger, &seen, stamp) else {
            return false;
        };
        let withheld = self.ledger.lock().withheld(&object, &self.config.owner);
        let subject = ApplyInput {
            key,
            object: &object,
            owner: &self.config.owner,
            policy: &self.config.policy,
            withheld: &withheld,
        };

        let (outcome, stamp, volatile) = match self.admit(subject) {
            Err(outcome) => (outcome, stamp, true),
            Ok(api) => {
                let mut attempt = Attempt::new(self, subject, &api, before);
                let outcome = self.converge(&mut attempt, seen).await;
                (
                    outcome,
                    attempt.live.as_deref().map_or(stamp, LiveFingerprint::of),
                    attempt.autoscaled || !withheld.is_empty(),
                )
            }
        };
        let server_failed = outcome.transient;
        self.settle(key, &object, outcome, stamp, volatile, trigger);
        server_failed
    }

    /// The object and its last state, unless nothing can have changed since it was last tried.
    fn due(
        &self,
        key: &Key,
        trigger: Trigger,
        seen: &Seen,
        stamp: LiveFingerprint,
    ) -> Option<(Arc<Object>, Option<State>)> {
        let ledger = self.ledger.lock();
        let slot = ledger.slots.get(key)?;
        // One that arrived after this pass had widened the record has asked for the next.
        let is_covered = || ledger.covers(&self.config.owner, key);
        if self.config.verifier.is_some()
            && slot.outcome.is_none()
            && ledger.record_error.is_none()
            && !is_covered()
        {
            return None;
        }
        // A Job's end has to be noted, although only its status shows it.
        let is_as_it_was =
            slot.stamp == stamp && slot.job.as_ref().is_none_or(|run| run.succeeded.is_some());
        let is_due = match (trigger, slot.state(), seen) {
            (Trigger::Retry, ..) | (Trigger::Pass, None, _) => true,
            _ if slot
                .retry
                .is_some_and(|time| time <= tokio::time::Instant::now()) =>
            {
                true
            }
            // A pass will get to it, in its phase.
            (Trigger::Event, None, _) | (Trigger::Event, _, Seen::Unknown(_)) => false,
            (_, Some(State::Contested), _) => false,
            (Trigger::Event, ..) => !is_as_it_was,
            (Trigger::Pass, Some(state), Seen::Present(_)) => {
                !is_as_it_was || !state.is_applied() || slot.volatile
            }
            (Trigger::Pass, ..) => true,
        };
        is_due.then(|| (slot.object.clone(), slot.state()))
    }

    /// The API to write the object to, or the outcome if it is not to be written at all.
    fn admit(&self, subject: ApplyInput) -> Result<Arc<Api>, Outcome> {
        let (
            ApplyInput {
                key, object, owner, ..
            },
            restraint,
        ) = (subject, self.write_blocked());
        let ledger = self.ledger.lock();
        if !object.directives.apply {
            return Err(State::Skipped
                .because("it is marked syncpod.dev/apply: \"false\"")
                .until("remove that mark"));
        }
        if let Some(events) = &object.directives.unapplied_hook {
            return Err(State::Skipped.because(format!("it is a {events} hook")));
        }
        let api = ledger.api(object).cloned();
        let will_be_served = matches!(ledger.providers.unserved(object), Unserved::Await(Some(provider))
            if ledger.state(&provider).is_some_and(State::is_write));
        if api.is_none() && !(self.is_preview() && will_be_served) {
            return Err(Providers::not_served(object, &ledger.catalog));
        }
        if let Some(field) = &object.placeholder {
            return Err(State::Failed.because(format!(
                "{field} still holds a placeholder; give it a value with a translation"
            )));
        }
        if [owner.record_key(), owner.lease_key()].contains(key) {
            return Err(State::Failed
                .because("that name is taken by the set's own bookkeeping; rename the object"));
        }
        let is_covered = ledger.covers(owner, key);
        if !is_covered && *key != owner.namespace_key() && restraint.is_none() && !self.is_preview()
        {
            let outcome = State::Failed
                .because("the set's record does not cover it, so it could not be pruned later");
            return Err(outcome);
        }
        api.ok_or_else(|| {
            unchecked(
                subject,
                State::Created,
                &serde_json::Value::Null,
                "its kind is not served yet",
            )
        })
    }

    async fn converge(&self, attempt: &mut Attempt<'_>, seen: Seen) -> Outcome {
        let subject = attempt.subject;
        let result = match seen {
            Seen::Present(live) if self.is_current(attempt, &live).await => {
                attempt.live = Some(live);
                Ok(State::Unchanged.into())
            }
            Seen::Absent if self.expects_absence(attempt) => attempt.run(true).await,
            _ => attempt.run(false).await,
        };
        let noted = match &attempt.live {
            Some(live) => self.note_job(subject.key, live).await,
            None => Ok(()),
        };
        match (result, noted) {
            (Err(error), _) => error.into(),
            (_, Err(error)) => Outcome {
                transient: error.is_transient(),
                ..State::Failed.because(error)
            },
            (Ok(outcome), _) => outcome,
        }
    }

    async fn is_current(&self, attempt: &mut Attempt<'_>, live: &crate::object::Live) -> bool {
        match attempt.subject.check_metadata(live) {
            MetadataCheck::Current => true,
            MetadataCheck::Scaled => attempt.check_autoscaler().await.unwrap_or(false),
            MetadataCheck::NeedsReading => false,
        }
    }

    /// Whether to create without reading first. That rests on a precondition which an aggregated
    /// API may ignore, and is only worth it where the object is likely to be new.
    fn expects_absence(&self, attempt: &Attempt) -> bool {
        let (ledger, kind) = (self.ledger.lock(), &attempt.api.kind);
        let applied = ledger
            .record
            .as_ref()
            .and_then(|stored| stored.record.applied_hash.as_deref());
        let was_converged =
            applied.is_some() && applied.and_then(crate::object::Digest::parse) == ledger.hash;
        attempt.before.is_none()
            && !was_converged
            && (is_built_in(kind.group()) || ledger.providers.definition(kind).is_some())
    }

    fn settle(
        &self,
        key: &Key,
        object: &Object,
        outcome: Outcome,
        stamp: LiveFingerprint,
        volatile: bool,
        trigger: Trigger,
    ) {
        let mut ledger = self.ledger.lock();
        // The bundle may have moved on while we worked.
        let Some(slot) = ledger
            .slots
            .get_mut(key)
            .filter(|slot| slot.object.digest == object.digest)
        else {
            return;
        };
        let was_applied = slot.state().is_some_and(State::is_applied);
        let is_news = outcome.state.is_write()
            || slot.outcome.as_ref() != Some(&outcome)
                && !(was_applied && outcome == State::Unchanged.into());
        // Checksums, held orphans and the applied hash may all have been waiting for this.
        let has_recovered =
            slot.state().is_some_and(|state| !state.is_applied()) && outcome.state.is_applied();
        (slot.stamp, slot.volatile) = (stamp, volatile);
        slot.settle(outcome.clone());
        if let Some(retry) = slot.retry {
            self.repairs.push_at(key.clone(), retry);
        }
        drop(ledger);

        if has_recovered && trigger != Trigger::Pass {
            self.request_pass();
        }
        if is_news {
            self.announce(key, &outcome);
        }
    }
}
