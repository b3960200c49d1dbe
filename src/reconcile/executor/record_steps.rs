//! The steps that widen, narrow and delete the record, and that create or delete its Namespace.

use std::sync::Arc;

use super::{progress::Flow, run::PlanRun};
use crate::{
    cluster::{Cause, Propagation},
    inventory::{Goal, Record},
    object::{Api, Key, Live, apis},
    plan::{Narrowing, Orphan, Provenance, State, Widening, prune::PruneAction},
    reconcile::{Mode, PassError, apply::applier, object_state::Trigger, observer, prune::Purpose},
};

impl PlanRun<'_> {
    /// A revision has to be recorded before it is applied, so a transient error ends the pass. If the server
    /// refuses the record for good, what the record already covers is still synced, since the bundle may correct
    /// the cause.
    pub(super) async fn widen_record(&mut self, widening: &Widening) -> Result<(), PassError> {
        let mut new_revision = self.new_revision.take();
        if let Some(new_revision) = &mut new_revision {
            let note = new_revision.store(async || drop(self.create_record_namespace().await));
            let note = note.await;
            self.notes.extend(note);
        }
        let records = self.context.records();
        let goal = self.context.desired().goal();
        let is_refused = self.context.gates.has_refusal();
        let provenance = self.context.desired().provenance().clone();
        // A new leader may hold an older commit than the record names.
        let is_stale = self.context.desired().trust.is_stale();
        let edit = |record: &mut Record| {
            new_revision.iter().for_each(|it| it.add_to(record));
            if let (Some(Goal::Apply(hash)), Provenance::Source(source)) = (&goal, &provenance)
                && !is_stale
            {
                record.follow_source(hash, source);
            }
            widening.apply_to(record);
            if let Some(Goal::Apply(hash)) = goal.as_ref().filter(|_| !is_refused) {
                record.end_refusal(hash);
            }
            record.is_uninstalling = self.plan.is_uninstall();
            let membership = self.context.config.membership.as_ref();
            if let Some(member) = membership.and_then(|it| it.record.clone()) {
                record.member = Some(member);
            }
            // A source error comes from a pod, and this one-off run has taken that pod's place.
            if self.context.config.mode != Mode::Forever {
                record.source_error = None;
            }
        };
        let widen = async || records.edit(edit).await;
        let mut result = widen().await;
        let error = result.as_ref().err().and_then(PassError::api_error);
        if error.is_some_and(|error| error.cause == Cause::NotFound) {
            result = match self.create_record_namespace().await {
                Ok(()) => widen().await,
                error => error,
            };
        }
        if result.is_ok() && records.writes_take_effect() {
            self.context.passes.note_failures_retried();
            records.join();
        }
        if new_revision.is_some() && result.as_ref().is_err_and(PassError::may_succeed_later) {
            return result;
        }
        records.set_error(result.err());
        if let Some(new_revision) = &new_revision {
            new_revision.delete_dropped_chunks().await;
        }
        Ok(())
    }

    /// From its manifest if the bundle has one, and otherwise without our marks.
    async fn create_record_namespace(&self) -> Result<(), PassError> {
        let key = self.context.config.owner.namespace_key();
        let outcome = applier::apply(self.context, &key, Trigger::Forced).await;
        if outcome.is_some_and(|outcome| outcome.state.is_applied()) {
            return Ok(());
        }
        let created = self.context.own_cluster.create_namespace(key.name()).await;
        created.map_err(PassError::during("create the record's Namespace"))
    }

    /// Creates the default Namespace of a platform's set. A single set gets its own with its record. If this fails,
    /// each object reports the missing Namespace.
    pub(super) async fn create_default_namespace(&self) {
        let context = self.context;
        let claims = context.desired().claims.clone();
        let name = claims.as_ref();
        let name = name.and_then(|it| it.undeclared_namespace(&context.config.owner));
        let Some(name) = name.filter(|_| context.records().writes_take_effect()) else {
            return;
        };
        let (api, mut owned) = (apis::namespaces(), context.cache.all().into_iter());
        if !owned.any(|live| live.key.namespace() == Some(name))
            && let Ok(None) = context.cluster.get(&api, &api.key(None, name)).await
            && let Err(error) = context.cluster.create_namespace(name).await
        {
            tracing::debug!("cannot create the Namespace {name}: {error}");
        }
    }

    pub(super) async fn narrow_record(&self) {
        let records = self.context.records();
        if records.error().is_none() {
            let narrowing = self.narrowing();
            let result = records.edit(|record| narrowing.apply_to(record)).await;
            records.set_error(result.err());
        }
    }

    fn narrowing(&self) -> Narrowing {
        let context = self.context;
        let facts = &self.pruning.facts;
        let mut owned = observer::owned(context);
        owned.retain(|live| !live.terminating || context.config.policy.kind.waits_for_finalizers());
        let owned = Vec::from_iter(owned.iter().map(|live| live.key.clone()));
        let desired = context.desired();
        let may_lack_objects = facts.is_unsettled || facts.empty_pipe.is_some();
        let mut narrowing = match may_lack_objects {
            true => Narrowing::default(),
            false => Narrowing::new(
                &self.record,
                &desired,
                &owned,
                &self.unseen_kinds,
                &context.config.owner,
                &context.config.always_tracked(),
            ),
        };
        narrowing.keeps_stored_size =
            !self.unseen_kinds.is_empty() || context.passes.history().has_unplanned_orphans;
        let corrects_size = narrowing.keeps_stored_size && self.pruning.was_partial();
        let holds_many = facts.deletions.holds_many(&context.config.policy);
        narrowing.size_before = (holds_many || corrects_size).then_some(facts.deletions.size);
        narrowing.deletions = self.pruning.guard.window.recent();
        let is_applied = context.outcomes.failures().is_empty()
            && context.outcomes.count(|state| state == State::Pending) == 0;
        let is_all_tried = context.outcomes.count(|_| true) == desired.all().count();
        let is_from_source = matches!(desired.provenance(), Provenance::Source(_));
        narrowing.is_whole =
            is_from_source && !facts.is_unsettled && !desired.is_in_doubt(&context.config.policy);
        narrowing.applied_hash = desired
            .hash()
            .filter(|_| is_applied && is_all_tried && self.flow == Flow::Continue);
        narrowing
    }

    /// The Namespace is deleted with the record in it. If it holds anything else, it is disowned.
    pub(super) async fn prune_record_namespace(
        &mut self,
        namespace: &Orphan,
    ) -> Result<(), PassError> {
        let is_disowned = namespace.action == PruneAction::Disown;
        if !self.is_all_removed_except(Some(&namespace.live.key)) {
            if !is_disowned {
                self.pruning.prune(std::slice::from_ref(namespace)).await;
            }
            return Ok(());
        }
        if !is_disowned {
            for (_, live) in self.bookkeeping().await? {
                self.pruning.guard.mark_deleted(&live.uid);
            }
            self.pruning
                .prune_one(namespace, PruneAction::Delete, Purpose::RecordNamespace)
                .await;
        }
        let outcome = self.context.outcomes.of_orphan(&namespace.live.key);
        if is_disowned || outcome.is_some_and(|(outcome, _)| outcome.state == State::Held) {
            self.pruning
                .prune_one(namespace, PruneAction::Disown, Purpose::Orphan)
                .await;
        }
        self.pruning.add_pruned(&namespace.live);
        Ok(())
    }

    pub(super) async fn delete_record(&mut self) -> Result<(), PassError> {
        let has_record = self.context.records().uid().is_some();
        if let Some(kind) = self.unseen_kinds.first().filter(|_| has_record) {
            return Err(PassError::Unlisted(kind.clone()));
        }
        if !self.is_all_removed_except(None) {
            let record = self.context.config.owner.record_key();
            let advice = if self.context.config.owner.is_member() {
                "the next run tries again"
            } else {
                "run --uninstall again"
            };
            self.notes.push(format!(
                "{record} stays, because the set is not empty; {advice}"
            ));
            return Ok(());
        }
        for (api, live) in self.bookkeeping().await? {
            let cluster = self.context.chunks().cluster_for(&live.key);
            let deleted = cluster.delete(&api, &live, Propagation::Background).await;
            deleted.map_err(PassError::during("delete the set's record"))?;
        }
        Ok(())
    }

    /// Whether the hooks have run, every kind could be listed, and every object but `except` is gone or released.
    fn is_all_removed_except(&self, except: Option<&Key>) -> bool {
        let orphans = self.context.outcomes.orphans();
        let all_have_left = orphans
            .iter()
            .all(|(key, outcome)| Some(key) == except || outcome.state.is_write());
        let may_write =
            self.flow == Flow::Continue && self.context.records().write_blocked().is_none();
        all_have_left && self.unseen_kinds.is_empty() && may_write
    }

    /// The set's history, its Lease and then its record, where they exist.
    async fn bookkeeping(&self) -> Result<Vec<(Arc<Api>, Live)>, PassError> {
        let context = self.context;
        let owner = &context.config.owner;
        let records = context.records();
        let own_lease = (!owner.is_member()).then(|| (apis::leases(), owner.lease_key()));
        if own_lease.is_some() {
            let taken = context.cluster.stop_locking(records.uid().is_some()).await;
            taken.map_err(PassError::during("take the set's Lease"))?;
        }
        if records.has_joined() {
            records.reload().await?;
            records.check_not_replaced()?;
        }
        let mut found = Vec::new();
        if context.config.policy.history.is_some() {
            let chunks = context.chunks().all_of(&self.record).await;
            let chunks = chunks.map_err(PassError::during("read the set's history"))?;
            found.extend(chunks.into_iter().map(|chunk| (apis::secrets(), chunk)));
        }
        let record = (apis::config_maps(), owner.record_key());
        for (api, key) in own_lease.into_iter().chain([record]) {
            let object = match context.own_cluster.get(&api, &key).await {
                // A user who may not read Leases has made none.
                Err(error) if error.cause == Cause::Forbidden && key == owner.lease_key() => None,
                answer => answer.map_err(PassError::during("read the set's record"))?,
            };
            found.extend(object.map(|object| (api.clone(), Live::new(&api.kind, &object))));
        }
        Ok(found)
    }
}
