//! Decides whether a set that has left the list may be uninstalled now.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::claims::Claims;
use crate::{
    inventory::{Owner, PlatformRecord},
    object::Live,
    plan::{Policy, prune::Deletions},
};

/// What would become of a leaving set's live objects.
#[derive(Debug, Default)]
pub struct Remains {
    /// How many no other set wants.
    pub unwanted: usize,
    /// The sets that have yet to take one.
    pub heirs: BTreeSet<String>,
    /// A set that could not be loaded, and may want one.
    pub unknown: Option<Arc<str>>,
    /// Whether its account is about to be pruned, after which nothing of it could be deleted.
    pub loses_account: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    Due,
    /// For these sets to be gone or ready, or to take their objects.
    Waits(Vec<String>),
    Held(RemovalHold),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RemovalHold {
    #[error("pruning is off (to release: drop --no-prune)")]
    NoPrune,
    #[error(
        "it is one of {count} sets that leave a platform of {size} (to release: --allow-prune many)"
    )]
    ManySets { count: usize, size: usize },
    #[error(
        "the sets that leave have {count} of the platform's {size} objects (to release: --allow-prune many)"
    )]
    ManyObjects { count: usize, size: usize },
    #[error(
        "its objects may be moving to the set {0}, whose bundle is not known (to release: a bundle of {0} that loads)"
    )]
    MayMove(Arc<str>),
}

impl Remains {
    pub fn of(owned: &[Arc<Live>], owner: &Owner, claims: &Claims) -> Self {
        let mut remains = Self::default();
        for live in owned.iter().filter(|live| owner.owns(live)) {
            if let Some(heir) = claims.moves_to(live, owner) {
                remains.heirs.insert(heir.to_string());
            } else if !claims.has_heir(&live.key, owner) {
                remains.unwanted += 1;
                let unknown = || claims.may_want(&live.key, owner).cloned();
                remains.unknown = remains.unknown.or_else(unknown);
            }
        }
        remains
    }
}

/// `remains` has every set that leaves. `is_ready` is asked of those that stay.
pub fn decide(
    name: &str,
    record: &PlatformRecord,
    remains: &BTreeMap<String, Remains>,
    policy: &Policy,
    is_ready: impl Fn(&str) -> bool,
) -> Removal {
    let Some(own) = remains.get(name) else {
        return Removal::Waits(Vec::new());
    };
    // A set that was only renamed deletes nothing.
    let hold = match own.unwanted {
        0 => None,
        _ if policy.no_prune => Some(RemovalHold::NoPrune),
        _ => (own.unknown.clone().map(RemovalHold::MayMove))
            .or_else(|| mass_deletion(record, remains, policy)),
    };
    if let Some(hold) = hold {
        return Removal::Held(hold);
    }
    let is_leaving = |set: &str| record.sets.get(set).is_some_and(|it| it.left.is_some());
    let dependants = record.dependants(name);
    let mut awaited = BTreeSet::from_iter(dependants.filter(|it| is_leaving(it) || !is_ready(it)));
    awaited.extend(&own.heirs);
    // The set that declared this one may be unable to apply the commit that drops the declaration. So deletes wait
    // until that set is ready.
    let parent_of = |set: &&String| record.sets.get(*set)?.declared_by.as_ref();
    let first = record.sets.get(name).and_then(|it| it.declared_by.as_ref());
    let mut ancestors = std::iter::successors(first, parent_of).take(record.sets.len());
    let staying = ancestors.find(|it| record.sets.contains_key(*it) && !is_leaving(it));
    let deletes_now = own.unwanted == 0 || own.loses_account || policy.allow.failed;
    awaited.extend(staying.filter(|it| !deletes_now && !is_ready(it)));
    match awaited.is_empty() {
        true => Removal::Due,
        false => Removal::Waits(awaited.into_iter().cloned().collect()),
    }
}

fn mass_deletion(
    record: &PlatformRecord,
    remains: &BTreeMap<String, Remains>,
    policy: &Policy,
) -> Option<RemovalHold> {
    let sizes = || record.leaving().filter_map(|(_, set)| set.left);
    let losing = || remains.values().filter(|it| it.unwanted > 0);
    let sets = Deletions {
        count: losing().count(),
        size: sizes().map(|it| it.sets).min()?,
    };
    let objects = Deletions {
        count: losing().map(|it| it.unwanted).sum(),
        size: sizes().map(|it| it.objects).min()?,
    };
    if sets.holds_many(policy) {
        let Deletions { count, size } = sets;
        return Some(RemovalHold::ManySets { count, size });
    }
    let Deletions { count, size } = objects;
    (objects.holds_many(policy)).then_some(RemovalHold::ManyObjects { count, size })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{
        Allow, PruneGuard,
        platform::testing::{Sets, member, owned_by, record},
    };

    /// Each set has ten objects, of which each leaving one would lose `unwanted`.
    fn of_a(sets: &str, unwanted: usize, policy: &Policy, ready: &str) -> Removal {
        let record = record(sets);
        let remains = record.leaving().map(|(name, _)| {
            let remains = Remains {
                unwanted,
                ..Remains::default()
            };
            (name.clone(), remains)
        });
        decide("a", &record, &remains.collect(), policy, |it| {
            ready.contains(it)
        })
    }

    #[test]
    fn a_set_goes_after_its_dependants() {
        let waits = |name: &str| Removal::Waits(vec![name.into()]);
        for (sets, ready, expected) in [
            ("-a; b", "", Removal::Due),
            ("-a: b; b", "", Removal::Due),
            ("-a; b: a", "", waits("b")),
            ("-a; b: a", "b", Removal::Due),
            ("-a; -b: a", "b", waits("b")),
        ] {
            assert_eq!(of_a(sets, 1, &Policy::default(), ready), expected, "{sets}");
        }
    }

    #[test]
    fn a_declared_set_goes_once_the_set_above_it_has_taken_the_commit() {
        // `c` declares `b`, which declares `a`.
        for (sets, ready, loses_account, awaited) in [
            ("-a; b; c", "", false, "b"),
            ("-a; b; c", "b", false, ""),
            ("-a; -b; c", "b", false, "c"),
            ("-a; b; c", "", true, ""),
        ] {
            let mut record = record(sets);
            for (set, parent) in [("a", "b"), ("b", "c")] {
                record.sets.get_mut(set).unwrap().declared_by = Some(parent.into());
            }
            let remains = [(
                "a".into(),
                Remains {
                    unwanted: 1,
                    loses_account,
                    ..Remains::default()
                },
            )];
            let found = match decide("a", &record, &remains.into(), &Policy::default(), |it| {
                ready == it
            }) {
                Removal::Waits(sets) => sets.concat(),
                _ => String::new(),
            };
            assert_eq!(found, awaited, "{sets} with {ready:?} ready");
        }
    }

    #[test]
    fn the_guard_on_mass_deletion_counts_sets_and_objects() {
        let (plain, six) = (Policy::default(), "-a; -b; -c; -d; -e; -f; g");
        let lifted = Policy {
            allow: Allow::lifting(&[PruneGuard::Many]),
            ..Policy::default()
        };
        let off = Policy {
            no_prune: true,
            ..Policy::default()
        };
        let many_sets = RemovalHold::ManySets { count: 6, size: 7 };
        let many_objects = RemovalHold::ManyObjects {
            count: 20,
            size: 30,
        };
        for (sets, unwanted, policy, expected) in [
            (six, 1, &plain, Removal::Held(many_sets)),
            (six, 1, &lifted, Removal::Due),
            (six, 0, &plain, Removal::Due),
            ("-a; -b; -c; -d; -e; g", 1, &plain, Removal::Due),
            ("-a; -b; c", 10, &plain, Removal::Held(many_objects)),
            ("-a; b", 10, &plain, Removal::Due),
            ("-a; b", 1, &off, Removal::Held(RemovalHold::NoPrune)),
            ("-a; b", 0, &off, Removal::Due),
        ] {
            assert_eq!(of_a(sets, unwanted, policy, ""), expected, "{sets}");
        }
    }

    #[test]
    fn what_moves_does_not_count_as_lost() {
        let old = member("old");
        let owned = ["Secret/shop/a", "Secret/shop/b"].map(|key| owned_by(&old, key));
        let sets = Sets::default()
            .with("new", &["Secret/shop/a"])
            .broken("bad");
        let remains = Remains::of(&owned, &old, &sets.claims());
        assert_eq!(remains.unwanted, 1);
        assert_eq!(Vec::from_iter(remains.heirs), ["new"]);
        assert_eq!(remains.unknown.as_deref(), Some("bad"));
    }
}
