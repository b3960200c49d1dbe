//! A Kustomization's `ignore`: fields that are set at creation, and then left alone.

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{fields::put_metadata, overlay::Selector};
use crate::{
    expand::json_pointer::to_json_path,
    object::{Object, marks, selector::has_terms},
    render::recipe::Edit,
};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct IgnoreRule {
    paths: Vec<String>,
    #[serde(default)]
    target: Selector,
}

impl IgnoreRule {
    pub fn check(&self) -> Result<(), String> {
        if !self.paths.iter().all(|it| it.starts_with('/')) {
            return Err("spec.ignore has a path that names no field; start it with a slash".into());
        }
        let probe = json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}});
        let verdict = selects(&self.target, &probe).map(drop);
        verdict.ok_or_else(|| {
            "spec.ignore has a target that is not valid; correct its patterns and selectors".into()
        })
    }

    pub fn edit(rules: &[Self]) -> Edit {
        let rules = rules.to_vec();
        Edit::of_manifests(json!(rules), move |manifest, _| {
            let chosen = rules
                .iter()
                .filter(|it| selects(&it.target, manifest) == Some(true));
            let pointers = Vec::from_iter(chosen.flat_map(|it| &it.paths).map(String::as_str));
            ignore_drift_in(manifest, &pointers);
            Ok(true)
        })
    }
}

/// Adds these JSON pointers to the manifest's `syncpod.dev/ignore` annotation.
pub fn ignore_drift_in(manifest: &mut Value, pointers: &[&str]) {
    let mark = marks::IGNORE.name();
    let own = manifest["metadata"]["annotations"][mark]
        .as_str()
        .map(|it| it.trim_end().to_owned());
    let paths = Vec::from_iter(
        own.into_iter()
            .chain(pointers.iter().map(|it| to_json_path(manifest, it))),
    );
    if !pointers.is_empty() {
        put_metadata(manifest, "annotations", mark, &paths.join("\n"));
    }
}

/// `None` if the selector is not valid.
fn selects(target: &Selector, manifest: &Value) -> Option<bool> {
    let key = Object::key_of(manifest).ok()?;
    let (kind, metadata) = (key.kind(), &manifest["metadata"]);
    let mut is_selected = has_terms(&target.label_selector, &metadata["labels"])?
        & has_terms(&target.annotation_selector, &metadata["annotations"])?;
    for (pattern, text) in [
        (&target.group, kind.group()),
        (
            &target.version,
            manifest["apiVersion"].as_str()?.rsplit('/').next()?,
        ),
        (&target.kind, kind.name()),
        (&target.name, key.name()),
        (&target.namespace, key.namespace().unwrap_or_default()),
    ] {
        is_selected &=
            pattern.is_empty() || Regex::new(&format!("^(?:{pattern})$")).ok()?.is_match(text);
    }
    Some(is_selected)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::flux::testing::yaml;

    const WEB: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {a: b}}, data: {'1': x}}";

    #[test]
    fn a_target_selects_as_in_kustomize() {
        for (target, expected) in [
            ("{}", Some(true)),
            (
                "{group: apps, version: v1, kind: 'Deployment|Job', name: w.*}",
                Some(true),
            ),
            ("{name: we}", Some(false)),
            ("{labelSelector: 'a=b,!c,a in (x, b),c!=d'}", Some(true)),
            ("{labelSelector: 'a notin (b)'}", Some(false)),
            ("{annotationSelector: a}", Some(false)),
            ("{labelSelector: 'a > 1'}", None),
            ("{name: '('}", None),
        ] {
            let selector = Selector::deserialize(yaml(target)).unwrap();
            assert_eq!(selects(&selector, &yaml(WEB)), expected, "{target}");
        }
    }

    #[test]
    fn pointers_become_paths_of_our_mark() {
        let mut manifest = yaml(WEB);
        ignore_drift_in(&mut manifest, &["/spec/a~1b/0", "/data/1"]);
        let mark = &manifest["metadata"]["annotations"]["syncpod.dev/ignore"];
        assert_eq!(mark, "$['spec']['a/b'][0]\n$['data']['1']");
        assert!(Object::new(&manifest, None).is_ok());
    }
}
