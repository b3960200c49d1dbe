//! The values in plain text that a translation or a chart has put into a Secret.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{
    settings::PushedSettings,
    text::{decoded, is_plain, scalars},
};
use crate::{
    bundle::{Bundle, File, read_values},
    object::Object,
    source::archive::Contents,
};

/// A value shorter than this could occur inside a Secret's value by chance, so it counts only if the two are equal.
const DISTINCTIVE: usize = 6;

/// What a load has made of the pushed values.
pub struct UsedValues<'a> {
    pub bundle: &'a Bundle,
    /// For a set of a platform, also its entry and the platform's own.
    pub settings: Vec<PushedSettings>,
    /// The paths of the pushed files that `--values` names.
    pub given: &'a [String],
    pub is_for_chart: bool,
    /// The names of the files of manifests. A Secret from anywhere else is a program's output.
    pub manifests: BTreeSet<Arc<str>>,
}

impl UsedValues<'_> {
    /// `of_kustomizations` are the values of `helmCharts`, each with the name of its file.
    pub(super) fn in_secrets(
        &self,
        contents: &Contents,
        of_kustomizations: &[(String, Value)],
    ) -> Vec<String> {
        let objects = self.bundle.objects.iter();
        let secrets = Vec::from_iter(objects.filter(|it| it.key.kind_str() == "Secret"));
        if secrets.is_empty() {
            return Vec::new();
        }
        let mut trees = self.values_files(contents);
        let written = self.settings.iter();
        trees.extend(written.map(|it| (it.name.clone(), it.values.clone())));

        let mut found = Vec::new();
        for secret in secrets {
            let held = held_by(secret);
            let holds = |value: &String| held.iter().any(|text| is_in(value, text));
            let origin = secret.origin.as_ref();
            let is_output = origin.is_none_or(|it| !self.manifests.contains(&it.file));
            let is_in_output =
                |tree: &Value| is_output && plain_texts(for_chart(tree)).iter().any(holds);
            let is_translated = |tree: &Value| {
                let mut names = self.bundle.names_in_secrets.iter();
                names.any(|name| match self.is_for_chart {
                    true => plain_texts(for_chart(&tree[name])).iter().any(holds),
                    false => plain_texts(scalars(&tree[name])).iter().any(holds),
                })
            };
            let own = trees.iter();
            let own =
                own.filter(|(_, it)| is_translated(it) || (self.is_for_chart && is_in_output(it)));
            let others = of_kustomizations.iter();
            let others = others.filter(|(_, it)| !self.is_for_chart && is_in_output(it));
            let with_literal = self.settings.iter().filter(|settings| {
                let literals = plain_texts(scalars(&settings.translations));
                literals.iter().any(|it| held.contains(it))
            });
            let names = own.chain(others).map(|(name, _)| name);
            let names = names.chain(with_literal.map(|it| &it.name));
            found.extend(names.map(|name| format!("{name}: the value of {}", secret.key)));
        }
        found
    }

    /// As they are pushed, each with its name.
    fn values_files(&self, contents: &Contents) -> Vec<(String, Value)> {
        let paths = self.settings.iter().flat_map(|it| &it.values_files);
        let read = |path: &String| {
            let (path, bytes) = contents.find(path)?;
            let mut values = read_values(&File::new(path, bytes.into()))?;
            values.as_object_mut()?.remove("sops");
            Some((path.to_owned(), values))
        };
        paths.chain(self.given).filter_map(read).collect()
    }
}

/// The scalars without booleans and short numbers, which equal a Secret's value only by chance.
fn for_chart(values: &Value) -> Vec<&Value> {
    let mut all = scalars(values);
    all.retain(|it| it.is_string() || (it.is_number() && it.to_string().len() >= 4));
    all
}

fn plain_texts(scalars: Vec<&Value>) -> Vec<String> {
    let plain = scalars.into_iter().filter(|it| is_plain(it));
    Vec::from_iter(plain.map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into)))
}

/// Each value, in base64 and decoded.
fn held_by(secret: &Object) -> Vec<String> {
    let manifest = secret.value();
    let texts = scalars(&manifest["data"])
        .into_iter()
        .filter_map(Value::as_str);
    texts.flat_map(|it| [it.into(), decoded(it)]).collect()
}

fn is_in(value: &str, text: &str) -> bool {
    text == value || (value.len() >= DISTINCTIVE && text.contains(value.trim_end()))
}
