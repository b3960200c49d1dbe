//! The steps that prune orphans, and that wait for them to be gone.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::deletion_wait;
use crate::{
    cluster::Patience,
    inventory::RevisionState,
    object::{Key, Live},
    plan::{
        self, Hold, Observed, Orphan, Outcome, Plan, Provenance, State, Step,
        prune::{
            Deletions, PruneAction,
            fate::{self, OrderFacts, PassFacts, RevisionFacts},
            refusal::{Obstacle, RefusedWrite},
        },
        teardown, webhooks,
    },
    reconcile::{
        Context, Mode,
        deadlines::Wait,
        observer,
        prune::{DeletionWindow, Guard, Purpose, pruner},
    },
    report::StuckDeletion,
};

/// A run that was not asked to wait gives Kubernetes' own finalizers this long.
const BUILT_IN_FINALIZERS: Duration = Duration::from_secs(30);

pub struct PruneSteps<'a> {
    context: &'a Context,
    pub guard: Guard<'a>,
    /// Complete only after `CheckOrphans`, which an uninstall does not have.
    pub facts: PassFacts,
    has_checked: bool,
    pub order: OrderFacts,
    /// The actions that replace the planned ones, from the verifier or from a trial of the guards.
    checked_actions: HashMap<Key, PruneAction>,
    /// The orphans of the steps so far, less those that were seen to have left.
    pruned: Vec<Arc<Live>>,
    /// What the plan was made from.
    observed: Observed,
}

impl<'a> PruneSteps<'a> {
    pub fn new(context: &'a Context, observed: &Observed) -> Self {
        let size = observed.size();
        Self {
            context,
            guard: guard_for(context, &observed.owned),
            facts: PassFacts {
                empty_pipe: context.desired().trust.empty_pipe(),
                record_lost: observed.record_lost,
                deletions: Deletions { count: 0, size },
                ..PassFacts::default()
            },
            has_checked: false,
            order: OrderFacts {
                unlisted: observed.unlisted.clone(),
                ..OrderFacts::default()
            },
            checked_actions: HashMap::new(),
            pruned: Vec::new(),
            observed: observed.clone(),
        }
    }

    /// Gathers the facts that decide each orphan's fate. Returns a note for each orphan that made the
    /// server refuse objects.
    pub async fn check_orphans(&mut self, plan: &Plan) -> Vec<String> {
        let context = self.context;
        // The writes did not wait for a slow list, but the guards do.
        context.cache.wait_for_lists(Patience::Long).await;
        self.facts.failures =
            context.outcomes.count(State::is_failure) > 0 || context.records().error().is_some();
        self.facts.is_unsettled = context.desired().is_unsettled();
        let mut actions = pruner::verify(context, plan.orphans()).await;

        // An orphan that appeared after planning waits for the next pass, but counts as one of many.
        let revision = context.records().revision();
        let mut unplanned = plan::orphans(
            &observer::owned(context),
            &context.desired(),
            revision.as_ref(),
            &context.config.owner,
            &context.config.policy,
        );
        unplanned.retain(|orphan| !actions.contains_key(&orphan.live.key));
        context.passes.set_unplanned_orphans(!unplanned.is_empty());
        self.take_in_late_lists(&unplanned);
        let all_actions = actions
            .values()
            .chain(unplanned.iter().map(|orphan| &orphan.action));
        self.facts.deletions.count = all_actions
            .filter(|action| **action == PruneAction::Delete)
            .count();

        let unplanned = unplanned
            .iter_mut()
            .map(|it| (&it.live.key, &mut it.action));
        self.guard.window = DeletionWindow::restrict(
            context,
            actions.iter_mut().chain(unplanned),
            self.facts.deletions.size,
            context.cache.failed_lists().is_empty() && !context.desired().is_unsettled(),
        );

        self.facts.empty_file = context.desired().empty_file();
        self.facts.revision = revision_facts(context, plan);
        let (refusals, mut notes) = (self.refusals(), Vec::new());
        for Orphan { live, .. } in plan.orphans() {
            if let Some(obstacle) = Obstacle::find(live, &refusals) {
                let refused = obstacle.first.clone();
                self.facts.refused_by.insert(live.key.clone(), refused);
                notes.push(obstacle.to_string());
            }
        }
        self.checked_actions = actions;
        self.has_checked = true;
        notes
    }

    /// The server's messages for the objects that it refused, the record included.
    fn refusals(&self) -> Vec<RefusedWrite> {
        let context = self.context;
        let failed = context
            .outcomes
            .select(|_, outcome| outcome.state == State::Failed);
        let of_objects = failed
            .into_iter()
            .filter_map(|(key, outcome)| Some((key, outcome.reason?.failure()?.message.clone())));
        let of_record = context.records().error().and_then(|error| {
            Some((
                context.config.owner.record_key(),
                error.api_error()?.message.clone(),
            ))
        });
        of_objects.chain(of_record).collect()
    }

    /// Gives the guards the objects of the kinds that have been listed since the plan was made.
    fn take_in_late_lists(&mut self, unplanned: &[Orphan]) {
        let context = self.context;
        let observed = &self.observed;
        if observed.unlisted.is_empty() {
            return;
        }
        let owned = observer::owned(context);
        let known = BTreeSet::from_iter(observed.owned.iter().map(|live| &live.key));
        let late = owned.iter().map(|live| &live.key).filter(|key| {
            observed.unlisted.contains_key(&key.kind())
                && !known.contains(key)
                && context.outcomes.state(key) != Some(State::Created)
        });
        self.facts.deletions.size = observed.size_with(late.count());
        self.guard = guard_for(context, observed.owned.iter().chain(&owned));
        let still_unlisted = observer::unlisted(context, &observed.record);
        let has_orphans =
            BTreeSet::from_iter(unplanned.iter().map(|orphan| orphan.live.key.kind()));
        let unlisted = &mut self.order.unlisted;
        unlisted.retain(|kind, _| has_orphans.contains(kind));
        unlisted.extend(still_unlisted);
    }

    /// Whether the record was given the size of a part of the set.
    pub fn was_partial(&self) -> bool {
        self.observed.is_partial
    }

    /// Returns whether every orphan would be deleted or released. Those that would not keep their reason.
    pub async fn check_guards(&mut self, plan: &Plan) -> bool {
        let context = self.context;
        let guard = Guard::new(context).with_webhooks(self.guard.webhooks.clone());
        // The objects of delete hooks are in no step, but are deleted too.
        let planned: HashMap<_, _> = plan
            .orphans()
            .map(|orphan| (&orphan.live.key, orphan))
            .collect();
        for live in observer::owned(context)
            .iter()
            .filter(|live| !planned.contains_key(&live.key))
        {
            guard.mark_deleted(&live.uid);
        }
        let mut would_stay = HashMap::new();
        for step in &plan.steps {
            let Step::Prune(orphans) = step else { continue };
            let trial = async |Orphan { live, action }: &Orphan| {
                let outcome = pruner::prune(context, live, action, &guard, Purpose::Trial).await;
                (live.key.clone(), outcome)
            };
            let mut outcomes = stream::iter(orphans)
                .map(trial)
                .buffer_unordered(context.cluster.concurrency());
            while let Some((key, outcome)) = outcomes.next().await {
                let stays = |outcome: &Outcome| {
                    !outcome.state.is_write() && outcome.state != State::Deleting
                };
                would_stay.extend(
                    outcome
                        .filter(stays)
                        .map(|outcome| (key, PruneAction::Stay(outcome))),
                );
            }
        }
        self.checked_actions = would_stay;
        self.checked_actions.is_empty()
    }

    pub async fn prune(&mut self, orphans: &[Orphan]) {
        let prune = async |orphan: &Orphan| {
            self.prune_one(orphan, self.fate(orphan), Purpose::Orphan)
                .await
        };
        stream::iter(orphans)
            .for_each_concurrent(self.context.cluster.concurrency(), prune)
            .await;
        self.pruned
            .extend(orphans.iter().map(|orphan| orphan.live.clone()));
    }

    fn fate(&self, Orphan { live, action }: &Orphan) -> PruneAction {
        let proposed = self.checked_actions.get(&live.key).unwrap_or(action);
        let pass = self.has_checked.then_some(&self.facts);
        let policy = &self.context.config.policy;
        fate::fate(live, proposed, policy, pass, &self.order)
    }

    pub async fn prune_one(&self, orphan: &Orphan, action: PruneAction, purpose: Purpose) {
        let outcome =
            pruner::prune(self.context, &orphan.live, &action, &self.guard, purpose).await;
        self.context.store_orphan(&orphan.live, outcome);
    }

    /// Notes that a gate or a hook has stopped the plan.
    pub fn note_stop(&mut self, plan: &Plan) {
        self.facts.release_stopped = true;
        if plan.is_uninstall() {
            self.order.hold.get_or_insert(Hold::DeleteHooksDue);
        }
    }

    /// Counts an orphan that was pruned outside a `Prune` step.
    pub fn add_pruned(&mut self, live: &Arc<Live>) {
        self.pruned.push(live.clone());
    }

    /// The pod does not wait here. The watch tells it when an object is gone.
    pub async fn wait_until_gone(&mut self) {
        let waits = self.context.config.mode != Mode::Forever;
        let deadline = |live: &Live| match waits {
            true => self.deadline(live),
            false => Instant::now(),
        };
        let remaining = self.remaining(deadline).await;
        if let Some(live) = remaining.first() {
            let hold = Hold::AfterDeletionOf(live.key.clone());
            self.order.hold.get_or_insert(hold);
        }
        let mut pruned = std::mem::take(&mut self.pruned);
        pruned.retain(|live| !self.has_left(live));
        self.pruned = pruned;
        let needs_operator = |live: &&Arc<Live>| {
            teardown::is_custom_resource(&live.key) && !live.finalizers.is_empty()
        };
        let kept = self.pruned.iter().find(needs_operator);
        self.order.kept_resource = kept.map(|live| live.key.clone());
    }

    /// With `must_be_gone`, an object that is still there at the timeout is an error of the pass.
    pub async fn confirm_deletions(&self, must_be_gone: bool) {
        if self.context.config.mode == Mode::Forever {
            return;
        }
        let began = Instant::now();
        let deadline = |live: &Live| match must_be_gone {
            true => self.deadline(live),
            false if teardown::has_only_built_in_finalizers(live) => {
                self.deadline(live).min(began + BUILT_IN_FINALIZERS)
            }
            false => began,
        };
        let remaining = self.remaining(deadline).await;
        if must_be_gone {
            let stuck = remaining.iter().map(|live| StuckDeletion {
                key: live.key.clone(),
                finalizers: live.blocking_finalizers(),
            });
            self.context.passes.set_stuck(stuck.collect());
        }
    }

    /// Whether every orphan of the steps so far is gone or released.
    pub fn have_all_left(&self) -> bool {
        self.pruned.iter().all(|live| self.has_left(live))
    }

    fn has_left(&self, live: &Live) -> bool {
        self.state(live).is_none_or(State::is_write)
    }

    fn state(&self, live: &Live) -> Option<State> {
        Some(self.context.outcomes.of_orphan(&live.key)?.0.state)
    }

    fn deadline(&self, live: &Live) -> Instant {
        self.context.deadlines.of(Wait::Deletion(live.uid.clone()))
    }

    async fn remaining(&self, deadline: impl Fn(&Live) -> Instant) -> Vec<Live> {
        let deleting = self
            .pruned
            .iter()
            .filter(|live| self.state(live) == Some(State::Deleting));
        let deleting = deleting.map(|live| (&**live, deadline(live)));
        deletion_wait::remaining(self.context, deleting.collect()).await
    }
}

fn revision_facts(context: &Context, plan: &Plan) -> RevisionFacts {
    let (config, desired) = (&context.config, context.desired());
    let Some(hash) = desired.hash().map(|hash| hash.to_string()) else {
        return RevisionFacts::Final;
    };
    let record = context.records().record().unwrap_or_default();
    let state = record.history.current_with(&hash).map(|entry| entry.state);
    // A preview shows what is deleted in the end.
    let waits = config.policy.prunes_when_ready && config.mode != Mode::Preview;
    match desired.provenance() {
        Provenance::Rollback { is_partial: true } => RevisionFacts::PartialRollback,
        Provenance::Rollback { is_partial: false } => {
            let keys = plan.orphans().map(|orphan| &orphan.live.key);
            let unfinished = keys.filter(|key| record.has_unfinished_hook(key));
            let unfinished_hooks = unfinished.cloned().collect();
            RevisionFacts::Rollback { unfinished_hooks }
        }
        _ if waits && state != Some(RevisionState::Ready) => RevisionFacts::AwaitsReadiness,
        _ => RevisionFacts::Final,
    }
}

/// A guard that knows the webhook configurations among these objects.
fn guard_for<'a, 'b>(
    context: &'a Context,
    owned: impl IntoIterator<Item = &'b Arc<Live>>,
) -> Guard<'a> {
    let keys = owned.into_iter().map(|live| &live.key);
    let configurations = BTreeSet::from_iter(keys.filter(|key| webhooks::is_configuration(key)));
    let configurations = configurations.into_iter().cloned().collect();
    Guard::new(context).with_webhooks(configurations)
}
