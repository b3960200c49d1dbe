//! The order between sets: which may start, and what the others wait for.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::needs::{Need, NeedCause, Stage};
use crate::inventory::ListedSet;

/// Which sets each set follows. It has no cycle.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SetOrder {
    /// How far each set that one follows has to come.
    needs: BTreeMap<String, BTreeMap<String, Stage>>,
}

/// Each set, and why it follows the next. The last follows the first.
#[derive(Debug)]
pub struct Cycle(pub Vec<(String, NeedCause)>);

impl std::fmt::Display for Cycle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let steps = self.0.iter().circular_tuple_windows();
        let mut steps =
            steps.map(|((set, cause), (next, _))| format!("{set} follows {next}, {cause}"));
        write!(
            f,
            "these sets wait for each other in a cycle: {}; remove a dependsOn, or put what they share into a set of its own",
            steps.join("; ")
        )
    }
}

impl SetOrder {
    /// Every need has to name one of these sets.
    pub fn new(sets: &BTreeMap<String, Vec<Need>>) -> Result<Self, Cycle> {
        let required = |needs: &[Need]| {
            let needs = needs.iter().filter(|need| !need.is_optional);
            let needs = needs.filter_map(|need| Some((need.sets.first()?.clone(), need.stage)));
            needs.sorted().collect()
        };
        let needs = sets.iter().map(|(name, it)| (name.clone(), required(it)));
        let mut order = Self {
            needs: needs.collect(),
        };
        if let Some(names) = order.find_cycle() {
            let step = |(set, next): (&String, &String)| {
                let is_it = |need: &&Need| !need.is_optional && need.sets.first() == Some(next);
                Some((set.clone(), sets[set].iter().find(is_it)?.cause.clone()))
            };
            let steps = names.iter().circular_tuple_windows();
            return Err(Cycle(steps.filter_map(step).collect()));
        }
        let all = sets
            .iter()
            .flat_map(|(name, it)| it.iter().map(move |need| (name, need)));
        let optional = all.filter(|(_, need)| need.is_optional);
        for (name, need) in optional.sorted_by_key(|(_, need)| need.cause.rank()) {
            if order.follow_any(name, &need.sets, need.stage)
                || !matches!(need.cause, NeedCause::Parent)
            {
                continue;
            }
            // A set that has to start before its parent still follows the sets that the parent follows.
            let of_parent = need
                .sets
                .first()
                .and_then(|it| order.needs.get(it))
                .cloned();
            for (other, stage) in of_parent.unwrap_or_default() {
                order.follow_any(name, &[other], stage);
            }
        }
        Ok(order)
    }

    /// For an order that was checked before it was recorded.
    pub fn recorded<'a>(sets: impl IntoIterator<Item = (&'a String, &'a ListedSet)>) -> Self {
        let needs_of = |set: &ListedSet| {
            let stage = |need| {
                if set.needs_applied.contains(need) {
                    Stage::Applied
                } else {
                    Stage::Ready
                }
            };
            set.needs.iter().map(|it| (it.clone(), stage(it))).collect()
        };
        let needs = sets
            .into_iter()
            .map(|(name, set)| (name.clone(), needs_of(set)));
        Self {
            needs: needs.collect(),
        }
    }

    /// Makes `set` follow one of `others`: one that it follows already, or the first that closes no cycle.
    /// Returns whether there is one.
    pub fn follow_any(&mut self, set: &str, others: &[String], stage: Stage) -> bool {
        let is_free = |other: &&String| {
            *other != set && self.needs.contains_key(*other) && !self.all_needs(other).contains(set)
        };
        let followed = others.iter().find(|it| self.needs(set).contains(it));
        let other = followed.or_else(|| others.iter().find(is_free)).cloned();
        let Some((needs, other)) = self.needs.get_mut(set).zip(other) else {
            return false;
        };
        let known = needs.entry(other).or_insert(stage);
        *known = stage.max(*known);
        true
    }

    pub fn needs(&self, set: &str) -> impl Iterator<Item = &String> + use<'_> {
        self.stages(set).map(|(need, _)| need)
    }

    /// The sets that it follows, and how far each has to come.
    pub fn stages(&self, set: &str) -> impl Iterator<Item = (&String, Stage)> + use<'_> {
        let needs = self.needs.get(set).into_iter().flatten();
        needs.map(|(need, stage)| (need, *stage))
    }

    /// The sets that this set follows, directly or not.
    pub fn all_needs(&self, set: &str) -> BTreeSet<&str> {
        let (mut found, mut unread) = (BTreeSet::new(), Vec::from_iter(self.needs(set)));
        while let Some(need) = unread.pop() {
            if found.insert(need.as_str()) {
                unread.extend(self.needs(need));
            }
        }
        found
    }

    /// The nearest sets that keep this one from starting; none if it may start. The search goes on past a set that
    /// is ready, so that a set which a commit leaves unchanged does not hide the sets before it.
    pub fn waits_for(&self, set: &str, mut stage_of: impl FnMut(&str) -> Stage) -> Vec<String> {
        let (mut passed, mut unread) = (BTreeSet::new(), Vec::from_iter(self.stages(set)));
        let mut behind = BTreeSet::new();
        while let Some((need, stage)) = unread.pop() {
            if stage_of(need) < stage {
                behind.insert(need.clone());
            } else if passed.insert(need) {
                unread.extend(self.stages(need));
            }
        }
        Vec::from_iter(behind)
    }

    /// The sets in groups, each of which follows only sets of earlier groups. Those of a cycle are left out.
    pub fn levels(&self) -> Vec<Vec<&String>> {
        let mut dependants = BTreeMap::<_, Vec<_>>::new();
        let mut missing = BTreeMap::new();
        for (set, needs) in &self.needs {
            let known = needs.keys().filter(|it| self.needs.contains_key(*it));
            let known = known.inspect(|need| dependants.entry(*need).or_default().push(set));
            missing.insert(set, known.count());
        }
        let first = missing.iter().filter(|(_, count)| **count == 0);
        let (mut levels, mut level) = (Vec::new(), Vec::from_iter(first.map(|(set, _)| *set)));
        while !level.is_empty() {
            let mut next = Vec::new();
            for set in level.iter().filter_map(|it| dependants.get(it)).flatten() {
                let count = missing.entry(set).and_modify(|count| *count -= 1);
                next.extend((*count.or_default() == 0).then_some(*set));
            }
            next.sort();
            levels.push(std::mem::replace(&mut level, next));
        }
        levels
    }

    fn find_cycle(&self) -> Option<Vec<String>> {
        let sorted = BTreeSet::from_iter(self.levels().into_iter().flatten());
        let is_left = |set: &&String| !sorted.contains(set);
        let mut path = vec![self.needs.keys().find(is_left)?];
        loop {
            let next = self.needs(path.last()?).find(is_left)?;
            if let Some(start) = path.iter().position(|set| *set == next) {
                return Some(path.drain(start..).cloned().collect());
            }
            path.push(next);
        }
    }
}

impl FromIterator<(String, BTreeSet<String>)> for SetOrder {
    fn from_iter<I: IntoIterator<Item = (String, BTreeSet<String>)>>(needs: I) -> Self {
        let until_ready =
            |needs: BTreeSet<_>| needs.into_iter().map(|it| (it, Stage::Ready)).collect();
        let needs = needs.into_iter().map(|(set, it)| (set, until_ready(it)));
        Self {
            needs: needs.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As `a; b: a; c: a|b?`, where `?` marks an optional need.
    fn order(text: &str) -> Result<SetOrder, Cycle> {
        let need = |word: &str| Need {
            sets: word
                .trim_end_matches('?')
                .split('|')
                .map(Into::into)
                .collect(),
            cause: NeedCause::Account,
            is_optional: word.ends_with('?'),
            stage: Stage::Ready,
        };
        let sets = text.split(';').map(|set| {
            let (name, needs) = set.split_once(':').unwrap_or((set, ""));
            (
                name.trim().into(),
                needs.split_whitespace().map(need).collect(),
            )
        });
        SetOrder::new(&sets.collect())
    }

    fn stage(is_ready: bool) -> Stage {
        if is_ready {
            Stage::Ready
        } else {
            Stage::Applied
        }
    }

    #[test]
    fn sets_run_side_by_side_unless_one_follows_another() {
        for (sets, expected) in [
            ("a; b; c", "a b c"),
            ("a: b; b: c; c", "c; b; a"),
            ("a; b: a; c: a; d: b c", "a; b c; d"),
            ("a: b?; b", "b; a"),
            ("a: b?; b: a", "a; b"),
            ("a: b|c?; b: a; c", "c; a; b"),
            ("a: c b|c?; b; c", "b c; a"),
            ("a: a?", "a"),
        ] {
            let order = order(sets).unwrap();
            let levels = order.levels();
            let mut levels = levels.iter().map(|level| level.iter().join(" "));
            assert_eq!(levels.join("; "), expected, "{sets}");
        }
    }

    #[test]
    fn a_cycle_names_only_its_own_sets() {
        for (sets, expected) in [
            ("a: a", "a"),
            ("a: b; b: a; c", "a b"),
            ("a: b; b: c; c: d; d: b", "b c d"),
        ] {
            let Cycle(steps) = order(sets).unwrap_err();
            assert_eq!(steps.iter().map(|(set, _)| set).join(" "), expected);
        }
    }

    #[test]
    fn a_set_waits_for_the_nearest_sets_that_are_not_ready() {
        let order = order("a; b: a; c: b; d; e: c d").unwrap();
        for (set, ready, expected) in [
            ("a", "", ""),
            ("b", "", "a"),
            ("b", "a", ""),
            ("c", "", "b"),
            ("c", "b", "a"),
            ("c", "a b", ""),
            ("e", "a b", "c d"),
            ("e", "b c d", "a"),
        ] {
            let found = order.waits_for(set, |name| stage(ready.contains(name)));
            assert_eq!(found.join(" "), expected, "{set} with {ready:?} ready");
        }
    }

    #[test]
    fn a_long_chain_needs_no_stack() {
        let links = (1..5000).map(|n| format!("s{n}: s{}", n - 1));
        let order = order(&format!("s0; {}", links.format("; "))).unwrap();
        assert_eq!(order.levels().len(), 5000);
        assert_eq!(order.waits_for("s4999", |name| stage(name != "s0")), ["s0"]);
    }
}
