//! The order in which orphans are pruned. Live objects carry their waves and dependencies, so it needs no bundle.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{orphans::Orphan, phase::Stage, policy::Policy, step::Step, webhooks};
use crate::object::{Key, Live, is_built_in, order};

/// Within a wave, in the order of deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    /// Their operator must outlive them, to run their finalizers.
    CustomResources,
    /// Webhook configurations and APIServices, which must not outlive what serves them.
    Extensions,
    Rest,
}

/// Orphans with the same position are pruned side by side, and lower positions first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    wave: Reverse<i32>,
    /// The earliest class of the object and of all that it depends on, since it must go before those.
    class: Class,
    /// The length of the longest chain of objects that depend on it.
    dependents: usize,
    stage: Reverse<Stage>,
}

/// Whether the object holds others, and so is pruned after all waves.
pub fn is_pruned_last(key: &Key) -> bool {
    matches!(Stage::of(key), Stage::Definitions | Stage::Namespaces)
}

/// The steps for orphans that are not pruned last.
pub fn in_order(orphans: Vec<Orphan>, policy: &Policy) -> Vec<Step> {
    let positions = positions(&orphans, policy);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (position, orphan) in positions.into_iter().zip(orphans) {
        groups.entry(position).or_default().push(orphan);
    }
    let mut steps = Vec::new();
    let mut groups = groups.into_iter().peekable();
    while let Some((position, orphans)) = groups.next() {
        steps.push(Step::Prune(orphans));
        let is_custom = position.class == Class::CustomResources;
        let must_be_gone = groups.peek().is_some_and(|(next, _)| {
            let ends_custom_resources = is_custom && next.class != position.class;
            ends_custom_resources
                || next.wave != position.wave
                || next.dependents > position.dependents
        });
        steps.extend((must_be_gone && policy.waits_for_finalizers).then_some(Step::WaitUntilGone));
    }
    steps
}

/// By stage alone, in the reverse order of writing.
pub fn by_stage(orphans: Vec<Orphan>) -> impl Iterator<Item = Step> {
    let mut stages = BTreeMap::<_, Vec<_>>::new();
    for orphan in orphans {
        stages
            .entry(Stage::of(&orphan.live.key))
            .or_default()
            .push(orphan);
    }
    stages.into_values().rev().map(Step::Prune)
}

/// Whether only Kubernetes' own controllers have to act before the object is gone.
pub fn has_only_built_in_finalizers(live: &Live) -> bool {
    let is_built_in = |name: &str| {
        matches!(
            name,
            "kubernetes.io/pvc-protection"
                | "kubernetes.io/pv-protection"
                | "customresourcecleanup.apiextensions.k8s.io"
                | "batch.kubernetes.io/job-tracking"
        )
    };
    live.finalizers.iter().all(|name| is_built_in(name))
}

pub fn is_custom_resource(key: &Key) -> bool {
    !is_built_in(key.kind().group())
}

fn positions(orphans: &[Orphan], policy: &Policy) -> Vec<Position> {
    let orders = orphans.iter().map(|orphan| {
        orphan
            .live
            .order
            .as_deref()
            .filter(|_| !policy.ignore_waves)
    });
    let orders = Vec::from_iter(orders);
    let keys = Vec::from_iter(orphans.iter().map(|orphan| &orphan.live.key));
    let named_waves = Vec::from_iter(
        orders
            .iter()
            .map(|order| order.and_then(|order| order.wave)),
    );

    // A webhook configuration goes no later than any Service, and resources that name no wave go
    // no later than the configurations, after which they were written.
    let last_wave_of = |is_counted: &dyn Fn(&Key) -> bool| {
        let counted = keys
            .iter()
            .zip(&named_waves)
            .filter(|(key, _)| is_counted(key));
        counted.map(|(_, wave)| wave.unwrap_or_default()).max()
    };
    let service_wave = last_wave_of(&|key| key.kind_str() == "Service");
    let webhook_wave = last_wave_of(&webhooks::is_configuration)
        .map(|wave| wave.max(service_wave.unwrap_or(wave)));
    let position = |(key, named): (&&Key, &Option<i32>)| {
        let wave = named.unwrap_or_default();
        let (class, at_least) = match Stage::of(key) {
            _ if is_custom_resource(key) => (
                Class::CustomResources,
                webhook_wave.filter(|_| named.is_none()),
            ),
            Stage::Extensions => (Class::Extensions, service_wave),
            _ => (Class::Rest, None),
        };
        let wave = Reverse(wave.max(at_least.unwrap_or(wave)));
        Position {
            wave,
            class,
            dependents: 0,
            stage: Reverse(Stage::of(key)),
        }
    };
    let mut positions = Vec::from_iter(keys.iter().zip(&named_waves).map(position));

    let index_of: HashMap<_, _> = keys.iter().copied().zip(0..).collect();
    let needs = keys.iter().zip(&orders).map(|(key, order)| {
        let references = order.iter().flat_map(|order| &order.depends_on);
        let find = |reference| {
            order::candidates(reference, key)
                .iter()
                .find_map(|key| index_of.get(key).copied())
        };
        references.filter_map(find).collect()
    });
    follow_dependencies(&mut positions, &Vec::from_iter(needs));
    positions
}

/// Puts each object before those that it needs. Objects in a cycle, which an edit of live
/// annotations can make, keep their positions.
fn follow_dependencies(positions: &mut [Position], needs: &[Vec<usize>]) {
    let mut dependents_left = vec![0; needs.len()];
    for need in needs.iter().flatten() {
        dependents_left[*need] += 1;
    }
    let mut dependents_first =
        Vec::from_iter((0..needs.len()).filter(|index| dependents_left[*index] == 0));
    let mut next = 0;
    while let Some(&index) = dependents_first.get(next) {
        for &need in &needs[index] {
            positions[need].dependents = positions[need]
                .dependents
                .max(positions[index].dependents + 1);
            dependents_left[need] -= 1;
            dependents_first.extend((dependents_left[need] == 0).then_some(need));
        }
        next += 1;
    }
    for &index in dependents_first.iter().rev() {
        for &need in &needs[index] {
            let Position { wave, class, .. } = positions[need];
            let own = &mut positions[index];
            (own.wave, own.class) = (own.wave, own.class).min((wave, class));
        }
    }
}
