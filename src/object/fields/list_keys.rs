//! Matches the items of a list with their keys in `fieldsV1`: `k:{"name":"a"}` for a map, `v:"a"` for a scalar.

use serde_json::{Map, Value};

/// For each item of a list, the child of `node` that stands for it.
pub(in crate::object) fn pair<'a>(
    list: &[Value],
    node: &'a Map<String, Value>,
) -> Vec<Option<&'a Value>> {
    let read = |(key, child): (&String, &'a Value)| {
        let id: Value = serde_json::from_str(key.get(2..)?).ok()?;
        Some((key.starts_with("k:"), id, child))
    };
    let mut unpaired = Vec::from_iter(node.iter().filter_map(read));
    let mut pairs = vec![None; list.len()];
    // A manifest may leave a key to its default, as with a port's protocol. Exact matches go first,
    // so that such an item cannot take the place of its sibling.
    for allow_defaults in [false, true] {
        for (item, slot) in list.iter().zip(&mut pairs).filter(|it| it.1.is_none()) {
            let has = |(name, key): (&String, &Value)| {
                item.get(name).map_or(allow_defaults, |own| own == key)
            };
            let found = unpaired.iter().position(|(keyed, id, _)| match id {
                Value::Object(id) if *keyed => id.iter().all(has),
                _ => id == item,
            });
            *slot = found.map(|index| unpaired.swap_remove(index).2);
        }
    }
    pairs
}

/// The index of the item that a key of `fieldsV1` stands for.
pub(in crate::object) fn position(list: &[Value], key: &str) -> Option<usize> {
    pair(list, &Map::from_iter([(key.into(), Value::Null)]))
        .iter()
        .position(Option::is_some)
}
