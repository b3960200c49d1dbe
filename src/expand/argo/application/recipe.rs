//! Renders an Application's sources, and checks its objects against its AppProject.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    directory,
    environment::Environment,
    helm::HelmSource,
    kustomize,
    output::OutputRules,
    source::{Place, Source},
    spec::{NamespaceMetadata, SourceSpec},
};
use crate::{
    bundle::{File, Form, Problems},
    expand::argo::files,
    object::{Digest, Object, marks::PRUNE},
    render::{
        RenderError,
        recipe::{ChartPlace, Edit, Recipe, ScopeOf, SetBuilder, SourceRef},
    },
    source::Root,
};

pub struct ApplicationRecipe {
    pub name: String,
    pub sources: Vec<Source>,
    pub environment: Environment,
    pub namespace_metadata: Option<NamespaceMetadata>,
    pub output: Arc<OutputRules>,
    /// All that `output` is made of.
    pub output_identity: Value,
    pub has_cluster: bool,
}

impl Recipe for ApplicationRecipe {
    fn digest(&self) -> Digest {
        let (output, namespace) = (&self.output_identity, &self.namespace_metadata);
        Digest::of(&json!([
            self.name,
            self.sources,
            self.environment,
            namespace,
            output,
            self.has_cluster
        ]))
    }

    fn sources(&self) -> Vec<SourceRef> {
        let files = self.sources.iter().filter_map(|it| match &it.place {
            Place::Files(source) => Some(source.clone()),
            Place::Chart { .. } => None,
        });
        files.collect()
    }

    fn build(&self, builder: &mut SetBuilder) -> Result<(), RenderError> {
        builder.add_manifests(Vec::from_iter(self.namespace_manifest()))?;
        let mut chart = None;
        for source in self.sources.iter().filter(|it| it.spec.gives_objects()) {
            let Some((spec, place)) = self.add(source, builder)? else {
                continue;
            };
            let helm = HelmSource {
                source,
                spec,
                place,
                sources: &self.sources,
                environment: &self.environment,
            };
            if chart.replace((helm, builder.manifests().len())).is_some() {
                return Err(source.failed("a second chart in one Application is not supported; give it an Application of its own").into());
            }
        }
        builder.edit(self.output.edit(self.output_identity.clone()));
        let Some((helm, files_before)) = chart else {
            return Ok(());
        };
        let mut request = helm.request(&self.name, builder)?;
        let later = self
            .output
            .count(&builder.manifests()[files_before..], &builder.options)?;
        if !later.is_empty() {
            let edits = request
                .post_render
                .take()
                .into_iter()
                .chain([self.output.without(later)]);
            request.post_render = edits.reduce(Edit::then);
        }
        match builder.add_chart(request) {
            // The other sources may declare sets.
            Err(RenderError::Skipped) if !builder.manifests().is_empty() => Ok(()),
            added => added,
        }
    }

    fn check(&self, objects: &[&Object], scope_of: ScopeOf) -> Result<(), Problems> {
        let (project, mut problems) = (&self.output.project, Problems::default());
        for Object { key, origin, .. } in objects
            .iter()
            .filter(|it| project.is_restricted() && it.directives.apply)
        {
            let namespaced = || {
                project.check_object(key, Some(key.namespace().unwrap_or(&self.output.namespace)))
            };
            let checked = match scope_of(&key.kind()) {
                _ if key.kind().group() == "argoproj.io"
                    && key.kind().name().starts_with("App") =>
                {
                    namespaced()
                }
                Some(true) => namespaced(),
                Some(false) => project.check_object(key, None),
                // The kind's CRD may be created later with either scope, so both have to be allowed.
                None if self.has_cluster => namespaced().and(project.check_object(key, None)),
                None => {
                    namespaced().or_else(|error| project.check_object(key, None).or(Err(error)))
                }
            };
            if let Err(error) = checked {
                problems.push(
                    origin
                        .as_ref()
                        .map_or(key.to_string(), |it| format!("{it}: {key}")),
                    error,
                );
            }
        }
        if problems.is_empty() {
            Ok(())
        } else {
            Err(problems)
        }
    }
}

impl ApplicationRecipe {
    /// Adds a source's manifests. A chart is returned instead, since it has to be added last.
    fn add(
        &self,
        source: &Source,
        builder: &mut SetBuilder,
    ) -> Result<Option<(SourceSpec, ChartPlace)>, Problems> {
        let folder = match &source.place {
            Place::Files(files) => source.open(files, builder)?,
            Place::Chart { url, name, login } => {
                let version = Some(source.spec.target_revision.clone()).filter(|it| !it.is_empty());
                let place = ChartPlace::Repository {
                    url: url.clone(),
                    name: name.clone(),
                    version,
                    login: login.clone(),
                };
                return Ok(Some((source.spec.clone(), place)));
            }
        };
        let (spec, form) = source.resolve(&folder, &self.environment.instance)?;
        match form {
            Some(Form::Chart) => return Ok(Some((spec, ChartPlace::Folder(folder)))),
            Some(Form::Kustomization) => {
                let edit = |file| {
                    self.edit_kustomization(file, &spec, &folder)
                        .map_err(|it| source.failed(it))
                };
                builder.add_kustomization(&folder, &edit)?;
            }
            None => builder.add_manifests(directory::manifests(&folder, &spec.directory)?)?,
        }
        Ok(None)
    }

    fn edit_kustomization(
        &self,
        file: Option<Value>,
        spec: &SourceSpec,
        folder: &Root,
    ) -> Result<Value, String> {
        let file = file.ok_or(
            "its folder has no kustomization; add one, or remove the options of kustomize",
        )?;
        let expand = |text: &str| self.environment.expand(spec, text);
        kustomize::edit(file, &spec.kustomize, &expand, &|path| {
            files::exists(folder, path)
        })
    }

    /// Argo CD never deletes a Namespace that it has created.
    fn namespace_manifest(&self) -> Option<File> {
        let mut metadata = json!(self.namespace_metadata.as_ref()?);
        metadata["name"] = json!(self.output.namespace);
        metadata["annotations"][PRUNE.name()] = "false".into();
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        Some(
            File::new("spec.syncPolicy.managedNamespaceMetadata", Vec::new())
                .with_documents(&[manifest]),
        )
    }
}
