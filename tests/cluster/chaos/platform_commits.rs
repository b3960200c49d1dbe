//! Random commits to a platform: objects change, come, go and move, and so do sets and their order.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::chaos::VALUE;
use crate::harness::*;

/// They are few, so that a name often returns while its last bearer is on the way out.
const SET_NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const NAMES_PER_KIND: u8 = 6;
/// A Deployment takes time to become ready, which the sets that follow it have to wait out.
const WORKLOAD: &str = "web";
const KINDS: [&str; 3] = [WORKLOAD, "config", "account"];

#[derive(Clone, Debug, Default)]
pub struct Set {
    /// The value of each object, by a name that also tells its kind. Never empty.
    pub objects: BTreeMap<String, u32>,
    pub depends_on: BTreeSet<String>,
    /// Whether it has a file that cannot be read.
    pub is_broken: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub sets: BTreeMap<String, Set>,
}

impl Commit {
    pub fn first(rng: &mut Rng) -> Self {
        let mut commit = Self::default();
        (0..3).for_each(|_| _ = commit.add_set(rng));
        (0..4).for_each(|_| _ = commit.add_object(rng));
        commit.reorder(rng);
        commit
    }

    /// It has a value that no earlier commit had, so a cluster that equals it has seen it.
    pub fn next(&self, rng: &mut Rng, may_break: bool) -> Self {
        let mut next = self.clone();
        next.sets.values_mut().for_each(|set| set.is_broken = false);
        for _ in 0..rng.usize(1..=4) {
            // A change that is not possible is left out.
            _ = match rng.u8(..16) {
                0..4 => next.move_object(rng),
                4..6 => next.rename_set(rng),
                6..8 => next.remove_set(rng),
                8..10 => next.add_set(rng),
                10..12 => next.add_object(rng),
                12..14 => next.take_object(rng).map(drop),
                _ => next.reorder(rng),
            };
        }
        next.change_values(rng);
        if may_break && rng.u8(..5) == 0 {
            next.any_set(rng).is_broken = true;
        }
        next
    }

    pub fn wants(&self, object: &str) -> bool {
        (self.sets.values()).any(|set| set.objects.contains_key(object))
    }

    /// The sets that this one follows, directly or not.
    pub fn all_needs(&self, set: &str) -> BTreeSet<&String> {
        let direct = self.sets[set].depends_on.iter();
        direct
            .flat_map(|need| self.all_needs(need).into_iter().chain([need]))
            .collect()
    }

    pub fn publish(&self, repository: &GitRepository) {
        if repository.path().join("sets").exists() {
            repository.remove("sets");
        }
        let mut entries = Vec::new();
        for (name, set) in &self.sets {
            let path = format!("sets/{name}");
            let items = Vec::from_iter(set.objects.iter().map(|(name, it)| manifest(name, *it)));
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            let end = if set.is_broken { "]" } else { "" };
            repository.write(&format!("{path}/objects.json"), format!("{list}{end}"));
            entries.push(json!({"name": name, "path": path, "dependsOn": set.depends_on}));
        }
        let settings = json!({"sets": entries}).to_string();
        repository.write("sync.yaml", settings).commit();
    }

    fn any_set(&mut self, rng: &mut Rng) -> &mut Set {
        rng.choice(self.sets.values_mut()).unwrap()
    }

    fn free_set_name(&self, rng: &mut Rng) -> Option<String> {
        let free = SET_NAMES.iter().filter(|it| !self.sets.contains_key(**it));
        rng.choice(Vec::from_iter(free)).map(|it| it.to_string())
    }

    fn new_object(&self, kind: &str, rng: &mut Rng) -> Option<(String, u32)> {
        let names = (0..NAMES_PER_KIND).map(|number| format!("{kind}-{number}"));
        let name = rng.choice(Vec::from_iter(names.filter(|it| !self.wants(it))))?;
        Some((name, rng.u32(..)))
    }

    fn add_object(&mut self, rng: &mut Rng) -> Option<()> {
        let object = self.new_object(rng.choice(&KINDS[1..])?, rng)?;
        self.any_set(rng).objects.extend([object]);
        Some(())
    }

    fn take_object(&mut self, rng: &mut Rng) -> Option<(String, u32)> {
        let sets = self.sets.values_mut().filter(|it| it.objects.len() > 1);
        let set = rng.choice(Vec::from_iter(sets))?;
        let name = rng.choice(set.objects.keys())?.clone();
        set.objects.remove_entry(&name)
    }

    fn move_object(&mut self, rng: &mut Rng) -> Option<()> {
        let object = self.take_object(rng)?;
        self.any_set(rng).objects.extend([object]);
        Some(())
    }

    fn add_set(&mut self, rng: &mut Rng) -> Option<()> {
        let name = self.free_set_name(rng)?;
        let workload = self.new_object(WORKLOAD, rng);
        let taken = rng.bool().then(|| self.take_object(rng)).flatten();
        let set = Set {
            objects: workload.into_iter().chain(taken).collect(),
            depends_on: self.sets.keys().filter(|_| rng.bool()).cloned().collect(),
            is_broken: false,
        };
        (!set.objects.is_empty()).then(|| _ = self.sets.insert(name, set))
    }

    /// Its dependants follow `successor` instead.
    fn take_set(&mut self, rng: &mut Rng, successor: Option<&String>) -> Option<Set> {
        let name = rng.choice(self.sets.keys())?.clone();
        for set in self.sets.values_mut() {
            if set.depends_on.remove(&name) {
                set.depends_on.extend(successor.cloned());
            }
        }
        self.sets.remove(&name)
    }

    fn rename_set(&mut self, rng: &mut Rng) -> Option<()> {
        let name = self.free_set_name(rng)?;
        let set = self.take_set(rng, Some(&name))?;
        self.sets.insert(name, set);
        Some(())
    }

    /// Other sets inherit some of its objects.
    fn remove_set(&mut self, rng: &mut Rng) -> Option<()> {
        let set = (self.sets.len() > 2).then(|| self.take_set(rng, None))??;
        for object in set.objects {
            if rng.bool() {
                self.any_set(rng).objects.extend([object]);
            }
        }
        Some(())
    }

    /// A new order, which often turns the old one around.
    fn reorder(&mut self, rng: &mut Rng) -> Option<()> {
        let mut names = Vec::from_iter(self.sets.keys().cloned());
        rng.shuffle(&mut names);
        for (place, name) in names.iter().enumerate() {
            let earlier = names[..place].iter().filter(|_| rng.bool());
            self.sets.get_mut(name)?.depends_on = earlier.cloned().collect();
        }
        Some(())
    }

    fn change_values(&mut self, rng: &mut Rng) {
        for _ in 0..rng.usize(1..=3) {
            let value = rng.u32(..);
            let objects = self.any_set(rng).objects.values_mut();
            *rng.choice(objects).unwrap() = value;
        }
    }
}

/// One object of each kind in play, which no set has.
pub fn samples() -> [Value; 3] {
    [
        deployment("sample").with("/spec/replicas", 0),
        config_map("sample", "1"),
        service_account("sample"),
    ]
}

fn manifest(name: &str, value: u32) -> Value {
    let value = value.to_string();
    let manifest = match name.split('-').next() {
        Some(WORKLOAD) => deployment(name).with("/spec/template/metadata/labels/value", &value),
        Some("config") => config_map(name, &value),
        _ => service_account(name),
    };
    manifest.annotated(VALUE, &value)
}
