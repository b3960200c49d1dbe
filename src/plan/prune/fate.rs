//! Decides what becomes of an orphan, from what is known without another request.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Deletions, PruneAction, unlisted};
use crate::{
    object::{Key, Kind, Live, controller_fields},
    plan::{Hold, Policy, RequestFailure, State, teardown, webhooks},
};

/// What is true of a pass over a bundle, once its writes are done.
#[derive(Clone, Debug, Default)]
pub struct PassFacts {
    /// An input that brought nothing, so that the bundle may lack objects.
    pub empty_pipe: Option<Arc<str>>,
    /// A failed `sops -d x > FILE` leaves a blank file. Folders also keep such files on purpose, so it
    /// holds only Secrets, which cannot be made again.
    pub empty_file: Option<Arc<str>>,
    /// Whether the source may be in the middle of a change.
    pub is_unsettled: bool,
    pub record_lost: bool,
    pub deletions: Deletions,
    pub failures: bool,
    /// Whether a gate or hook has stopped the release, so that older versions are still in use.
    pub release_stopped: bool,
    /// Each orphan that made the server refuse objects, and the first of those.
    pub refused_by: BTreeMap<Key, Key>,
    pub revision: RevisionFacts,
}

#[derive(Clone, Debug, Default)]
pub enum RevisionFacts {
    /// Nothing about the revision holds an orphan.
    #[default]
    Final,
    /// It may yet be rolled back, and its orphans would then be needed again.
    AwaitsReadiness,
    /// A rollback to a revision that may lack objects.
    PartialRollback,
    Rollback {
        unfinished_hooks: BTreeSet<Key>,
    },
}

/// What the steps so far have left in place, which later orphans may have to serve.
#[derive(Clone, Debug, Default)]
pub struct OrderFacts {
    /// `DeleteHooksDue` or `AfterDeletionOf`, for every orphan of the steps to come.
    pub hold: Option<Hold>,
    /// A custom resource with finalizers that was not deleted. Its operator has to stay.
    pub kept_resource: Option<Key>,
    /// The kinds whose objects the plan may lack.
    pub unlisted: BTreeMap<Kind, RequestFailure>,
}

/// The `proposed` action, which follows from the orphan's own marks, unless something holds it.
/// An uninstall has no bundle to doubt, and so no `pass`.
pub fn fate(
    live: &Live,
    proposed: &PruneAction,
    policy: &Policy,
    pass: Option<&PassFacts>,
    order: &OrderFacts,
) -> PruneAction {
    let (deletes, removes_content) = match proposed {
        PruneAction::Delete => (true, true),
        PruneAction::Unshare => (false, true),
        PruneAction::Disown => (false, false),
        PruneAction::Stay(_) => return proposed.clone(),
    };
    let of_pass = pass.and_then(|pass| {
        let Deletions { count, size } = pass.deletions;
        let is_many = pass.deletions.holds_many(policy);
        let loses_secret = deletes && live.key.kind_str() == "Secret" && !policy.allow.empty;
        let empty_file = pass.empty_file.clone();
        first([
            (removes_content, policy.no_prune.then_some(Hold::NoPrune)),
            (true, pass.empty_pipe.clone().map(Hold::EmptyPipe)),
            (
                removes_content,
                pass.record_lost.then_some(Hold::RecordLost),
            ),
            (
                removes_content,
                is_many.then_some(Hold::Many { count, size }),
            ),
            (removes_content, for_failures(live, deletes, policy, pass)),
            (true, pass.is_unsettled.then_some(Hold::Unsettled)),
            (loses_secret, empty_file.map(Hold::EmptyFile)),
            (removes_content, for_revision(live, &pass.revision)),
        ])
    });
    let are_hooks_due = order.hold == Some(Hold::DeleteHooksDue);
    let hold = first([
        (true, of_pass),
        (removes_content || are_hooks_due, order.hold.clone()),
        (removes_content, for_kept_resource(&live.key, order)),
        (removes_content, for_unlisted(&live.key, policy, order)),
    ]);
    hold.map_or_else(|| proposed.clone(), PruneAction::from)
}

/// Each row says whether a hold applies to the proposed action. The first that does is reported.
fn first<const N: usize>(rows: [(bool, Option<Hold>); N]) -> Option<Hold> {
    rows.into_iter()
        .find_map(|(applies, hold)| hold.filter(|_| applies))
}

fn for_failures(live: &Live, deletes: bool, policy: &Policy, pass: &PassFacts) -> Option<Hold> {
    // A webhook whose backend has gone may be the very reason that other objects fail.
    if pass.failures && webhooks::is_configuration(&live.key) {
        return None;
    }
    let hold = match pass.release_stopped {
        true => Hold::ReleaseStopped,
        false => (pass.failures && !policy.allow.failed).then_some(Hold::Failures)?,
    };
    // While an orphan is held for a failure that it causes, no later pass can succeed. So the hold
    // says so, and can be lifted for that orphan alone.
    match pass.refused_by.get(&live.key).filter(|_| deletes) {
        Some(_) if live.allows_delete || policy.allow.failed => None,
        Some(refused) => Some(Hold::Refuses(refused.clone())),
        None => Some(hold),
    }
}

/// A rollback must not lose what the earlier revision cannot know about.
fn for_revision(live: &Live, revision: &RevisionFacts) -> Option<Hold> {
    match revision {
        RevisionFacts::Final => None,
        RevisionFacts::AwaitsReadiness => Some(Hold::RevisionNotReady),
        RevisionFacts::PartialRollback => Some(Hold::PartialRevision),
        RevisionFacts::Rollback { unfinished_hooks } if unfinished_hooks.contains(&live.key) => {
            Some(Hold::UnfinishedHook)
        }
        RevisionFacts::Rollback { .. } if live.key.kind_str() == controller_fields::CRD => {
            Some(Hold::DefinitionInRollback)
        }
        RevisionFacts::Rollback { .. } => {
            (live.adopted || live.moved).then_some(Hold::AdoptedInRollback)
        }
    }
}

fn for_kept_resource(key: &Key, order: &OrderFacts) -> Option<Hold> {
    // A guard keeps the ConfigMaps and Secrets that the operator's pods use.
    let may_serve_operator =
        !matches!(key.kind_str(), "ConfigMap" | "Secret") && !teardown::is_custom_resource(key);
    let resource = order.kept_resource.clone().filter(|_| may_serve_operator);
    resource.map(Hold::AfterDeletionOf)
}

fn for_unlisted(key: &Key, policy: &Policy, order: &OrderFacts) -> Option<Hold> {
    let mut kinds = order.unlisted.iter();
    let (_, failure) = kinds.find(|(kind, _)| unlisted::may_need(kind, key))?;
    let is_checked = policy.kind.checks_dependents();
    is_checked.then(|| Hold::Unchecked(failure.clone()))
}

/// The action once the orphan has been read again. `fresh` is what its marks call for now, and
/// `has_heir` says that another set shares it.
pub fn after_fresh_read(decided: &PruneAction, fresh: PruneAction, has_heir: bool) -> PruneAction {
    match fresh {
        PruneAction::Stay(outcome) if outcome.state == State::Protected => {
            PruneAction::Stay(outcome)
        }
        _ if *decided == PruneAction::Disown => PruneAction::Disown,
        PruneAction::Delete if has_heir => PruneAction::Disown,
        action => action,
    }
}

#[cfg(test)]
mod tests {
    use super::{
        PruneAction::{Delete, Disown, Unshare},
        *,
    };
    use crate::{
        cluster::ApiError,
        plan::{policy::SetKind, testing},
    };

    const MANY: Deletions = Deletions {
        count: 201,
        size: 300,
    };
    const TOO_MANY: Hold = Hold::Many {
        count: 201,
        size: 300,
    };

    #[derive(Default)]
    struct Facts {
        policy: Policy,
        pass: PassFacts,
        order: OrderFacts,
    }

    impl Facts {
        fn fate(&self, live: &Live, proposed: &PruneAction) -> PruneAction {
            fate(live, proposed, &self.policy, Some(&self.pass), &self.order)
        }
    }

    fn key(text: &str) -> Key {
        Key::parse(text).unwrap()
    }

    fn failure() -> RequestFailure {
        ApiError::not_served(&"Widget.x.test".into()).into()
    }

    /// Each row adds a fact to those of the rows above it, and outranks them all.
    #[test]
    fn each_hold_outranks_the_weaker_ones_and_holds_only_its_actions() {
        let (all, content, delete) = (
            &[Delete, Unshare, Disown][..],
            &[Delete, Unshare][..],
            &[Delete][..],
        );
        let secret = testing::owned_object("Secret/a/b");
        let rows: [(fn(&mut Facts), _, _); 11] = [
            (
                |it| it.order.hold = Some(Hold::AfterDeletionOf(key("Pod/a/p"))),
                Hold::AfterDeletionOf(key("Pod/a/p")),
                content,
            ),
            (
                |it| it.order.hold = Some(Hold::DeleteHooksDue),
                Hold::DeleteHooksDue,
                all,
            ),
            (
                |it| it.pass.revision = RevisionFacts::AwaitsReadiness,
                Hold::RevisionNotReady,
                content,
            ),
            (
                |it| it.pass.empty_file = Some("f".into()),
                Hold::EmptyFile("f".into()),
                delete,
            ),
            (|it| it.pass.is_unsettled = true, Hold::Unsettled, all),
            (|it| it.pass.failures = true, Hold::Failures, content),
            (
                |it| it.pass.release_stopped = true,
                Hold::ReleaseStopped,
                content,
            ),
            (|it| it.pass.deletions = MANY, TOO_MANY, content),
            (|it| it.pass.record_lost = true, Hold::RecordLost, content),
            (
                |it| it.pass.empty_pipe = Some("-".into()),
                Hold::EmptyPipe("-".into()),
                all,
            ),
            (|it| it.policy.no_prune = true, Hold::NoPrune, content),
        ];
        let mut together = Facts::default();
        for (add, hold, held) in rows {
            let mut alone = Facts::default();
            add(&mut alone);
            add(&mut together);
            assert_eq!(together.fate(&secret, &Delete), hold.clone().into());
            for proposed in all {
                let expected = match held.contains(proposed) {
                    true => hold.clone().into(),
                    false => proposed.clone(),
                };
                assert_eq!(alone.fate(&secret, proposed), expected, "{hold}");
            }
        }
        let protected = PruneAction::Stay(State::Protected.into());
        assert_eq!(together.fate(&secret, &protected), protected);
    }

    #[test]
    fn some_holds_depend_on_what_the_orphan_is() {
        const CRD: &str = "CustomResourceDefinition.apiextensions.k8s.io/a";
        const WORKLOAD: &str = "Deployment.apps/a/b";
        let rollback: fn(&mut Facts) = |it| {
            let unfinished_hooks = [key("Job.batch/a/hook")].into();
            it.pass.revision = RevisionFacts::Rollback { unfinished_hooks };
        };
        let kept: fn(&mut Facts) = |it| it.order.kept_resource = Some(key("Widget.x.test/a/w"));
        let unlisted: fn(&mut Facts) =
            |it| it.order.unlisted = [("Widget.x.test".into(), failure())].into();
        let mirrors: fn(&mut Facts) = |it| it.policy.kind = SetKind::Mirrors;
        let blank: fn(&mut Facts) = |it| it.pass.empty_file = Some("f".into());
        let many: fn(&mut Facts) = |it| it.pass.deletions = MANY;
        for (changes, orphan, hold) in [
            (vec![rollback], WORKLOAD, None),
            (vec![rollback], CRD, Some(Hold::DefinitionInRollback)),
            (
                vec![rollback],
                "Job.batch/a/hook",
                Some(Hold::UnfinishedHook),
            ),
            (
                vec![|it| it.pass.revision = RevisionFacts::PartialRollback],
                WORKLOAD,
                Some(Hold::PartialRevision),
            ),
            (
                vec![kept, unlisted],
                WORKLOAD,
                Some(Hold::AfterDeletionOf(key("Widget.x.test/a/w"))),
            ),
            (vec![kept, unlisted], "ConfigMap/a/b", None),
            (vec![unlisted], WORKLOAD, Some(Hold::Unchecked(failure()))),
            (vec![unlisted, many, mirrors], WORKLOAD, None),
            (vec![blank], "ConfigMap/a/b", None),
            (
                vec![blank, |it| it.policy.allow.empty = true],
                "Secret/a/b",
                None,
            ),
        ] {
            let mut facts = Facts::default();
            changes.iter().for_each(|change| change(&mut facts));
            let action = facts.fate(&testing::owned_object(orphan), &Delete);
            assert_eq!(action, hold.map_or(Delete, PruneAction::from), "{orphan}");
        }
    }

    #[test]
    fn allow_delete_frees_the_cause_of_a_stopped_release_but_lifts_no_other_hold() {
        let refused = key("Secret/a/b");
        let stopped = PassFacts {
            failures: true,
            release_stopped: true,
            refused_by: [(key("ResourceQuota/a/q"), refused.clone())].into(),
            ..PassFacts::default()
        };
        let unsettled = PassFacts {
            is_unsettled: true,
            ..stopped.clone()
        };
        let many = PassFacts {
            deletions: MANY,
            ..stopped.clone()
        };
        for (pass, allowed, expected) in [
            (stopped.clone(), "false", Hold::Refuses(refused).into()),
            (stopped, "true", Delete),
            (unsettled, "true", Hold::Unsettled.into()),
            (many, "true", TOO_MANY.into()),
        ] {
            let quota =
                testing::annotated("ResourceQuota/a/q", "syncpod.dev/allow-delete", allowed);
            let facts = Facts {
                pass,
                ..Facts::default()
            };
            let action = facts.fate(&testing::owned_from(quota), &Delete);
            assert_eq!(action, expected, "{:?}", facts.pass);
        }
    }

    #[test]
    fn failures_hold_every_orphan_but_a_webhook() {
        let mut facts = Facts::default();
        facts.pass.failures = true;
        let fate = |key| facts.fate(&testing::owned_object(key), &Delete);
        assert_eq!(fate("Secret/a/b"), Hold::Failures.into());
        assert_eq!(
            fate("MutatingWebhookConfiguration.admissionregistration.k8s.io/a"),
            Delete
        );
    }

    #[test]
    fn a_fresh_read_never_turns_the_removal_of_our_marks_into_a_delete() {
        let protected = PruneAction::Stay(State::Protected.into());
        for (decided, fresh, has_heir, expected) in [
            (Delete, Delete, false, Delete),
            (Delete, Delete, true, Disown),
            (Delete, Disown, false, Disown),
            (Disown, Delete, false, Disown),
            (Disown, protected.clone(), false, protected),
        ] {
            assert_eq!(after_fresh_read(&decided, fresh, has_heir), expected);
        }
    }
}
