//! Decides which hook events a release has: those of an install, an upgrade, a rollback or an uninstall.

use std::collections::HashMap;

use crate::{
    inventory::{HookRun, Revision, RunState},
    object::{Health, HookEvent, Key, Object, hook::HookTool},
    plan::{DesiredSet, Observed, teardown},
};

/// The revision that the record should have for this bundle. `None` if there is nothing to resume
/// and nothing to store, as for a bundle without waves, dependencies or hooks.
pub fn for_sync(desired: &DesiredSet, observed: &Observed) -> Option<Revision> {
    let hash = desired.hash()?.to_string();
    let history = &observed.record.history;
    // The bundle that stays in force beside a refused revision is only repaired.
    if desired.is_rollback() && history.in_force_instead() == Some(&hash) {
        return None;
    }
    let stored = observed.record.revision.as_ref();
    let is_applied = observed.record.applied_hash.as_ref() == Some(&hash);
    let (pre, post) = match stored {
        Some(stored) if stored.hash == hash => return Some(stored.clone()),
        None if desired.is_rollback() && !desired.is_ordered() => return None,
        _ if desired.is_rollback() => {
            let mut revision = with_events(Revision::of_rollback(hash), desired);
            revision.complete = !desired.is_ordered();
            return Some(revision);
        }
        Some(earlier) => events_after(earlier, desired, observed),
        None if is_applied || !desired.is_ordered() => return None,
        None if observed.record_lost => return Some(rebuild(hash, desired, observed)),
        None if observed.is_first_install => (HookEvent::PreInstall, HookEvent::PostInstall),
        None => (HookEvent::PreUpgrade, HookEvent::PostUpgrade),
    };
    let is_on_cluster = match stored {
        None => matches_cluster(desired, observed),
        // An uninstall that stopped at its first hooks has deleted nothing.
        Some(earlier) => {
            is_applied
                && earlier.is_due(HookEvent::PreDelete)
                && has_ordinary_objects(desired, observed, false)
        }
    };
    let mut revision = with_events(Revision::new(hash, pre, post), desired);
    revision.complete = is_on_cluster || !desired.is_ordered();
    Some(with_argo_rules(revision, desired))
}

fn with_argo_rules(mut revision: Revision, desired: &DesiredSet) -> Revision {
    let mut hooks = desired.all().filter_map(|(key, _)| desired.hook(key));
    if !revision.complete && hooks.any(|hook| hook.tool == HookTool::ArgoCd) {
        revision.runs_resources = true;
        revision.awaits_failure = revision.is_sync();
    }
    revision
}

/// For a record that was lost. The Jobs and Pods of this bundle's hooks say what has run; a hook
/// that left no object counts as run if what follows it is on the cluster.
fn rebuild(hash: String, desired: &DesiredSet, observed: &Observed) -> Revision {
    let marked = observed
        .owned
        .iter()
        .filter_map(|live| Some((live, live.hook_run.as_deref()?)));
    let runs = Vec::from_iter(marked.clone().filter(|(_, mark)| mark.bundle == hash));
    let has_run = |event| runs.iter().any(|(_, mark)| mark.event == event);
    let is_install = has_run(HookEvent::PreInstall) || !has_content(desired, observed);
    let (pre, post) = match (is_install, has_run(HookEvent::PostInstall)) {
        (true, _) => (HookEvent::PreInstall, HookEvent::PostInstall),
        (false, true) => (HookEvent::PreUpgrade, HookEvent::PostInstall),
        (false, false) => (HookEvent::PreUpgrade, HookEvent::PostUpgrade),
    };
    let mut revision = with_events(Revision::new(hash.clone(), pre, post), desired);
    for (live, mark) in &runs {
        let run = HookRun {
            id: mark.id.clone(),
            object: live.key.clone(),
            state: RunState::Running,
        };
        revision
            .runs
            .entry(mark.event)
            .or_default()
            .insert(mark.hook.clone(), run);
    }
    let is_unfinished = |event| {
        runs.iter()
            .any(|(live, mark)| mark.event == event && live.health != Some(Health::Ready))
    };
    // Every upgrade runs its hooks again. So a hook whose only object is from another bundle has not run for this
    // bundle.
    let is_of_other_bundle = |event| {
        marked.clone().any(|(_, mark)| {
            mark.event == event && !runs.iter().any(|(_, own)| own.hook == mark.hook)
        })
    };
    let is_due = |event| is_unfinished(event) || (!is_install && is_of_other_bundle(event));
    if has_ordinary_objects(desired, observed, false) && !is_due(pre) {
        revision.done.insert(pre);
        revision.complete = !is_due(post) && !is_due(HookEvent::Sync);
    }
    with_argo_rules(revision, desired)
}

/// Whether the set has more on the cluster than hooks, Namespaces and CRDs.
fn has_content(desired: &DesiredSet, observed: &Observed) -> bool {
    let mut ordinary = observed
        .owned
        .iter()
        .filter(|live| live.hook_run.is_none() && desired.hook(&live.key).is_none());
    ordinary.any(|live| !teardown::is_pruned_last(&live.key))
}

/// The revision in which an uninstall notes its hooks. It also makes the next sync a new revision.
pub fn for_uninstall(desired: &DesiredSet, observed: &Observed) -> Option<Revision> {
    let stored = observed.record.revision.as_ref();
    if let Some(stored) = stored.filter(|stored| stored.is_uninstall()) {
        return Some(stored.clone());
    }
    let mut revision = Revision::new(String::new(), HookEvent::PreDelete, HookEvent::PostDelete);
    if observed.owned.is_empty() {
        // With no objects left, no hook runs. The record says so, because an uninstall that resumes after a kill
        // may lack the stored bundle.
        revision.done.extend([revision.pre, revision.post]);
        return stored.map(|_| revision);
    }
    let revision = with_argo_rules(with_events(revision, desired), desired);
    (stored.is_some() || desired.is_ordered()).then_some(revision)
}

/// An install event that has not succeeded is still owed, so a corrected bundle runs it. What an
/// uninstall left behind, such as a claim, makes the next revision an upgrade.
fn events_after(
    earlier: &Revision,
    desired: &DesiredSet,
    observed: &Observed,
) -> (HookEvent, HookEvent) {
    let was_uninstalled = earlier.is_uninstall() && !has_content(desired, observed);
    let owes_post_install = earlier.is_due(HookEvent::PostInstall)
        && !desired.hooks_of(HookEvent::PostInstall).is_empty();
    if was_uninstalled || earlier.is_due(HookEvent::PreInstall) {
        (HookEvent::PreInstall, HookEvent::PostInstall)
    } else if owes_post_install {
        (HookEvent::PreUpgrade, HookEvent::PostInstall)
    } else {
        (HookEvent::PreUpgrade, HookEvent::PostUpgrade)
    }
}

/// Notes which events the bundle has hooks for.
fn with_events(mut revision: Revision, desired: &DesiredSet) -> Revision {
    let of_uninstall = desired.hooks_of_any(&[HookEvent::PreDelete, HookEvent::PostDelete]);
    revision.has_delete_hooks = !of_uninstall.is_empty();
    let events = [revision.pre, revision.post].into_iter();
    revision
        .done
        .extend(events.filter(|event| desired.hooks_of(*event).is_empty()));
    revision
}

/// Whether a `sync` that applied hooks as ordinary objects has applied this bundle, but had a
/// failure and so stored no hash.
fn matches_cluster(desired: &DesiredSet, observed: &Observed) -> bool {
    let may_be_absent = observed.record.applied_hash.is_none();
    let is_current = version_check(observed);
    let wanted = desired.wanted();
    let hooks = Vec::from_iter(wanted.filter(|(key, _)| desired.hook(key).is_some()));
    let has_hooks = !hooks.is_empty()
        && hooks
            .iter()
            .all(|(key, it)| is_current(key, it) == Some(true));
    has_hooks && has_ordinary_objects(desired, observed, may_be_absent)
}

fn has_ordinary_objects(desired: &DesiredSet, observed: &Observed, may_be_absent: bool) -> bool {
    let is_current = version_check(observed);
    desired.ordinary().all(|(key, object)| {
        is_current(key, object).unwrap_or(may_be_absent || object.directives.if_served)
    })
}

/// Says whether the cluster has, or for a Job has had, this version of an object. `None` if it has none.
fn version_check(observed: &Observed) -> impl Fn(&Key, &Object) -> Option<bool> {
    let owned: HashMap<_, _> = observed.owned.iter().map(|it| (&it.key, it)).collect();
    move |key, object| {
        let has_run = || Some(observed.record.jobs.get(key)?.digest == object.digest.to_string());
        owned
            .get(key)
            .map(|live| live.has_applied(object))
            .or_else(has_run)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        inventory::Record,
        object::HookEvent::*,
        plan::testing::{self, hook, live_as_applied, manifest},
    };

    fn bundle() -> DesiredSet {
        let events = "pre-install,pre-upgrade,post-install,post-upgrade";
        testing::desired([manifest("Secret/a/s"), hook("Job.batch/a/j", events)])
    }

    fn outline(revision: Option<Revision>) -> String {
        match revision {
            None => "none".into(),
            Some(revision) if revision.complete => "complete".into(),
            Some(revision) => format!("{} {}", revision.pre, revision.post),
        }
    }

    #[test]
    fn an_install_hook_is_owed_until_it_has_succeeded() {
        for (pre, post, done, expected) in [
            (PreInstall, PostInstall, &[][..], "pre-install post-install"),
            (
                PreInstall,
                PostInstall,
                &[PreInstall],
                "pre-upgrade post-install",
            ),
            (
                PreInstall,
                PostInstall,
                &[PreInstall, PostInstall],
                "pre-upgrade post-upgrade",
            ),
            (PreUpgrade, PostUpgrade, &[], "pre-upgrade post-upgrade"),
            (
                PreDelete,
                PostDelete,
                &[PreDelete],
                "pre-install post-install",
            ),
        ] {
            let mut earlier = Revision::new("earlier".into(), pre, post);
            earlier.done.extend(done);
            let mut observed = Observed::default();
            observed.record.revision = Some(earlier);
            assert_eq!(
                outline(for_sync(&bundle(), &observed)),
                expected,
                "{pre} {done:?}"
            );
        }
    }

    #[test]
    fn without_a_stored_revision_hooks_run_only_for_a_bundle_that_is_not_on_the_cluster() {
        let desired = bundle();
        let same = desired.hash().map(|hash| hash.to_string());
        let other = || Some("other".to_owned());
        let upgrade = "pre-upgrade post-upgrade";
        for (is_first_install, record_lost, applied_hash, live, expected) in [
            (true, false, None, &[][..], "pre-install post-install"),
            (false, false, None, &[], upgrade),
            (false, false, same, &[], "none"),
            (false, false, other(), &["Secret/a/s"], upgrade),
            (false, false, other(), &["Job.batch/a/j"], upgrade),
            (false, false, None, &["Job.batch/a/j"], "complete"),
            (false, true, None, &["Secret/a/s"], "complete"),
            (
                false,
                true,
                None,
                &["Job.batch/a/j"],
                "pre-install post-install",
            ),
        ] {
            let observed = Observed {
                is_first_install,
                record_lost,
                record: Record {
                    applied_hash,
                    ..Record::default()
                },
                owned: live
                    .iter()
                    .map(|key| live_as_applied(&desired, key))
                    .collect(),
                ..Observed::default()
            };
            assert_eq!(
                outline(for_sync(&desired, &observed)),
                expected,
                "{observed:?}"
            );
        }
    }

    #[test]
    fn what_an_uninstall_left_behind_is_upgraded_or_still_complete() {
        let desired = bundle();
        for (done, expected) in [
            (&[][..], "complete"),
            (&[PreDelete], "pre-upgrade post-upgrade"),
        ] {
            let mut uninstall = Revision::new(String::new(), PreDelete, PostDelete);
            uninstall.done.extend(done);
            let mut observed = Observed::default();
            observed.owned.push(live_as_applied(&desired, "Secret/a/s"));
            observed.record.revision = Some(uninstall);
            observed.record.applied_hash = desired.hash().map(|hash| hash.to_string());
            assert_eq!(outline(for_sync(&desired, &observed)), expected);
        }
    }

    #[test]
    fn a_plain_bundle_stores_no_revision() {
        let plain = testing::desired([manifest("Secret/a/s")]);
        assert_eq!(for_sync(&plain, &Observed::default()), None);
    }
}
