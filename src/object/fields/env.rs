//! Repeated names in a container's `env`. The kubelet lets the last one win, but server-side apply
//! refuses the list.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use serde_json::Value;

use crate::object::Digest;

/// A name that one container sets more than once.
#[derive(Debug, PartialEq, Eq)]
pub struct Repeat {
    /// The list, such as `spec.containers[0].env`.
    pub field: String,
    pub name: String,
    /// False if the list was left as it is, because a `$(NAME)` or an optional reference needs an earlier entry.
    pub is_dropped: bool,
}

/// Leaves one entry of each name in the containers of the pod spec at this JSON pointer.
pub fn drop_overridden(manifest: &mut Value, pod_spec: &str) -> Vec<Repeat> {
    let mut repeats = Vec::new();
    let Some(spec) = manifest.pointer_mut(pod_spec) else {
        return repeats;
    };
    for list in ["initContainers", "containers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut);
        for (index, container) in containers.into_iter().flatten().enumerate() {
            let Some(Value::Array(env)) = container.get_mut("env") else {
                continue;
            };
            let names = repeated_names(env);
            if names.is_empty() {
                continue;
            }
            let shorter = without_overridden(env);
            let spec_field = pod_spec[1..].replace('/', ".");
            repeats.extend(names.into_iter().map(|name| Repeat {
                field: format!("{spec_field}.{list}[{index}].env"),
                name,
                is_dropped: shorter.is_some(),
            }));
            if let Some(shorter) = shorter {
                *env = shorter;
            }
        }
    }
    repeats
}

fn name(entry: &Value) -> Option<&str> {
    entry["name"].as_str()
}

fn repeated_names(env: &[Value]) -> BTreeSet<String> {
    let repeated = env.iter().filter_map(name).duplicates();
    repeated.map(Into::into).collect()
}

/// The list with each name once, if one exists that gives the container the same environment.
fn without_overridden(env: &[Value]) -> Option<Vec<Value>> {
    let mut spans: HashMap<&str, (usize, usize)> = HashMap::new();
    for (index, entry) in env.iter().enumerate() {
        if let Some(name) = name(entry) {
            spans.entry(name).or_insert((index, index)).1 = index;
        }
    }
    // Where the first and last entries are equal, keeping the first serves the references between them.
    let candidate = |prefers_first: bool| {
        let is_kept = |index: usize| {
            name(&env[index]).is_none_or(|name| {
                let (first, last) = spans[name];
                let keeps_first = prefers_first && env[first] == env[last];
                index == if keeps_first { first } else { last }
            })
        };
        let kept = (0..env.len()).filter(|index| is_kept(*index));
        Vec::from_iter(kept.map(|index| env[index].clone()))
    };
    let wanted = environment(env);
    [false, true]
        .into_iter()
        .map(candidate)
        .find(|shorter| environment(shorter) == wanted)
}

/// A digest of the value that each name ends up with. A `$(NAME)` sees only the entries above it.
/// Values are not expanded, since a few lines of references can make them huge.
fn environment(env: &[Value]) -> HashMap<&str, Digest> {
    let mut values: HashMap<&str, Digest> = HashMap::new();
    for entry in env {
        let mut inputs = Digest::of(entry).as_bytes().to_vec();
        for reference in references(entry["value"].as_str().unwrap_or_default()) {
            inputs.extend(values.get(reference).map_or(&[0; 32], Digest::as_bytes));
        }
        // The kubelet skips an optional reference to a missing key, and the earlier value stays.
        let mut sources = entry["valueFrom"].as_object().into_iter().flatten();
        if sources.any(|(_, source)| source["optional"] == true) {
            let earlier = name(entry).and_then(|name| values.get(name));
            let earlier = earlier.filter(|it| **it != Digest::of_bytes(&inputs));
            inputs.extend(earlier.into_iter().flat_map(Digest::as_bytes));
        }
        values.extend(name(entry).map(|name| (name, Digest::of_bytes(inputs))));
    }
    values
}

/// The names in each `$(NAME)`. `$$` stands for a dollar sign.
fn references(mut text: &str) -> Vec<&str> {
    let mut names = Vec::new();
    while let Some((_, after)) = text.split_once('$') {
        text = match after.strip_prefix('(').map(|rest| rest.split_once(')')) {
            Some(Some((name, rest))) => {
                names.push(name);
                rest
            }
            Some(None) => break,
            None => after.strip_prefix('$').unwrap_or(after),
        };
    }
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn env(text: &str) -> Vec<Value> {
        let entries = text.split(' ').filter_map(|entry| entry.split_once('='));
        Vec::from_iter(entries.map(|(name, value)| json!({"name": name, "value": value})))
    }

    #[test]
    fn the_last_entry_wins_unless_a_reference_would_change() {
        for (written, expected) in [
            ("A=1 B=2 A=3", Some("B=2 A=3")),
            ("A=1 A=2 A=3 B=$(A)", Some("A=3 B=$(A)")),
            ("B=$(A) A=1 A=2", Some("B=$(A) A=2")),
            ("A=1 B=2 A=$(B)", Some("B=2 A=$(B)")),
            ("A=1 B=$$(A)$(A A=2", Some("B=$$(A)$(A A=2")),
            ("A=1 B=$(A) B=3 A=2", Some("B=3 A=2")),
            ("A=1 B=$(A) A=1", Some("A=1 B=$(A)")),
            ("A=1 B=$(A) A=2", None),
            ("A=1 B=$$$(A) A=2", None),
            ("A=1 A=$(A):2", None),
            ("C=1 A=$(C) B=$(A) C=2 A=$(C)", None),
        ] {
            assert_eq!(
                without_overridden(&env(written)),
                expected.map(env),
                "{written}"
            );
        }
    }
}
