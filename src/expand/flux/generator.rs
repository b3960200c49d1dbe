//! ArtifactGenerator: an artifact that is copied together from other sources.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use glob::{MatchOptions, Pattern};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    artifact::{Artifact, Entry, Filter, from_top},
    context::Context,
    fields::{ObjectReference, Spec},
    ignore::wildcard,
    kinds::{FLUX_SYSTEM, GENERATOR},
    source::Source,
};
use crate::{
    bundle::{File, Problems, limits, read_documents, to_yaml},
    expand::names::object_name,
    object::{Key, Object, json::merge_values},
    render::recipe::SetBuilder,
    source::Root,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ArtifactGenerator {
    sources: Vec<AliasedSource>,
    path_pattern: Option<String>,
    artifacts: Vec<Output>,
}

impl Spec for ArtifactGenerator {
    const VERSIONS: &[&str] = &["v1beta1"];
    const WITHOUT_EFFECT: &str = "commonMetadata.labels commonMetadata.annotations serviceAccountName artifacts.revision artifacts.originRevision artifacts.inputsFrom";
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AliasedSource {
    alias: String,
    kind: String,
    name: String,
    namespace: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Output {
    name: String,
    namespace: Option<String>,
    copy: Vec<CopyStep>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct CopyStep {
    from: String,
    to: String,
    #[serde(default)]
    exclude: Vec<String>,
    #[serde(default)]
    strategy: Strategy,
    #[serde(default)]
    optional: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
enum Strategy {
    #[default]
    Overwrite,
    Merge,
}

/// An entry of a generator that may give the artifact. With a `pathPattern` only the files can tell.
#[derive(Debug)]
pub struct Generated {
    generator: Key,
    path_pattern: Option<String>,
    output: Output,
    /// By their aliases.
    pub sources: BTreeMap<String, Source>,
}

/// What each `{name}` of a `pathPattern` stands for.
type Captures = Vec<(String, String)>;
type Staged = BTreeMap<PathBuf, Vec<u8>>;

impl Generated {
    pub fn candidates(context: &Context, artifact: &Key) -> Result<Vec<Self>, String> {
        let own = artifact.namespace().unwrap_or_default();
        let mut candidates = Vec::new();
        for namespace in [own]
            .into_iter()
            .chain((own != FLUX_SYSTEM).then_some(FLUX_SYSTEM))
        {
            for manifest in context.references.list(&GENERATOR.into(), namespace, None) {
                let Ok(key) = Object::key_of(&manifest) else {
                    continue;
                };
                let found = Self::in_generator(context, &key, &manifest, artifact);
                candidates.extend(found.map_err(|it| format!("{}: {it}", object_name(&key)))?);
            }
        }
        Ok(candidates)
    }

    fn in_generator(
        context: &Context,
        key: &Key,
        manifest: &Value,
        artifact: &Key,
    ) -> Result<Vec<Self>, String> {
        let namespace = key.namespace().unwrap_or_default();
        let may_give = |output: &Value| {
            let (within, name) = (output["namespace"].as_str(), output["name"].as_str());
            let template = format!(
                "{}/{}",
                within.unwrap_or(namespace),
                name.unwrap_or_default()
            );
            captures(&template, artifact.path()).is_some()
        };
        let outputs = manifest["spec"]["artifacts"]
            .as_array()
            .into_iter()
            .flatten();
        let wanted = Vec::from_iter(outputs.map(may_give));
        if !wanted.contains(&true) {
            return Ok(Vec::new());
        }
        let spec = ArtifactGenerator::read(manifest)?;
        let mut found = Vec::new();
        for (output, _) in spec
            .artifacts
            .into_iter()
            .zip(wanted)
            .filter(|(_, is_wanted)| *is_wanted)
        {
            let mut sources = BTreeMap::new();
            for path in output
                .copy
                .iter()
                .map(|it| &it.from)
                .chain(&spec.path_pattern)
            {
                let alias = split_alias(path).0;
                let source = spec.sources.iter().find(|it| it.alias == alias);
                let source = source
                    .ok_or("a path names no alias of spec.sources; write it as @ALIAS/PATH")?;
                let reference = ObjectReference {
                    api_version: None,
                    kind: source.kind.clone(),
                    name: source.name.clone(),
                    namespace: source.namespace.clone(),
                };
                let source = context.source_key("spec.sources", &reference, namespace)?;
                sources.insert(
                    alias.into(),
                    Source::read(context, "spec.sources", &source)?,
                );
            }
            let (generator, path_pattern) = (key.clone(), spec.path_pattern.clone());
            found.push(Self {
                generator,
                path_pattern,
                output,
                sources,
            });
        }
        Ok(found)
    }

    /// `None` if no folder gives an artifact of this name.
    pub fn build(
        &self,
        artifact: &Key,
        builder: &SetBuilder,
    ) -> Result<Option<Artifact>, Problems> {
        let failed =
            |error: &dyn std::fmt::Display| Problems::one(object_name(&self.generator), error);
        let mut sources = BTreeMap::new();
        for (alias, source) in &self.sources {
            sources.insert(alias.as_str(), source.open(builder)?);
        }
        let open = |path: &str| {
            let (alias, path) = split_alias(path);
            let source = sources
                .get(alias)
                .ok_or_else(|| failed(&"an alias has a placeholder; remove it"));
            source.map(|it| (it, path.to_owned()))
        };
        let mut matches = vec![Captures::new()];
        if let Some(pattern) = &self.path_pattern {
            let (source, pattern) = open(pattern)?;
            matches = matching_folders(source, &pattern)?;
        }
        let namespace = self
            .output
            .namespace
            .as_deref()
            .or(self.generator.namespace());
        let template = format!("{}/{}", namespace.unwrap_or_default(), self.output.name);
        matches.retain(|it| fill(&template, it).to_lowercase() == artifact.path());
        let captures = match &matches[..] {
            [] => return Ok(None),
            [one] => one,
            _ => {
                return Err(failed(&format!(
                    "two folders give the artifact {}; rename one",
                    artifact.name()
                )));
            }
        };
        let mut staged = Staged::new();
        for step in &self.output.copy {
            let (source, from) = open(&fill(&step.from, captures))?;
            let copied = step.run(source, &from, &fill(&step.to, captures), &mut staged);
            copied.map_err(|it| it.inside(object_name(&self.generator)))?;
        }
        let top = Root::empty(&object_name(artifact))?;
        for (path, bytes) in staged {
            let real = top.start.join(&path);
            let written = fs::create_dir_all(real.parent().unwrap_or(&real))
                .and_then(|()| fs::write(&real, bytes));
            written.map_err(|it| {
                failed(&format!(
                    "{} cannot be written: {it}; check the copies",
                    path.display()
                ))
            })?;
        }
        Artifact::new(
            top,
            &Filter {
                skips_ignore_files: true,
                ..Filter::default()
            },
        )
        .map(Some)
    }
}

fn split_alias(path: &str) -> (&str, &str) {
    path.strip_prefix('@')
        .and_then(|it| it.split_once('/'))
        .unwrap_or_default()
}

fn captures(template: &str, text: &str) -> Option<Captures> {
    if !template.contains('{') {
        return (template == text).then(Captures::new);
    }
    let pattern = regex::escape(template)
        .replace(r"\{", "(?<")
        .replace(r"\}", ">[^/]+)");
    let pattern = Regex::new(&format!("^{pattern}$")).ok()?;
    let found = pattern.captures(text)?;
    let names = pattern.capture_names().flatten();
    names
        .map(|name| Some((name.into(), found.name(name)?.as_str().into())))
        .collect()
}

fn fill(template: &str, captures: &Captures) -> String {
    let put = |text: String, (name, value): &(String, String)| {
        text.replace(&format!("{{{name}}}"), value)
    };
    captures.iter().fold(template.into(), put)
}

fn matching_folders(source: &Artifact, pattern: &str) -> Result<Vec<Captures>, Problems> {
    let mut found = vec![(source.folder(Path::new(""))?, Captures::new())];
    for part in pattern.split('/') {
        for (folder, above) in std::mem::take(&mut found) {
            for entry in folder.entries()? {
                let Entry::Folder(inner) = entry else {
                    continue;
                };
                let name = inner.path.file_name().unwrap_or_default().to_string_lossy();
                // A placeholder by itself needs no regular expression.
                let own = match part.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
                    Some(only) if !only.contains('{') => Some(vec![(only.into(), name.into())]),
                    _ => captures(part, &name),
                };
                found.extend(own.map(|own| (inner, [above.clone(), own].concat())));
            }
        }
    }
    found.retain(|(folder, _)| !folder.is_ignored());
    Ok(found.into_iter().map(|(_, captures)| captures).collect())
}

impl CopyStep {
    /// As `cp -r`, except that only `FOLDER/**` takes the folder off the paths that a pattern matches.
    fn run(
        &self,
        source: &Artifact,
        from: &str,
        to: &str,
        staged: &mut Staged,
    ) -> Result<(), Problems> {
        let failed = |why: &str| Problems::one(format_args!("the copy of {from}"), why);
        let target = to
            .strip_prefix("@artifact/")
            .filter(|it| !it.split('/').any(|it| it == ".."));
        let target = from_top(
            target.ok_or_else(|| failed("`to` leaves the artifact; write it as @artifact/PATH"))?,
        );
        let excluded = self
            .exclude
            .iter()
            .map(|it| Pattern::new(it).ok().filter(|_| !it.contains('{')));
        let excluded = Option::<Vec<_>>::from_iter(excluded);
        let excluded = excluded.ok_or_else(|| {
            failed("`exclude` has braces, or is not valid; write one plain pattern in each item")
        })?;

        let path = from_top(from);
        let names = Vec::from_iter(path.iter().map(|it| it.to_string_lossy()));
        let base = PathBuf::from_iter(
            path.iter()
                .take_while(|it| !it.to_string_lossy().contains(['*', '?', '['])),
        );
        let patterns = Option::<Vec<_>>::from_iter(names.iter().map(|it| wildcard(it)));
        let patterns = patterns.ok_or_else(|| failed("it is not a valid pattern; correct it"))?;
        let mut files = source.files_at(&base)?;
        let is_one_file = files == [path.clone()];
        let has_found = !files.is_empty();
        files.retain(|file| {
            let mut names = file.iter().map(|it| it.to_string_lossy());
            let mut above = file
                .ancestors()
                .take(file.iter().count().saturating_sub(patterns.len()) + 1);
            patterns
                .iter()
                .all(|it| names.next().is_some_and(|name| it.matches(&name)))
                && !above.any(|it| is_excluded(&excluded, it, &base) && (it != base || is_one_file))
        });
        if files.is_empty() && !self.optional && !(has_found && base == path) {
            return Err(failed(
                "it matches no file; check the path, or set `optional`",
            ));
        }
        let is_folder = to.ends_with('/')
            || staged
                .keys()
                .any(|it| it.starts_with(&target) && *it != target);
        let stripped = match from.strip_suffix("/**") {
            _ if is_one_file && !is_folder => path.clone(),
            _ if base == path => path.parent().unwrap_or(&path).into(),
            folder => from_top(folder.unwrap_or_default()),
        };
        for file in files {
            let place = PathBuf::from_iter(
                target
                    .iter()
                    .chain(file.strip_prefix(&stripped).unwrap_or(&file)),
            );
            let mut bytes = source.read(&file)?.bytes.into_owned();
            // The files inside a folder are never merged.
            let merges = self.strategy == Strategy::Merge && file.iter().count() == patterns.len();
            if let Some(under) = staged.remove(&place).filter(|_| merges) {
                bytes = merged(&file, [under, bytes])?;
            }
            staged.insert(place, bytes);
            if staged.values().map(Vec::len).sum::<usize>() > limits::INPUT {
                return Err(failed("the artifact is too large; copy less"));
            }
        }
        Ok(())
    }
}

fn is_excluded(patterns: &[Pattern], path: &Path, base: &Path) -> bool {
    let options = MatchOptions {
        require_literal_separator: true,
        ..MatchOptions::new()
    };
    patterns.iter().any(|pattern| {
        let name = path
            .file_name()
            .filter(|_| !pattern.as_str().contains('/'))
            .map(Path::new);
        let mut forms = [Some(path), path.strip_prefix(base).ok(), name]
            .into_iter()
            .flatten();
        forms.any(|it| pattern.matches_path_with(it, options))
    })
}

fn merged(name: &Path, texts: [Vec<u8>; 2]) -> Result<Vec<u8>, Problems> {
    let mut all = json!({});
    for text in texts {
        let documents = read_documents(&File::new(name.to_string_lossy(), text))?;
        documents
            .into_iter()
            .for_each(|it| merge_values(&mut all, it));
    }
    Ok(to_yaml(&all).into())
}
