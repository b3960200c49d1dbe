//! The planner: from what is desired and what was seen, to the steps of a pass.

#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeSet, HashSet};

use super::{
    DesiredSet, Observed, Orphan, Plan, Policy, Step, Widening,
    hook::{events, steps},
    order::{
        prerequisites::{self, prerequisites},
        rollout,
    },
    orphans,
    prune::{self, Deletions, PruneAction},
    teardown, update,
};
use crate::{
    inventory::{JobRun, Owner, Revision},
    object::{HookEvent, Key, Kind, Live},
};

#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub owner: &'a Owner,
    pub policy: &'a Policy,
    pub desired: &'a DesiredSet,
    pub observed: &'a Observed,
    /// Kinds to keep in the record even while nothing of them is desired.
    pub always_tracked: &'a [Kind],
    /// Whether no later pass or retry will follow.
    pub is_only_pass: bool,
    /// Whether hooks and Jobs that failed in this revision run again, as they do in a new one-off run.
    pub retries_failures: bool,
}

impl PlanInput<'_> {
    /// The steps that make the cluster match the desired set.
    pub fn plan_sync(self) -> Plan {
        let revision = self.retrying(events::for_sync(self.desired, self.observed));
        let orphans = self.orphans(revision.as_ref());
        let mut widening = self.widening(revision.as_ref());
        widening.size_before = self.size_to_remember(&orphans);
        widening.retried_jobs = self.jobs_to_retry(revision.as_ref());

        let mut steps = vec![Step::WidenRecord(widening.into())];
        steps.extend(rollout::steps(
            self.desired,
            revision.as_ref(),
            self.is_only_pass,
        ));
        steps.push(Step::CheckOrphans);
        let has_orphans = !orphans.is_empty();
        let (last, first) = orphans
            .into_iter()
            .partition(|orphan| teardown::is_pruned_last(&orphan.live.key));
        steps.extend(self.prune(first, &last));
        steps.extend(teardown::by_stage(last));
        steps.extend(
            (has_orphans && self.policy.kind.waits_for_finalizers())
                .then_some(Step::ConfirmDeletions),
        );
        steps.extend([Step::FindUnseenKinds, Step::NarrowRecord]);
        Plan { steps, revision }
    }

    /// The steps that remove the whole set. The record is deleted last, so that a run that stops
    /// halfway can be repeated. With `keep_objects`, only our marks are removed and no hook runs.
    pub fn plan_uninstall(self, keep_objects: bool) -> Plan {
        let revision = self
            .retrying(events::for_uninstall(self.desired, self.observed))
            .filter(|_| !keep_objects);
        let steps_of = |event| match &revision {
            Some(revision) => steps::of_event(self.desired, revision, event),
            None => Vec::new(),
        };
        let pre_delete = steps_of(HookEvent::PreDelete);
        let post_delete = steps_of(HookEvent::PostDelete);

        let namespace_key = self.owner.namespace_key();
        let mut orphans = self.orphans(None);
        orphans.retain(|orphan| !self.is_due_hook(&orphan.live, revision.as_ref()));
        for orphan in &mut orphans {
            // The Namespace of a platform's records outlasts each of its sets.
            let is_platforms = self.owner.is_member() && orphan.live.key == namespace_key;
            if keep_objects || is_platforms || prune::is_system_namespace(&orphan.live.key) {
                orphan.action = PruneAction::Disown;
            }
        }
        let record_namespace = orphans
            .extract_if(.., |orphan| orphan.live.key == namespace_key)
            .next();
        let hooks = self.desired.hooks_of(HookEvent::PostDelete);
        let hooks = hooks.iter().filter(|_| !post_delete.is_empty());
        let for_hooks: HashSet<_> = hooks
            .flat_map(|key| prerequisites(self.desired, key))
            .collect();
        let is_last = |key: &Key| teardown::is_pruned_last(key) || for_hooks.contains(key);
        let (last, first) = orphans
            .into_iter()
            .partition(|orphan| is_last(&orphan.live.key));

        let has_hooks = !pre_delete.is_empty() || !post_delete.is_empty();
        let mut steps = Vec::from_iter(has_hooks.then_some(Step::CheckGuards));
        if revision.is_some() {
            steps.push(Step::WidenRecord(self.widening(revision.as_ref()).into()));
        }
        steps.extend(pre_delete);
        steps.extend(self.prune(first, &last));
        steps.extend((!post_delete.is_empty()).then_some(Step::ConfirmDeletions));
        steps.extend(post_delete);
        steps.extend(teardown::by_stage(last));
        steps.extend([Step::ConfirmDeletions, Step::FindUnseenKinds]);
        if let Some(namespace) = record_namespace {
            steps.extend([
                Step::PruneRecordNamespace(namespace),
                Step::ConfirmDeletions,
            ]);
        }
        steps.push(Step::DeleteRecord);
        Plan { steps, revision }
    }

    fn orphans(self, revision: Option<&Revision>) -> Vec<Orphan> {
        let owned = &self.observed.owned;
        orphans(owned, self.desired, revision, self.owner, self.policy)
    }

    /// The steps for `first`, which end in a wait if a CRD or Namespace in `last` may hold some of them.
    fn prune(self, first: Vec<Orphan>, last: &[Orphan]) -> Vec<Step> {
        let mut steps = teardown::in_order(first, self.policy);
        let is_custom = |orphan: &Orphan| teardown::is_custom_resource(&orphan.live.key);
        let ends_with_custom =
            matches!(steps.last(), Some(Step::Prune(orphans)) if orphans.iter().any(is_custom));
        if ends_with_custom && !last.is_empty() && self.policy.kind.waits_for_finalizers() {
            steps.push(Step::WaitUntilGone);
        }
        steps
    }

    /// The object of a delete hook that has yet to run, or to end, is deleted at the end of its event.
    fn is_due_hook(self, live: &Live, revision: Option<&Revision>) -> bool {
        let key = &live.key;
        let Some(revision) = revision.filter(|_| !update::holds_data(key)) else {
            return false;
        };
        let is_hook_of = |event| {
            let has_event = self
                .desired
                .hook(key)
                .is_some_and(|hook| hook.events.contains(&event));
            has_event || revision.event_of(live) == Some(event)
        };
        let has_bundle = self.desired.all().next().is_some();
        let mut events = [HookEvent::PreDelete, HookEvent::PostDelete].into_iter();
        has_bundle && events.any(|event| revision.is_due(event) && is_hook_of(event))
    }

    fn retrying(self, mut revision: Option<Revision>) -> Option<Revision> {
        if let Some(revision) = revision.as_mut().filter(|_| self.retries_failures) {
            revision.forget_failures();
        }
        revision
    }

    fn widening(self, revision: Option<&Revision>) -> Widening {
        let record = &self.observed.record;
        let mut widening = Widening::new(record, self.desired, self.owner, self.always_tracked);
        widening.revision = revision.cloned();
        widening.retries_hooks = self.retries_failures;
        if self.observed.record_lost {
            widening.restore(record);
        }
        widening
    }

    fn size_to_remember(self, orphans: &[Orphan]) -> Option<usize> {
        let facts = Deletions {
            count: orphans
                .iter()
                .filter(|orphan| orphan.is_to_be_deleted())
                .count(),
            size: self.observed.size(),
        };
        // The orphans that a failed list hides may turn out to be many.
        (facts.holds_many(self.policy) || self.observed.is_partial).then_some(facts.size)
    }

    /// The Jobs that are gone and run again: those that failed, and those that a gate waits for and
    /// whose end nobody saw.
    fn jobs_to_retry(self, revision: Option<&Revision>) -> BTreeSet<Key> {
        let record = &self.observed.record;
        let hash = self.desired.hash().map(|hash| hash.to_string());
        let is_retried = |key: &Key, run: &JobRun| {
            let is_same_bundle = run
                .bundle
                .as_ref()
                .or(record.applied_hash.as_ref())
                .is_none_or(|ran_in| Some(ran_in) == hash.as_ref());
            let wave = self.desired.get(key).map_or(0, |job| job.directives.wave());
            let is_awaited = revision.is_some_and(|revision| {
                !revision.complete && !revision.ready && revision.wave <= Some(wave)
            });
            match run.succeeded {
                Some(true) => false,
                Some(false) => self.retries_failures || !is_same_bundle,
                None => self.retries_failures && is_awaited && run.bundle == hash,
            }
        };
        let retried = record.jobs.iter().filter(|(key, run)| is_retried(key, run));
        let mut retried = BTreeSet::from_iter(retried.map(|(key, _)| key.clone()));
        for live in &self.observed.owned {
            retried.remove(&live.key);
        }
        retried
    }
}

impl DesiredSet {
    /// The steps that follow the failure of this revision, for when no pass is running.
    pub fn plan_failure(&self, revision: Revision) -> Plan {
        Plan {
            steps: steps::on_failure(self, &revision),
            revision: Some(revision),
        }
    }

    /// The steps that apply only these objects, which the record already covers. The keys are sorted.
    pub fn plan_changes<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Plan {
        let stages = prerequisites::by_stage(self, keys).into_values();
        Plan {
            steps: stages.map(Step::Apply).collect(),
            revision: None,
        }
    }
}
