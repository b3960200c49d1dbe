//! What a chart may do, judged from its text. In doubt, each fact is true.

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::files::each_file;
use crate::{inventory::AskedGroups, object::path::children, render::private_copy::PrivateCopy};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChartFacts {
    pub uses_lookup: bool,
    pub reads_clock: bool,
    pub asks_for_version: bool,
    pub groups: AskedGroups,
    pub has_crds: bool,
    pub has_subcharts: bool,
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is valid")
}

static COMMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"(?s)\{\{-? ?/\*.*?\*/ ?-?\}\}"));
static LOOKUP: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?-u:\b)lookup[ \t\r\n]+["`$.(]"#));
static CLOCK: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\{\{[^}]*[ (|-](now|ago)[ )|}-]|\{\{(now|ago)"));
/// `group/v1`, or a group by itself in quotes.
static GROUP: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"([a-z][a-z0-9.-]*)/v[0-9]|"([a-z][a-z0-9-]*(?:\.[a-z0-9-]+)+)[/"]"#));

impl ChartFacts {
    /// Values count too, since a chart may render them with `tpl`.
    pub fn of(files: &PrivateCopy, values: &Value) -> Self {
        let (mut text, mut has_crds, mut has_subcharts) = (values.to_string(), false, false);
        text = text.replace("\\\"", "\"");
        each_file(files, 0, &mut |path, bytes| {
            let is_under = |name: &str| path.iter().any(|part| part == name);
            has_subcharts |= path.starts_with("charts");
            has_crds |= is_under("crds");
            let is_prose = path.extension().is_some_and(|it| it == "md") && !is_under("templates");
            if !is_prose && (!is_under("crds") || is_under("templates")) && !is_schema(path) {
                text += &String::from_utf8_lossy(bytes);
            }
        });
        let facts = Self::of_text(&text);
        Self {
            has_crds: has_crds || facts.has_crds,
            has_subcharts,
            ..facts
        }
    }

    fn of_text(text: &str) -> Self {
        let text = COMMENT.replace_all(text, "");
        let uses = text.matches("APIVersions").count();
        let mentioned = || {
            let found = GROUP
                .captures_iter(&text)
                .filter_map(|it| it.get(1).or(it.get(2)));
            BTreeSet::from_iter(found.map(|group| group.as_str().to_owned()))
        };
        Self {
            uses_lookup: LOOKUP.is_match(&text),
            reads_clock: CLOCK.is_match(&text),
            asks_for_version: text.contains("KubeVersion"),
            groups: match uses {
                0 => AskedGroups::None,
                _ if uses == text.matches("APIVersions.Has").count() => {
                    AskedGroups::These(mentioned())
                }
                _ => AskedGroups::All,
            },
            has_crds: text.contains("CustomResourceDefinition"),
            has_subcharts: false,
        }
    }

    pub fn asks_for_apis(&self) -> bool {
        self.groups != AskedGroups::None
    }
}

fn is_schema(path: &Path) -> bool {
    path.ends_with("values.schema.json")
}

/// The path of a `values.schema.json` whose references would make Helm read a file of this machine. A relative
/// reference resolves against `file:///`, unless the schema's `$id` is on the web.
pub fn schema_that_leaves_chart(files: &PrivateCopy) -> Option<String> {
    fn leaves(value: &Value, has_web_base: bool) -> bool {
        let is_web = |text: &str| {
            ["http://", "https://", "urn:"]
                .iter()
                .any(|it| text.starts_with(it))
        };
        let is_file = |key: &str| {
            let text = value[key].as_str().unwrap_or("#");
            let is_relative = !text.starts_with('#') && !is_web(text);
            is_relative && (text.contains(':') || !has_web_base)
        };
        ["$ref", "$schema", "$dynamicRef", "$recursiveRef"]
            .into_iter()
            .any(is_file)
            || (has_web_base && is_file("$id"))
            || children(value).any(|(_, child)| leaves(child, has_web_base))
    }
    let mut found = None;
    each_file(files, 0, &mut |path, bytes| {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        if is_schema(path) && !bytes.trim_ascii().is_empty() {
            let has_web_base = |it: &Value| {
                it["$id"].as_str().is_some_and(|id| id.starts_with("http")) && it["$ref"].is_null()
            };
            let schema = serde_json::from_slice::<Value>(bytes);
            if schema.map_or(true, |it| leaves(&it, has_web_base(&it))) {
                found = Some(path.display().to_string());
            }
        }
    });
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_asks_for_the_groups_that_its_text_names() {
        let these =
            |groups: &[&str]| AskedGroups::These(groups.iter().map(|it| it.to_string()).collect());
        for (text, expected) in [
            ("apiVersion: apps/v1", AskedGroups::None),
            (
                r#"{{ if .Capabilities.APIVersions.Has "a.io/v1/B" }}"#,
                these(&["a.io"]),
            ),
            (
                r#"{{ .Capabilities.APIVersions.Has (printf "%s/v%d" "b.io" 1) }}"#,
                these(&["b.io"]),
            ),
            ("{{ range .Capabilities.APIVersions }}", AskedGroups::All),
            ("{{/* APIVersions */}}", AskedGroups::None),
        ] {
            assert_eq!(ChartFacts::of_text(text).groups, expected, "{text}");
        }
    }

    #[test]
    fn calls_count_and_prose_does_not() {
        for (text, expected) in [
            (r#"{{ $a := (lookup "v1" "Secret" "" "") }}"#, (true, false)),
            ("{{ lookup $version $kind $ns $name }}", (true, false)),
            ("# a DNS lookup is made now", (false, false)),
            ("{{ now | unixEpoch }}", (false, true)),
            (r#"{{ date "2006" now }}"#, (false, true)),
            ("{{- /*\nfor now, lookup \"x\"\n*/ -}}", (false, false)),
        ] {
            let facts = ChartFacts::of_text(text);
            assert_eq!((facts.uses_lookup, facts.reads_clock), expected, "{text}");
        }
    }

    #[test]
    fn a_schema_may_not_refer_to_a_file() {
        for (schema, expected) in [
            (r##"{"items": {"$ref": "#/$defs/a"}}"##, false),
            (r#"{"$schema": "http://json-schema.org/schema#"}"#, false),
            (r#"{"$id": "https://a/b", "items": {"$ref": "c"}}"#, false),
            (r#"{"items": {"$ref": "etc/token"}}"#, true),
            (
                r#"{"$id": "https://a/b", "items": {"$ref": "FILE:///etc/token"}}"#,
                true,
            ),
        ] {
            let mut files = PrivateCopy::default();
            files
                .add("values.schema.json".into(), schema.as_bytes(), false)
                .unwrap();
            assert_eq!(
                schema_that_leaves_chart(&files).is_some(),
                expected,
                "{schema}"
            );
        }
    }
}
