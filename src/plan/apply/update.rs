//! Decides whether an existing object needs a write, and what that write is.

use serde_json::Value;

use super::{
    body::{self, Body, Ceded},
    checksums::{ConfigWrite, Configs, LiveWorkload},
    displaced,
    drift::{self, DriftedFields},
    pre_apply::PreApplyPatch,
    shared_field::DeclaredDigests,
    unapplied::{self, IgnoredChange},
};
use crate::{
    inventory::{Claim, Owner, Ownership},
    object::{
        Hook, Key, Live, Object,
        fields::{self, Manager},
        json::remove,
        keep::KeepMark,
        marks::{
            self,
            tool_marks::{Meaning, ToolMarks},
        },
    },
    plan::{Outcome, Policy, Reason, State},
};

/// One desired object, and what is known about it besides its live state.
#[derive(Clone, Copy)]
pub struct ApplyInput<'a> {
    pub key: &'a Key,
    pub object: &'a Object,
    pub owner: &'a Owner,
    pub policy: &'a Policy,
    pub configs: &'a Configs,
}

/// What an object's metadata alone says.
#[derive(Debug, PartialEq, Eq)]
pub enum MetadataCheck {
    Current,
    /// Current, provided that an autoscaler is why its replica count is no longer ours.
    Scaled,
    NeedsReading,
}

pub enum Decision {
    Leave(Outcome),
    Write(Box<Update>),
}

#[derive(Clone)]
pub struct Update {
    pub body: Value,
    pub outcome: Outcome,
    /// Only the server can tell whether this changes anything.
    pub doubtful: bool,
    /// What an apply cannot do by itself.
    pub pre_apply: PreApplyPatch,
    /// Set if the server would accept this update without making it.
    pub ignored: Option<IgnoredChange>,
    ceded: Vec<Ceded>,
    was_ours: bool,
}

impl Update {
    /// The body of a new object that takes the place of the live one.
    pub fn replacement(&self) -> Value {
        let mut body = self.body.clone();
        self.ceded.iter().for_each(|field| field.restore(&mut body));
        remove(&mut body, "/metadata/annotations", &[marks::ADOPTED]);
        body
    }

    /// A second try after the server has refused this update: it also removes what other managers set in place of
    /// our fields.
    pub fn displacing(&self, live: &Value) -> Option<Self> {
        let places = displaced::places(&self.body, live, &self.pre_apply.edited, self.was_ours);
        (!places.is_empty()).then(|| {
            let mut update = self.clone();
            places
                .iter()
                .for_each(|place| update.pre_apply.replace(place, &self.body));
            update
        })
    }
}

/// Facts that take a read of their own.
#[derive(Clone, Copy, Default)]
pub struct ApplyFacts {
    pub autoscaled: bool,
    pub protected_by_namespace: bool,
    /// Whether the object has moved to this set's bundle, while another set of the platform still owns it.
    pub has_moved_here: bool,
}

impl ApplyInput<'_> {
    fn is_exclusive(self) -> bool {
        self.policy.exclusive || self.object.directives.exclusive
    }

    /// `found` is the live object and its value, which is null if only its metadata is known.
    fn body(self, found: Option<(&Live, &Value)>) -> Body {
        let found = found.map(|(live, value)| LiveWorkload {
            live,
            is_ours: !self.configs.used.is_empty() && self.owner.owns(live),
            value,
        });
        Body::with_checksums(self.key, self.object, |manifest| {
            self.configs
                .checksums(self.key, self.object, manifest, found)
        })
    }

    pub fn creation(self) -> Value {
        let mut body = self.body(None);
        let declared = DeclaredDigests::of(self.key, &body.value);
        body.mark(self.owner, self.key, false);
        body.note(marks::DECLARED, Some(declared).filter(|it| !it.is_empty()));
        body.note_checksums();
        body.note(marks::CONTENT, self.configs.mark_of_created(self.object));
        body.value
    }

    /// Whether we have applied this manifest to the live object, with the checksums that are due.
    pub fn is_applied(self, live: &Live) -> bool {
        let has_own_checksums = || {
            !self.configs.used.is_empty()
                && live.digest == Some(self.body(Some((live, &Value::Null))).digest)
        };
        self.owner.owns(live) && (live.digest == Some(self.object.digest) || has_own_checksums())
    }

    /// The name of the manifest's mark with this meaning. A replica's marks are meant for its source.
    fn marked(self, meaning: Meaning) -> Option<&'static str> {
        let mark = self.object.directives.tool_marks.find(meaning);
        mark.filter(|_| !self.policy.kind.ignores_applied_keep_marks())
    }

    /// The outcome for an absent object, if another tool's mark forbids creating it.
    pub fn left_absent(self) -> Option<Outcome> {
        let mark = self.marked(Meaning::NoCreate)?;
        Some(State::Skipped.because(Reason::ManifestMarked(mark)))
    }

    /// The outcome for a live object, if another tool's mark forbids writing it.
    pub fn left_alone(self, live: &Live) -> Option<Outcome> {
        let forbids = |meaning| {
            let on_live = live.tool_marks.find(meaning);
            let on_live = on_live.filter(|_| self.object.directives.protectable);
            let in_manifest = self.marked(meaning).map(Reason::ManifestMarked);
            in_manifest.or(on_live.map(Reason::LiveMarked))
        };
        let no_repair = || forbids(Meaning::NoRepair).filter(|_| self.is_applied(live));
        let reason = forbids(Meaning::NoUpdate).or_else(no_repair)?;
        if !self.policy.kind.adopts() && !self.owner.owns(live) {
            return None;
        }
        let skipped = self.left_absent();
        Some(skipped.unwrap_or_else(|| match self.check_metadata(live) {
            MetadataCheck::Current => State::Unchanged.into(),
            _ => State::Protected.because(reason),
        }))
    }

    /// A mark that forbids both creating and updating, if only the manifest has it so far. The live object needs
    /// the mark too, or it would be pruned once the manifest is gone.
    pub fn unwritten_keep_mark(self, live: &Live) -> Option<(&'static str, Value)> {
        let name = self.marked(Meaning::NoCreate)?;
        let is_kept = live.keep_marks.contains(&KeepMark::Keep(name));
        if is_kept || !self.owner.owns(live) {
            return None;
        }
        let metadata = &self.object.value()["metadata"];
        let text = metadata["annotations"]
            .get(name)
            .or(metadata["labels"].get(name))?;
        let keeps = ToolMarks::of_live(metadata)
            .all(Meaning::Keep)
            .any(|it| it == name);
        (keeps && self.marked(Meaning::NoUpdate) == Some(name)).then(|| (name, text.clone()))
    }

    pub fn check_metadata(self, live: &Live) -> MetadataCheck {
        let may_have_version = live.digest == Some(self.object.digest) || live.checksums.is_some();
        let plainly_ours = self.owner.owns(live) && may_have_version && !live.terminating;
        let has_unwanted_fields = self.is_exclusive() && live.hand_edited;
        if !plainly_ours || live.has_string_data || has_unwanted_fields {
            return MetadataCheck::NeedsReading;
        }
        let mut body = self.body(Some((live, &Value::Null)));
        if live.digest != Some(body.digest) {
            return MetadataCheck::NeedsReading;
        }
        body.mark(self.owner, self.key, live.adopted);
        let mut ignored = self.object.directives.ignored_in(&body.value);
        ignored.extend(body.left_to_controllers(live, self.is_exclusive()));
        let mut gaps = fields::gaps(&body.value, &live.our_fields());
        gaps.retain(|gap| !ignored.iter().any(|place| gap.starts_with(place)));
        match &gaps[..] {
            [] => MetadataCheck::Current,
            [only] if *only == body::replicas() => MetadataCheck::Scaled,
            _ => MetadataCheck::NeedsReading,
        }
    }

    /// Whether applying could move the replica count, so that an autoscaler would matter.
    pub fn could_rescale(self, live: &Value) -> bool {
        let wanted = &self.object.value()["spec"]["replicas"];
        let actual = &live["spec"]["replicas"];
        let is_ours = fields::we_hold(live, &body::replicas());
        let has_no_count = wanted.is_null() && actual.is_null();
        let is_as_applied = wanted == actual && is_ours;
        !has_no_count && !is_as_applied
    }

    pub fn decide(self, value: &Value, live: &Live, facts: ApplyFacts) -> Decision {
        let ownership = self.owner.ownership(live);
        let protected =
            self.object.directives.protectable && (live.protected || facts.protected_by_namespace);
        let state = match &ownership {
            Ownership::Ours | Ownership::Alias => State::Changed,
            Ownership::Other(claim) if !facts.has_moved_here && !self.policy.takes(claim) => {
                return Decision::Leave(State::Conflict.because(Reason::OwnedBy {
                    claim: claim.clone(),
                    can_be_taken: self.policy.kind.adopts(),
                }));
            }
            Ownership::Nobody if !self.policy.kind.adopts() => {
                return Decision::Leave(State::Conflict.because(Reason::NameInUse));
            }
            _ => State::Adopted,
        };
        if live.terminating {
            return Decision::Leave(State::Failed.because(Reason::Terminating));
        }

        let mut body = self.body(Some((live, value)));
        let is_applied = ownership == Ownership::Ours && live.digest == Some(body.digest);
        let declared = body.share(self.key, value, is_applied, self.is_exclusive());
        body.leave_alone(self.object, facts.autoscaled, value);
        let was_made_by_a_set = matches!(
            ownership,
            Ownership::Ours | Ownership::Alias | Ownership::Other(Claim::Set(_))
        );
        let is_adopted = live.adopted || !was_made_by_a_set;
        body.mark(self.owner, self.key, is_adopted);
        let has_moved = matches!(ownership, Ownership::Other(Claim::Set(_)))
            || (live.moved && was_made_by_a_set);
        body.note(marks::MOVED, has_moved.then_some(true));

        let mut outcome = Outcome::from(state);
        let mut doubtful = false;
        if let Ownership::Other(claim) = &ownership {
            outcome = state.because(Reason::TakenFrom(claim.clone()));
        } else if is_applied {
            let DriftedFields { certain, possible } = DriftedFields::of(&body, value, live);
            let added = self.is_exclusive() && live.hand_edited;
            if certain.is_empty() && possible.is_empty() && !added {
                return Decision::Leave(self.noting_withheld(State::Unchanged.into()));
            }
            doubtful = certain.is_empty() && !added;
            let places = if doubtful { &possible } else { &certain };
            outcome = outcome.undoing(drift::describe(value, &body.value, places));
        }
        if protected {
            return Decision::Leave(State::Protected.because(match live.protected {
                true => Reason::Protected,
                false => Reason::ProtectedByNamespace,
            }));
        }
        // A missing annotation must not turn an update that may change nothing into a write.
        if !doubtful || !value["metadata"]["annotations"][marks::DECLARED].is_null() {
            body.note(marks::DECLARED, declared);
        }
        if !doubtful || live.checksums.is_some() {
            body.note_checksums();
        }
        let pre_apply = PreApplyPatch::new(self.key, value, &body, &ownership, self.is_exclusive());
        let write = ConfigWrite {
            body: &body,
            live,
            is_ours: ownership == Ownership::Ours,
            value: &pre_apply.edited,
        };
        // Undoing drift restarts nothing.
        let content = match is_applied {
            true => live.content.as_deref().cloned(),
            false => self.configs.mark_of_updated(self.object, write),
        };
        body.note(marks::CONTENT, content);
        let mut ignored = None;
        if !is_applied {
            ignored = IgnoredChange::of(self.key, &body.value, &pre_apply.edited, is_adopted);
            unapplied::reset_dropped_policy(self.key, &mut body.value, &pre_apply.edited);
        }
        Decision::Write(Box::new(Update {
            outcome: self.noting_withheld(outcome),
            doubtful,
            pre_apply,
            ignored,
            ceded: body.ceded,
            was_ours: ownership == Ownership::Ours,
            body: body.value,
        }))
    }

    /// Whether the object may be deleted and created again when an immutable field changes.
    /// `by_default` is for a set that allows that for all its objects.
    pub fn may_recreate(self, live: &Live, by_default: bool) -> bool {
        let directives = &self.object.directives;
        // For a hub's replicas, only the SyncTarget allows recreation, and no mark on the live object.
        let is_marked =
            live.tool_marks.find(Meaning::Replace).is_some() && self.policy.kind.adopts();
        let is_disposable = directives.hook.as_deref().is_some_and(Hook::is_disposable)
            || self.key.kind_str() == "StorageClass.storage.k8s.io";
        let is_default = by_default || is_marked || is_disposable;
        let is_allowed = directives.recreate || (is_default && !directives.never_recreate);
        let loses_nothing = is_allowed && !holds_data(self.key);
        loses_nothing || self.policy.kind.recreates_any_kind()
    }

    pub fn noting_withheld(self, outcome: Outcome) -> Outcome {
        match Vec::from_iter(self.configs.withheld().cloned()) {
            names if names.is_empty() => outcome,
            names => outcome.because(Reason::ChecksumsWithheld(names)),
        }
    }
}

/// Whether protection on its Namespace also covers this object.
pub fn shares_namespace_protection(key: &Key) -> bool {
    key.namespace() == Some("openshift")
        && matches!(
            key.kind_str(),
            "ImageStream.image.openshift.io" | "Template.template.openshift.io"
        )
}

pub fn holds_data(key: &Key) -> bool {
    matches!(
        key.as_stored().kind_str(),
        "Namespace"
            | "CustomResourceDefinition.apiextensions.k8s.io"
            | "PersistentVolumeClaim"
            | "PersistentVolume"
    )
}

pub fn is_scaled_by(key: &Key, autoscaler: &Value) -> bool {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    target["name"] == key.name() && target["kind"] == key.kind().name()
}

/// For when HPAs may not be listed: whether a controller has written to the scale subresource.
pub fn looks_autoscaled(live: &Value) -> bool {
    Manager::all(live)
        .any(|manager| manager.subresource() == Some("scale") && !manager.is_kubectl())
}
