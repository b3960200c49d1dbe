//! The Git generator: parameters for each folder, or from each file, that its patterns match.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    parameters::{Parameters, flatten},
    spec::{GitGenerator, GitPath},
};
use crate::{
    bundle::{Problems, read_documents},
    expand::argo::{
        files,
        pattern::{Pattern, Syntax, fixed_folder},
    },
    source::Root,
};

pub fn generate(git: &GitGenerator, root: &Root, is_go: bool) -> Result<Vec<Parameters>, Problems> {
    let with_path = |content, folder: &str, file| {
        with_path(content, &git.path_param_prefix, folder, file, is_go)
    };
    if !git.directories.is_empty() {
        let folders = matching(root, &git.directories, Syntax::Folder)?;
        return Ok(folders
            .iter()
            .map(|it| with_path(Parameters::new(), it, None))
            .collect());
    }
    let mut generated = Vec::new();
    let paths = matching(root, &git.files, Syntax::Pathspec)?;
    for path in &paths {
        let file = files::read(root, path)?;
        let items = match read_documents(&file)?.into_iter().next() {
            Some(Value::Array(items)) if !items.is_empty() => items,
            None | Some(Value::Array(_)) => vec![json!({})],
            Some(item) => vec![item],
        };
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        for item in items {
            let Value::Object(content) = item else {
                return Err(Problems::one(
                    &file.name,
                    "a Git generator needs a map, or a list of maps; correct it, or exclude the file",
                ));
            };
            generated.push(with_path(content, folder, Some(name)));
        }
    }
    Ok(generated)
}

/// An exclusion wins, wherever it is listed.
fn matching(root: &Root, rules: &[GitPath], syntax: Syntax) -> Result<BTreeSet<String>, Problems> {
    let wants_folders = syntax == Syntax::Folder;
    let mut found = BTreeSet::new();
    for rule in rules
        .iter()
        .filter(|it| !it.exclude)
        .chain(rules.iter().filter(|it| it.exclude))
    {
        // Git tidies a pathspec, and Go does not tidy a pattern.
        let text = if wants_folders {
            &rule.path
        } else {
            rule.path.trim_start_matches("./")
        };
        let pattern = Pattern::new("a path of its Git generator", text, syntax)
            .map_err(|it| Problems::one(root.name(), it))?;
        if rule.exclude {
            found.retain(|it: &String| !pattern.matches(it));
            continue;
        }
        let from = fixed_folder(text);
        let depth = if wants_folders {
            text[from.len()..]
                .trim_start_matches('/')
                .split('/')
                .count()
        } else {
            usize::MAX
        };
        let entries = files::walk(root, from, depth)?
            .into_iter()
            .filter(|it| it.is_folder == wants_folders);
        let is_hidden = |path: &str| wants_folders && path.split('/').any(|it| it.starts_with('.'));
        found.extend(
            entries
                .map(|it| it.path)
                .filter(|it| pattern.matches(it) && !is_hidden(it)),
        );
    }
    Ok(found)
}

fn with_path(
    content: Parameters,
    prefix: &str,
    folder: &str,
    file: Option<&str>,
    is_go: bool,
) -> Parameters {
    let base = folder.rsplit('/').next().unwrap_or_default();
    let names = [("basename", Some(base)), ("filename", file)].into_iter();
    let names = names.filter_map(|(key, name)| {
        Some([
            (key.into(), name?.into()),
            (format!("{key}Normalized"), normalize(name?)),
        ])
    });
    let names = names.flatten();
    if is_go {
        let mut path = Value::from_iter(names);
        path["path"] = folder.into();
        path["segments"] = folder.split('/').collect();
        let entry = match prefix {
            "" => ("path".into(), path),
            _ => (prefix.into(), json!({"path": path})),
        };
        return content.into_iter().chain([entry]).collect();
    }
    let key = if prefix.is_empty() {
        "path".into()
    } else {
        format!("{prefix}.path")
    };
    let mut flat = flatten(&content);
    flat.extend(names.map(|(name, text)| (format!("{key}.{name}"), text)));
    flat.extend(
        folder
            .split('/')
            .enumerate()
            .map(|(index, it)| (format!("{key}[{index}]"), it.into())),
    );
    flat.insert(key, folder.into());
    flat.into_iter()
        .map(|(key, text)| (key, text.into()))
        .collect()
}

/// Argo CD's `basenameNormalized`: the name with only the characters that an object's name may have.
fn normalize(name: &str) -> String {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || it == '.';
    let name = String::from_iter(
        name.to_lowercase()
            .chars()
            .map(|it| if is_allowed(it) { it } else { '-' })
            .take(253),
    );
    name.trim_matches(['-', '.']).into()
}
