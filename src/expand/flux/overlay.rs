//! What Flux writes into a kustomization, and the one that it makes for a folder without any.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::artifact::{Artifact, Entry, Folder};
use crate::bundle::{Form, Problems, SETTINGS_NAME, is_settings};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    patch: String,
    target: Option<Selector>,
}

/// Of the older API versions.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct JsonPatch {
    patch: Vec<Value>,
    target: Selector,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    pub namespace: String,
    pub label_selector: String,
    pub annotation_selector: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Image {
    name: String,
    new_name: String,
    new_tag: String,
    digest: String,
}

/// A post-renderer, and the same fields of a Kustomization.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Patches {
    pub patches: Vec<Patch>,
    pub patches_strategic_merge: Vec<Value>,
    pub patches_json6902: Vec<JsonPatch>,
    pub images: Vec<Image>,
}

impl Patches {
    /// Appends the patches and images after the kustomization's own.
    pub fn add_to(&self, kustomization: &mut Value) {
        append(
            kustomization,
            "patches",
            self.patches.iter().map(|it| json!(it)),
        );
        let as_text = self
            .patches_strategic_merge
            .iter()
            .map(|it| it.to_string().into());
        append(kustomization, "patchesStrategicMerge", as_text);
        let as_text =
            |it: &JsonPatch| json!({"patch": json!(it.patch).to_string(), "target": it.target});
        append(
            kustomization,
            "patchesJson6902",
            self.patches_json6902.iter().map(as_text),
        );
        for image in &self.images {
            let mut own = kustomization["images"].as_array_mut().into_iter().flatten();
            let Some(own) = own.find(|it| it["name"] == *image.name) else {
                append(kustomization, "images", [json!(image)]);
                continue;
            };
            if !image.new_name.is_empty() {
                own["newName"] = json!(image.new_name);
            }
            if !image.new_tag.is_empty() || !image.digest.is_empty() {
                (own["newTag"], own["digest"]) = (json!(image.new_tag), json!(image.digest));
            }
        }
    }
}

/// A field that is no list stays, for kustomize to report.
fn append(kustomization: &mut Value, field: &str, items: impl IntoIterator<Item = Value>) {
    for item in items {
        match &mut kustomization[field] {
            Value::Array(own) => own.push(item),
            absent @ Value::Null => *absent = json!([item]),
            _ => {}
        }
    }
}

#[derive(Debug, Default)]
pub struct Overlay {
    pub namespace: Option<String>,
    pub name_prefix: Option<String>,
    pub name_suffix: Option<String>,
    pub patches: Patches,
    pub components: Vec<String>,
    pub build_metadata: Vec<String>,
}

impl Overlay {
    /// `components` is `self.components` without those that `ignoreMissingComponents` drops.
    pub fn add_to(&self, kustomization: &mut Value, components: &[&String]) {
        for (field, value) in [
            ("namespace", &self.namespace),
            ("namePrefix", &self.name_prefix),
            ("nameSuffix", &self.name_suffix),
        ] {
            if let Some(value) = value {
                kustomization[field] = json!(value);
            }
        }
        self.patches.add_to(kustomization);
        append(
            kustomization,
            "components",
            components.iter().map(|it| json!(it)),
        );
        if !self.build_metadata.is_empty() {
            kustomization["buildMetadata"] = json!(self.build_metadata);
        }
    }
}

pub fn has_kustomization(folder: &Folder) -> Result<bool, Problems> {
    for name in Form::KUSTOMIZATION_NAMES {
        if folder.has_file(name)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The `resources` of a folder that has no kustomization. They are paths from `start`.
pub fn resources(
    artifact: &Artifact,
    folder: &Folder,
    start: &Path,
) -> Result<Vec<String>, Problems> {
    let written = |path: &Path| format!("./{}", path.strip_prefix(start).unwrap_or(path).display());
    let mut found = Vec::new();
    for entry in folder.entries()? {
        match entry {
            Entry::Folder(inner) if has_kustomization(&inner)? => found.push(written(&inner.path)),
            Entry::Folder(inner) => found.extend(resources(artifact, &inner, start)?),
            Entry::File(path)
                if path.ends_with(SETTINGS_NAME) && is_settings(&artifact.read(&path)?) => {}
            Entry::File(path) => {
                let path = written(&path);
                found.extend((path.ends_with(".yaml") || path.ends_with(".yml")).then_some(path));
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::flux::testing::yaml;

    #[test]
    fn patches_follow_the_folders_own_and_an_image_is_merged_with_its_own() {
        let mut kustomization = yaml(
            "{namespace: own, patches: [{path: own.yaml}],
              images: [{name: a, newTag: v1}, {name: b, newName: c, digest: old}]}",
        );
        let patches = yaml(
            "{patches: [{patch: text}], images: [{name: a, newName: z}, {name: b, newTag: v2}]}",
        );
        let overlay = Overlay {
            namespace: Some("target".into()),
            patches: Patches::deserialize(patches).unwrap(),
            ..Overlay::default()
        };

        overlay.add_to(&mut kustomization, &[&"../c".into()]);

        let expected = yaml(
            "{namespace: target, components: [../c], patches: [{path: own.yaml}, {patch: text, target: null}],
              images: [{name: a, newName: z, newTag: v1}, {name: b, newName: c, newTag: v2, digest: ''}]}",
        );
        assert_eq!(kustomization, expected);
    }
}
