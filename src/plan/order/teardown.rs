//! The order in which orphans are pruned. Live objects carry their waves and dependencies, so it needs no bundle.

use std::{cmp::Reverse, collections::HashMap};

use super::{grouped, waves::Frontier};
use crate::{
    object::{Key, Live, is_built_in, order},
    plan::{Orphan, Policy, Stage, Step, webhooks},
};

/// Within a wave, in the order of deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum DeletionClass {
    /// Custom resources whose operator must outlive them, to run their finalizers.
    Finalized,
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
    class: DeletionClass,
    /// The length of the longest chain of objects that depend on it.
    dependents: usize,
    /// Within a class, built-in kinds go after custom resources. A workload that has this class only through a
    /// dependency may be the operator of another resource.
    is_built_in: bool,
    stage: Reverse<Stage>,
}

/// Whether the object holds others, and so is pruned after all waves.
pub fn is_pruned_last(key: &Key) -> bool {
    matches!(Stage::of(key), Stage::Definitions | Stage::Namespaces)
}

/// The steps for orphans that are not pruned last.
pub fn in_order(orphans: Vec<Orphan>, policy: &Policy) -> Vec<Step> {
    let positions = positions(&orphans, policy);
    let groups = grouped(positions.into_iter().zip(orphans));
    let mut steps = Vec::new();
    let mut groups = groups.into_iter().peekable();
    while let Some((position, orphans)) = groups.next() {
        steps.push(Step::Prune(orphans));
        let must_be_gone = groups.peek().is_some_and(|(next, _)| {
            let is_other_class = next.class != position.class || next.is_built_in;
            let ends_custom_resources = !position.is_built_in && is_other_class;
            ends_custom_resources
                || next.wave != position.wave
                || next.dependents > position.dependents
        });
        steps.extend(
            (must_be_gone && policy.kind.waits_for_finalizers()).then_some(Step::WaitUntilGone),
        );
    }
    steps
}

/// By stage alone, in the reverse order of writing.
pub fn by_stage(orphans: Vec<Orphan>) -> impl Iterator<Item = Step> {
    let stages = grouped(orphans.into_iter().map(|it| (Stage::of(&it.live.key), it)));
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
    let orders = orphans.iter().map(|orphan| orphan.live.order.as_deref());
    let orders = Vec::from_iter(orders.map(|order| order.filter(|_| !policy.ignore_waves)));
    let keys = Vec::from_iter(orphans.iter().map(|orphan| &orphan.live.key));
    let named_waves = Vec::from_iter(orders.iter().map(|order| order.and_then(|it| it.wave)));

    let index_of: HashMap<_, _> = keys.iter().copied().zip(0..).collect();
    let wave_at = |index: usize| named_waves[index].unwrap_or_default();
    let configurations = (0..keys.len()).filter(|index| webhooks::is_configuration(keys[*index]));
    let configurations =
        Vec::from_iter(configurations.map(|index| (orphans[index].live.value(), wave_at(index))));

    // A webhook configuration is deleted no later than its Services. A resource that names no wave
    // is deleted no later than the configurations that see it, after which it was written.
    let position = |(index, orphan): (usize, &Orphan)| {
        let key = &orphan.live.key;
        let mut waves = vec![wave_at(index)];
        let class = if is_custom_resource(key) {
            for (configuration, wave) in &configurations {
                let sees_it = webhooks::sees_group(configuration, key.kind().group());
                waves.extend((sees_it && named_waves[index].is_none()).then_some(*wave));
            }
            match orphan.live.finalizers.is_empty() {
                true => DeletionClass::CustomResources,
                false => DeletionClass::Finalized,
            }
        } else if Stage::of(key) == Stage::Extensions {
            let services = webhooks::required_services(&orphan.live.value());
            let indexes = services.iter().filter_map(|service| index_of.get(service));
            waves.extend(indexes.copied().map(wave_at));
            DeletionClass::Extensions
        } else {
            DeletionClass::Rest
        };
        Position {
            wave: Reverse(waves.into_iter().max().unwrap_or_default()),
            class,
            dependents: 0,
            is_built_in: !is_custom_resource(key),
            stage: Reverse(Stage::of(key)),
        }
    };
    let mut positions = Vec::from_iter(orphans.iter().enumerate().map(position));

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
    let dependents_first = Frontier::of_followers(needs.to_vec()).levels().concat();
    for &index in &dependents_first {
        for &need in &needs[index] {
            let chain = positions[index].dependents + 1;
            positions[need].dependents = positions[need].dependents.max(chain);
        }
    }
    for &index in dependents_first.iter().rev() {
        for &need in &needs[index] {
            let Position { wave, class, .. } = positions[need];
            let own = &mut positions[index];
            (own.wave, own.class) = (own.wave, own.class).min((wave, class));
        }
    }
}
