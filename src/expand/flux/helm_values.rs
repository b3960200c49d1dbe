//! The values of a HelmRelease.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{context::Context, fields::DataKind};
use crate::{
    bundle::{File, read_documents},
    expand::strvals,
    object::{
        json::{entries, merge_values},
        secret::{DecryptedFields, KnownSecrets},
    },
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ValuesReference {
    kind: DataKind,
    name: String,
    values_key: Option<String>,
    #[serde(default)]
    target_path: String,
    #[serde(default)]
    literal: bool,
    #[serde(default)]
    optional: bool,
}

#[derive(Debug)]
pub struct Values {
    pub merged: Value,
    /// What `targetPath` has given.
    pub typed: Value,
    inline: Value,
    /// Each is what one Secret has given.
    of_secrets: Vec<Value>,
}

impl Values {
    pub fn read(
        context: &Context,
        references: &[ValuesReference],
        inline: Value,
        warnings: &mut Vec<String>,
    ) -> Result<Self, String> {
        let mut values = Self {
            merged: json!({}),
            typed: json!({}),
            inline,
            of_secrets: Vec::new(),
        };
        for (index, reference) in references.iter().enumerate() {
            let ValuesReference {
                kind,
                name,
                optional,
                ..
            } = reference;
            let key = reference.values_key.as_deref().unwrap_or("values.yaml");
            let outcome = match context
                .data(*kind, context.namespace(), name)
                .map(|mut it| it.remove(key))
            {
                Some(Some(text)) => values
                    .add(reference, &text)
                    .map_err(|why| format!("cannot be used: {why}")),
                Some(None) if *optional => Ok(()),
                Some(None) => Err(format!("has no key {key}; check valuesKey")),
                None if *optional => {
                    warnings.extend(context.absence_warning(*kind, name));
                    Ok(())
                }
                None => Err(context.absence().into()),
            };
            if !context.only_lists() {
                outcome
                    .map_err(|why| format!("spec.valuesFrom[{index}]: the {kind} {name} {why}"))?;
            }
        }
        merge_values(&mut values.merged, values.inline.clone());
        Ok(values)
    }

    fn add(&mut self, reference: &ValuesReference, text: &str) -> Result<(), &'static str> {
        let mut own = json!({});
        if reference.target_path.is_empty() {
            const NO_MAP: &str = "its text is not a YAML map; correct it, or give targetPath";
            let documents = read_documents(&File::new("", text.into())).map_err(|_| NO_MAP)?;
            for document in documents {
                merge_values(
                    &mut own,
                    Some(document).filter(Value::is_object).ok_or(NO_MAP)?,
                );
            }
            merge_values(&mut self.merged, own.clone());
        } else {
            let mut path = json!({});
            strvals::set_literal(&mut path, &reference.target_path, "")?;
            if reaches_inline(&path, &self.merged, &self.inline) {
                reference.set(&mut self.inline, text)?;
            }
            merge_values(&mut self.merged, self.inline.clone());
            reference.set(&mut self.merged, text)?;
            reference.set(&mut own, text)?;
            reference.set(&mut self.typed, text)?;
        }
        self.of_secrets
            .extend((reference.kind == DataKind::Secret).then_some(own));
        Ok(())
    }

    pub fn add_secret_values_to(&self, secrets: &mut KnownSecrets) {
        let mut all = DecryptedFields::default();
        all.insert(Vec::new());
        self.of_secrets
            .iter()
            .for_each(|it| secrets.learn_values(it, &all));
    }
}

impl ValuesReference {
    fn set(&self, values: &mut Value, text: &str) -> Result<(), &'static str> {
        if self.literal {
            return strvals::set_literal(values, &self.target_path, text);
        }
        let quotes = ['"', '\''];
        let is_quoted = quotes
            .iter()
            .any(|it| text.starts_with(*it) && text.ends_with(*it));
        let text = if is_quoted {
            text.trim_matches(quotes)
        } else {
            text
        };
        strvals::set(values, &format!("{}={text}", self.target_path), is_quoted)
    }
}

/// Flux merges `spec.values` last. A `targetPath` wins over them only where Flux writes it into a map or list of
/// theirs, which happens unless an earlier reference has given a map in the same place.
fn reaches_inline(path: &Value, earlier: &Value, inline: &Value) -> bool {
    entries(path).any(|(key, rest)| match (rest, &inline[key]) {
        (Value::Array(_), Value::Array(_)) => true,
        (Value::Object(_), inner @ Value::Object(_)) => {
            !earlier[key].is_object() || reaches_inline(rest, &earlier[key], inner)
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::flux::testing::{Repository, yaml};

    const OBJECTS: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: a, namespace: apps}
data: {values.yaml: "m: {x: a, y: a}", other: "m: {y: b}", number: "7", quoted: "'7'", commas: "hush,hush"}"#;

    fn merged(references: &[&str], inline: &str) -> Result<Value, String> {
        let reference = |it: &&str| {
            ValuesReference::deserialize(yaml(&format!("{{kind: ConfigMap, {it}}}"))).unwrap()
        };
        let references = Vec::from_iter(references.iter().map(reference));
        let values = Repository::of(OBJECTS)
            .with_context(|it| Values::read(it, &references, yaml(inline), &mut Vec::new()));
        values.map(|it| it.merged)
    }

    #[test]
    fn values_are_merged_in_the_order_of_flux() {
        let number = "name: a, valuesKey: number, targetPath: m.x";
        for (references, inline, expected) in [
            (
                &["name: a", "name: a, valuesKey: other"][..],
                "{}",
                "m: {x: a, y: b}",
            ),
            (&["name: a"], "m: {x: null}", "m: {x: null, y: a}"),
            (&[number], "m: {x: own, z: own}", "m: {x: 7, z: own}"),
            (&["name: a", number], "m: {x: own}", "m: {x: own, y: a}"),
            (
                &["name: a, valuesKey: quoted, targetPath: 'l[1]'"],
                "l: [a, b]",
                "l: [a, '7']",
            ),
            (
                &["name: a, valuesKey: commas, targetPath: t, literal: true"],
                "{}",
                "t: hush,hush",
            ),
            (
                &[
                    "name: b, optional: true",
                    "name: a, valuesKey: none, optional: true",
                ],
                "{}",
                "{}",
            ),
        ] {
            assert_eq!(
                merged(references, inline),
                Ok(yaml(expected)),
                "{references:?}"
            );
        }
    }

    #[test]
    fn a_reference_that_gives_no_values_is_named() {
        for (reference, expected) in [
            (
                "name: b",
                "spec.valuesFrom[0]: the ConfigMap b is not in the repository",
            ),
            ("name: a, valuesKey: none", "has no key none"),
            ("name: a, valuesKey: commas", "is not a YAML map"),
            (
                "name: a, valuesKey: commas, targetPath: t",
                "a key has no value",
            ),
        ] {
            let refusal = merged(&[reference], "{}").unwrap_err();
            assert!(
                refusal.contains(expected) && !refusal.contains("hush"),
                "{refusal}"
            );
        }
    }
}
