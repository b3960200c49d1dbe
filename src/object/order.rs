//! An object's place in a release: its wave, and what it depends on.

use serde_json::Value;

use super::{Key, Kind, marks};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// `None` stands for wave 0.
    pub wave: Option<i32>,
    pub depends_on: Vec<Key>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidOrder {
    #[error("its wave is {0:?}; write a whole number in quotes, such as \"1\" or \"-5\"")]
    Wave(String),
    #[error(
        "syncpod.dev/depends-on has {0:?}, which is no key; write Kind.group/namespace/name, such as Deployment.apps/shop/db"
    )]
    Key(String),
    #[error(
        "config.kubernetes.io/depends-on has {0:?}; write GROUP/namespaces/NAMESPACE/KIND/NAME or GROUP/KIND/NAME"
    )]
    Reference(String),
}

impl Order {
    /// `None` if the object has none of the keys.
    pub fn read(metadata: &Value) -> Result<Option<Self>, InvalidOrder> {
        let list = |setting: marks::Setting| {
            let items = setting
                .find(metadata)
                .unwrap_or_default()
                .split([',', '\n']);
            items.map(str::trim).filter(|item| !item.is_empty())
        };
        let keys = list(marks::DEPENDS_ON)
            .map(|text| Key::parse(text).ok_or_else(|| InvalidOrder::Key(text.into())));
        let references = list(marks::KPT_DEPENDS_ON).map(parse_reference);
        let order = Self {
            wave: read_wave(metadata)?,
            depends_on: keys.chain(references).collect::<Result<_, _>>()?,
        };
        Ok((order != Self::default()).then_some(order))
    }
}

pub fn read_wave(metadata: &Value) -> Result<Option<i32>, InvalidOrder> {
    let parse = |text: &str| text.trim().parse().or(Err(InvalidOrder::Wave(text.into())));
    marks::WAVE.find(metadata).map(parse).transpose()
}

fn parse_reference(text: &str) -> Result<Key, InvalidOrder> {
    let invalid = || InvalidOrder::Reference(text.into());
    let (group, namespace, kind, name) = match text.split('/').collect::<Vec<_>>()[..] {
        [group, kind, name] => (group, None, kind, name),
        [group, "namespaces", namespace, kind, name] => (group, Some(namespace), kind, name),
        _ => return Err(invalid()),
    };
    Key::parse(Key::new(&Kind::new(group, kind), namespace, name).as_str()).ok_or_else(invalid)
}

/// The keys that a dependency of `dependent` may stand for, the best first. Either the reference or
/// the manifest that it means may leave the Namespace out.
pub fn candidates(reference: &Key, dependent: &Key) -> [Key; 2] {
    match reference.namespace() {
        Some(_) => [reference.clone(), reference.in_namespace(None)],
        None => [
            reference.in_namespace(dependent.namespace()),
            reference.clone(),
        ],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn our_keys_and_those_of_other_tools_are_read() {
        let kpt = "config.kubernetes.io/depends-on";
        for (name, value, expected) in [
            ("syncpod.dev/wave", " -2", Some((Some(-2), ""))),
            ("argocd.argoproj.io/sync-wave", "+3", Some((Some(3), ""))),
            ("syncpod.dev/wave", "1.5", None),
            ("syncpod.dev/wave", "", None),
            (
                "syncpod.dev/depends-on",
                "Secret/a/b,\n Namespace/a\n",
                Some((None, "Secret/a/b Namespace/a")),
            ),
            ("syncpod.dev/depends-on", "db", None),
            (
                kpt,
                "apps/namespaces/a/Deployment/b, /Namespace/a",
                Some((None, "Deployment.apps/a/b Namespace/a")),
            ),
            (kpt, "apps/a/Deployment/b", None),
            (kpt, "//", None),
        ] {
            let order = Order::read(&json!({"annotations": {name: value}}))
                .ok()
                .flatten();
            let keys =
                |order: &Order| Vec::from_iter(order.depends_on.iter().map(Key::as_str)).join(" ");
            let expected = expected.map(|(wave, keys)| (wave, keys.to_owned()));
            assert_eq!(
                order.map(|order| (order.wave, keys(&order))),
                expected,
                "{value}"
            );
        }
    }
}
