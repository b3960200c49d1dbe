//! A Kustomization's `postBuild`: its variables, and their substitution in what kustomize has printed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    context::Context,
    envsubst::{Environment, Failure, substitute},
    fields::DataKind,
};
use crate::{
    bundle::{File, Problems, read_documents},
    object::{
        Object, path,
        secret::{DecryptedFields, KnownSecrets, is_plain_key},
    },
    render::{StandIns, recipe::Edit},
};

const MARK: &str = "kustomize.toolkit.fluxcd.io/substitute";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PostBuild {
    substitute: BTreeMap<String, String>,
    substitute_from: Vec<VariablesReference>,
    substitute_strategy: Strategy,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VariablesReference {
    kind: DataKind,
    name: String,
    #[serde(default)]
    optional: bool,
}

#[derive(Default, Deserialize, PartialEq)]
enum Strategy {
    #[default]
    WithVariables,
    Always,
}

#[derive(Clone, Debug, Default)]
pub struct Variables {
    values: BTreeMap<String, Variable>,
    /// Says which required object is absent. Any variable that is not set after it could come from it.
    absence: Option<String>,
    uses_stand_ins: bool,
}

#[derive(Clone, Debug)]
struct Variable {
    value: String,
    is_secret: bool,
}

impl PostBuild {
    /// `None` if Flux would leave the text as it is.
    pub fn variables(
        &self,
        context: &Context,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Variables>, String> {
        let mut variables = Variables {
            uses_stand_ins: context.only_lists(),
            ..Variables::default()
        };
        for VariablesReference {
            kind,
            name,
            optional,
        } in &self.substitute_from
        {
            match context.data(*kind, context.namespace(), name) {
                Some(data) => variables.add(&data, *kind == DataKind::Secret),
                None if *optional => warnings.extend(context.doubt(*kind, name)),
                None => {
                    variables.values.retain(|_, _| context.only_lists());
                    variables.absence =
                        Some(format!("the {kind} {name}, which {}", context.absence()));
                }
            }
        }
        variables.add(&self.substitute, false);
        let is_name = |name: &str| {
            name.starts_with(|it: char| !it.is_ascii_digit())
                && name
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        if let Some(name) = variables
            .values
            .keys()
            .find(|it| !is_name(it) && !context.only_lists())
        {
            let name = if is_plain_key(name) { name } else { "a key" };
            return Err(format!(
                "spec.postBuild: {name} cannot be a variable's name; use letters, digits and underscores"
            ));
        }
        let runs = !variables.values.is_empty()
            || variables.absence.is_some()
            || self.substitute_strategy == Strategy::Always;
        Ok(runs.then_some(variables))
    }
}

impl Environment for Variables {
    fn get(&self, name: &str, has_default: bool) -> Result<Option<String>, Failure> {
        match self.values.get(name) {
            Some(variable) => Ok(Some(variable.value.clone())),
            None if self.uses_stand_ins => {
                let words = name
                    .to_ascii_lowercase()
                    .replace(|it: char| !it.is_ascii_alphanumeric(), "-");
                Ok((!has_default).then(|| {
                    format!("{}-{words:.24}", StandIns::TEXT)
                        .trim_end_matches('-')
                        .into()
                }))
            }
            None if self.absence.is_some() => Err(Failure::Unset(name.into())),
            None => Ok(None),
        }
    }
}

/// The same, with another text for all that comes from a Secret.
struct Disguised<'a>(&'a Variables);

impl Environment for Disguised<'_> {
    fn get(&self, name: &str, has_default: bool) -> Result<Option<String>, Failure> {
        self.0.get(name, has_default)
    }

    fn finish(&self, name: &str, text: String) -> String {
        let is_secret = !text.is_empty() && self.0.values.get(name).is_some_and(|it| it.is_secret);
        if is_secret {
            format!("disguised-{name}")
        } else {
            text
        }
    }
}

impl Variables {
    fn add(&mut self, pairs: &BTreeMap<String, String>, is_secret: bool) {
        for (name, value) in pairs {
            self.values.insert(
                name.clone(),
                Variable {
                    value: value.replace('\n', ""),
                    is_secret,
                },
            );
        }
    }

    pub fn teach(&self, secrets: &mut KnownSecrets) {
        for (name, variable) in self.values.iter().filter(|(_, it)| it.is_secret) {
            secrets.learn_text(name, &variable.value);
        }
    }

    pub fn edit(&self) -> Edit {
        let variables = self.clone();
        Edit::of_files(json!(format!("{self:?}")), move |files, _| {
            let edited = files.into_iter().map(|it| variables.in_file(it));
            Ok(edited.collect::<Result<Vec<_>, _>>()?.concat())
        })
    }

    /// Flux substitutes in the same text, so `"${N}"` has lost its quotes and becomes a number.
    fn in_file(&self, mut file: File) -> Result<Vec<File>, Problems> {
        if !file.bytes.contains(&b'$') {
            return Ok(vec![file]);
        }
        let bytes = std::mem::take(&mut file.bytes);
        let mut parts = Vec::new();
        for text in String::from_utf8_lossy(&bytes).split_inclusive("\n---\n") {
            let text = text
                .strip_suffix("---\n")
                .filter(|it| it.ends_with('\n'))
                .unwrap_or(text);
            let part = File {
                bytes: text.as_bytes().to_vec().into(),
                ..file.clone()
            };
            file.lines_before += text.lines().count() + 1;
            parts.push(match text.contains("${") || text.contains("$$") {
                true => self.in_document(part, text)?,
                false => part,
            });
        }
        Ok(parts)
    }

    fn in_document(&self, mut file: File, text: &str) -> Result<File, Problems> {
        let written = read_documents(&file)?.pop().unwrap_or_default();
        if ["labels", "annotations"]
            .iter()
            .any(|map| written["metadata"][map][MARK] == "disabled")
        {
            return Ok(file);
        }
        let failed = |why: &str| match Object::key_of(&written) {
            Ok(key) => Problems::one(format_args!("{}: {key}", file.name), why),
            Err(_) => Problems::one(&file.name, why),
        };
        let parse = |text: &str| read_documents(&File::new("", text.into())).ok()?.pop();
        let text_of = |environment| substitute(text, environment);
        let result = text_of(self).map_err(|it| failed(&self.explain(it, &file, &written)))?;
        let manifest = parse(&result).ok_or_else(|| {
            failed("it is not valid YAML once its variables are substituted; put quotes into the variable's value")
        })?;
        let disguised = Disguised(self);
        if let Some(other) = text_of(&disguised)
            .ok()
            .filter(|it| *it != result)
            .and_then(|it| parse(&it))
        {
            add_differences(&manifest, &other, &mut Vec::new(), &mut file.decrypted);
        }
        file.bytes = result.into_bytes().into();
        Ok(file)
    }

    fn explain(&self, failure: Failure, file: &File, manifest: &Value) -> String {
        let Failure::Unset(name) = failure else {
            return format!(
                "it has a ${{ that starts no valid variable; write $${{ for the text itself, or mark the object with {MARK}: disabled"
            );
        };
        // What looks like a variable may be a part of a password.
        let fields = file
            .secrets
            .as_ref()
            .map(|it| it.fields_in(manifest))
            .unwrap_or_default();
        let places = fields.places(manifest);
        let mut secret_texts = places
            .iter()
            .filter_map(|it| path::get(manifest, &it.location)?.as_str());
        let variable = match secret_texts.any(|it| it.contains(&name)) {
            true => "a variable in an encrypted value".into(),
            false => format!("the variable {name}"),
        };
        match &self.absence {
            Some(absence) => format!("{variable} may come from {absence}"),
            None => format!(
                "{variable} is not set; set it in spec.postBuild, give it a default with :=, or write $${{ for the text itself"
            ),
        }
    }
}

/// The fields of `real` that `other` does not have alike.
fn add_differences(
    real: &Value,
    other: &Value,
    keys: &mut Vec<String>,
    fields: &mut DecryptedFields,
) {
    match (real, other) {
        _ if real == other => {}
        (Value::Object(map), Value::Object(_)) => {
            for (key, value) in map {
                keys.push(key.clone());
                add_differences(value, &other[key], keys, fields);
                keys.pop();
            }
        }
        (Value::Array(items), Value::Array(_)) => {
            for (index, item) in items.iter().enumerate() {
                add_differences(item, &other[index], keys, fields);
            }
        }
        _ => fields.insert(keys.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expand::flux::testing::{Repository, yaml};

    const OBJECTS: &str = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: apps}, data: {A: map, B: \"two\\nlines\", C: map}}
---
{apiVersion: v1, kind: Secret, metadata: {name: secrets, namespace: apps}, data: {A: c2VjcmV0}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: odd, namespace: apps}, data: {a.b: x}}";

    fn substituted(
        post_build: &str,
        value: &str,
        only_lists: bool,
    ) -> Result<(Value, bool), String> {
        let repository = Repository {
            only_lists,
            ..Repository::of(OBJECTS)
        };
        let post_build = PostBuild::deserialize(yaml(post_build)).unwrap();
        let variables = repository.with_context(|it| post_build.variables(it, &mut Vec::new()))?;
        let text = format!(
            "a: b\n---\napiVersion: v1\nkind: Thing\nmetadata:\n  name: a\nvalue: {value}\n"
        );
        let mut files = vec![File::new("built", text.into())];
        if let Some(variables) = variables {
            files = variables
                .in_file(files.remove(0))
                .map_err(|it| it.to_string())?;
        }
        let file = files.pop().unwrap();
        Ok((
            read_documents(&file).unwrap().pop().unwrap()["value"].take(),
            file.decrypted.overlaps(&["value"]),
        ))
    }

    const BOTH: &str = "{substitute: {C: '1'}, substituteFrom: [{kind: ConfigMap, name: settings}, {kind: Secret, name: secrets}]}";
    const ABSENT: &str = "{substitute: {C: own}, substituteFrom: [{kind: ConfigMap, name: settings}, {kind: Secret, name: later}]}";

    #[test]
    fn a_value_comes_from_the_last_place_that_has_it() {
        let optional = "{substituteFrom: [{kind: Secret, name: later, optional: true}]}";
        for (post_build, text, expected, is_masked) in [
            (BOTH, "${A}", json!("secret"), true),
            (BOTH, "a-${A:1:2}", json!("a-ec"), true),
            (BOTH, "${B}", json!("twolines"), false),
            (BOTH, "${C}", json!(1), false),
            (ABSENT, "${C}", json!("own"), false),
            ("{}", "${A:=x} $$", json!("${A:=x} $$"), false),
            (optional, "${A}", json!("${A}"), false),
            (
                "{substituteStrategy: Always}",
                "${A:=x} $$",
                json!("x $"),
                false,
            ),
        ] {
            assert_eq!(
                substituted(post_build, text, false),
                Ok((expected, is_masked)),
                "{post_build} {text}"
            );
        }
    }

    #[test]
    fn an_unknown_value_fails_unless_only_the_sets_are_listed() {
        for (post_build, text, error, listed) in [
            (
                BOTH,
                "${NO_SUCH_}",
                "Thing/a: the variable NO_SUCH_ is not set",
                &*format!("{}-no-such", StandIns::TEXT),
            ),
            (
                ABSENT,
                "${D:=x}",
                "the variable D may come from the Secret later",
                "x",
            ),
            (
                ABSENT,
                "${A}",
                "the variable A may come from the Secret later",
                "map",
            ),
            (
                "{substituteFrom: [{kind: ConfigMap, name: odd}]}",
                "x",
                "a.b cannot be",
                "x",
            ),
        ] {
            let refusal = substituted(post_build, text, false).unwrap_err();
            assert!(refusal.contains(error), "{refusal}");
            assert_eq!(
                substituted(post_build, text, true),
                Ok((json!(listed), false))
            );
        }
    }
}
