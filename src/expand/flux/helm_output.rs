//! What Flux does with a chart's output: post-renderers, common metadata, hooks and the CRDs of `crds/`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    drift::ignore_drift_in,
    fields::{CommonMetadata, put_metadata},
    overlay::Patches,
};
use crate::{
    bundle::{File, Problems, read_documents},
    object::{
        Tool,
        json::{entries, remove},
        marks,
    },
    render::{
        RenderOptions, is_from_crds_folder,
        recipe::{Edit, kustomize_manifests},
    },
};

const HOOK: &str = "helm.sh/hook";

/// How hooks pass through the post-renderers.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum HookRendering {
    NoHooks,
    Combined,
    Separate,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq)]
pub enum CrdPolicy {
    Skip,
    Create,
    CreateReplace,
}

#[derive(Clone, Debug, Serialize)]
pub struct Output {
    pub post_renderers: Vec<Patches>,
    pub hook_rendering: HookRendering,
    pub common_metadata: CommonMetadata,
    pub crds: CrdPolicy,
    /// Such as `install`, for `pre-install` and `post-install`.
    pub actions_without_hooks: Vec<&'static str>,
}

impl Output {
    pub fn post_render(&self) -> Option<Edit> {
        let output = (!self.post_renderers.is_empty()).then(|| self.clone())?;
        let identity = json!([self.post_renderers, self.hook_rendering]);
        Some(Edit::of_files(identity, move |files, options| {
            output.run_post_renderers(files, options)
        }))
    }

    fn run_post_renderers(
        &self,
        files: Vec<File>,
        options: &RenderOptions,
    ) -> Result<Vec<File>, Problems> {
        let (mut done, mut templates, mut hooks) = (Vec::new(), Vec::new(), Vec::new());
        for file in files {
            let stream = match self.hook_rendering {
                _ if is_from_crds_folder(&file) => &mut done,
                HookRendering::Combined => &mut templates,
                _ if !read_documents(&file)?.iter().any(|it| events(it).is_some()) => {
                    &mut templates
                }
                HookRendering::Separate => &mut hooks,
                HookRendering::NoHooks => &mut done,
            };
            stream.push(file);
        }
        for mut stream in [templates, hooks].into_iter().filter(|it| !it.is_empty()) {
            for (index, patches) in self.post_renderers.iter().enumerate() {
                let mut kustomization = json!({});
                patches.add_to(&mut kustomization);
                let name = format!("spec.postRenderers[{index}]");
                stream = vec![kustomize_manifests(&name, &stream, kustomization, options)?];
            }
            done.extend(stream);
        }
        Ok(done)
    }

    /// The edit for metadata, hooks and CRDs. It is idempotent, since it also runs on a release that Flux has stored.
    pub fn edit(&self) -> Edit {
        let output = self.clone();
        Edit::of_manifests(json!(self), move |manifest, file| {
            Ok(output.finish(manifest, is_from_crds_folder(file)))
        })
    }

    /// Returns whether the manifest stays.
    fn finish(&self, manifest: &mut Value, is_in_crds_folder: bool) -> bool {
        if Tool::Flux
            .marks()
            .iter()
            .any(|it| manifest["metadata"]["labels"].get(it).is_some())
        {
            remove(manifest, "/metadata/labels", Tool::Flux.marks());
            if entries(&manifest["metadata"]["labels"]).next().is_none() {
                remove(manifest, "/metadata", &["labels"]);
            }
        }
        if is_in_crds_folder {
            if self.crds == CrdPolicy::Create {
                never_update(manifest);
            }
            put_metadata(manifest, "annotations", marks::PRUNE.name(), "false");
            return self.crds != CrdPolicy::Skip;
        }
        let events = events(manifest);
        if events.is_none() || self.hook_rendering != HookRendering::NoHooks {
            self.common_metadata.put_on(manifest);
        }
        let Some(mut events) = events else {
            return true;
        };
        let count = events.len();
        events.retain(|event| {
            let action = event.split_once('-').unwrap_or_default().1;
            !self.actions_without_hooks.contains(&action)
        });
        if events.len() < count {
            put_metadata(manifest, "annotations", HOOK, &events.join(","));
        }
        !events.is_empty()
    }
}

/// `None` unless it is a hook.
fn events(manifest: &Value) -> Option<Vec<String>> {
    let text = manifest["metadata"]["annotations"][HOOK].as_str()?;
    Some(text.split(',').map(|it| it.trim().to_lowercase()).collect())
}

/// Ignores drift in a CRD, for `crds: Create`. Its labels and annotations often give its version, so they are frozen
/// with its `spec`.
fn never_update(manifest: &mut Value) {
    let mut pointers = vec![String::from("/spec")];
    for map in ["labels", "annotations"] {
        let names = entries(&manifest["metadata"][map]).map(|(name, _)| name.replace('/', "~1"));
        pointers.extend(names.map(|name| format!("/metadata/{map}/{name}")));
    }
    ignore_drift_in(
        manifest,
        &Vec::from_iter(pointers.iter().map(String::as_str)),
    );
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::flux::testing::yaml;

    #[test]
    fn a_manifest_is_finished_by_what_it_is() {
        use CrdPolicy::*;
        let kept = "annotations: {syncpod.dev/prune: 'false'}";
        let frozen = r#"labels: {a/b: c}, annotations: {syncpod.dev/prune: 'false', syncpod.dev/ignore: "$['spec']\n$['metadata']['labels']['a/b']"}"#;
        for (crds, metadata, expected) in [
            (
                None,
                "labels: {helm.toolkit.fluxcd.io/name: a, b: c}",
                Some("labels: {b: c, team: a}"),
            ),
            (None, "annotations: {helm.sh/hook: pre-install}", None),
            (
                None,
                "annotations: {helm.sh/hook: 'post-install, pre-upgrade'}",
                Some("annotations: {helm.sh/hook: pre-upgrade}"),
            ),
            (Some(Skip), "", None),
            (Some(Create), "labels: {a/b: c}", Some(frozen)),
            (
                Some(CreateReplace),
                "labels: {helm.toolkit.fluxcd.io/name: a}",
                Some(kept),
            ),
        ] {
            let output = Output {
                post_renderers: Vec::new(),
                hook_rendering: HookRendering::NoHooks,
                common_metadata: CommonMetadata::deserialize(yaml("labels: {team: a}")).unwrap(),
                crds: crds.unwrap_or(Create),
                actions_without_hooks: vec!["install"],
            };
            let with = |metadata: &str| yaml(&format!("metadata: {{{metadata}}}"));
            let mut manifest = with(metadata);
            let stays = output.finish(&mut manifest, crds.is_some());
            assert_eq!(stays.then_some(manifest), expected.map(with), "{metadata}");
        }
    }
}
