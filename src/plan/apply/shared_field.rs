//! Decides what to send for a field of the table in `object/controller_fields`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::object::{
    Digest, Key,
    controller_fields::{Field, FieldRule, Holder},
    fields::{entries::AtomicEntry, quantity::Quantity},
    marks,
};

#[derive(Debug, PartialEq)]
pub enum Resolution {
    /// The manifest's value is sent.
    Manifest,
    /// The live value stays.
    Live,
    /// The manifest's entries are sent together with those of others.
    Merged(Value),
}

/// One field, as the manifest and the cluster have it.
pub struct SharedField<'a> {
    pub field: &'a Field,
    pub manifest: &'a Value,
    pub actual: &'a Value,
    pub holder: Holder,
    /// What the manifest had at the last apply, if that is known.
    pub last: Option<&'a DeclaredDigests>,
    /// Whether what people add with kubectl is removed.
    pub exclusive: bool,
}

impl SharedField<'_> {
    pub fn resolve(&self) -> Resolution {
        let wanted = self.field.value(self.manifest);
        let is_by_others = match self.holder {
            Holder::Us => false,
            Holder::Kubectl => !self.exclusive,
            Holder::Controller | Holder::Tool | Holder::Nobody => true,
        };
        let stays = match self.field.rule() {
            FieldRule::Computed | FieldRule::Injected => false,
            FieldRule::FillsEmpty { by_hand: true } => wanted == "" && is_by_others,
            FieldRule::FillsEmpty { by_hand: false } => {
                wanted == "" && self.holder == Holder::Controller
            }
            FieldRule::Replaces(is_placeholder) => {
                let last = self.last.and_then(|last| last.of_field(self.field));
                let is_filled = is_by_others && is_placeholder(self.manifest, wanted);
                match last {
                    _ if wanted.is_null() => false,
                    Some(last) if last != [digest(wanted)] => false,
                    Some(_) => is_filled || self.holder == Holder::Controller,
                    None => is_filled,
                }
            }
            FieldRule::Grows => {
                let sizes = Quantity::read(wanted).zip(Quantity::read(self.actual));
                self.holder != Holder::Us && sizes.is_some_and(|(wanted, actual)| actual > wanted)
            }
            FieldRule::Extends(is_usual) => return self.merge(wanted, is_usual),
        };
        match stays {
            true => Resolution::Live,
            false => Resolution::Manifest,
        }
    }

    fn merge(&self, wanted: &Value, is_usual: fn(&AtomicEntry) -> bool) -> Resolution {
        let last = self
            .last
            .map(|last| last.of_field(self.field).unwrap_or_default());
        let is_unwanted_edit = self.holder == Holder::Kubectl && self.exclusive;
        // We mark each object on which we send others' entries, so without a mark all are ours.
        let is_all_ours = self.holder == Holder::Us && last.is_none();
        if is_unwanted_edit || is_all_ours {
            return Resolution::Manifest;
        }
        let ours = AtomicEntry::all(wanted);
        let live = AtomicEntry::all(self.actual);
        let live_digests = digests(&live);
        let was_ours = |digest: &String| last.is_some_and(|last| last.contains(digest));
        let is_intact = last.is_some_and(|last| last.iter().all(|it| live_digests.contains(it)));
        // Another entry stays only if a controller added it and changed none of ours.
        let was_only_extended = is_intact && self.holder <= Holder::Controller && !self.exclusive;
        let theirs: Vec<_> = live
            .iter()
            .zip(&live_digests)
            .filter(|(entry, digest)| !was_ours(digest) && (was_only_extended || is_usual(entry)))
            .map(|(entry, _)| entry)
            .filter(|entry| !ours.iter().any(|own| own.excludes(entry)))
            .collect();

        let is_unchanged = last.is_some_and(|last| last == digests(&ours));
        let is_complete = is_intact && live.len() == ours.len() + theirs.len();
        let is_shared = !theirs.is_empty() || self.holder == Holder::Controller;
        let has_nothing_of_ours = self.holder != Holder::Us && !live_digests.iter().any(was_ours);
        if wanted.is_null() && has_nothing_of_ours {
            return Resolution::Manifest;
        }
        if is_unchanged && is_complete && is_shared {
            return Resolution::Live;
        }
        let mut merged = match (wanted, self.actual) {
            _ if theirs.is_empty() && self.holder == Holder::Us => return Resolution::Manifest,
            // Leaving the field out would not remove our entries from another manager's value.
            (Value::Null, Value::Array(_)) => json!([]),
            (Value::Null, _) => json!({}),
            _ if theirs.is_empty() => return Resolution::Manifest,
            _ => wanted.clone(),
        };
        theirs.iter().for_each(|entry| entry.add_to(&mut merged));
        Resolution::Merged(merged)
    }
}

/// Short digests of what a manifest has in the fields that controllers replace or extend. Once a controller has
/// written such a field, only these digests tell a changed manifest from the controller's edit.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DeclaredDigests(BTreeMap<String, Vec<String>>);

impl DeclaredDigests {
    pub fn of(key: &Key, manifest: &Value) -> Self {
        let mut declared = BTreeMap::new();
        for field in Field::all(key.kind_str(), manifest) {
            let value = field.value(manifest);
            let digests = match field.rule() {
                FieldRule::Extends(_) => digests(&AtomicEntry::all(value)),
                FieldRule::Replaces(_) if field.has_parent_in(manifest) => vec![digest(value)],
                _ => continue,
            };
            if !digests.is_empty() {
                declared.insert(field.to_string(), digests);
            }
        }
        Self(declared)
    }

    pub fn read(live: &Value) -> Option<Self> {
        marks::read_json(&live["metadata"], marks::DECLARED).map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn of_field(&self, field: &Field) -> Option<&[String]> {
        self.0.get(&field.to_string()).map(Vec::as_slice)
    }
}

fn digest(value: &Value) -> String {
    hex::encode(&Digest::of(value).as_bytes()[..6])
}

fn digests(entries: &[AtomicEntry]) -> Vec<String> {
    let values = entries.iter().map(AtomicEntry::to_value);
    values.map(|value| digest(&value)).collect()
}

#[cfg(test)]
mod tests {
    use super::{Resolution::*, *};
    use crate::object::{fields::controller_fields::Holder::*, secret};

    /// Resolves the first field with a value in `shape`, for the last and the present manifest.
    fn resolve(
        key: &str,
        shape: fn(Value) -> Value,
        (last, wanted, actual): (Option<Value>, Value, Value),
        holder: Holder,
    ) -> Resolution {
        let key = Key::parse(key).unwrap();
        let sample = shape(json!("x"));
        let mut fields = Field::all(key.kind_str(), &sample).into_iter();
        let field = fields.find(|field| field.value(&sample) == "x").unwrap();
        let last = last.map(|last| DeclaredDigests::of(&key, &shape(last)));
        let shared = SharedField {
            field: &field,
            manifest: &shape(wanted),
            actual: &actual,
            holder,
            last: last.as_ref(),
            exclusive: false,
        };
        shared.resolve()
    }

    #[test]
    fn entries_of_others_stay_and_the_manifests_changes_apply() {
        const HASH: &str = "rollouts-pod-template-hash";
        let map = |keys: &str| match keys {
            "" => Value::Null,
            _ => keys.split(' ').map(|key| (key, "1")).collect::<Value>(),
        };
        let map = |keys: &str| map(&keys.replace('H', HASH));
        for (last, wanted, actual, holder, expected) in [
            (Some("a"), "a", "a H", Controller, Live),
            (Some("a"), "a", "a H", Kubectl, Live),
            (Some("a"), "a", "a x", Controller, Live),
            (Some("a"), "a", "a x", Kubectl, Manifest),
            (Some("a"), "a", "a x", Tool, Manifest),
            (Some("a"), "a", "a", Controller, Live),
            (Some("a"), "a", "x", Controller, Manifest),
            (Some("a"), "a", "a x H", Kubectl, Merged(map("a H"))),
            (Some("a"), "a", "H", Controller, Merged(map("a H"))),
            (Some("a b"), "a", "a b x", Controller, Merged(map("a x"))),
            (Some("a"), "b", "a x", Us, Merged(map("b x"))),
            (Some("a H"), "a", "a H", Us, Manifest),
            (Some("a"), "", "a H", Controller, Merged(map("H"))),
            (Some("a"), "", "a", Controller, Merged(json!({}))),
            (Some(""), "", "x", Controller, Manifest),
            (None, "a", "a b H", Controller, Merged(map("a H"))),
            (None, "a", "a H", Us, Manifest),
        ] {
            let shape = |selector: Value| json!({"spec": {"selector": selector}});
            let values = (last.map(map), map(wanted), map(actual));
            let resolved = resolve("Service/a/b", shape, values, holder);
            assert_eq!(
                resolved, expected,
                "{last:?} {wanted:?} {actual:?} {holder:?}"
            );
        }
    }

    #[test]
    fn a_placeholder_gives_way_until_it_changes() {
        let certificate = secret::encode("-----BEGIN CERTIFICATE-----\n");
        for (last, wanted, holder, expected) in [
            (Some("YQ=="), "YQ==", Controller, Live),
            (Some("YQ=="), "YQ==", Kubectl, Live),
            (None, "YQ==", Controller, Live),
            (Some("YQ=="), "Yg==", Controller, Manifest),
            (Some(""), "Yg==", Controller, Manifest),
            (Some("YQ=="), "YQ==", Us, Manifest),
            (Some(&*certificate), &*certificate, Controller, Live),
            (Some(&*certificate), &*certificate, Kubectl, Manifest),
            (Some(&*certificate), &*certificate, Tool, Manifest),
            (None, &*certificate, Controller, Manifest),
        ] {
            let shape = |bundle: Value| json!({"spec": {"caBundle": bundle}});
            let values = (last.map(Value::from), wanted.into(), "Y2E=".into());
            let resolved = resolve("APIService.apiregistration.k8s.io/a", shape, values, holder);
            assert_eq!(resolved, expected, "{last:?} {wanted} {holder:?}");
        }
    }

    #[test]
    fn only_an_empty_value_is_left_to_whoever_fills_it() {
        for (key, wanted, holder, expected) in [
            ("Secret/a/b", "", Controller, Live),
            ("Secret/a/b", "", Kubectl, Live),
            ("Secret/a/b", "", Us, Manifest),
            ("Secret/a/b", "YQ==", Controller, Manifest),
            ("ConfigMap/a/b", "", Controller, Live),
            ("ConfigMap/a/b", "", Kubectl, Manifest),
            ("ConfigMap/a/b", "", Tool, Manifest),
            ("Secret/a/b", "", Tool, Live),
        ] {
            let shape = |value: Value| json!({"data": {"key": value}});
            let resolved = resolve(key, shape, (None, wanted.into(), "Yg==".into()), holder);
            assert_eq!(resolved, expected, "{key} {wanted:?} {holder:?}");
        }
    }

    #[test]
    fn only_a_size_that_others_raised_stays() {
        for (wanted, actual, holder, expected) in [
            ("900Mi", "1Gi", Kubectl, Live),
            ("1024Mi", "1Gi", Kubectl, Manifest),
            ("10Gi", "9Gi", Controller, Manifest),
            ("1Gi", "2Gi", Us, Manifest),
        ] {
            let shape = |size: Value| json!({"spec": {"capacity": {"storage": size}}});
            let values = (None, wanted.into(), actual.into());
            let resolved = resolve("PersistentVolume/a", shape, values, holder);
            assert_eq!(resolved, expected, "{wanted} {actual} {holder:?}");
        }
    }
}
