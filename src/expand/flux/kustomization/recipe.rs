//! Builds a Kustomization's folder as Flux does.

use std::{path::PathBuf, sync::Arc};

use serde_json::{Value, json};

use crate::{
    bundle::Problems,
    expand::flux::{
        artifact::from_top,
        drift::IgnoreRule,
        fields::CommonMetadata,
        origin::Origin,
        overlay::{self, Overlay},
        post_build::Substitution,
        source::Source,
    },
    object::{Digest, Object, known_scope},
    render::{
        RenderError,
        recipe::{Edit, Recipe, ScopeOf, SetBuilder, SourceRef},
    },
};

#[derive(Debug)]
pub struct Build {
    pub origin: Origin,
    pub path: PathBuf,
    pub overlay: Overlay,
    pub ignores_missing_components: bool,
    pub age_keys: Vec<String>,
    pub substitution: Option<Substitution>,
    pub common_metadata: CommonMetadata,
    pub ignore: Vec<IgnoreRule>,
    pub warnings: Vec<String>,
}

/// For the folder of `-f`, at this path from the top of its source. It is built as a Kustomization with only that path is.
pub fn root_recipe(path: &str) -> Arc<dyn Recipe> {
    Arc::new(Build::plain(
        Origin::Source(Source::own().into()),
        from_top(path),
    ))
}

impl Build {
    pub fn plain(origin: Origin, path: PathBuf) -> Self {
        Self {
            origin,
            path,
            overlay: Overlay::default(),
            ignores_missing_components: false,
            age_keys: Vec::new(),
            substitution: None,
            common_metadata: CommonMetadata::default(),
            ignore: Vec::new(),
            warnings: Vec::new(),
        }
    }

    fn add_folder(&self, builder: &mut SetBuilder) -> Result<(), Problems> {
        let artifact = self.origin.open(builder)?;
        let root = artifact.root_at(&self.path)?;
        if !root.start.is_dir() {
            return Err(Problems::one(
                root.name(),
                "it is a file; name its folder in spec.path",
            ));
        }
        let folder = artifact.folder(&self.path)?;
        let mut components = Vec::new();
        for component in &self.overlay.components {
            if !self.ignores_missing_components
                || artifact.locate(&self.path.join(component))?.is_some()
            {
                components.push(component);
            }
        }
        let resources = match overlay::has_kustomization(&folder)? {
            true => None,
            false => Some(overlay::resources(&artifact, &folder, &self.path)?),
        };
        if resources.as_ref().is_some_and(Vec::is_empty) {
            if folder.is_ignored() {
                let why = "its source leaves it out; check .sourceignore, and the source's ignore, sparseCheckout and recurseSubmodules";
                return Err(Problems::one(root.name(), why));
            } else if components.is_empty() {
                return Ok(());
            }
        }
        builder.add_kustomization(&root, &|own| {
            let mut kustomization = match (&resources, own.unwrap_or_default()) {
                (Some(resources), _) => json!({"resources": resources}),
                (None, own @ Value::Object(_)) if !own["resources"][0].is_null() => own,
                (None, mut own @ Value::Object(_)) => {
                    // Flux does this so that kustomize does not call the file empty.
                    own["buildMetadata"] = json!(["originAnnotations"]);
                    own
                }
                (None, _) => {
                    return Err(Problems::one(
                        root.name(),
                        "its kustomization is blank, or is not a map; correct it",
                    ));
                }
            };
            self.overlay.add_to(&mut kustomization, &components);
            Ok(kustomization)
        })
    }
}

impl Recipe for Build {
    fn digest(&self) -> Digest {
        Digest::of_bytes(format!("{self:?}"))
    }

    fn sources(&self) -> Vec<SourceRef> {
        self.origin.places()
    }

    fn build(&self, builder: &mut SetBuilder) -> Result<(), RenderError> {
        // Flux decrypts what kustomize has changed, so it checks no MAC, and files that it accepts may have a wrong one.
        builder.options.sops.ignore_mac = true;
        builder
            .options
            .sops
            .own_keys
            .extend(self.age_keys.iter().cloned());
        self.warnings.iter().for_each(|it| builder.warn(it.clone()));
        if let Some(substitution) = &self.substitution {
            substitution.add_secret_values_to(&mut builder.secrets);
            builder.edit(substitution.edit());
        }
        if !self.common_metadata.is_empty() {
            let metadata = self.common_metadata.clone();
            builder.edit(Edit::of_manifests(json!(metadata), move |manifest, _| {
                metadata.put_on(manifest);
                Ok(true)
            }));
        }
        if !self.ignore.is_empty() {
            builder.edit(IgnoreRule::edit(&self.ignore));
        }
        Ok(self.add_folder(builder)?)
    }

    fn check(&self, objects: &[&Object], scope_of: ScopeOf) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for Object { key, .. } in objects.iter().filter(|it| it.key.namespace().is_none()) {
            if known_scope(&key.kind()).or_else(|| scope_of(&key.kind())) == Some(true) {
                problems.push(
                    key,
                    "it has no Namespace; give it one, or set spec.targetNamespace",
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
