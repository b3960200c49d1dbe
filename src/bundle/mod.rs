//! From the bytes of a bundle to its database: translated, checksummed objects and their hash.
//!
//! Nothing here reads a file or asks a cluster, and the result does not depend on the names,
//! order or formatting of the files.

mod check;
mod checksum;
mod ciphertext;
mod dependencies;
mod documents;
mod empty_input;
mod file;
mod foreign;
mod input;
pub mod limits;
mod live;
mod loader;
mod namespaces;
mod nested;
mod never_null;
mod problem;
mod repeated_env;
mod settings;
mod take_out;
mod targets;
mod template;
mod tidy;
mod translation;
mod yaml;

use std::{collections::BTreeSet, sync::Arc};

use itertools::chain;
use serde_json::Value;

pub use checksum::{annotation as checksum_annotation, has_checksums};
pub use ciphertext::{SOPS_MARKER, is_ciphertext, is_for_operator};
pub use documents::{read_documents, read_values};
pub use file::File;
pub use foreign::{Form, LFS_POINTER};
pub use input::Input;
pub use live::read_live;
pub use namespaces::Alias;
pub use problem::Problems;
pub use settings::{
    RenderSettings,
    expand::Expand,
    file::{FILE_NAME as SETTINGS_NAME, Settings, is_settings},
    platform::{PlatformSettings, WrittenEntry},
    spec::{ChartSpec, PlatformKey},
};
pub use template::{process::serve_templates, start::TemplateProcess, values::single_values};
pub use tidy::FOREIGN_ANNOTATIONS;
pub use yaml::{Scalar, TextOutline, is_merge_key, parser, to_yaml};

use self::{
    empty_input::{gave_no_object, holds_nothing, is_blank, name_if_empty},
    loader::ManifestLoader,
    problem::Findings,
    settings::BundleSettings,
};
use crate::{
    inventory::SourceInfo,
    object::{Digest, HealthCheck, Object},
};

#[derive(Clone, Debug)]
pub struct Bundle {
    pub source: SourceInfo,
    pub name: Option<String>,
    pub namespace: Option<String>,
    /// Sorted by key, and no key twice.
    pub objects: Vec<Arc<Object>>,
    pub hash: Digest,
    /// What `checksumSalt` has evaluated to.
    pub salt: String,
    /// `wait: all`: readiness counts every kind.
    pub wait_all: bool,
    pub health: HealthCheck,
    pub warnings: Vec<String>,
    /// For the report of a preview.
    pub notes: Vec<String>,
    pub is_rendered: bool,
    /// Whether Helm has rendered any of the objects.
    pub has_generator: bool,
    /// For a set that `--expand` has declared: what its folder is, unless all its files are plain manifests.
    pub form: Option<Form>,
    /// The tools under `expand:` in the set's `sync.yaml` or in its platform's entry.
    pub expand: Vec<Expand>,
    /// Whether its chart may read from a cluster.
    pub uses_lookup: bool,
    pub has_decrypted_files: bool,
    /// The top-level values that translations have put into Secrets.
    pub names_in_secrets: BTreeSet<String>,
    /// A pipe that brought no object. The command behind it has probably failed.
    pub empty_pipe: Option<Arc<str>>,
    /// An empty `--values` that leaves the defaults in place of the real values: any pipe, or a
    /// blank file if values go into a Secret.
    pub empty_values: Option<Arc<str>>,
    /// A blank manifest file, as a failed `command > FILE` leaves it.
    pub empty_file: Option<Arc<str>>,
}

impl Bundle {
    pub fn build(input: Input) -> Result<Self, Problems> {
        Self::build_with(input, std::iter::empty())
    }

    /// `stream` has more manifests, which are read only when their turn comes and are not kept.
    pub fn build_with(
        mut input: Input,
        stream: impl Iterator<Item = Result<File, Problems>>,
    ) -> Result<Self, Problems> {
        let files = std::mem::take(&mut input.files);
        // Stop at a chart or kustomization: errors about its other files would bury this message.
        if let Some((file, advice)) = files
            .iter()
            .find_map(|file| Some((file, foreign::how_to_render(file)?)))
        {
            input.problems.push(format_args!("{}:1", file.name), advice);
            return Err(input.problems);
        }
        let mut findings = Findings::default();
        findings.problems.append(&input.problems);
        let (values, pipes) = (&input.values, &input.pipes);
        for warning in &input.warnings {
            findings.warn(warning);
        }

        let (settings, manifests): (Vec<_>, Vec<_>) = files.into_iter().partition(is_settings);
        let mut empty_files = Vec::from_iter(
            settings
                .iter()
                .chain(&input.values_files)
                .chain(values)
                .filter_map(|file| name_if_empty(file, pipes)),
        );
        // A blank `sync.yaml` counts as a blank manifest: it may have lost a `chart:`, whose objects would be pruned.
        let mut empty_file = settings.iter().find_map(|file| name_if_empty(file, pipes));
        let is_decrypted = |file: &File| !file.decrypted.is_empty();
        let mut has_decrypted_files = input.has_decrypted_files
            || chain!(&settings, &input.values_files, values).any(is_decrypted);
        let (mut settings, translations) = BundleSettings::read(&settings, &input, &mut findings);
        for alias in &input.aliases {
            settings.namespaces.check(alias, &mut findings);
        }
        let mut loader = ManifestLoader::new(
            translations,
            settings.namespaces,
            input.earlier,
            input.ignore_waves,
        );
        if let Some(kept) = input.kept {
            loader.keep(kept);
        }
        for file in manifests.into_iter().map(Ok).chain(stream) {
            if let Ok(file) = &file
                && let Some(name) = name_if_empty(file, pipes)
            {
                empty_files.push(name.clone());
                empty_file.get_or_insert(name);
            }
            has_decrypted_files |= file.as_ref().is_ok_and(is_decrypted);
            loader.read(file, &mut findings);
            if findings.stopped() {
                break;
            }
        }
        let (mut objects, names_in_secrets) = loader.finish(&mut findings);
        if !findings.problems.is_empty() {
            return Err(findings.problems);
        }

        for name in chain(&empty_files, &input.blank_secret_file) {
            findings.warn(format_args!(
                "{name} is empty; check the command that wrote it"
            ));
        }
        checksum::annotate(&mut objects, &settings.salt);
        for object in &objects {
            if let (Some(origin), Some(field)) = (&object.origin, &object.placeholder) {
                let key = &object.key;
                findings.warn(format_args!(
                    "{origin}: {key}: {field} holds a placeholder, so the object will not be written; give it a value"
                ));
            }
        }
        let is_values = |pipe: &Arc<str>| values.iter().any(|file| file.name == *pipe);
        let is_secret = |object: &Arc<Object>| object.key.kind_str() == "Secret";
        let may_fill_secret =
            !names_in_secrets.is_empty() || (input.is_for_chart && objects.iter().any(is_secret));
        let empty_values =
            chain(values, &input.values_files).find(|file| match pipes.contains(&file.name) {
                true => holds_nothing(file),
                false => may_fill_secret && is_blank(file),
            });
        let empty_pipe = pipes
            .iter()
            .find(|pipe| !is_values(pipe) && gave_no_object(pipe, &objects))
            .cloned();
        if let Some(pipe) = empty_pipe.as_ref().filter(|_| !objects.is_empty()) {
            findings.warn(format_args!(
                "{pipe} is an empty pipe; check the command that feeds it"
            ));
        }
        let hash = hash(objects.iter().map(|object| object.digest));
        Ok(Self {
            empty_pipe,
            empty_file,
            empty_values: empty_values
                .map(|file| file.name.clone())
                .or(input.blank_secret_file),
            source: input.source,
            notes: Vec::new(),
            is_rendered: input.is_rendered,
            has_generator: false,
            form: None,
            expand: settings.expand,
            uses_lookup: false,
            has_decrypted_files,
            names_in_secrets,
            name: settings.name,
            namespace: settings.namespace,
            objects,
            hash,
            salt: settings.salt,
            wait_all: settings.wait_all,
            health: settings.health.into_check(),
            warnings: findings.warnings,
        })
    }

    pub fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
    }

    /// The database's manifests, with Secret values masked unless `show_secrets` is set.
    pub fn manifests(&self, show_secrets: bool) -> impl Iterator<Item = Value> {
        let objects = self.objects.iter().filter(|it| !it.is_taken_out());
        objects.map(move |object| match show_secrets {
            true => object.value(),
            false => object.redacted(),
        })
    }
}

/// Whether a file of this name must be read before the manifests: it may hold settings, or make its folder a chart or
/// kustomization.
pub fn is_needed_first(base_name: &str) -> bool {
    base_name.eq_ignore_ascii_case(SETTINGS_NAME) || Form::named(base_name).is_some()
}

/// SHA-256 of the objects' digests in the order of their keys. Frozen: clusters and pipelines store it.
pub fn hash(digests: impl Iterator<Item = Digest>) -> Digest {
    Digest::of_bytes(Vec::from_iter(
        digests.flat_map(|digest| *digest.as_bytes()),
    ))
}
