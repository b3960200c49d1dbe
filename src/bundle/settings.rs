//! `sync.yaml`: the set's name and Namespaces, its chart, values, translations and health rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::{
    File, Input, Problems, ciphertext,
    namespaces::FolderNamespaces,
    problem::{Fault, Findings, LineFault},
    targets::{Target, Translations},
    template::{Code, process::Templates, values::TemplateValues},
    translation::{Translation, TranslationSpec},
    yaml::{self, TextOutline},
};
use crate::{
    health::{RuleSpec, UserRules},
    object::{Key, Origin, json::entries, path::PathStep},
};

pub const FILE_NAME: &str = "sync.yaml";

/// The settings apart from the translations.
#[derive(Default)]
pub struct BundleSettings {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub salt: String,
    pub namespaces: FolderNamespaces,
    pub wait_all: bool,
    pub health: UserRules,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum WaitSpec {
    All,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a map of settings"
)]
struct SettingsSpec {
    name: Option<String>,
    namespace: Option<String>,
    namespaces: Option<BTreeMap<String, String>>,
    checksum_salt: Option<String>,
    /// Ignored here. Values end up in manifests, so they are read with kubectl's YAML rules instead.
    #[serde(rename = "values")]
    _values: IgnoredAny,
    translations: Option<BTreeMap<String, Vec<TranslationSpec>>>,
    wait: Option<WaitSpec>,
    health: Option<Vec<RuleSpec>>,
    #[serde(deserialize_with = "never_null")]
    chart: Option<ChartSpec>,
    values_files: Option<Vec<String>>,
}

/// `chart:` with nothing under it must not count as no chart, which would prune its objects.
fn never_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ChartSpec>, D::Error> {
    ChartSpec::deserialize(deserializer).map(Some)
}

#[derive(Clone, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a map with `from`, and perhaps `name` and `version`"
)]
pub struct ChartSpec {
    /// A repository's URL, a chart's, or a path.
    pub from: String,
    pub name: Option<String>,
    /// It may be a range.
    pub version: Option<String>,
}

/// The settings that are needed before there are manifests.
#[derive(Default)]
pub struct RenderSettings {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub chart: Option<ChartSpec>,
    pub values_files: Vec<String>,
    /// Those that change what a chart has rendered. Translations are in the order of the file, in which they apply.
    pub edits: Value,
}

impl RenderSettings {
    /// `files` are those for which [`is_settings`] holds.
    pub fn read(files: &[File]) -> Result<Self, Problems> {
        let mut findings = Findings::default();
        let file = files
            .first()
            .and_then(|file| SettingsFile::checked(file, &mut findings));
        findings.mask();
        let Some(SettingsFile {
            written,
            tree,
            outline,
            ..
        }) = file
        else {
            return if findings.problems.is_empty() {
                Ok(Self::default())
            } else {
                Err(findings.problems)
            };
        };
        let mut translations = Vec::from_iter(entries(&tree["translations"]));
        translations.sort_by_cached_key(|(target, _)| position(&outline, target));
        let translations = Some(translations).filter(|it| !it.is_empty());
        Ok(Self {
            edits: json!({"translations": translations, "namespaces": tree["namespaces"]}),
            name: written.name,
            namespace: written.namespace,
            chart: written.chart,
            values_files: written.values_files.unwrap_or_default(),
        })
    }
}

/// The tree of values. `settings` is the file for which [`is_settings`] holds.
pub(super) fn gather_values(
    settings: Option<&File>,
    input: &Input,
    findings: &mut Findings,
) -> TemplateValues {
    let mut file = settings.and_then(|file| SettingsFile::checked(file, findings));
    values_of(file.as_mut(), input, findings)
}

fn values_of(
    file: Option<&mut SettingsFile>,
    input: &Input,
    findings: &mut Findings,
) -> TemplateValues {
    let own = file.map(|it| {
        (
            std::mem::take(&mut it.values),
            it.file.decrypted.under("values"),
        )
    });
    TemplateValues::gather(own.unwrap_or_default(), input, findings)
}

fn position(outline: &TextOutline, target: &str) -> Option<usize> {
    let place = outline.place(&[field("translations"), field(target)]);
    place.map(|place| place.value.start)
}

struct SettingsFile<'a> {
    file: &'a File,
    written: SettingsSpec,
    values: Map<String, Value>,
    /// The rest of it.
    tree: Value,
    outline: TextOutline,
}

/// A `sync.yaml` that lies deeper, or has `apiVersion`, is a manifest.
pub fn is_settings(file: &File) -> bool {
    if !file.folder.is_empty() || !file.base_name().eq_ignore_ascii_case(FILE_NAME) {
        return false;
    }
    let mut is_manifest = false;
    yaml::read_manifests(file, &mut Findings::default(), |document, _| {
        is_manifest |= document.value.get("apiVersion").is_some();
    });
    !is_manifest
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
            .and_then(|file| SettingsFile::checked(file, findings));
        let values = values_of(file.as_mut(), input, findings).without_nulls();
        let mut templates = Templates::new(values, input.start_template_process);
        let rendered = file.map(|file| file.render(&mut templates, findings));
        for (name, place) in templates.unused_overrides().filter(|_| !input.is_for_chart) {
            findings.warn(format_args!(
                "{place}: no translation uses the value `{name}`"
            ));
        }
        let (settings, targets) = rendered.unwrap_or_default();
        (settings, Translations::new(templates, targets))
    }
}

impl<'a> SettingsFile<'a> {
    fn checked(file: &'a File, findings: &mut Findings) -> Option<Self> {
        let read = Self::read(file, findings);
        read.map_err(|fault| findings.in_file(&file.name, fault))
            .ok()
    }

    fn read(file: &'a File, findings: &mut Findings) -> Result<Self, LineFault> {
        let mut text = file.text()?;
        // serde_yaml would otherwise end a block that closes the file without its line break.
        if !text.ends_with('\n') {
            text.to_mut().push('\n');
        }
        let mut tree = yaml::read_values(&file.name, &text, findings)?;
        findings.redactor.learn_with(&tree, &file.decrypted);
        let outline = TextOutline::of(&text);
        if let Some(location) = ciphertext::find_in_values(&tree) {
            let message = ciphertext::message(&location, ciphertext::DECRYPT_VALUES);
            return Err(Fault::from(message).at(outline.line(&location)));
        }
        // Skip the empty documents that a leading or trailing `---` makes.
        let mut documents =
            serde_yaml::Deserializer::from_str(&text).map(Option::<SettingsSpec>::deserialize);
        let written = documents
            .find_map(Result::transpose)
            .transpose()
            .or_else(|error| {
                // serde_yaml refuses some characters that our reader takes, or ends a line at them.
                let is_special = |char| {
                    matches!(
                        char,
                        '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}'
                    )
                };
                let from_tree = text
                    .contains(is_special)
                    .then(|| SettingsSpec::deserialize(&tree).ok());
                from_tree.flatten().map(Some).ok_or_else(|| explain(&error))
            })?;
        let values = match tree.get_mut("values").map(Value::take) {
            Some(Value::Object(values)) => values,
            None | Some(Value::Null) => Map::new(),
            Some(_) => {
                let line = outline.line(&[field("values")]);
                return Err(
                    Fault::from("`values` must be a map; write `name: value` under it").at(line),
                );
            }
        };
        Ok(Self {
            file,
            written: written.unwrap_or_default(),
            values,
            tree,
            outline,
        })
    }

    fn render(
        self,
        templates: &mut Templates,
        findings: &mut Findings,
    ) -> (BundleSettings, Vec<Target>) {
        let spec = self.written;
        let origin = |location: &[PathStep]| Origin {
            file: self.file.name.clone(),
            line: self.outline.line(location),
        };
        let mut settings = BundleSettings {
            name: spec.name,
            namespace: spec.namespace,
            wait_all: matches!(spec.wait, Some(WaitSpec::All)),
            ..BundleSettings::default()
        };
        let mut targets = Vec::new();
        for (folder, namespace) in spec.namespaces.unwrap_or_default() {
            let origin = origin(&[field("namespaces"), field(&folder)]);
            if let Err(fault) = settings.namespaces.add(&folder, namespace, origin.clone()) {
                findings.problem(format_args!("{origin}: namespaces: {folder}"), fault);
            }
        }
        for (index, rule) in spec.health.iter().flatten().enumerate() {
            if findings.stopped() {
                return (settings, targets);
            }
            if let Err(error) = settings.health.add(rule) {
                let name = error.field();
                let origin = origin(&[field("health"), PathStep::Index(index), field(name)]);
                findings.problem(
                    format_args!("{origin}: health[{index}].{name}"),
                    error.to_string(),
                );
            }
        }
        let salt = spec.checksum_salt.map(|text| {
            let code = templates.check(Code::Template(text))?;
            templates.evaluate(&code, None)
        });
        match salt.unwrap_or(Ok(Value::Null)) {
            Ok(salt) => settings.salt = salt.as_str().unwrap_or_default().into(),
            Err(fault) => findings.problem(
                format_args!("{}: checksumSalt", origin(&[field("checksumSalt")])),
                fault,
            ),
        }
        let mut translations = Vec::from_iter(spec.translations.unwrap_or_default());
        translations.sort_by_cached_key(|(target, _)| position(&self.outline, target));
        for (target, rules) in translations {
            let location = [field("translations"), field(&target)];
            let Some(key) = Key::parse(&target) else {
                let message =
                    format!("{target:?} is not an object's key; write Kind.group/namespace/name");
                findings.problem(origin(&location), message);
                continue;
            };
            let is_decrypted = self.file.decrypted.overlaps(&["translations", &target]);
            let mut translations = Vec::new();
            for (index, rule) in rules.into_iter().enumerate() {
                if findings.stopped() {
                    return (settings, targets);
                }
                let origin = origin(&[&location[..], &[PathStep::Index(index)]].concat());
                match Translation::new(rule, origin.clone(), is_decrypted, templates, findings) {
                    Ok(translation) => translations.extend(translation),
                    Err(fault) => findings.in_object(&origin, &key, fault),
                }
            }
            targets.push(Target::new(key, origin(&location), translations));
        }
        (settings, targets)
    }
}

fn field(name: &str) -> PathStep {
    PathStep::Field(name.into())
}

/// serde quotes a value of the wrong type, so that part of its message is left out.
fn explain(error: &serde_yaml::Error) -> LineFault {
    let text = error.to_string();
    let text = text
        .rsplit_once(" at line ")
        .map_or(&*text, |(text, _)| text);
    let message = match (
        text.find("invalid type: ").or(text.find("invalid value: ")),
        text.rsplit_once(", expected "),
    ) {
        (Some(start), Some((_, expected))) => format!("{}expected {expected}", &text[..start]),
        _ => text.into(),
    };
    let is_about = |name| message.contains(&format!(".{name}: expected"));
    let remedy = if ["template", "merge", "append"].into_iter().any(is_about) {
        "put it in quotes"
    } else {
        "correct it"
    };
    Fault::from(format!("{message}; {remedy}"))
        .at(error.location().map_or(1, |location| location.line()))
}
