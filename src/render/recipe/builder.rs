//! Collects the manifests, the chart and the edits that a recipe adds to its set.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    chart::{ChartPlace, ChartRequest},
    edit::Edit,
    source::{OpenSource, SourceRef},
};
use crate::{
    bundle::{File, Form, Input, Problems, is_needed_first, read_documents},
    object::secret::KnownSecrets,
    render::{
        RenderError, RenderOptions,
        decryption::Decryptor,
        helm::{Chart, ChartContent, ReleaseSettings},
        inputs::Inputs,
        kustomize::Kustomization,
        rendering::{Generator, Rendering},
    },
    source::Root,
};

pub struct SetBuilder<'a> {
    /// A recipe may add keys, before it adds any files.
    pub options: RenderOptions,
    /// The values to mask in output. A recipe adds the secrets that it knows before it adds any files.
    pub secrets: KnownSecrets,
    pub(super) form: Option<Form>,
    open: OpenSource<'a>,
    input: Input,
    generator: Option<Generator>,
    post_render: Option<Edit>,
    edits: Vec<Edit>,
}

impl<'a> SetBuilder<'a> {
    pub(super) fn new(
        open: OpenSource<'a>,
        input: Input,
        secrets: KnownSecrets,
        options: RenderOptions,
    ) -> Self {
        Self {
            options,
            secrets,
            open,
            input,
            form: None,
            generator: None,
            post_render: None,
            edits: Vec::new(),
        }
    }

    /// The top of one of [`super::Recipe::sources`].
    pub fn open(&self, source: &SourceRef) -> Result<Root, Problems> {
        (self.open)(source)
    }

    /// What has been added, but for the output of Helm.
    pub fn manifests(&self) -> &[File] {
        &self.input.files
    }

    pub fn warn(&mut self, warning: String) {
        self.input.warnings.push(warning);
    }

    fn decryptor(&self) -> Decryptor {
        Decryptor::new(self.options.sops.clone(), self.options.timeout())
    }

    /// A file of values, decrypted if need be. One that holds nothing gives an empty map.
    pub fn read_values(&mut self, file: File) -> Result<Value, Problems> {
        let file = self.decryptor().decrypt(file)?;
        let values = read_documents(&file)?
            .into_iter()
            .next()
            .unwrap_or(json!({}));
        self.secrets.learn_values(&values, &file.decrypted);
        match values.is_object() {
            true => Ok(values),
            false => Err(Problems::one(
                &file.name,
                "this is not a map of values; correct it",
            )),
        }
    }

    /// Plain manifests, which are decrypted if need be.
    pub fn add_manifests(&mut self, files: Vec<File>) -> Result<(), Problems> {
        let (decryptor, secrets) = (self.decryptor(), Arc::new(self.secrets.finder()));
        for file in files {
            // A suffix keeps the loader from taking the file for `sync.yaml` or a kustomization.
            let suffix = if is_needed_first(file.base_name()) {
                " (manifests)"
            } else {
                ""
            };
            self.input.files.push(File {
                secrets: Some(secrets.clone()),
                name: format!("{}{suffix}", file.name).into(),
                ..decryptor.decrypt(file)?
            });
        }
        Ok(())
    }

    /// `edit` gets the folder's own kustomization, if it has one, and returns the one to build.
    pub fn add_kustomization(
        &mut self,
        folder: &Root,
        edit: &dyn Fn(Option<Value>) -> Result<Value, Problems>,
    ) -> Result<(), Problems> {
        let (decryptor, secrets) = (self.decryptor(), self.secrets.clone());
        let built = Kustomization::read_edited(folder, edit, secrets, &self.options, &decryptor)?;
        self.form = self.form.max(Some(Form::Kustomization));
        self.input.is_rendered = true;
        self.input.has_decrypted_files |= built.has_decrypted_files();
        self.input.files.extend(built.blank_files().cloned());
        if let Some(file) = built.blank_secret_file() {
            self.input.blank_secret_file = Some(file);
        }
        match built.uses_helm() {
            true => self.set_generator(Generator::Kustomization(built)),
            false => built
                .build(&self.options)
                .map(|it| self.input.files.push(it)),
        }
    }

    pub fn add_chart(&mut self, request: ChartRequest) -> Result<(), RenderError> {
        let content = match &request.place {
            ChartPlace::Folder(root) => ChartContent::read(root)?,
            ChartPlace::Repository { .. } if self.options.only_lists => {
                return Err(RenderError::Skipped);
            }
            ChartPlace::Repository {
                url,
                name,
                version,
                login,
            } => {
                self.options.remote = self.options.remote.with_login(url, login)?;
                ChartContent::in_repository(
                    url,
                    name.as_deref(),
                    version.as_deref(),
                    &self.options,
                )?
            }
        };
        self.form = Some(Form::Chart);
        (self.input.is_rendered, self.input.is_for_chart) = (true, true);
        let release = ReleaseSettings::new(
            &request.release,
            &request.namespace,
            request.values,
            request.typed,
        )?;
        let chart = Chart::new(
            content,
            release.with_options(request.options),
            self.secrets.clone(),
        );
        self.post_render = request.post_render;
        Ok(self.set_generator(Generator::Chart(chart))?)
    }

    /// Adds an edit, which runs after the earlier ones on all manifests, also those that are added later.
    pub fn edit(&mut self, edit: Edit) {
        self.edits.push(edit);
    }

    fn set_generator(&mut self, generator: Generator) -> Result<(), Problems> {
        let name = generator.name().to_owned();
        let other = self.generator.replace(generator);
        other.map_or(Ok(()), |other| Err(other.beside(&name)))
    }

    pub(super) fn into_inputs(mut self, options: &RenderOptions) -> Result<Inputs<'_>, Problems> {
        for edit in &self.edits {
            self.input.files = edit.apply(std::mem::take(&mut self.input.files), options)?;
        }
        let Some(generator) = self.generator else {
            return Ok(Inputs::Manifests(
                self.input.into(),
                Box::new(std::iter::empty()),
            ));
        };
        let edits = self.post_render.iter().chain(&self.edits);
        let identities = Vec::from_iter(edits.map(|it| &it.identity));
        let release = match &generator {
            Generator::Chart(chart) => Some(chart.release()),
            Generator::Kustomization(_) => None,
        };
        Ok(Inputs::Unrendered(Box::new(Rendering {
            edits: json!({"recipe": identities, "chart": release.map(|it| &it.options)}),
            name: release.map(|it| it.name.clone()),
            namespace: release.map(|it| it.namespace.clone()).unwrap_or_default(),
            values: release.map(|it| it.values.clone()).unwrap_or_default(),
            input: self.input,
            post_render: self.post_render,
            later_edits: self.edits,
            generator,
            options,
        })))
    }
}
