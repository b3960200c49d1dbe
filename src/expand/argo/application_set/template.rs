//! Puts parameters into every key and text of a value, in either of Argo CD's syntaxes.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use regex::{Captures, Regex};
use serde_json::Value;

use super::{go_template, parameters::Parameters};

static TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)\{\{(.*?)\}\}").expect("it is valid"));
static FIELDS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(?:\.[A-Za-z_]\w*)+$").expect("it is valid"));

#[derive(Clone, Copy)]
pub struct Templates {
    /// Otherwise they are fasttemplate's, whose parameters are flat.
    pub are_go: bool,
    pub missing_key_fails: bool,
    pub timeout: Duration,
}

impl Templates {
    /// A copy for each set of parameters. It takes at most one run of Helm.
    pub fn render(
        &self,
        template: &Value,
        parameters: &[Parameters],
    ) -> Result<Vec<Value>, String> {
        // Argo CD leaves a template as it is if there is no parameter at all.
        let filled = Vec::from_iter(parameters.iter().filter(|it| !it.is_empty()));
        let mut by_helm = BTreeMap::new();
        map_texts(template, &mut |text| {
            if filled.iter().any(|it| self.substitute(text, it).is_none()) {
                let index = by_helm.len();
                by_helm.entry(text.to_owned()).or_insert(index);
            }
            String::new()
        });
        let mut texts = Vec::from_iter(by_helm.keys().map(String::as_str));
        texts.sort_by_key(|it| by_helm[*it]);
        let mut rendered = match texts.is_empty() {
            true => Vec::new().into_iter(),
            false => {
                go_template::run(&texts, &filled, self.missing_key_fails, self.timeout)?.into_iter()
            }
        };
        let copies = parameters.iter().map(|parameters| {
            if parameters.is_empty() {
                return template.clone();
            }
            let own = rendered.next().unwrap_or_default();
            map_texts(template, &mut |text| match by_helm.get(text) {
                Some(index) => own[*index].clone(),
                None => self.substitute(text, parameters).unwrap_or_default(),
            })
        });
        Ok(copies.collect())
    }

    /// Substitutes without Helm. `None` for a Go template that has more than plain fields with text values.
    pub fn substitute(&self, text: &str, parameters: &Parameters) -> Option<String> {
        let mut tags = 0;
        let replaced = TAG.replace_all(text, |found: &Captures| {
            let name = found[1].trim();
            let value = match self.are_go {
                false => parameters.get(name),
                true if FIELDS.is_match(name) => {
                    let mut keys = name.split('.').skip(1);
                    let first = keys.next().and_then(|it| parameters.get(it));
                    keys.fold(first, |value, key| value?.get(key))
                }
                true => None,
            };
            let value = value.and_then(Value::as_str);
            tags += usize::from(value.is_some());
            value.unwrap_or(&found[0]).to_owned()
        });
        (!self.are_go || tags == text.matches("{{").count()).then(|| replaced.into())
    }
}

/// As under Argo CD, a key whose value is null is dropped.
fn map_texts(value: &Value, replace: &mut dyn FnMut(&str) -> String) -> Value {
    match value {
        Value::String(text) => replace(text).into(),
        Value::Array(items) => items.iter().map(|it| map_texts(it, replace)).collect(),
        Value::Object(map) => {
            let entries = map.iter().filter(|(_, it)| !it.is_null());
            entries
                .map(|(key, it)| (replace(key), map_texts(it, replace)))
                .collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::argo::testing::yaml;

    #[test]
    fn plain_tags_need_no_program() {
        let parameters = yaml("{a: x, b.c: z, b: {c: w}, n: 1, again: '{{a}}'}");
        for (are_go, text, expected) in [
            (false, "{{a}}-{{ b.c }}", Some("x-z")),
            (
                false,
                "{{ other }}{{n}}{{again}}",
                Some("{{ other }}{{n}}{{a}}"),
            ),
            (true, "{{.a}}-{{ .b.c }}", Some("x-w")),
            (true, "{{ .other }}", None),
            (true, "{{ .n }}", None),
            (true, "{{- .a }}", None),
            (true, "{{ .a }} {{", None),
        ] {
            let templates = Templates {
                are_go,
                missing_key_fails: false,
                timeout: Duration::ZERO,
            };
            let found = templates.substitute(text, parameters.as_object().unwrap());
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }
}
