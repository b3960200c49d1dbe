//! Checks that each `depends-on` names an object of the bundle that can be ready first.

use std::sync::Arc;

use super::problem::Findings;
use crate::object::{Key, Object, order};

const CYCLE_KEYS_SHOWN: usize = 10;

/// Replaces each reference with the key of the object that it means. `objects` are sorted by key.
pub fn resolve(objects: &mut [Arc<Object>], findings: &mut Findings) {
    let mut edges = Vec::new();
    for object in &*objects {
        let mut targets = Vec::new();
        for reference in object.directives.depends_on() {
            match find(reference, object, objects) {
                Ok(target) => targets.push(target),
                Err(error) => report(object, error, findings),
            }
        }
        edges.push(targets);
    }
    if let Some(cycle) = find_cycle(&edges) {
        let shown = cycle.iter().take(CYCLE_KEYS_SHOWN).chain(cycle.first());
        let keys = shown.map(|index| objects[*index].key.as_str());
        let error = BadDependency::Cycle(Vec::from_iter(keys).join(" -> "));
        report(&objects[cycle[0]], error, findings);
    }
    for (index, targets) in edges.into_iter().enumerate() {
        let keys = targets
            .iter()
            .map(|target| objects[*target].key.clone())
            .collect();
        if !targets.is_empty()
            && let Some(order) = &mut Arc::make_mut(&mut objects[index]).directives.order
        {
            order.depends_on = keys;
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum BadDependency {
    #[error(
        "it depends on {0}, which is not in the bundle; give the key of an object, as Kind.group/namespace/name"
    )]
    Unknown(Key),
    #[error("it depends on {0}, which is in a later wave; move one of the two")]
    LaterWave(Key),
    #[error("it depends on {0}, but hooks are ordered by event and weight; remove the dependency")]
    Hook(Key),
    #[error("its dependencies form a cycle: {0}; remove one of them")]
    Cycle(String),
}

fn report(object: &Object, error: BadDependency, findings: &mut Findings) {
    if let Some(origin) = &object.origin {
        findings.in_object(origin, &object.key, error.to_string());
    }
}

fn find(
    reference: &Key,
    dependent: &Object,
    objects: &[Arc<Object>],
) -> Result<usize, BadDependency> {
    let index_of = |key: &Key| objects.binary_search_by(|object| object.key.cmp(key)).ok();
    let index = order::candidates(reference, &dependent.key)
        .iter()
        .find_map(index_of);
    let index = index.ok_or_else(|| BadDependency::Unknown(reference.clone()))?;
    let target = &objects[index];
    if target.directives.hook.is_some() || dependent.directives.hook.is_some() {
        Err(BadDependency::Hook(target.key.clone()))
    } else if target.directives.wave() > dependent.directives.wave() {
        Err(BadDependency::LaterWave(target.key.clone()))
    } else {
        Ok(index)
    }
}

/// The nodes of one cycle, in order. It uses no recursion, since a chain may be very long.
fn find_cycle(edges: &[Vec<usize>]) -> Option<Vec<usize>> {
    let mut is_done = vec![false; edges.len()];
    let mut is_on_path = vec![false; edges.len()];
    for start in 0..edges.len() {
        let mut path = vec![(start, edges[start].iter())];
        while let Some((node, targets)) = path.last_mut() {
            is_on_path[*node] = true;
            match targets.find(|target| !is_done[**target]) {
                Some(&target) if is_on_path[target] => {
                    let nodes = path.iter().map(|(node, _)| *node);
                    return Some(nodes.skip_while(|node| *node != target).collect());
                }
                Some(&target) => path.push((target, edges[target].iter())),
                None => {
                    is_done[*node] = true;
                    path.pop();
                }
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_that_returns_to_itself_is_a_cycle() {
        for (edges, expected) in [
            (vec![vec![1, 2], vec![2], vec![]], None),
            (vec![vec![0]], Some(vec![0])),
            (vec![vec![1], vec![2], vec![3, 1], vec![]], Some(vec![1, 2])),
        ] {
            assert_eq!(find_cycle(&edges), expected);
        }
    }
}
