//! How far the release of one bundle has got. The record stores it, so that any process can resume.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::object::{HookEvent, Key, Live, hook, is_built_in};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// The hash of the bundle. Empty for an uninstall.
    pub hash: String,
    /// The events whose hooks run before the first wave, and after the last.
    pub pre: HookEvent,
    pub post: HookEvent,
    /// Events whose hooks have all succeeded and been cleaned up, or that have none.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub done: BTreeSet<HookEvent>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub runs: BTreeMap<HookEvent, BTreeMap<Key, HookRun>>,
    /// For an event with many hooks, the last one up to which all have succeeded. Their runs are
    /// dropped, because a record that grew with each hook would make every write longer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub succeeded_to: BTreeMap<HookEvent, Key>,
    /// The last wave whose gate has been passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave: Option<i32>,
    /// The objects of that wave whose dependencies have been ready, by their index among those that have any.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub dependents: BTreeSet<usize>,
    /// The depth up to which the dependencies of all the wave's objects have been ready. `dependents` omits those
    /// objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<usize>,
    /// Whether the last wave has been ready, so that post hooks may run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ready: bool,
    /// Whether every gate has been passed and every hook has run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub complete: bool,
    /// Whether Argo CD's hooks that are custom resources get runs. A revision that was begun without
    /// this has applied them in place, and a run would repeat them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub runs_resources: bool,
    /// Whether it is complete but for objects that were refused, so that `HookSucceeded` has yet to act.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_success: bool,
    /// Whether `SyncFail` and `HookFailed` have yet to act on a failure, even once it is complete.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_failure: bool,
    /// Whether the bundle has hooks for an uninstall, which must then not go on without the bundle.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_delete_hooks: bool,
}

/// One run of a hook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookRun {
    /// Random, and stored before the object is created with it. It tells this run's object from an earlier one.
    pub id: String,
    /// The object's key. It differs from the hook's if that has `generateName`.
    pub object: Key,
    pub state: RunState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// The object may or may not have been created.
    Starting,
    Running,
    Succeeded,
    Failed(String),
}

impl Revision {
    pub fn new(hash: String, pre: HookEvent, post: HookEvent) -> Self {
        Self {
            hash,
            pre,
            post,
            done: BTreeSet::new(),
            runs: BTreeMap::new(),
            succeeded_to: BTreeMap::new(),
            wave: None,
            depth: None,
            dependents: BTreeSet::new(),
            ready: false,
            complete: false,
            runs_resources: false,
            awaits_success: false,
            awaits_failure: false,
            has_delete_hooks: false,
        }
    }

    /// A rollback runs none of Argo CD's hooks, which belong to installs and upgrades.
    pub fn of_rollback(hash: String) -> Self {
        Self {
            done: [HookEvent::Sync, HookEvent::SyncFail].into(),
            ..Self::new(hash, HookEvent::PreRollback, HookEvent::PostRollback)
        }
    }

    /// The revision with every gate still to pass. The hooks that have run stay recorded.
    pub fn before_its_gates(self) -> Self {
        Self {
            wave: None,
            dependents: BTreeSet::new(),
            depth: None,
            ready: false,
            complete: false,
            ..self
        }
    }

    /// A Job, Pod or custom resource of an upgrade that has succeeded, or that has not ended and so may.
    pub fn upgrade_hook(&self) -> Option<&Key> {
        let is_of_upgrade =
            |event: &HookEvent| self.pre == HookEvent::PreUpgrade && event.is_of_sync();
        let does_work = |hook: &Key| {
            hook::runs_to_completion(hook.kind_str()) || !is_built_in(hook.kind().group())
        };
        let events = self.runs.iter().filter(|(event, _)| is_of_upgrade(event));
        let mut runs = events.flat_map(|(_, runs)| runs);
        let listed = runs.find(|(hook, run)| !run.has_failed() && does_work(hook));
        let mut dropped = self.succeeded_to.iter();
        let dropped = dropped.find_map(|(event, hook)| is_of_upgrade(event).then_some(hook));
        listed.map(|(hook, _)| hook).or(dropped)
    }

    /// Whether it is an install or an upgrade.
    pub fn is_sync(&self) -> bool {
        self.pre.is_of_sync()
    }

    /// Whether every object has been applied and every hook has succeeded.
    pub fn has_synced(&self) -> bool {
        self.complete && !self.awaits_success
    }

    pub fn is_uninstall(&self) -> bool {
        self.pre == HookEvent::PreDelete
    }

    /// Whether the hooks of this event have yet to succeed.
    pub fn is_due(&self, event: HookEvent) -> bool {
        let is_argo_event =
            matches!(event, HookEvent::Sync | HookEvent::SyncFail) && !self.is_uninstall();
        let is_ours = is_argo_event || event == self.pre || event == self.post;
        let is_open = !self.complete || (event == HookEvent::SyncFail && self.awaits_failure);
        is_ours && is_open && !self.done.contains(&event)
    }

    pub fn has_passed_wave(&self, wave: i32) -> bool {
        self.complete || self.wave >= Some(wave)
    }

    pub fn has_passed_dependent(&self, wave: i32, index: usize, depth: usize) -> bool {
        let is_listed = self.wave == Some(wave)
            && (self.dependents.contains(&index) || self.depth >= Some(depth));
        self.complete || self.ready || self.wave > Some(wave) || is_listed
    }

    pub fn pass_wave(&mut self, wave: i32) {
        if self.wave < Some(wave) {
            self.wave = Some(wave);
            self.dependents.clear();
            self.depth = None;
        }
    }

    pub fn run(&self, event: HookEvent, hook: &Key) -> Option<&HookRun> {
        self.runs.get(&event)?.get(hook)
    }

    /// Whether one of this revision's hook runs made that object.
    pub fn has_run_as(&self, object: &Key) -> bool {
        self.runs_as(object).next().is_some()
    }

    pub(super) fn runs_as(&self, object: &Key) -> impl Iterator<Item = &HookRun> {
        let runs = self.runs.values().flat_map(BTreeMap::values);
        runs.filter(move |run| run.object == *object)
    }

    /// The event in which this revision made that object. Where runs were dropped, its mark says so.
    pub fn event_of(&self, live: &Live) -> Option<HookEvent> {
        let mut events = self.runs.iter();
        let listed = events.find(|(_, runs)| runs.values().any(|run| run.object == live.key));
        let mark = live.hook_run.as_deref();
        let marked =
            mark.filter(|it| it.bundle == self.hash && self.succeeded_to.contains_key(&it.event));
        listed
            .map(|(event, _)| *event)
            .or(marked.map(|mark| mark.event))
    }

    pub fn has_failed_hook(&self, event: HookEvent) -> bool {
        let runs = self.runs.get(&event);
        runs.is_some_and(|runs| runs.values().any(HookRun::has_failed))
    }

    /// Lets each hook that failed run again.
    pub fn forget_failures(&mut self) {
        for runs in self.runs.values_mut() {
            runs.retain(|_, run| !run.has_failed());
        }
    }

    /// Begins a new attempt, whose failure runs `SyncFail` again.
    pub fn retry(&mut self) {
        self.forget_failures();
        if self.is_sync() && self.done.remove(&HookEvent::SyncFail) {
            self.runs.remove(&HookEvent::SyncFail);
            self.succeeded_to.remove(&HookEvent::SyncFail);
            self.awaits_failure = true;
        }
    }
}

impl HookRun {
    pub fn has_failed(&self) -> bool {
        matches!(self.state, RunState::Failed(_))
    }

    pub fn has_ended(&self) -> bool {
        self.has_failed() || self.state == RunState::Succeeded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must read this.
    #[test]
    fn the_stored_form_is_frozen() {
        let stored = concat!(
            r#"{"hash":"00ff","pre":"pre-upgrade","post":"post-install","done":["pre-upgrade"],"runs":{"#,
            r#""pre-upgrade":{"Job.batch/a/m-":{"id":"1a","object":"Job.batch/a/m-1a","state":"succeeded"}},"#,
            r#""post-install":{"Pod/a/p":{"id":"2b","object":"Pod/a/p","state":{"failed":"why"}}}},"#,
            r#""wave":-1,"dependents":[0,2],"ready":true}"#,
        );
        let revision: Revision = serde_json::from_str(stored).unwrap();
        assert!(revision.is_due(HookEvent::PostInstall) && !revision.is_due(HookEvent::PreUpgrade));
        assert_eq!(serde_json::to_string(&revision).unwrap(), stored);

        let stored = concat!(
            r#"{"hash":"00ff","pre":"pre-upgrade","post":"post-upgrade","succeeded_to":{"sync":"Pod/a/p"},"#,
            r#""wave":0,"depth":3,"complete":true,"runs_resources":true,"awaits_success":true,"awaits_failure":true,"#,
            r#""has_delete_hooks":true}"#,
        );
        let revision: Revision = serde_json::from_str(stored).unwrap();
        assert!(revision.is_due(HookEvent::SyncFail) && revision.upgrade_hook().is_some());
        assert_eq!(serde_json::to_string(&revision).unwrap(), stored);
    }

    #[test]
    fn sync_fail_is_due_once_for_each_attempt_and_not_for_what_an_earlier_release_completed() {
        let mut revision = Revision::new("a".into(), HookEvent::PreUpgrade, HookEvent::PostUpgrade);
        revision.complete = true;
        assert!(!revision.is_due(HookEvent::SyncFail));
        revision.done.insert(HookEvent::SyncFail);
        revision.retry();
        assert!(revision.is_due(HookEvent::SyncFail));

        let mut rollback = Revision::of_rollback("a".into());
        rollback.retry();
        assert!(!rollback.is_due(HookEvent::SyncFail));
    }
}
