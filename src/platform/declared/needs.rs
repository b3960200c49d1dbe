//! The order of declared sets: what their objects ask for, and that each follows the set that declares it.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{
    expand::Awaited,
    object::Key,
    plan::platform::{Need, NeedCause, Stage},
    platform::entry::Entry,
};

struct Sets<'a> {
    by_name: BTreeMap<&'a str, &'a Entry>,
    by_key: BTreeMap<&'a Key, &'a Entry>,
    /// The sets that each set declares. Suspended ones are left out: a set waits for one only if it names it.
    children: BTreeMap<&'a str, Vec<&'a Entry>>,
    set_with: &'a dyn Fn(&Key) -> Option<String>,
}

/// `needs` has what the platform's entries list. `implied` are in the order of `entries`. `set_with` finds
/// the set that has an object.
pub fn add_needs(
    needs: &mut BTreeMap<String, Vec<Need>>,
    entries: &[&Entry],
    implied: Vec<Vec<Need>>,
    set_with: &dyn Fn(&Key) -> Option<String>,
) {
    let active = entries.iter().filter(|it| !it.flags.is_suspended);
    let children = active.filter_map(|it| Some((it.parent.as_deref()?, *it)));
    let sets = Sets {
        by_name: entries.iter().map(|it| (&*it.name, *it)).collect(),
        by_key: entries
            .iter()
            .filter_map(|it| Some((&it.declared.as_ref()?.key, *it)))
            .collect(),
        children: children.into_group_map().into_iter().collect(),
        set_with,
    };
    for (entry, implied) in entries.iter().zip(implied) {
        let own = needs.entry(entry.name.clone()).or_default();
        own.extend(sets.named_by(entry));
        let named = Vec::from_iter(
            own.iter()
                .filter_map(|it| sets.by_name.get(&**it.sets.first()?)),
        );
        own.extend(named.into_iter().flat_map(|it| sets.awaited_with(it)));
        own.extend(implied.into_iter().filter_map(|it| sets.adapt(entry, it)));
        let parent = entry.parent.as_ref().filter(|it| sets.is_active(it));
        own.extend(parent.map(|it| optional(it, NeedCause::Parent, Stage::Applied)));
    }
}

fn optional(set: &str, cause: NeedCause, stage: Stage) -> Need {
    Need {
        sets: vec![set.into()],
        is_optional: true,
        cause,
        stage,
    }
}

fn awaited(entry: &Entry) -> Awaited {
    entry
        .declared
        .as_ref()
        .map_or(Awaited::WithChildren, |it| it.set.awaited)
}

fn stage(entry: &Entry) -> Stage {
    match awaited(entry) {
        Awaited::Applied => Stage::Applied,
        Awaited::Ready | Awaited::WithChildren => Stage::Ready,
    }
}

fn wave(entry: &Entry) -> i32 {
    entry.declared.as_ref().map_or(0, |it| it.set.wave)
}

impl Sets<'_> {
    fn is_active(&self, name: &str) -> bool {
        self.by_name
            .get(name)
            .is_some_and(|it| !it.flags.is_suspended)
    }

    fn children_of(&self, name: &str) -> impl Iterator<Item = &Entry> + Clone {
        self.children.get(name).into_iter().flatten().copied()
    }

    /// The sets that this one follows because of its `dependsOn` or its sync wave.
    fn named_by(&self, entry: &Entry) -> Vec<Need> {
        let Some(declared) = &entry.declared else {
            return Vec::new();
        };
        let named = declared
            .set
            .depends_on
            .iter()
            .filter_map(|it| self.by_key.get(it));
        let named = named.map(|it| Need {
            is_optional: entry
                .parent
                .as_deref()
                .and_then(|it| self.by_name.get(it))
                .is_some_and(|it| it.account.is_some()),
            ..optional(
                &it.name,
                NeedCause::Declared(declared.origin.clone()),
                stage(it),
            )
        });
        let siblings = self.children_of(entry.parent.as_deref().unwrap_or_default());
        let before = siblings
            .clone()
            .map(wave)
            .filter(|it| *it < wave(entry))
            .max();
        let earlier = siblings.filter(|it| Some(wave(it)) == before);
        named
            .chain(earlier.map(|it| optional(&it.name, NeedCause::Wave, stage(it))))
            .collect()
    }

    /// The further sets that a dependent of `first` waits for: those that `first` declares or checks the health of.
    fn awaited_with(&self, first: &Entry) -> Vec<Need> {
        let (mut found, mut unread) = (BTreeMap::new(), vec![first]);
        let mut of_objects = Vec::new();
        while let Some(entry) = unread.pop() {
            let checks = entry.declared.iter().flat_map(|it| &it.set.health_checks);
            let checked = checks.filter_map(|it| self.by_key.get(it).copied());
            let children = self
                .children_of(&entry.name)
                .filter(|_| awaited(entry) == Awaited::WithChildren);
            for other in checked.chain(children) {
                unread.extend(
                    found
                        .insert(&other.name, stage(other))
                        .is_none()
                        .then_some(other),
                );
            }
            // The set that has a checked object must be applied first, or the health of the old version would count.
            of_objects.extend(
                entry
                    .health_checks()
                    .filter_map(self.set_with)
                    .filter(|it| self.is_active(it)),
            );
        }
        let of_objects = of_objects.iter().map(|it| (it, Stage::Applied));
        let all = found.into_iter().chain(of_objects);
        all.map(|(name, stage)| optional(name, NeedCause::Awaited, stage))
            .collect()
    }

    /// Flux and Argo CD do not wait for Namespaces or CRDs, so a valid repository may have a circle of such needs,
    /// or a set that is ready only once the sets in its Namespace are. So these needs become optional.
    fn adapt(&self, entry: &Entry, mut need: Need) -> Option<Need> {
        need.sets.retain(|it| self.is_active(it));
        let expands = |name: &String| {
            self.by_name
                .get(&**name)
                .is_some_and(|it| !it.expand.is_empty())
        };
        if entry.parent.is_some() || need.sets.iter().any(expands) {
            (need.is_optional, need.stage) = (true, Stage::Applied);
        }
        (!need.sets.is_empty()).then_some(need)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        expand::DeclaredSet,
        object::Origin,
        plan::platform::SetOrder,
        platform::entry::{Declared, Place},
    };

    /// As `b<a wave=1 after=c all`, where `a` declares `b`.
    fn entry(text: &str) -> Entry {
        let key = |name: &str| Key::new(&"Unit.fluxcd.io".into(), Some("home"), name);
        let mut words = text.split_whitespace();
        let first = words.next().unwrap();
        let (name, parent) = first
            .split_once('<')
            .map_or((first, None), |(it, parent)| (it, Some(parent.into())));
        let (mut entry, mut set) = (
            Entry::unlisted(name, Place::None),
            DeclaredSet::new("", Err(String::new())),
        );
        for word in words {
            match word.split_once('=').unwrap_or((word, "")) {
                ("after", other) => set.depends_on.push(key(other)),
                ("checks", other) => set.health_checks.push(key(other)),
                ("wave", number) => set.wave = number.parse().unwrap(),
                ("all", _) => set.awaited = Awaited::WithChildren,
                ("applied", _) => set.awaited = Awaited::Applied,
                _ => entry.flags.is_suspended = true,
            }
        }
        let origin = Origin {
            file: "a".into(),
            line: 1,
        };
        let declared = Some(Declared {
            key: key(name),
            origin,
            set,
            secrets: Default::default(),
        });
        Entry {
            parent,
            declared,
            ..entry
        }
    }

    #[test]
    fn a_set_waits_for_what_its_object_asks_for() {
        // What `x` follows. A set in lower case only has to be applied.
        for (sets, expected) in [
            ("a; x<a", "a"),
            ("a; x after=a", "A"),
            ("a applied; b<a; x after=a", "a"),
            ("a; b<a; x after=a", "A"),
            ("a all; b<a; c<a applied; d<c; x after=a", "A B c"),
            ("a all; b<a all; c<b; x after=a", "A B C"),
            ("a all; b<a suspended; x after=a", "A"),
            ("a suspended; x after=a", "A"),
            ("a checks=b; b<a; c<a; x after=a", "A B"),
            ("r; a<r wave=-1; b<r; c<r; x<r wave=5; d<r wave=6", "B C r"),
            ("r; a<r suspended; x<r wave=1", "r"),
            ("a; p after=x after=a; x<p", "A"),
        ] {
            let entries = Vec::from_iter(sets.split(';').map(entry));
            let mut needs = BTreeMap::new();
            add_needs(
                &mut needs,
                &Vec::from_iter(&entries),
                vec![Vec::new(); entries.len()],
                &|_| None,
            );
            let order = SetOrder::new(&needs).unwrap();
            let mut found = order.stages("x").map(|(name, stage)| match stage {
                Stage::Ready => name.to_uppercase(),
                _ => name.clone(),
            });
            assert_eq!(found.join(" "), expected, "{sets}");
        }
    }
}
