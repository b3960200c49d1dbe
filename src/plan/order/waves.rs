//! Sorts a bundle's ordinary objects into waves, and each wave into those that wait for others and those that do not.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::{
    object::{Key, Order},
    plan::{Dependent, DesiredSet},
};

#[derive(Default)]
pub struct Wave {
    /// Sorted by key, as are the dependents.
    pub independent: Vec<Key>,
    pub dependents: Vec<Dependent>,
}

impl Wave {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.independent
            .iter()
            .chain(self.dependents.iter().map(|dependent| &dependent.key))
    }
}

/// The dependents whose turn may come next, because each dependent that they need has been taken. No others are
/// looked at, so the work for a long chain is linear.
pub struct Frontier {
    /// Positions in the list that it was made from.
    next: BTreeSet<usize>,
    untaken_needs: Vec<usize>,
    needed_by: Vec<Vec<usize>>,
}

impl Frontier {
    pub fn new(dependents: &[&Dependent]) -> Self {
        let positions: HashMap<_, usize> = dependents.iter().map(|it| &it.key).zip(0..).collect();
        let mut needed_by = vec![Vec::new(); dependents.len()];
        for (position, dependent) in dependents.iter().enumerate() {
            for need in dependent.needs.iter().filter_map(|key| positions.get(key)) {
                needed_by[*need].push(position);
            }
        }
        Self::of_followers(needed_by)
    }

    /// `needed_by` has, for each position, those that come after it.
    pub(super) fn of_followers(needed_by: Vec<Vec<usize>>) -> Self {
        let mut untaken_needs = vec![0; needed_by.len()];
        for &later in needed_by.iter().flatten() {
            untaken_needs[later] += 1;
        }
        let next = (0..needed_by.len()).filter(|position| untaken_needs[*position] == 0);
        Self {
            next: next.collect(),
            untaken_needs,
            needed_by,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.next.is_empty()
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.next.iter().copied()
    }

    /// Takes all, grouped by the length of the longest chain before them. A cycle, and what follows it, is left out.
    pub(super) fn levels(mut self) -> Vec<Vec<usize>> {
        std::iter::from_fn(|| (!self.is_empty()).then(|| self.take(|_| true))).collect()
    }

    /// Takes the chosen ones, in order. Those that needed only them come next.
    pub fn take(&mut self, mut is_chosen: impl FnMut(usize) -> bool) -> Vec<usize> {
        let taken = Vec::from_iter(self.positions().filter(|position| is_chosen(*position)));
        for position in &taken {
            self.next.remove(position);
            for &later in &self.needed_by[*position] {
                self.untaken_needs[later] -= 1;
                self.next
                    .extend((self.untaken_needs[later] == 0).then_some(later));
            }
        }
        taken
    }
}

struct WaveNode {
    /// Whether its manifest sets the wave.
    names_wave: bool,
    wave: i32,
    needs: Vec<Key>,
}

pub fn sort(desired: &DesiredSet) -> BTreeMap<i32, Wave> {
    let (mut nodes, unordered) = (BTreeMap::new(), Order::default());
    for (key, object) in desired.all().filter(|(key, _)| desired.hook(key).is_none()) {
        let Order { wave, depends_on } = object.directives.order.as_deref().unwrap_or(&unordered);
        let needs = depends_on.iter().map(|key| desired.key_on_cluster(key));
        let node = WaveNode {
            names_wave: wave.is_some(),
            wave: wave.unwrap_or_default(),
            needs: needs.collect(),
        };
        nodes.insert(key, node);
    }
    if desired.is_ordered() {
        follow_webhooks(&mut nodes, desired);
    }
    let mut waves = BTreeMap::<_, Wave>::new();
    for (key, node) in nodes {
        let wave = waves.entry(node.wave).or_default();
        match node.needs.is_empty() {
            true => wave.independent.push(key.clone()),
            false => wave.dependents.push(Dependent {
                key: key.clone(),
                needs: node.needs,
                depth: 0,
            }),
        }
    }
    for wave in waves.values_mut() {
        let levels = Frontier::new(&Vec::from_iter(&wave.dependents)).levels();
        for (depth, level) in levels.into_iter().enumerate() {
            for position in level {
                wave.dependents[position].depth = depth;
            }
        }
    }
    waves
}

/// Makes each custom resource depend on its bundle's webhook configurations, and moves it to their
/// wave with all that depends on it. The manifests' own order wins: a resource stays where it is if
/// it names an earlier wave, or if a configuration depends on it.
fn follow_webhooks(nodes: &mut BTreeMap<&Key, WaveNode>, desired: &DesiredSet) {
    let providers = desired.providers();
    let mut before_configurations = HashSet::new();
    let mut unvisited = Vec::from_iter(providers.webhook_configurations().cloned());
    while let Some(key) = unvisited.pop() {
        let needs = nodes.get(&key).into_iter().flat_map(|node| &node.needs);
        let new = needs.filter(|need| before_configurations.insert((*need).clone()));
        unvisited.extend(new.cloned());
    }

    let waves_with_dependents: HashSet<_> = nodes
        .values()
        .filter(|node| !node.needs.is_empty())
        .map(|node| node.wave)
        .collect();
    let wave_of: HashMap<_, _> = providers
        .webhook_configurations()
        .filter_map(|key| Some((key, nodes.get(key)?.wave)))
        .collect();
    let mut moves = Vec::new();
    for (key, node) in nodes
        .iter_mut()
        .filter(|(key, _)| !before_configurations.contains(**key))
    {
        for configuration in providers.webhooks_for(&key.kind()) {
            let Some(&wave) = wave_of.get(configuration) else {
                continue;
            };
            let is_moved = wave > node.wave && !node.names_wave;
            // In a wave without dependents, the stages put the resource after the configuration.
            // Otherwise its retries must not hold up a dependent, which may be the webhook's server.
            if is_moved || (wave == node.wave && waves_with_dependents.contains(&wave)) {
                node.needs.push(configuration.clone());
                moves.extend(is_moved.then(|| ((*key).clone(), wave)));
            }
        }
    }
    move_with_dependents(nodes, moves);
}

fn move_with_dependents(nodes: &mut BTreeMap<&Key, WaveNode>, mut moves: Vec<(Key, i32)>) {
    if moves.is_empty() {
        return;
    }
    let edges = nodes
        .iter()
        .flat_map(|(key, node)| node.needs.iter().map(|need| (need.clone(), (*key).clone())));
    let dependents = super::grouped(edges);
    while let Some((key, wave)) = moves.pop() {
        if let Some(node) = nodes.get_mut(&key).filter(|node| node.wave < wave) {
            node.wave = wave;
            let following = dependents.get(&key).into_iter().flatten();
            moves.extend(following.map(|key| (key.clone(), wave)));
        }
    }
}
