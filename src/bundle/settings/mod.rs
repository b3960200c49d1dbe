//! `sync.yaml`: the set's name and Namespaces, its chart, values, translations and health rules.
//!
//! A set of a platform may have two layers of settings: the `sync.yaml` in its folder, and its entry in the platform's
//! list. The entry wins.

pub(super) mod expand;
pub(super) mod file;
pub(super) mod platform;
pub(super) mod spec;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use self::{
    expand::Expand,
    file::{Settings, field, is_settings},
    spec::{ChartSpec, WaitSpec},
};
use super::{
    File, Input, Problems,
    namespaces::FolderNamespaces,
    problem::{Fault, Findings},
    targets::{TranslationTarget, Translations},
    template::{
        Code,
        process::TemplateRunner,
        values::{GivenValues, TemplateValues},
    },
    translation::Translation,
};
use crate::{
    health::{RuleSpec, UserRules},
    object::{Key, json::entries, path::PathStep, secret::KnownSecrets},
};

/// The settings apart from the translations.
#[derive(Default)]
pub struct BundleSettings {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub salt: String,
    pub namespaces: FolderNamespaces,
    pub wait_all: bool,
    pub health: UserRules,
    pub expand: Vec<Expand>,
}

/// The settings that are needed before rendering. `edits` includes the platform's entry; the rest comes from the
/// folder's `sync.yaml` alone.
#[derive(Default)]
pub struct RenderSettings {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub chart: Option<ChartSpec>,
    pub values_files: Vec<String>,
    pub has_sets: bool,
    pub expand: Vec<Expand>,
    /// The settings that change a chart's output: `namespaces`, and `translations` in the order in which they apply.
    pub edits: Value,
}

impl RenderSettings {
    /// `files` are those for which [`is_settings`] holds.
    pub fn read(files: &[File], entry: Option<&Settings>) -> Result<Self, Problems> {
        let mut findings = Findings::default();
        let own = files
            .first()
            .and_then(|file| Settings::checked(file, &mut findings));
        findings.mask();
        if own.is_none() && !findings.problems.is_empty() {
            return Err(findings.problems);
        }
        let layers = Vec::from_iter(own.iter().chain(entry));
        let translations = layers.iter().flat_map(|layer| {
            entries(&layer.tree["translations"]).sorted_by_key(|(target, _)| layer.position(target))
        });
        let translations = Some(translations.collect_vec()).filter(|it| !it.is_empty());
        let namespaces = layers.iter().rev().map(|it| &it.tree["namespaces"]);
        let namespaces = namespaces.find_or_first(|it| !it.is_null());
        let edits = json!({"translations": translations, "namespaces": namespaces});
        // Stored digests were computed with null for a set that has no `sync.yaml` and no edits, so that case stays
        // null.
        let has_edits = own.is_some() || entries(&edits).any(|(_, it)| !it.is_null());
        let written = own.map(|it| it.written).unwrap_or_default();
        Ok(Self {
            edits: if has_edits { edits } else { Value::Null },
            name: written.name,
            namespace: written.namespace,
            chart: written.chart,
            values_files: written.values_files.unwrap_or_default(),
            has_sets: written.sets.is_some(),
            expand: written.expand.unwrap_or_default(),
        })
    }
}

impl Input {
    /// The whole tree of values, with the nulls by which Helm drops a default. `secrets` learns the decrypted ones.
    pub fn values_for_chart(
        &self,
        secrets: &mut KnownSecrets,
    ) -> Result<Map<String, Value>, Problems> {
        let mut findings = Findings::default();
        let settings = self.files.iter().find(|file| is_settings(file));
        let mut settings = settings.and_then(|file| Settings::checked(file, &mut findings));
        let values = values_of(settings.as_mut(), self, &mut findings);
        secrets.learn_values(&values.tree.clone().into(), &values.decrypted);
        findings.mask();
        findings.into_result(values.tree)
    }
}

fn values_of(
    file: Option<&mut Settings>,
    input: &Input,
    findings: &mut Findings,
) -> TemplateValues {
    let own = file.map(|it| (std::mem::take(&mut it.values), it.decrypted.under("values")));
    let given = GivenValues {
        under: &input.values_files,
        over: &input.values,
        sets: &input.sets,
        is_for_chart: input.is_for_chart,
    };
    TemplateValues::gather(own.unwrap_or_default(), given, findings)
}

impl BundleSettings {
    pub fn read(files: &[File], input: &Input, findings: &mut Findings) -> (Self, Translations) {
        for extra in files.iter().skip(1) {
            let message = format!(
                "a bundle has one sync.yaml, and {} came first; join the two",
                files[0].name
            );
            findings.in_file(&extra.name, Fault::from(message).at(1));
        }
        let mut file = files
            .first()
            .and_then(|file| Settings::checked(file, findings));
        let values = values_of(file.as_mut(), input, findings).without_nulls();
        let mut templates = TemplateRunner::new(values, input.start_template_process);
        let layers = Vec::from_iter(file.iter().chain(input.entry.as_deref()));
        for layer in layers.iter().filter(|it| !it.decrypted.is_empty()) {
            findings.redactor.learn_with(&layer.tree, &layer.decrypted);
        }
        let mut settings = Self::of(&layers, findings);
        settings.namespaces.default.clone_from(&input.namespace);
        settings.namespace = input.namespace.clone().or(settings.namespace);
        if let Some(layer) = layers.iter().rfind(|it| it.written.checksum_salt.is_some()) {
            settings.salt = salt(layer, &mut templates, findings);
        }
        let targets = layers
            .iter()
            .flat_map(|it| targets(it, &mut templates, findings));
        let targets = targets.collect();
        // An unused `--set` or `--values` name gets no warning if a chart or another set of the platform may use it.
        let is_checked = !input.is_for_chart && input.entry.is_none();
        for (name, place) in templates.unused_overrides().filter(|_| is_checked) {
            findings.warn(format_args!(
                "{place}: no translation uses the value `{name}`"
            ));
        }
        (settings, Translations::new(templates, targets))
    }

    /// A later layer wins.
    fn of(layers: &[&Settings], findings: &mut Findings) -> Self {
        let mut settings = Self::default();
        for (depth, layer) in layers.iter().enumerate() {
            let written = &layer.written;
            settings.name = written.name.clone().or(settings.name);
            settings.namespace = written.namespace.clone().or(settings.namespace);
            settings.expand.extend(layer.expand());
            settings.wait_all |= matches!(written.wait, Some(WaitSpec::All));
            let later = layers[depth + 1..].iter();
            let later = later.flat_map(|it| it.written.health.iter().flatten());
            settings.add_rules(layer, &later.collect_vec(), findings);
        }
        if let Some(layer) = layers.iter().rfind(|it| it.written.namespaces.is_some()) {
            for (folder, namespace) in layer.written.namespaces.iter().flatten() {
                let origin = layer.origin(&[field("namespaces"), field(folder)]);
                let added = (settings.namespaces).add(folder, namespace.clone(), origin.clone());
                if let Err(fault) = added {
                    findings.problem(format_args!("{origin}: namespaces: {folder}"), fault);
                }
            }
        }
        settings
    }

    fn add_rules(&mut self, layer: &Settings, later: &[&RuleSpec], findings: &mut Findings) {
        for (index, rule) in layer.written.health.iter().flatten().enumerate() {
            if findings.stopped() || later.iter().any(|it| it.has_scope_of(rule)) {
                continue;
            }
            if let Err(error) = self.health.add(rule) {
                let name = error.field();
                let origin = layer.origin(&[field("health"), PathStep::Index(index), field(name)]);
                findings.problem(
                    format_args!("{origin}: health[{index}].{name}"),
                    error.to_string(),
                );
            }
        }
    }
}

fn salt(layer: &Settings, templates: &mut TemplateRunner, findings: &mut Findings) -> String {
    let text = layer.written.checksum_salt.clone().unwrap_or_default();
    let code = templates.check(Code::Template(text));
    match code.and_then(|code| templates.evaluate(&code, None)) {
        Ok(salt) => salt.as_str().unwrap_or_default().into(),
        Err(fault) => {
            let origin = layer.origin(&[field("checksumSalt")]);
            findings.problem(format_args!("{origin}: checksumSalt"), fault);
            String::new()
        }
    }
}

fn targets(
    layer: &Settings,
    templates: &mut TemplateRunner,
    findings: &mut Findings,
) -> Vec<TranslationTarget> {
    let mut targets = Vec::new();
    let written = layer.written.translations.iter().flatten();
    for (target, rules) in written.sorted_by_cached_key(|(target, _)| layer.position(target)) {
        let location = [field("translations"), field(target)];
        let Some(key) = Key::parse(target) else {
            let message =
                format!("{target:?} is not an object's key; write Kind.group/namespace/name");
            findings.problem(layer.origin(&location), message);
            continue;
        };
        let is_decrypted = layer.decrypted.overlaps(&["translations", target]);
        let mut translations = Vec::new();
        for (index, rule) in rules.iter().cloned().enumerate() {
            if findings.stopped() {
                return targets;
            }
            let origin = layer.origin(&[&location[..], &[PathStep::Index(index)]].concat());
            match Translation::new(rule, origin.clone(), is_decrypted, templates, findings) {
                Ok(translation) => translations.extend(translation),
                Err(fault) => findings.in_object(&origin, &key, fault),
            }
        }
        targets.push(TranslationTarget::new(
            key,
            layer.origin(&location),
            translations,
        ));
    }
    targets
}
