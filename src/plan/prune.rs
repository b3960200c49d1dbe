//! The guards between an orphan and its deletion.

use serde_json::Value;

use super::{Outcome, Policy, State, update};
use crate::object::{
    Directives, Key, Live, OwnerReference,
    fields::{FieldSet, Manager},
    marks,
};

/// Why an orphan stays.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hold {
    #[error("pruning is off")]
    NoPrune,
    #[error("{0} is an empty pipe, so the bundle may be incomplete")]
    EmptyPipe(String),
    #[error("the set's record was lost and has just been rebuilt")]
    RecordLost,
    #[error("the bundle changed a moment ago")]
    Unsettled,
    #[error("other objects failed to apply")]
    Failures,
    #[error("it is one of {count} orphans in a set of {size}")]
    Many { count: usize, size: usize },
    #[error("deleting it would lose data: {0}")]
    Data(String),
    #[error("could not check what deleting it would take along: {0}")]
    Unreadable(String),
    /// Unlike `Unreadable`, no flag lifts it.
    #[error("could not check whether it is still needed: {0}")]
    Unchecked(String),
    #[error("the pod {0} still uses it")]
    InUse(String),
    #[error("it is controlled by {0}")]
    Controlled(String),
    #[error("{0} is never deleted")]
    Vital(&'static str),
    #[error("its source could not be confirmed gone: {0}")]
    Unconfirmed(String),
    #[error("{0}")]
    Wanted(&'static str),
    #[error("its source went only a moment ago")]
    Delayed,
}

impl Hold {
    pub fn controlled_by(controller: &OwnerReference) -> Self {
        Self::Controlled(format!("{}/{}", controller.kind, controller.name))
    }

    fn release(&self) -> &'static str {
        match self {
            Self::NoPrune => "drop --no-prune",
            Self::EmptyPipe(_) => "--allow-prune empty",
            Self::RecordLost => "the next pass",
            Self::Unsettled => "a valid bundle, and 10 s without another change",
            Self::Failures => "fix them, or --allow-prune failed",
            Self::Many { .. } => "--allow-prune many",
            Self::Data(_) | Self::Unreadable(_) => "--allow-prune data",
            Self::Unchecked(_) => "a pass in which that read succeeds",
            Self::InUse(_) => "the end of that pod",
            Self::Unconfirmed(_) | Self::Wanted(_) => {
                "a read that shows its source gone or not selected"
            }
            Self::Delayed => "the end of --namespace-clean-delay",
            Self::Controlled(_) | Self::Vital(_) => {
                "delete it by hand, or annotate it syncpod.dev/prune=false to let it go"
            }
        }
    }

    /// Whether it may lift by itself before the next scheduled pass.
    pub fn is_brief(&self) -> bool {
        matches!(
            self,
            Self::InUse(_)
                | Self::Unreadable(_)
                | Self::Unchecked(_)
                | Self::Unconfirmed(_)
                | Self::Wanted(_)
                | Self::Delayed
        )
    }
}

impl From<Hold> for Outcome {
    fn from(hold: Hold) -> Self {
        Self {
            transient: hold.is_brief(),
            ..State::Held.because(&hold).until(hold.release())
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PruneAction {
    Delete,
    /// Take our marks off it.
    Release,
    Stay(Outcome),
}

impl From<Hold> for PruneAction {
    fn from(hold: Hold) -> Self {
        Self::Stay(hold.into())
    }
}

/// What the orphan's own metadata says should happen to it.
/// `home` is the record's Namespace; `manifest` is the one marked `apply: "false"`, if that is why it is an orphan.
pub fn action(live: &Live, home: Option<&str>, manifest: Option<&Directives>) -> PruneAction {
    if live.terminating {
        PruneAction::Stay(State::Deleting.because("its finalizers have yet to run"))
    } else if live.protected && manifest.map_or(live.protectable, |manifest| manifest.protectable) {
        PruneAction::Stay(update::protection(true))
    } else if !live.prunable || manifest.is_some_and(|manifest| !manifest.prune) {
        PruneAction::Release
    } else if let Some(controller) = live.controller() {
        Hold::controlled_by(controller).into()
    } else if live.key.kind_str() == "Namespace" && home == Some(live.key.name()) {
        Hold::Vital("the Namespace of the set's record").into()
    } else if is_system_namespace(&live.key) {
        Hold::Vital("a Namespace of Kubernetes itself").into()
    } else {
        PruneAction::Delete
    }
}

pub fn is_system_namespace(key: &Key) -> bool {
    key.kind_str() == "Namespace" && (key.name() == "default" || key.name().starts_with("kube-"))
}

/// What is true of the pass as a whole.
#[derive(Clone, Copy, Debug, Default)]
pub struct PruneFacts {
    pub record_lost: bool,
    pub unsettled: bool,
    pub failures: bool,
    /// How many orphans the pass would delete.
    pub count: usize,
    /// How many objects the set had before the pass.
    pub size: usize,
}

impl PruneFacts {
    pub fn is_mass_deletion(self) -> bool {
        self.count > 200 || self.count > 5 && self.count * 2 > self.size
    }

    pub fn hold(self, policy: &Policy, key: &Key) -> Option<Hold> {
        if let Some(pipe) = &policy.empty_pipe {
            return Some(Hold::EmptyPipe(pipe.to_string()));
        }
        // A webhook whose backend has gone may be the very reason that other objects fail.
        let is_webhook = key
            .kind_str()
            .ends_with("WebhookConfiguration.admissionregistration.k8s.io");
        [
            (policy.no_prune, Hold::NoPrune),
            (self.record_lost, Hold::RecordLost),
            (
                self.is_mass_deletion() && !policy.allow.many,
                Hold::Many {
                    count: self.count,
                    size: self.size,
                },
            ),
            (
                self.failures && !policy.allow.failed && !is_webhook,
                Hold::Failures,
            ),
            (self.unsettled, Hold::Unsettled),
        ]
        .into_iter()
        .find_map(|(applies, hold)| applies.then_some(hold))
    }
}

/// The data that the object itself shows it would take along.
pub fn own_data(live: &Live, object: &Value) -> Option<Hold> {
    match live.key.kind_str() {
        "PersistentVolumeClaim" | "PersistentVolume" => {
            Some(Hold::Data("it holds a volume".into()))
        }
        "StatefulSet.apps"
            if object["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"]
                == "Delete" =>
        {
            Some(Hold::Data(
                "its volume claims go with it (whenDeleted: Delete)".into(),
            ))
        }
        _ => foreign_content(live, object),
    }
}

pub fn foreign_content(live: &Live, object: &Value) -> Option<Hold> {
    let ours = Manager::ours(object)
        .map(|ours| FieldSet::read(ours.fields()))
        .unwrap_or_default();
    let other = Manager::others(object)
        .find(|other| live.adopted && FieldSet::read(other.fields()).has_content_beyond(&ours))?;
    Some(Hold::Data(format!(
        "it was adopted and still has fields set by {}",
        other.name()
    )))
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
