//! Generates an ApplicationSet's Applications, as the manifests of its set.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    generators::Generation,
    parameters::Parameters,
    spec::{ApplicationSetSpec, Generator, GitGenerator, GoOption},
    template::Templates,
};
use crate::{
    bundle::{File, Problems, read_documents},
    expand::argo::{
        fields::unsupported,
        marks::{FINALIZER, SYNC_OPTIONS, SYNC_WAVE},
    },
    object::{
        Digest,
        json::{entries, remove},
    },
    render::{
        RenderError,
        recipe::{Recipe, SetBuilder, SourceRef},
    },
};

pub struct ApplicationSetRecipe {
    /// `None` if its manifest names none.
    pub namespace: Option<String>,
    pub spec: ApplicationSetSpec,
    /// Those of its Git generators, by URL and revision.
    pub repositories: BTreeMap<(String, String), SourceRef>,
}

impl ApplicationSetSpec {
    pub fn templates(&self, timeout: std::time::Duration) -> Templates {
        let missing_key_fails = self.go_template_options.last() == Some(&GoOption::MissingKeyFails);
        Templates {
            are_go: self.go_template,
            missing_key_fails,
            timeout,
        }
    }
}

impl Recipe for ApplicationSetRecipe {
    fn digest(&self) -> Digest {
        Digest::of(&json!([
            self.namespace,
            self.spec,
            format!("{:?}", self.sources())
        ]))
    }

    fn sources(&self) -> Vec<SourceRef> {
        self.repositories.values().cloned().collect()
    }

    fn build(&self, builder: &mut SetBuilder) -> Result<(), RenderError> {
        let mut files = Vec::new();
        for (index, generator) in self.spec.generators.iter().enumerate() {
            let field = format!("spec.generators[{index}]");
            let open = |git: &GitGenerator| match self
                .repositories
                .get(&(git.repo_url.clone(), git.revision.clone()))
            {
                Some(source) => builder.open(source),
                None => Err(Problems::one(
                    &field,
                    "its repository is not known before it runs; write repoURL and revision out",
                )),
            };
            let generation = Generation {
                field: &field,
                templates: self.spec.templates(builder.options.timeout()),
                open: &open,
            };
            let applications = self.applications(generator, &generation)?;
            // The loader would take an empty file for a truncated one.
            files.extend((!applications.is_empty()).then(|| {
                File::new(format!("{field} (generated)"), Vec::new()).with_documents(&applications)
            }));
        }
        Ok(builder.add_manifests(files)?)
    }
}

impl ApplicationSetRecipe {
    fn applications(
        &self,
        generator: &Generator,
        generation: &Generation,
    ) -> Result<Vec<Value>, Problems> {
        let failed = |message| Problems::one(generation.field, message);
        let mut template = json!(generator.template());
        fill_empty(&mut template, &json!(self.spec.template));
        // Such a key could render as `project`, and so bypass the check by the parent Application's AppProject.
        if entries(&template["spec"]).any(|(key, _)| key.contains("{{")) {
            return Err(failed(unsupported(
                "a parameter in the name of a field of template.spec",
            )));
        }
        let parameters = generation.generate(generator, &Parameters::new())?;
        let rendered = generation
            .templates
            .render(&json!([template, self.spec.template_patch]), &parameters);
        let applications = rendered
            .map_err(failed)?
            .into_iter()
            .map(|it| self.finish(it[0].clone(), it[1].as_str()));
        applications.collect::<Result<_, _>>().map_err(failed)
    }

    fn finish(&self, mut application: Value, patch: Option<&str>) -> Result<Value, String> {
        if application["metadata"]["finalizers"] == json!([])
            && !self.spec.sync_policy.preserve_resources_on_deletion
        {
            application["metadata"]["finalizers"] = json!([FINALIZER]);
        }
        if let Some(patch) = patch {
            apply_patch(&mut application, patch)?;
        }
        application["apiVersion"] = "argoproj.io/v1alpha1".into();
        application["kind"] = "Application".into();
        application["metadata"]["namespace"] = json!(self.namespace);
        // Argo CD ignores waves and sync options on generated Applications.
        remove(
            &mut application,
            "/metadata/annotations",
            &[SYNC_WAVE, SYNC_OPTIONS],
        );
        Ok(application)
    }
}

/// A generator's template wins wherever it has a value. As in Go, `false` and an empty text or list are none.
fn fill_empty(own: &mut Value, shared: &Value) {
    let is_empty = [Value::Null, json!(""), json!(false), json!(0), json!([])].contains(own);
    match own {
        Value::Object(map) => {
            for (key, value) in entries(shared) {
                fill_empty(map.entry(key).or_insert(Value::Null), value);
            }
        }
        _ if is_empty => *own = shared.clone(),
        _ => {}
    }
}

/// A strategic merge, in which only finalizers are joined. It cannot change the project.
fn apply_patch(application: &mut Value, text: &str) -> Result<(), String> {
    let documents = read_documents(&File::new("templatePatch", text.into())).ok();
    let patch = documents.map(|it| it.into_iter().next().unwrap_or(json!({})));
    let is_map = |it: &Value| {
        it.is_object()
            && ["metadata", "spec"]
                .iter()
                .all(|key| it.get(key).is_none_or(Value::is_object))
    };
    let mut patch = patch
        .filter(is_map)
        .ok_or("spec.templatePatch does not give a map of metadata and spec; correct it")?;
    if [
        "\"$patch\":",
        "\"$retainKeys\":",
        "\"$deleteFromPrimitiveList/",
        "\"$setElementOrder/",
    ]
    .iter()
    .any(|it| patch.to_string().contains(it))
    {
        return Err("spec.templatePatch has a directive such as $patch, which is not supported; write null to remove a field".into());
    }
    remove(&mut patch, "/spec", &["project"]);
    if let Some(Value::Array(added)) = patch.pointer_mut("/metadata/finalizers") {
        added.extend(
            application["metadata"]["finalizers"]
                .as_array()
                .into_iter()
                .flatten()
                .cloned(),
        );
    }
    json_patch::merge(application, &patch);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::argo::{fields, testing::yaml};

    #[test]
    fn an_application_is_finished_as_the_controller_does() {
        let template = "template: {metadata: {name: '{{a}}', namespace: other, annotations: {'{{a}}': b, argocd.argoproj.io/sync-wave: '1'}}, spec: {project: p, source: {path: shared, repoURL: u}}}";
        for (own, more, pointer, expected) in [
            ("", "", "/metadata/namespace", "argocd"),
            ("", "", "/metadata/annotations", "{x: b}"),
            (
                "",
                "",
                "/metadata/finalizers",
                "[resources-finalizer.argocd.argoproj.io]",
            ),
            (
                "",
                "syncPolicy: {preserveResourcesOnDeletion: true}",
                "/metadata/finalizers",
                "[]",
            ),
            (
                "metadata: {finalizers: [own]}",
                "",
                "/metadata/finalizers",
                "[own]",
            ),
            (
                "spec: {project: '', source: {path: 'own-{{a}}', repoURL: ''}}",
                "",
                "/spec",
                "{project: p, source: {path: own-x, repoURL: u}}",
            ),
            (
                "",
                r#"templatePatch: 'spec: {project: q, source: {path: "{{a}}", repoURL: null}}'"#,
                "/spec",
                "{project: p, source: {path: x}}",
            ),
        ] {
            let spec = format!(
                "{{generators: [{{list: {{elements: [{{a: x}}], template: {{{own}}}}}}}], {template}, {more}}}"
            );
            let spec = fields::read("spec", &yaml(&spec)).unwrap();
            let recipe = ApplicationSetRecipe {
                namespace: Some("argocd".into()),
                spec,
                repositories: BTreeMap::new(),
            };
            let templates = recipe.spec.templates(Default::default());
            let generation = Generation {
                field: "g",
                templates,
                open: &|_| Err(Problems::default()),
            };
            let applications = recipe
                .applications(&recipe.spec.generators[0], &generation)
                .unwrap();
            assert_eq!(
                applications[0].pointer(pointer),
                Some(&yaml(expected)),
                "{own} {more}"
            );
        }
    }
}
