//! `sync.yaml`: the set's name and Namespaces, values, translations and health rules.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};

use super::{
    File, StartTemplateProcess, ciphertext,
    namespaces::FolderNamespaces,
    problem::{Fault, Findings, LineFault},
    targets::{Target, Translations},
    template::{Code, process::Templates, values::TemplateValues},
    translation::{Translation, TranslationSpec},
    yaml::{self, TextOutline},
};
use crate::{
    health::{RuleSpec, UserRules},
    object::{Key, Origin, path::PathStep},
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
}

struct SettingsFile<'a> {
    file: &'a File,
    written: SettingsSpec,
    values: Map<String, Value>,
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
    pub fn read(
        files: &[File],
        values: &[File],
        sets: &[String],
        start_template_process: Option<StartTemplateProcess>,
        findings: &mut Findings,
    ) -> (Self, Translations) {
        for extra in files.iter().skip(1) {
            let message = format!(
                "a bundle has one sync.yaml, and {} came first; join the two",
                files[0].name
            );
            findings.in_file(&extra.name, Fault::from(message).at(1));
        }
        let mut file = files.first().and_then(|file| {
            SettingsFile::read(file, findings)
                .map_err(|fault| findings.in_file(&file.name, fault))
                .ok()
        });
        let defaults = file
            .as_mut()
            .map(|file| std::mem::take(&mut file.values))
            .unwrap_or_default();
        let mut values = TemplateValues::gather(defaults, values, sets, findings);
        let decrypted = files.first().map(|file| file.decrypted.under("values"));
        values.decrypted.extend(decrypted.unwrap_or_default());
        let mut templates = Templates::new(values, start_template_process);
        let rendered = file.map(|file| file.render(&mut templates, findings));
        for (name, place) in templates.unused_overrides() {
            findings.warn(format_args!(
                "{place}: no translation uses the value `{name}`"
            ));
        }
        let (settings, targets) = rendered.unwrap_or_default();
        (settings, Translations::new(templates, targets))
    }
}

impl<'a> SettingsFile<'a> {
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
        translations.sort_by_cached_key(|(target, _)| {
            let place = self.outline.place(&[field("translations"), field(target)]);
            place.map(|place| place.value.start)
        });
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
