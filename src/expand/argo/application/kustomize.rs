//! Puts an Application's options into a kustomization, as `kustomize edit` does.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::spec::{KustomizeOptions, Texts};
use crate::object::json::remove;

/// Puts the build environment into a text.
pub type ExpandVariables<'a> = &'a dyn Fn(&str) -> Result<String, String>;

const IMAGE_FIELDS: [&str; 3] = ["newName", "newTag", "digest"];

/// `exists` tells whether the kustomization's folder has a path.
pub fn edit(
    mut file: Value,
    options: &KustomizeOptions,
    expand: ExpandVariables,
    exists: &dyn Fn(&str) -> bool,
) -> Result<Value, String> {
    if file.is_null() {
        file = json!({});
    } else if !file.is_object() {
        return Err("its kustomization is not a map; correct it".into());
    }
    let texts = [
        ("namePrefix", &options.name_prefix),
        ("nameSuffix", &options.name_suffix),
        ("namespace", &options.namespace),
    ];
    for (field, text) in texts.into_iter().filter(|(_, it)| !it.is_empty()) {
        file[field] = json!(text);
    }
    if !options.images.is_empty() {
        let images = options.images.iter().map(|it| read_image(&expand(it)?));
        let older = std::mem::take(list(&mut file, "imageTags")?);
        remove(&mut file, "", &["imageTags"]);
        list(&mut file, "images")?.extend(older);
        set_by_name(
            list(&mut file, "images")?,
            images.collect::<Result<_, _>>()?,
        );
    }
    if !options.replicas.is_empty() {
        let replicas = options.replicas.iter().map(|it| {
            let count = it
                .count
                .as_i64()
                .or_else(|| it.count.as_str()?.parse().ok());
            Some(json!({"name": it.name, "count": count?}))
        });
        let replicas = replicas
            .collect::<Option<_>>()
            .ok_or("kustomize.replicas has a count that is no number; correct it")?;
        set_by_name(list(&mut file, "replicas")?, replicas);
    }
    if !options.common_labels.is_empty() {
        let labels = labels_of(&mut file, options)?;
        add_pairs(
            labels,
            "Labels",
            &options.common_labels,
            options.force_common_labels,
            expand,
        )?;
    }
    if !options.common_annotations.is_empty() {
        let expand = |text: &str| {
            if options.common_annotations_envsubst {
                expand(text)
            } else {
                Ok(text.into())
            }
        };
        let (added, is_forced) = (
            &options.common_annotations,
            options.force_common_annotations,
        );
        add_pairs(
            &mut file["commonAnnotations"],
            "Annotations",
            added,
            is_forced,
            &expand,
        )?;
    }
    for patch in &options.patches {
        list(&mut file, "patches")?.push(json!(patch));
    }
    for path in options
        .components
        .iter()
        .filter(|it| !options.ignore_missing_components || exists(it))
    {
        let components = list(&mut file, "components")?;
        if !components.contains(&json!(path)) {
            components.push(json!(path));
        }
    }
    Ok(file)
}

fn list<'a>(file: &'a mut Value, field: &str) -> Result<&'a mut Vec<Value>, String> {
    if file[field].is_null() {
        file[field] = json!([]);
    }
    file[field]
        .as_array_mut()
        .ok_or_else(|| format!("{field} in its kustomization is not a list; correct it"))
}

/// `[NAME=]IMAGE[:TAG][@DIGEST]`
fn read_image(text: &str) -> Result<Value, String> {
    let (name, new) = text
        .split_once('=')
        .map_or((None, text), |(name, new)| (Some(name), new));
    let (new, digest) = new.split_once('@').unwrap_or((new, ""));
    let (image, tag) = new
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((new, ""));
    if image.is_empty() || (name.is_none() && tag.is_empty() && digest.is_empty()) {
        return Err("kustomize.images has an entry that changes nothing; write IMAGE:TAG, IMAGE@DIGEST or NAME=IMAGE".into());
    }
    let mut entry = json!({"name": name.unwrap_or(image)});
    let parts = [name.map_or("", |_| image), tag, digest];
    for (field, part) in IMAGE_FIELDS
        .into_iter()
        .zip(parts)
        .filter(|(_, it)| !it.is_empty())
    {
        entry[field] = part.into();
    }
    Ok(entry)
}

/// An entry takes the place of those with its name, and keeps their value where it has `*`. All end up sorted.
fn set_by_name(entries: &mut Vec<Value>, new: Vec<Value>) {
    let name = |entry: &Value| entry["name"].as_str().unwrap_or_default().to_owned();
    let mut by_name = BTreeMap::new();
    for entry in entries.drain(..) {
        by_name.entry(name(&entry)).or_insert(entry);
    }
    for mut entry in new {
        let old = by_name.remove(&name(&entry)).unwrap_or_default();
        for field in IMAGE_FIELDS {
            match old.get(field) {
                _ if entry[field] != "*" => {}
                Some(kept) => entry[field] = kept.clone(),
                None => remove(&mut entry, "", &[field]),
            }
        }
        by_name.insert(name(&entry), entry);
    }
    entries.extend(by_name.into_values());
}

/// The map that gets the labels.
fn labels_of<'a>(file: &'a mut Value, options: &KustomizeOptions) -> Result<&'a mut Value, String> {
    let in_templates = options.label_include_templates;
    if !options.label_without_selector {
        return match in_templates {
            true => {
                Err("kustomize.labelIncludeTemplates needs labelWithoutSelector; add that".into())
            }
            false => Ok(&mut file["commonLabels"]),
        };
    }
    let entries = list(file, "labels")?;
    let fits = |it: &Value| {
        it.is_object()
            && it["includeSelectors"] != true
            && (it["includeTemplates"] == true) == in_templates
    };
    let index = entries.iter().position(fits).unwrap_or_else(|| {
        entries.push(json!({"includeTemplates": in_templates}));
        entries.len() - 1
    });
    Ok(&mut entries[index]["pairs"])
}

fn add_pairs(
    map: &mut Value,
    what: &str,
    added: &Texts,
    is_forced: bool,
    expand: ExpandVariables,
) -> Result<(), String> {
    if !map.is_null() && !map.is_object() {
        return Err(format!(
            "common{what} in its kustomization is not a map; correct it"
        ));
    }
    for (key, value) in added {
        if !is_forced && map.get(key).is_some() {
            return Err(format!(
                "kustomize.common{what} has {key}, which its kustomization has too; set forceCommon{what}"
            ));
        }
        map[key] = expand(value)?.trim_matches('"').into();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::argo::{fields, testing::yaml};

    fn edited(file: &str, options: &str) -> Result<Value, String> {
        let options = fields::read("kustomize", &yaml(options)).unwrap();
        edit(
            yaml(file),
            &options,
            &|it| Ok(it.replace("$V", "v")),
            &|it| it != "gone",
        )
    }

    #[test]
    fn options_change_the_kustomization_in_place() {
        let image = "{images: [{name: z, newName: q, newTag: '1'}]}";
        for (file, options, expected) in [
            (
                "{namePrefix: a-, namespace: n}",
                "{namePrefix: b-}",
                "{namePrefix: b-, namespace: n}",
            ),
            (
                image,
                "{images: ['z:$V', 'a=r:50/b']}",
                "{images: [{name: a, newName: 'r:50/b'}, {name: z, newTag: v}]}",
            ),
            (
                image,
                "{images: ['z=*:2@sha256:c']}",
                "{images: [{name: z, newName: q, newTag: '2', digest: 'sha256:c'}]}",
            ),
            (
                "{replicas: [{name: a, count: 1}]}",
                "{replicas: [{name: a, count: '3'}]}",
                "{replicas: [{name: a, count: 3}]}",
            ),
            (
                "{commonLabels: {a: b}}",
                "{commonLabels: {a: $V}, forceCommonLabels: true}",
                "{commonLabels: {a: v}}",
            ),
            (
                "{labels: [{includeSelectors: true}, {pairs: {a: b}}]}",
                "{commonLabels: {c: d}, labelWithoutSelector: true}",
                "{labels: [{includeSelectors: true}, {pairs: {a: b, c: d}}]}",
            ),
            (
                "{}",
                "{commonAnnotations: {a: $V}}",
                "{commonAnnotations: {a: $V}}",
            ),
            (
                "{}",
                "{commonAnnotations: {a: $V}, commonAnnotationsEnvsubst: true}",
                "{commonAnnotations: {a: v}}",
            ),
            (
                "{patches: [{path: a}]}",
                "{patches: [{path: b}]}",
                "{patches: [{path: a}, {path: b}]}",
            ),
            (
                "{components: [a]}",
                "{components: [a, gone, b], ignoreMissingComponents: true}",
                "{components: [a, b]}",
            ),
        ] {
            assert_eq!(edited(file, options), Ok(yaml(expected)), "{options}");
        }
    }

    #[test]
    fn what_kustomize_edit_refuses_is_refused() {
        for (file, options, expected) in [
            (
                "{commonLabels: {a: b}}",
                "{commonLabels: {a: c}}",
                "set forceCommonLabels",
            ),
            (
                "{}",
                "{commonLabels: {a: c}, labelIncludeTemplates: true}",
                "needs labelWithoutSelector",
            ),
            ("{}", "{images: [z]}", "kustomize.images"),
            (
                "{}",
                "{replicas: [{name: a, count: many}]}",
                "kustomize.replicas",
            ),
            ("{patches: a}", "{patches: [{path: b}]}", "is not a list"),
            ("[]", "{namePrefix: a}", "is not a map"),
        ] {
            assert!(
                edited(file, options).unwrap_err().contains(expected),
                "{options}"
            );
        }
    }
}
