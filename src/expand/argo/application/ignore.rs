//! Turns `ignoreDifferences` into the JSONPaths of `syncpod.dev/ignore`.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::spec::IgnoredDifference;
use crate::{
    expand::{
        argo::{
            fields::unsupported,
            pattern::{Pattern, Syntax},
        },
        json_pointer::to_json_path,
    },
    object::{Key, marks::IGNORE},
};

/// One step of a path in jq: a key, an index, all items, or all items with a field of some value.
static JQ_STEP: LazyLock<Regex> = LazyLock::new(|| {
    let steps = [
        r"\.(?<word>[A-Za-z_]\w*)",
        r#"\.?\["(?<bracketed>[^"'\\]*)"\]"#,
        r#"\."(?<quoted>[^"'\\]*)""#,
        r"\.?\[(?<index>\d+)\]",
        r#"\.?\[\]\??\s*\|\s*select\(\s*(?<field>(?:\.[A-Za-z_]\w*)+)\s*==\s*"(?<value>[^"'\\]*)"\s*\)"#,
        r"\.?\[\]",
    ];
    Regex::new(&format!(r"^(?:{})\??\s*(?:\|\s*)?", steps.join("|"))).expect("it is valid")
});

pub struct IgnoreDifferencesRule {
    group: Pattern,
    kind: Pattern,
    namespace: String,
    name: String,
    pointers: Vec<String>,
    paths: Vec<String>,
}

impl IgnoreDifferencesRule {
    pub fn new(index: usize, written: &IgnoredDifference) -> Result<Self, String> {
        let field = format!("spec.ignoreDifferences[{index}]");
        if !written.managed_fields_managers.is_empty() {
            return Err(format!(
                "{field}.managedFieldsManagers is not supported; name the fields in jsonPointers"
            ));
        }
        let pointers = written.json_pointers.iter().map(|it| {
            let is_valid = it.starts_with('/') && !it.contains(['\'', '\\', '\n']);
            is_valid.then(|| it.clone())
        });
        let paths = written.jq_path_expressions.iter().map(|it| from_jq(it));
        Ok(Self {
            group: Pattern::new(&format!("{field}.group"), &written.group, Syntax::Text)?,
            kind: Pattern::new(&format!("{field}.kind"), &written.kind, Syntax::Text)?,
            namespace: written.namespace.clone(),
            name: written.name.clone(),
            pointers: pointers.collect::<Option<_>>().ok_or_else(|| unsupported(&format!("an entry of {field}.jsonPointers without a first slash, or with a quote,")))?,
            paths: paths.collect::<Option<_>>().ok_or_else(|| {
                format!("{field}.jqPathExpressions has more than keys, [] and select(.KEY == \"TEXT\"), which is not supported; use jsonPointers")
            })?,
        })
    }

    fn is_for(&self, key: &Key) -> bool {
        let kind = key.kind();
        self.group.matches(kind.group())
            && self.kind.matches(kind.name())
            && (self.name.is_empty() || self.name == key.name())
            && (self.namespace.is_empty() || Some(&*self.namespace) == key.namespace())
    }
}

/// Adds the paths of all rules that match this object to its `syncpod.dev/ignore` annotation.
pub fn mark(rules: &[IgnoreDifferencesRule], key: &Key, manifest: &mut Value) {
    let mut paths = Vec::new();
    for rule in rules.iter().filter(|it| it.is_for(key)) {
        paths.extend(rule.pointers.iter().map(|it| to_json_path(manifest, it)));
        paths.extend(rule.paths.iter().cloned());
    }
    // A status is never applied, and `stringData` is applied as `data`.
    paths.retain(|it| !it.starts_with("$['status']"));
    let paths = paths
        .iter()
        .map(|it| it.replace("$['stringData']", "$['data']"));
    let annotations = &manifest["metadata"]["annotations"];
    if paths.len() > 0 && (annotations.is_null() || annotations.is_object()) {
        let own = IGNORE
            .find(&manifest["metadata"])
            .unwrap_or_default()
            .lines();
        let all = own.map(String::from).chain(paths).unique().join("\n");
        manifest["metadata"]["annotations"][IGNORE.name()] = all.into();
    }
}

fn from_jq(expression: &str) -> Option<String> {
    let (mut path, mut rest) = ("$".to_owned(), expression.trim());
    while !rest.is_empty() {
        let step = JQ_STEP.captures(rest)?;
        let part = |name| step.name(name).map(|it| it.as_str());
        let key = part("word").or(part("bracketed")).or(part("quoted"));
        path += &match (key, part("index"), part("field").zip(part("value"))) {
            (Some(key), ..) => format!("['{key}']"),
            (_, Some(index), _) => format!("[{index}]"),
            (.., Some((field, value))) => format!("[?@{field}=='{value}']"),
            _ => "[*]".into(),
        };
        rest = &rest[step[0].len()..];
    }
    (path != "$" && !path.contains('\n')).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        expand::argo::{fields, testing::yaml},
        object::path::JsonPath,
    };

    #[test]
    fn a_rule_marks_the_objects_that_it_is_for() {
        let key = Key::parse("Deployment.apps/shop/web").unwrap();
        for (rule, expected) in [
            (
                "group: apps, jsonPointers: [/spec/replicas, /status]",
                Some("$['spec']['replicas']"),
            ),
            (
                "group: '*', namespace: shop, jsonPointers: [/spec/a~1b/0, /spec/map/0]",
                Some("$['spec']['a/b'][0]\n$['spec']['map']['0']"),
            ),
            ("jsonPointers: [/spec/replicas]", None),
            (
                "group: apps, name: other, jsonPointers: [/spec/replicas]",
                None,
            ),
            (
                "group: apps, jqPathExpressions: ['.webhooks[]?.clientConfig.caBundle']",
                Some("$['webhooks'][*]['clientConfig']['caBundle']"),
            ),
            (
                r#"group: apps, jqPathExpressions: ['.data["a.b"]', '.data."c"[1]']"#,
                Some("$['data']['a.b']\n$['data']['c'][1]"),
            ),
            (
                r#"group: apps, jqPathExpressions: ['.spec.c[] | select(.name == "x") | .image']"#,
                Some("$['spec']['c'][?@.name=='x']['image']"),
            ),
        ] {
            let written =
                fields::read("f", &yaml(&format!("{{kind: Deployment, {rule}}}"))).unwrap();
            let mut manifest = yaml("{metadata: {name: web}, spec: {map: {}}}");
            mark(
                &[IgnoreDifferencesRule::new(0, &written).unwrap()],
                &key,
                &mut manifest,
            );
            assert_eq!(IGNORE.find(&manifest["metadata"]), expected, "{rule}");
            assert!(
                expected
                    .unwrap_or_default()
                    .lines()
                    .all(|it| JsonPath::parse(it).is_ok()),
                "{rule}"
            );
        }
    }

    #[test]
    fn jq_that_is_no_plain_path_is_refused() {
        for expression in [
            "",
            ".",
            "..",
            ".a | length",
            ".a, .b",
            r#".a[] | select(.b | startswith("x"))"#,
            "del(.a)",
        ] {
            assert_eq!(from_jq(expression), None, "{expression}");
        }
    }
}
