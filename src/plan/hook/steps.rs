//! The steps that run hooks and that delete them.

use std::collections::{BTreeSet, HashSet};

use crate::{
    inventory::Revision,
    object::{Hook, HookEvent, Key},
    plan::{
        DesiredSet, Step,
        order::prerequisites::{create_missing, prerequisites},
    },
};

/// All steps of one event; none if it is not due.
pub fn of_event(desired: &DesiredSet, revision: &Revision, event: HookEvent) -> Vec<Step> {
    if !revision.is_due(event) {
        return Vec::new();
    }
    // An upgrade that makes up for post-install hooks runs its own post hooks with them.
    let keys = match (revision.pre, event) {
        (HookEvent::PreUpgrade, HookEvent::PostInstall) => {
            desired.hooks_of_any(&[event, HookEvent::PostUpgrade])
        }
        _ => desired.hooks_of(event),
    };
    if keys.is_empty() {
        return Vec::new();
    }
    let deleted = maybe_deleted(desired, revision);
    let mut steps = run(desired, revision, event, keys.clone(), &deleted);
    steps.push(Step::EndHooks { event, keys });
    steps
}

/// The steps that run these hooks, after creating what they need and may not find.
pub fn run(
    desired: &DesiredSet,
    revision: &Revision,
    event: HookEvent,
    keys: Vec<Key>,
    maybe_deleted: &BTreeSet<Key>,
) -> Vec<Step> {
    // After the last wave, all that the bundle has is there.
    let is_after_waves = event == revision.post && event != HookEvent::PostDelete;
    let mut later: HashSet<_> = keys.iter().collect();
    let mut missing = BTreeSet::new();
    // Once a hook has failed, no other starts.
    for key in keys.iter().filter(|_| !revision.has_failed_hook(event)) {
        let may_be_missing = |need: &Key| match desired.hook(need) {
            Some(hook) => {
                !hook.is_generated && (later.contains(need) || maybe_deleted.contains(need))
            }
            None => !is_after_waves,
        };
        missing.extend(
            prerequisites(desired, key)
                .into_iter()
                .filter(may_be_missing),
        );
        later.remove(key);
    }
    let mut steps = Vec::from_iter(create_missing(desired, missing));
    steps.push(Step::RunHooks { event, keys });
    steps
}

/// The Argo CD hooks that have run, and that their delete policy may have removed since. Argo CD would restart the
/// sync and create them again. We resume instead, so they are created early for whatever needs them.
pub fn maybe_deleted(desired: &DesiredSet, revision: &Revision) -> BTreeSet<Key> {
    let is_deleted = |hook: &Hook| match revision.complete {
        true => hook.delete_on_success,
        false => hook.delete_on_failure,
    };
    let has_had_turn = |(event, key): &(HookEvent, Key)| {
        let wave = desired.get(key).map(|object| object.directives.wave());
        let is_passed = *event == HookEvent::Sync && (revision.ready || revision.wave > wave);
        is_passed || !revision.is_due(*event)
    };
    let hooks = lasting_hooks(desired, revision, is_deleted).into_iter();
    hooks.filter(has_had_turn).map(|(_, key)| key).collect()
}

/// The step that follows the last hook of an install or an upgrade.
pub fn on_success(desired: &DesiredSet, revision: &Revision) -> Option<Step> {
    if revision.has_synced() {
        return None;
    }
    let hooks = lasting_hooks(desired, revision, |hook| hook.delete_on_success);
    let of_failure = lasting_hooks(desired, revision, |hook| hook.delete_on_failure);
    (!hooks.is_empty() || !of_failure.is_empty()).then_some(Step::EndSync(hooks))
}

/// The steps that are owed if the revision fails.
pub fn on_failure(desired: &DesiredSet, revision: &Revision) -> Vec<Step> {
    let mut steps = of_event(desired, revision, HookEvent::SyncFail);
    if revision.has_synced() && steps.is_empty() {
        return steps;
    }
    let hooks = lasting_hooks(desired, revision, |hook| hook.delete_on_failure);
    if !steps.is_empty() || !hooks.is_empty() {
        steps.push(Step::EndFailedSync(hooks));
    }
    steps
}

/// The chosen ones among the hooks that last for the whole sync, in the order in which they run.
fn lasting_hooks(
    desired: &DesiredSet,
    revision: &Revision,
    is_chosen: impl Fn(&Hook) -> bool,
) -> Vec<(HookEvent, Key)> {
    let events = [revision.pre, HookEvent::Sync, revision.post].into_iter();
    let mut hooks = Vec::new();
    for event in events.filter(|_| revision.is_sync()) {
        let is_chosen = |hook: &Hook| hook.lasts_for_sync(event) && is_chosen(hook);
        let keys = desired.hooks_of(event).into_iter();
        let keys = keys.filter(|key| desired.hook(key).is_some_and(is_chosen));
        hooks.extend(keys.map(|key| (event, key)));
    }
    hooks
}
