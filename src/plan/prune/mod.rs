//! The guards between an orphan and its deletion.

pub(super) mod cascade;
pub(super) mod hold;
pub mod mass_deletion;
pub(super) mod orphans;
pub mod refusal;
pub mod unlisted;
pub mod usage;

use std::sync::Arc;

use serde_json::Value;

use self::hold::{DataAtRisk, Hold, Vital};
use super::{
    desired::bundle::Provenance,
    outcome::{Outcome, State, reason::Reason},
    policy::Policy,
    webhooks,
};
use crate::{
    inventory::{Owner, Record},
    object::{
        Directives, Key, Live,
        fields::{FieldSet, Manager, controller_fields},
        marks::{self, keep::KeepMark},
    },
};

/// So many deletions are never a mass deletion.
pub(super) const FEW: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PruneAction {
    Delete,
    /// Take our marks off it.
    Release,
    /// Take our fields off an object that another set owns.
    Unshare,
    Stay(Outcome),
}

impl From<Hold> for PruneAction {
    fn from(hold: Hold) -> Self {
        Self::Stay(hold.into())
    }
}

/// What bears on an orphan besides its own metadata.
#[derive(Clone, Copy)]
pub struct OrphanFacts<'a> {
    pub owner: &'a Owner,
    /// The manifest that is marked not to be applied, if that is why it is an orphan.
    pub manifest: Option<&'a Directives>,
    /// Whether the record still needs its Namespace.
    pub has_record: bool,
    /// Whether other tools' marks count only if someone else put them on the live object.
    pub ignore_applied_keep_marks: bool,
}

impl<'a> OrphanFacts<'a> {
    pub fn new(owner: &'a Owner, policy: &Policy, manifest: Option<&'a Directives>) -> Self {
        Self {
            owner,
            manifest,
            has_record: true,
            ignore_applied_keep_marks: policy.kind.ignores_applied_keep_marks(),
        }
    }
}

/// What the orphan's own metadata says should happen to it.
pub fn action(live: &Live, facts: OrphanFacts) -> PruneAction {
    let OrphanFacts {
        owner, manifest, ..
    } = facts;
    let counts =
        |mark: &KeepMark| !facts.ignore_applied_keep_marks || !mark.is_in(&live.our_fields());
    let keep_mark = live.keep_marks.iter().copied().find(counts);
    let is_kept = !live.prunable
        || matches!(keep_mark, Some(KeepMark::Keep(_)))
        || manifest.is_some_and(|manifest| !manifest.prune);
    if live.terminating {
        PruneAction::Stay(
            State::Deleting.because(Reason::AwaitsFinalizers(live.blocking_finalizers())),
        )
    } else if live.protected && manifest.map_or(live.protectable, |manifest| manifest.protectable) {
        PruneAction::Stay(State::Protected.because(Reason::Protected))
    } else if is_kept {
        PruneAction::Release
    } else if owner.share_of(live).is_some() {
        PruneAction::Unshare
    } else if let Some(controller) = live.controller() {
        Hold::controlled_by(controller).into()
    } else if facts.has_record && live.key.as_stored() == owner.namespace_key() {
        Hold::Vital(Vital::RecordNamespace).into()
    } else if is_system_namespace(&live.key) {
        Hold::Vital(Vital::SystemNamespace).into()
    } else if let Some(KeepMark::Confirm(mark)) = keep_mark.filter(|_| !live.allows_delete) {
        Hold::NeedsConfirmation(mark).into()
    } else {
        PruneAction::Delete
    }
}

pub fn is_system_namespace(key: &Key) -> bool {
    let is_namespace = key.as_stored().kind_str() == "Namespace";
    is_namespace && (key.name() == "default" || key.name().starts_with("kube-"))
}

/// What is true of the pass as a whole.
#[derive(Clone, Copy, Debug, Default)]
pub struct PruneFacts {
    pub record_lost: bool,
    pub unsettled: bool,
    pub failures: bool,
    /// Whether a gate or hook has stopped the release, so that older versions are still in use.
    pub release_stopped: bool,
    /// How many orphans the pass would delete.
    pub count: usize,
    /// How many objects the set had before the pass.
    pub size: usize,
}

impl PruneFacts {
    pub fn is_mass_deletion(self) -> bool {
        let is_most_of_the_set = self.count > FEW && self.count * 2 > self.size;
        self.count > 200 || is_most_of_the_set
    }

    pub fn holds_many(self, policy: &Policy) -> bool {
        self.is_mass_deletion() && !policy.allow.many && !policy.kind.counts_deletions_over_time()
    }

    /// Whether objects may be missing from the bundle that its author did not remove.
    pub fn may_lack_objects(self, policy: &Policy) -> bool {
        self.unsettled || policy.empty_pipe.is_some()
    }

    /// The orphan's action, unless the pass as a whole holds it. A release is held only while the
    /// bundle is in doubt, because it deletes nothing.
    pub fn restrict(self, action: PruneAction, policy: &Policy, key: &Key) -> PruneAction {
        let hold = match action {
            PruneAction::Delete | PruneAction::Unshare => self.hold(policy, key),
            PruneAction::Release => {
                let unsettled = self.unsettled.then_some(Hold::Unsettled);
                policy.empty_pipe.clone().map(Hold::EmptyPipe).or(unsettled)
            }
            PruneAction::Stay(_) => None,
        };
        hold.map_or(action, PruneAction::from)
    }

    /// The action for an orphan that made the server refuse `refused`. While it is held for that very
    /// failure, no later pass can succeed, so the hold says so and can be lifted for it alone.
    pub fn restrict_cause(
        self,
        action: PruneAction,
        policy: &Policy,
        live: &Live,
        refused: &Key,
    ) -> PruneAction {
        let is_held_for_failure = action == PruneAction::Delete
            && matches!(
                self.hold(policy, &live.key),
                Some(Hold::Failures | Hold::ReleaseStopped)
            );
        if !is_held_for_failure {
            self.restrict(action, policy, &live.key)
        } else if live.allows_delete || policy.allow.failed {
            let without_failures = Self {
                failures: false,
                release_stopped: false,
                ..self
            };
            without_failures.restrict(action, policy, &live.key)
        } else {
            Hold::Refuses(refused.clone()).into()
        }
    }

    fn hold(self, policy: &Policy, key: &Key) -> Option<Hold> {
        // A webhook whose backend has gone may be the very reason that other objects fail.
        let may_cause_failures = self.failures && webhooks::is_configuration(key);
        if policy.no_prune {
            Some(Hold::NoPrune)
        } else if let Some(pipe) = &policy.empty_pipe {
            Some(Hold::EmptyPipe(pipe.clone()))
        } else if self.record_lost {
            Some(Hold::RecordLost)
        } else if self.holds_many(policy) {
            Some(Hold::Many {
                count: self.count,
                size: self.size,
            })
        } else if self.release_stopped && !may_cause_failures {
            Some(Hold::ReleaseStopped)
        } else if self.failures && !policy.allow.failed && !may_cause_failures {
            Some(Hold::Failures)
        } else {
            self.unsettled.then_some(Hold::Unsettled)
        }
    }
}

/// A failed `sops -d x > FILE` leaves a blank file. Folders also keep such files on purpose,
/// so only what cannot be made again is held.
pub fn for_empty_file(file: Arc<str>, policy: &Policy, key: &Key) -> Option<Hold> {
    (key.kind_str() == "Secret" && !policy.allow.empty).then_some(Hold::EmptyFile(file))
}

/// What the revision holds: a rollback must not lose what it cannot know about, and a revision that
/// may yet be rolled back deletes nothing.
pub fn for_revision(
    provenance: &Provenance,
    record: &Record,
    awaits_readiness: bool,
    live: &Live,
) -> Option<Hold> {
    match provenance {
        Provenance::Rollback { is_partial: true } => Some(Hold::PartialRevision),
        Provenance::Rollback { .. } if record.has_unfinished_hook(&live.key) => {
            Some(Hold::UnfinishedHook)
        }
        Provenance::Rollback { .. } if live.key.kind_str() == controller_fields::CRD => {
            Some(Hold::DefinitionInRollback)
        }
        Provenance::Rollback { .. } => live.adopted.then_some(Hold::AdoptedInRollback),
        _ => awaits_readiness.then_some(Hold::RevisionNotReady),
    }
}

/// The data that the object itself shows it would take along.
pub fn own_data(live: &Live, object: &Value) -> Option<Hold> {
    match live.key.kind_str() {
        "PersistentVolumeClaim" | "PersistentVolume" => Some(Hold::Data(DataAtRisk::Volume)),
        "StatefulSet.apps"
            if object["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"]
                == "Delete" =>
        {
            Some(Hold::Data(DataAtRisk::VolumeClaims))
        }
        _ => foreign_content(live, object),
    }
}

/// Holds an adopted object that still has content of the manager that made it.
pub fn foreign_content(live: &Live, object: &Value) -> Option<Hold> {
    let ours = Manager::ours(object)
        .map(|ours| FieldSet::read(ours.fields()))
        .unwrap_or_default();
    let has_content = |other: &Manager| {
        // The server gives this name to whoever wrote an object that had no managers yet.
        let is_controller = !other.is_person() && other.name() != "before-first-apply";
        let is_injected = |keys: &[String]| {
            is_controller && controller_fields::is_injected(live.key.kind_str(), object, keys)
        };
        FieldSet::read(other.fields()).has_content_beyond(&ours, is_injected)
    };
    let other = Manager::others(object).find(|other| live.adopted && has_content(other))?;
    Some(Hold::Data(DataAtRisk::FieldsOf(other.name().into())))
}

/// The object without our marks.
pub fn released(object: &Value) -> Value {
    let mut object = object.clone();
    for (map, names) in [
        ("labels", &marks::LABELS[..]),
        ("annotations", &marks::ANNOTATIONS[..]),
    ] {
        if let Some(map) = object["metadata"]
            .get_mut(map)
            .and_then(Value::as_object_mut)
        {
            map.retain(|name, _| !names.contains(&name.as_str()));
        }
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing;

    #[test]
    fn many_means_over_five_and_over_half_or_over_two_hundred() {
        for (count, size, expected) in [
            (5, 5, false),
            (6, 11, true),
            (6, 12, false),
            (200, 1000, false),
            (201, 100_000, true),
        ] {
            assert_eq!(
                PruneFacts {
                    count,
                    size,
                    ..Default::default()
                }
                .is_mass_deletion(),
                expected,
                "{count} of {size}"
            );
        }
    }

    #[test]
    fn allow_delete_frees_the_cause_of_a_stopped_release_but_lifts_no_other_hold() {
        let stopped = PruneFacts {
            failures: true,
            release_stopped: true,
            ..Default::default()
        };
        let unsettled = PruneFacts {
            unsettled: true,
            ..stopped
        };
        let many = PruneFacts {
            count: 201,
            size: 300,
            ..stopped
        };
        let refused = Key::parse("Secret/a/b").unwrap();
        for (facts, allowed, expected) in [
            (stopped, "false", Hold::Refuses(refused.clone()).into()),
            (stopped, "true", PruneAction::Delete),
            (unsettled, "true", Hold::Unsettled.into()),
            (
                many,
                "true",
                Hold::Many {
                    count: 201,
                    size: 300,
                }
                .into(),
            ),
        ] {
            let quota =
                testing::annotated("ResourceQuota/a/q", "syncpod.dev/allow-delete", allowed);
            let live = testing::owned_from(quota);
            let action =
                facts.restrict_cause(PruneAction::Delete, &Policy::default(), &live, &refused);
            assert_eq!(action, expected, "{facts:?}");
        }
    }

    #[test]
    fn failures_hold_every_orphan_but_a_webhook() {
        let pass = PruneFacts {
            failures: true,
            ..Default::default()
        };
        let hold = |key| pass.hold(&Policy::default(), &Key::parse(key).unwrap());
        assert_eq!(hold("Secret/a/b"), Some(Hold::Failures));
        assert_eq!(
            hold("MutatingWebhookConfiguration.admissionregistration.k8s.io/a"),
            None
        );
    }
}
