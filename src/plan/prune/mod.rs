//! The guards between an orphan and its deletion.

pub(super) mod cascade;
pub mod fate;
pub(super) mod hold;
pub mod mass_deletion;
pub(super) mod orphans;
pub mod refusal;
pub mod unlisted;
pub mod usage;

use serde_json::Value;

use self::hold::{DataAtRisk, Hold, Vital};
use super::{Outcome, Policy, Reason, State};
use crate::{
    inventory::Owner,
    object::{
        Directives, Key, Live, controller_fields,
        fields::{FieldSet, Manager},
        json::remove,
        keep::KeepMark,
        marks,
    },
};

/// Up to this many deletions are never a mass deletion.
pub(super) const FEW: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PruneAction {
    Delete,
    /// Take our marks off it. A report calls that "released".
    Disown,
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
        PruneAction::Disown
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

/// How much of its set a pass would delete.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deletions {
    /// How many orphans the pass would delete.
    pub count: usize,
    /// How many objects the set had before the pass.
    pub size: usize,
}

impl Deletions {
    pub fn is_mass_deletion(self) -> bool {
        let is_most_of_the_set = self.count > FEW && self.count * 2 > self.size;
        self.count > 200 || is_most_of_the_set
    }

    pub fn holds_many(self, policy: &Policy) -> bool {
        self.is_mass_deletion() && !policy.allow.many && !policy.kind.counts_deletions_over_time()
    }
}

/// Holds an object whose own kind or fields show that deleting it would lose data.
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
pub fn disowned(object: &Value) -> Value {
    let mut object = object.clone();
    remove(&mut object, "/metadata/labels", &marks::LABELS);
    remove(&mut object, "/metadata/annotations", &marks::ANNOTATIONS);
    object
}

#[cfg(test)]
mod tests {
    use super::*;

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
                Deletions { count, size }.is_mass_deletion(),
                expected,
                "{count} of {size}"
            );
        }
    }
}
