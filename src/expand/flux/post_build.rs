//! A Kustomization's `postBuild`: where its variables come from.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    context::{Context, Data, data_of},
    fields::DataKind,
    variables::Variables,
};
use crate::{
    bundle::{File, Problems, read_documents},
    object::{
        Key, Object,
        secret::{KnownSecrets, is_plain_key},
    },
    render::recipe::Edit,
};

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

#[derive(Clone, Debug)]
pub struct Substitution {
    /// A later one wins.
    layers: Vec<Layer>,
    uses_stand_ins: bool,
}

#[derive(Clone, Debug)]
enum Layer {
    Known(DataKind, Data),
    /// A ConfigMap or Secret that was not found, with the text for an error if it is not optional.
    Absent(DataKind, Key, Option<String>),
}

impl PostBuild {
    /// `None` if Flux would leave the text as it is.
    pub fn substitution(
        &self,
        context: &Context,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Substitution>, String> {
        let mut layers = Vec::new();
        for VariablesReference {
            kind,
            name,
            optional,
        } in &self.substitute_from
        {
            if let Some(data) = context.data(*kind, context.namespace(), name) {
                layers.push(Layer::Known(*kind, data));
                continue;
            }
            warnings.extend(context.absence_warning(*kind, name).filter(|_| *optional));
            let absence =
                (!optional).then(|| format!("the {kind} {name}, which {}", context.absence()));
            layers.push(Layer::Absent(
                *kind,
                kind.key(context.namespace(), name),
                absence,
            ));
        }
        layers.push(Layer::Known(DataKind::ConfigMap, self.substitute.clone()));
        let mut runs = self.substitute_strategy == Strategy::Always;
        for layer in &layers {
            runs |= match layer {
                Layer::Known(_, data) => {
                    data.keys()
                        .filter(|_| !context.only_lists())
                        .try_for_each(|it| check_name(it))?;
                    !data.is_empty()
                }
                Layer::Absent(_, _, absence) => absence.is_some(),
            };
        }
        Ok(runs.then_some(Substitution {
            layers,
            uses_stand_ins: context.only_lists(),
        }))
    }
}

fn check_name(name: &str) -> Result<(), String> {
    if name.starts_with(|it: char| !it.is_ascii_digit())
        && name
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || it == '_')
    {
        return Ok(());
    }
    let name = if is_plain_key(name) { name } else { "a key" };
    Err(format!(
        "spec.postBuild: {name} cannot be a variable's name; use letters, digits and underscores"
    ))
}

impl Substitution {
    /// Adds each Secret value as it is substituted, which under Flux is without line breaks.
    pub fn add_secret_values_to(&self, secrets: &mut KnownSecrets) {
        for layer in &self.layers {
            if let Layer::Known(DataKind::Secret, data) = layer {
                data.iter()
                    .for_each(|(name, it)| secrets.learn_text(name, &it.replace('\n', "")));
            }
        }
    }

    pub fn edit(&self) -> Edit {
        let substitution = self.clone();
        Edit::of_files(json!(format!("{self:?}")), move |files, _| {
            substitution.apply(files)
        })
    }

    /// A ConfigMap or Secret that was not found may be among these manifests. It is then read from them, or the set
    /// could never be loaded.
    fn apply(&self, files: Vec<File>) -> Result<Vec<File>, Problems> {
        let own = |key: &Key| -> Option<Value> {
            let mut manifests = files
                .iter()
                .flat_map(|it| read_documents(it).unwrap_or_default());
            manifests.find(|it| Object::key_of(it).is_ok_and(|it| it == *key))
        };
        let mut variables = Variables::new(self.uses_stand_ins);
        for layer in &self.layers {
            match layer {
                Layer::Known(kind, data) => variables.add(data, *kind == DataKind::Secret),
                Layer::Absent(kind, key, _)
                    if !self.uses_stand_ins
                        && let Some(manifest) = own(key) =>
                {
                    variables.add(&data_of(*kind, &manifest), *kind == DataKind::Secret);
                }
                Layer::Absent(_, _, absence) => {
                    absence.iter().for_each(|it| variables.add_absence(it))
                }
            }
        }
        let edited = files.into_iter().map(|it| variables.in_file(it));
        Ok(edited.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        expand::flux::testing::{Repository, yaml},
        render::StandIns,
    };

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
        let substitution =
            repository.with_context(|it| post_build.substitution(it, &mut Vec::new()))?;
        let text = format!(
            "a: b\n---\napiVersion: v1\nkind: Thing\nmetadata:\n  name: a\nvalue: {value}\n"
        );
        let mut files = vec![File::new("built", text.into())];
        if let Some(substitution) = substitution {
            files = substitution.apply(files).map_err(|it| it.to_string())?;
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
