//! What a release would do to each object of one set, as far as the manifests of both sides tell.

use std::collections::BTreeMap;

use itertools::chain;
use serde_json::Value;

use super::side::{Side, SideSet};
use crate::{
    bundle::has_checksums,
    diff,
    inventory::Claim,
    object::{HookEvent, Key, Live, Object, json::remove, secret::DecryptedFields},
    plan::{
        Hold, Outcome, Policy, Reason, State,
        prune::{self, Deletions, OrphanFacts, PruneAction},
    },
    render::StandIns,
    report::Entry,
};

const INSTALL: [HookEvent; 3] = [
    HookEvent::PreInstall,
    HookEvent::Sync,
    HookEvent::PostInstall,
];
const UPGRADE: [HookEvent; 3] = [
    HookEvent::PreUpgrade,
    HookEvent::Sync,
    HookEvent::PostUpgrade,
];
const UNINSTALL: [HookEvent; 2] = [HookEvent::PreDelete, HookEvent::PostDelete];

/// A set as each side has it.
pub struct Pair<'a> {
    pub before: &'a Side,
    pub after: &'a Side,
    pub old: Option<&'a SideSet>,
    pub new: Option<&'a SideSet>,
    pub policy: &'a Policy,
}

pub struct Found {
    pub entries: Vec<Entry>,
    pub notes: Vec<String>,
    pub has_changes: bool,
}

/// By the key that each would have on a cluster.
type Manifests<'a> = BTreeMap<Key, Manifest<'a>>;

#[derive(Clone, Copy)]
struct Manifest<'a> {
    object: &'a Object,
    /// The note on those of its fields that a chart makes anew on every render.
    random: Option<&'a String>,
}

impl Manifest<'_> {
    fn is_applied(&self) -> bool {
        self.object.directives.apply
    }

    /// Without our checksums, by which a reader could test guesses at a Secret.
    fn value(self) -> Value {
        let mut value = self.object.value();
        let names = Vec::from_iter(self.object.checksums.iter().map(|it| &*it.annotation));
        if !names.is_empty() {
            remove(&mut value, "/spec/template/metadata/annotations", &names);
        }
        for (parent, name) in [
            ("/spec/template/metadata", "annotations"),
            ("/spec/template", "metadata"),
        ] {
            let map = value.pointer(parent).and_then(|it| it[name].as_object());
            if map.is_some_and(|it| it.is_empty()) {
                remove(&mut value, parent, &[name]);
            }
        }
        value
    }
}

fn unified(key: &Key, old: Option<Manifest>, new: Option<Manifest>) -> Option<Box<str>> {
    let mut decrypted = DecryptedFields::default();
    for manifest in chain(old, new) {
        decrypted.extend(manifest.object.directives.decrypted.clone());
    }
    let [old, new] = [old, new].map(|it| it.map_or(Value::Null, Manifest::value));
    diff::of_manifests(key, &old, &new, &decrypted)
}

impl<'a> Pair<'a> {
    pub fn compare(&self) -> Found {
        let (old, new) = (
            self.manifests(self.before, self.old),
            self.manifests(self.after, self.new),
        );
        let mut outcomes = BTreeMap::new();
        for (key, manifest) in new.iter().filter(|(_, it)| it.is_applied()) {
            outcomes.insert(key, self.of_desired(key, *manifest, &old, &new));
        }
        let applied = Vec::from_iter(old.iter().filter(|(_, it)| it.is_applied()));
        for &(key, manifest) in &applied {
            if !outcomes.contains_key(key) && !self.keeps_render(*manifest) {
                outcomes.insert(key, self.of_orphan(key, *manifest, new.get(key).copied()));
            }
        }
        self.hold_mass_deletion(&mut outcomes, applied.len());

        let has_changes = outcomes.values().any(|it| it.state != State::Unchanged);
        let events = self.events(has_changes, &outcomes);
        let (mut entries, mut notes) = (Vec::new(), Vec::new());
        for (key, mut outcome) in outcomes {
            let Some(manifest) = new.get(key).or(old.get(key)) else {
                continue;
            };
            if outcome.state != State::Unchanged {
                notes.extend(manifest.random.cloned());
            }
            let hook = manifest.object.directives.hook.as_deref();
            let is_kept = self.new.is_none() || new.get(key).is_some_and(Manifest::is_applied);
            let mut due = events.iter().filter(|_| is_kept);
            if let Some(event) = due.find(|event| hook.is_some_and(|it| it.events.contains(event)))
            {
                outcome = outcome.because(Reason::HookWouldRun(*event));
            }
            entries.push(Entry {
                hook: hook.map(|it| it.events.iter().copied().collect()),
                ..Entry::new(key.clone(), outcome)
            });
        }
        Found {
            entries,
            notes,
            has_changes,
        }
    }

    fn manifests(&self, side: &Side, set: Option<&'a SideSet>) -> Manifests<'a> {
        let Some(bundle) = set.and_then(|it| it.bundle.as_ref()) else {
            return Manifests::new();
        };
        let stamp = bundle.source.render.as_ref();
        let objects = bundle.objects.iter().enumerate();
        let known = objects.filter(|(_, it)| !it.is_taken_out() && !StandIns::is_for_object(it));
        Manifests::from_iter(known.map(|(index, object)| {
            let is_generated = stamp.is_some_and(|it| !it.others.contains(&index));
            let subject = format!("{}: ", object.key);
            let mut notes = bundle.notes.iter().filter(|_| is_generated);
            let random = notes.find(|it| it.starts_with(&subject));
            (self.place(side, &object.key), Manifest { object, random })
        }))
    }

    /// One side's CRDs decide the scopes for both, so that an object has one key.
    fn place(&self, side: &Side, key: &Key) -> Key {
        let home = side.owner.as_ref().map_or("default", |it| &it.namespace);
        self.after.claims.place(key, home)
    }

    /// A release does not render a chart again while its input is the same, so random values stay.
    fn keeps_render(&self, manifest: Manifest) -> bool {
        let input =
            |set: Option<&'a SideSet>| Some(&set?.bundle.as_ref()?.source.render.as_ref()?.input);
        manifest.random.is_some() && input(self.old).is_some() && input(self.old) == input(self.new)
    }

    fn of_desired(
        &self,
        key: &Key,
        manifest: Manifest,
        old: &Manifests,
        new: &Manifests,
    ) -> Outcome {
        let own = old.get(key).copied().filter(Manifest::is_applied);
        let moved = own.is_none().then(|| self.in_other_set(key)).flatten();
        let earlier = own.or(moved.map(|(_, it)| it));
        let is_kept = self.keeps_render(manifest);
        let is_same = |it: Manifest| it.object.digest == manifest.object.digest;
        let diff = match is_kept || earlier.is_some_and(is_same) {
            true => None,
            false => unified(key, earlier, Some(manifest)),
        };
        let has_new_template = |it: Manifest| {
            diff.is_some() && it.value()["spec"]["template"] != manifest.value()["spec"]["template"]
        };
        let restarts = earlier.is_some_and(|earlier| {
            has_checksums(key)
                && manifest.object.value()["spec"]["updateStrategy"]["type"] != "OnDelete"
                && (has_new_template(earlier) || self.has_new_config(key, manifest, new))
        });
        let mut outcome = match (moved, earlier) {
            (Some((set, _)), _) => {
                State::Adopted.because(Reason::TakenFrom(Claim::Set(set.into())))
            }
            (_, None) if !is_kept => State::Created.into(),
            _ if diff.is_some() || restarts => State::Changed.into(),
            _ => Outcome::from(State::Unchanged),
        };
        if restarts {
            outcome = outcome.because(Reason::Restarts);
        }
        Outcome { diff, ..outcome }
    }

    /// Whether the content of a ConfigMap or Secret that the workload uses has changed.
    fn has_new_config(&self, key: &Key, workload: Manifest, new: &Manifests) -> bool {
        let configs = workload.object.checksums.iter();
        let mut configs = configs.map(|it| self.place(self.after, &it.config));
        configs.any(|config| {
            let used = new
                .get(&config)
                .filter(|_| config.namespace() == key.namespace());
            used.is_some_and(|now| {
                let content = |it: &Object| it.checksum("");
                let mut earlier = self.before.claims.manifests(&config);
                !self.keeps_render(*now)
                    && !earlier.any(|(_, it)| content(it) == content(now.object))
            })
        })
    }

    /// The other set that had the object and has it no more, and its manifest there.
    fn in_other_set(&self, key: &Key) -> Option<(&'a str, Manifest<'a>)> {
        let has_left = |set: &str| !self.after.claims.wanted_by(key).any(|it| **it == *set);
        let mut earlier = self.before.claims.manifests(key);
        let (set, object) = earlier.find(|(set, _)| !self.before.is_platform || has_left(set))?;
        let random = None;
        Some((set, Manifest { object, random }))
    }

    /// `marked` is its new manifest, if that is only marked not to be applied.
    fn of_orphan(&self, key: &Key, manifest: Manifest, marked: Option<Manifest>) -> Outcome {
        let Some(old) = self.old else {
            return State::Unchanged.into();
        };
        let (owner, claims) = (&old.owner, &self.after.claims);
        let hook = manifest.object.directives.hook.as_deref();
        if hook
            .is_some_and(|it| it.delete_on_success || !it.events.iter().any(|it| it.is_of_sync()))
        {
            return State::Finished.because(Reason::HookDone);
        }
        if let Some(heir) = claims
            .wanted_by(key)
            .next()
            .filter(|_| claims.has_heir(key, owner))
        {
            return State::Skipped.because(Reason::MovesTo(heir.clone()));
        }
        let value = manifest.object.value();
        let live = Live {
            key: key.clone(),
            ..Live::new(&key.kind(), &value)
        };
        let policy = self.policy_of_set();
        let facts = OrphanFacts::new(owner, &policy, marked.map(|it| &it.object.directives));
        let mut action = prune::action(&live, facts);
        if self.after.is_platform {
            action = claims.restrict(action, &live, owner, self.new.is_none());
        }
        let data =
            prune::own_data(&live, &value).filter(|_| !policy.allow.data && !live.allows_delete);
        match (action, data) {
            (PruneAction::Stay(outcome), _) => outcome,
            (PruneAction::Disown | PruneAction::Unshare, _) => {
                State::Released.because(Reason::Released)
            }
            _ if self.new.is_none() && old.keeps_objects => {
                State::Released.because(Reason::Released)
            }
            _ if policy.no_prune => Hold::NoPrune.into(),
            (PruneAction::Delete, Some(hold)) => hold.into(),
            (PruneAction::Delete, None) => Outcome {
                diff: unified(key, Some(manifest), None),
                ..State::Deleted.into()
            },
        }
    }

    fn policy_of_set(&self) -> Policy {
        let mut policy = self.policy.clone();
        if let Some(set) = self.new.or(self.old) {
            policy.no_prune |= set.keeps_orphans;
            policy.allow = policy.allow.or(set.allow);
        }
        policy
    }

    /// The objects of a set that leaves are counted by its platform.
    fn hold_mass_deletion(&self, outcomes: &mut BTreeMap<&Key, Outcome>, size: usize) {
        let deleted = Vec::from_iter(
            outcomes
                .values_mut()
                .filter(|it| it.state == State::Deleted),
        );
        let count = deleted.len();
        if self.new.is_some() && (Deletions { count, size }).holds_many(&self.policy_of_set()) {
            for outcome in deleted {
                *outcome = Hold::Many { count, size }.into();
            }
        }
    }

    /// The events whose hooks would run.
    fn events(
        &self,
        has_changes: bool,
        outcomes: &BTreeMap<&Key, Outcome>,
    ) -> &'static [HookEvent] {
        let has = |state| outcomes.values().any(|it| it.state == state);
        match (self.old, self.new) {
            (_, Some(new)) if !new.runs_hooks || !has_changes => &[],
            (None, _) if !has(State::Adopted) => &INSTALL,
            (_, Some(_)) => &UPGRADE,
            // A set whose objects live on in another is not uninstalled with its hooks.
            (Some(old), None) if old.runs_hooks && has(State::Deleted) && !has(State::Skipped) => {
                &UNINSTALL
            }
            _ => &[],
        }
    }
}
