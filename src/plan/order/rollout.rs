//! The steps that write a bundle: pre hooks, each wave behind its gate, and post hooks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    prerequisites::{by_stage, create_missing, prerequisites},
    waves::{self, Wave},
};
use crate::{
    inventory::Revision,
    object::{Checksum, HookEvent, Key},
    plan::{DesiredSet, Gate, Stage, Step, hook::steps, teardown::is_pruned_last},
};

/// With no revision, every gate counts as passed and every hook as run.
pub fn steps(desired: &DesiredSet, revision: Option<&Revision>, retries_once: bool) -> Vec<Step> {
    let stored = revision;
    let revision = revision.filter(|revision| !revision.complete);
    let mut waves = waves::sort(desired);
    let mut sync_hooks = BTreeMap::<_, Vec<_>>::new();
    if revision.is_some_and(|revision| revision.is_due(HookEvent::Sync)) {
        for key in desired.hooks_of(HookEvent::Sync) {
            let wave = desired.get(&key).map_or(0, |it| it.directives.wave());
            waves.entry(wave).or_default();
            sync_hooks.entry(wave).or_default().push(key);
        }
    }
    let several = waves.len() > 1;
    let wave_of = waves.iter().filter(|_| desired.is_ordered());
    let wave_of = wave_of.flat_map(|(number, wave)| wave.keys().map(|key| (key, *number)));
    let mut rollout = RolloutSteps {
        desired,
        revision,
        wave_of: wave_of.collect(),
        deleted_hooks: revision
            .map(|it| steps::maybe_deleted(desired, it))
            .unwrap_or_default(),
        steps: Vec::new(),
    };

    if let Some(revision) = revision {
        rollout.add(steps::of_event(desired, revision, revision.pre));
    }
    let mut previous = None;
    for (&number, wave) in &waves {
        if let Some(previous) = previous.replace(wave) {
            let is_passed = revision.is_none_or(|revision| revision.has_passed_wave(number));
            rollout.gate_unless(is_passed, Gate::Wave(number), previous.keys());
        }
        rollout.add(several.then_some(Step::BeginWave(number)));
        rollout.wave(number, wave, waves.keys().next_back() == Some(&number));
        let revision = revision.filter(|revision| revision.wave <= Some(number));
        if let (Some(keys), Some(revision)) = (sync_hooks.remove(&number), revision) {
            let deleted = &rollout.deleted_hooks;
            let steps = steps::run(desired, revision, HookEvent::Sync, keys, deleted);
            rollout.add(steps);
        }
    }
    rollout.update_late_checksums();
    rollout.add(retries_once.then_some(Step::RetryFailed));
    rollout.finish(previous, stored);
    rollout.steps
}

struct RolloutSteps<'a> {
    desired: &'a DesiredSet,
    /// `None` if nothing is left to wait for.
    revision: Option<&'a Revision>,
    /// Empty for a bundle without waves, dependencies or hooks.
    wave_of: HashMap<&'a Key, i32>,
    deleted_hooks: BTreeSet<Key>,
    steps: Vec<Step>,
}

impl RolloutSteps<'_> {
    fn add(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.steps.extend(steps);
    }

    fn gate_unless<'k>(
        &mut self,
        is_passed: bool,
        gate: Gate,
        keys: impl Iterator<Item = &'k Key>,
    ) {
        if !is_passed {
            if !matches!(self.steps.last(), Some(Step::RetryFailed)) {
                self.steps.push(Step::RetryFailed);
            }
            self.steps.push(Step::WaitUntilReady {
                gate,
                keys: keys.cloned().collect(),
            });
        }
    }

    fn wave(&mut self, number: i32, wave: &Wave, is_last: bool) {
        let is_passed = |index: usize, depth: usize| {
            self.revision
                .is_none_or(|revision| revision.has_passed_dependent(number, index, depth))
        };
        let (passed, waiting): (Vec<_>, Vec<_>) = wave
            .dependents
            .iter()
            .enumerate()
            .partition(|(index, dependent)| is_passed(*index, dependent.depth));
        if self.revision.is_some() {
            self.create_prerequisites(number, wave, is_last);
        }
        let mut keys = Vec::from_iter(&wave.independent);
        if !passed.is_empty() {
            keys.extend(passed.iter().map(|(_, dependent)| &dependent.key));
            keys.sort();
        }
        let stages = Vec::from_iter(by_stage(self.desired, keys));
        // Monitoring never holds readiness back, unless something waits for it.
        let opens_readiness = is_last && waiting.is_empty();
        let (gating, monitoring) =
            stages.split_at(stages.partition_point(|(stage, _)| stage.phase().gates_readiness()));
        self.apply_in_phases(gating);
        self.add(opens_readiness.then_some(Step::OpenReadiness));
        self.apply_in_phases(monitoring);
        if !waiting.is_empty() {
            let dependents = waiting
                .into_iter()
                .map(|(index, dependent)| (index, dependent.clone()));
            self.steps.push(Step::RetryFailed);
            self.steps.push(Step::ApplyWhenReady {
                wave: number,
                dependents: dependents.collect(),
            });
        }
    }

    /// What the wave's objects need from later waves. Of the wave's own dependents only Namespaces
    /// and CRDs are created early, because a pod can wait for the other kinds.
    fn create_prerequisites(&mut self, number: i32, wave: &Wave, is_last: bool) {
        let waiting = wave.dependents.iter().map(|dependent| &dependent.key);
        let waiting: BTreeSet<_> = waiting.filter(|key| is_pruned_last(key)).collect();
        if is_last && waiting.is_empty() && self.deleted_hooks.is_empty() {
            return;
        }
        let is_in_later_wave =
            |need: &Key| self.wave_of.get(need).is_some_and(|wave| *wave > number);
        let mut missing = BTreeSet::new();
        for key in wave.keys() {
            let is_independent = wave.independent.binary_search(key).is_ok();
            let is_later = |need: &Key| {
                is_in_later_wave(need)
                    || self.deleted_hooks.contains(need)
                    || (is_independent && waiting.contains(need))
            };
            let needs = prerequisites(self.desired, key);
            missing.extend(needs.into_iter().filter(is_later));
        }
        self.add(create_missing(self.desired, missing));
    }

    fn apply_in_phases(&mut self, stages: &[(Stage, Vec<Key>)]) {
        for phase in stages.chunk_by(|(a, _), (b, _)| a.phase() == b.phase()) {
            let objects = phase.iter().map(|(_, keys)| keys.len()).sum();
            self.steps.push(Step::BeginPhase {
                phase: phase[0].0.phase(),
                objects,
            });
            self.add(phase.iter().map(|(_, keys)| Step::Apply(keys.clone())));
        }
    }

    /// A workload keeps its old checksum until that config is applied, which may be after the workload's own turn.
    fn update_late_checksums(&mut self) {
        let desired = self.desired;
        let mut workloads = Vec::new();
        for (key, object) in desired.wanted().filter(|_| desired.is_ordered()) {
            let wave = self.wave_of.get(key);
            let is_late = |checksum: &Checksum| {
                let config = desired.key_on_cluster(&checksum.config);
                let needs = desired.get(&config).map(|it| it.directives.depends_on());
                self.wave_of.get(&config) > wave || needs.is_some_and(|it| !it.is_empty())
            };
            if wave.is_some() && object.checksums.iter().any(is_late) {
                workloads.push(key.clone());
            }
        }
        self.add((!workloads.is_empty()).then_some(Step::Apply(workloads)));
    }

    fn finish(&mut self, last_wave: Option<&Wave>, stored: Option<&Revision>) {
        if let Some(revision) = self.revision {
            let post_hooks = steps::of_event(self.desired, revision, revision.post);
            let is_passed = revision.ready || post_hooks.is_empty();
            self.gate_unless(
                is_passed,
                Gate::PostHooks(revision.post),
                last_wave.into_iter().flat_map(Wave::keys),
            );
            self.add(post_hooks);
            self.add(steps::of_event(self.desired, revision, HookEvent::Sync).pop());
        }
        if let Some(revision) = stored {
            self.add(steps::on_success(self.desired, revision));
            self.add((!revision.complete).then_some(Step::CompleteRevision));
            let on_failure = steps::on_failure(self.desired, revision);
            self.add((!on_failure.is_empty()).then_some(Step::OnFailure(on_failure)));
        }
        let opens_readiness = |step: &Step| matches!(step, Step::OpenReadiness);
        if !self.steps.iter().any(opens_readiness) {
            self.steps.push(Step::OpenReadiness);
        }
    }
}
