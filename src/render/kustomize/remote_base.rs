//! The addresses that kustomize takes in place of a path, in the form that `-f` takes.

use crate::source::address::{self, is_scp_form};

const GITHUB: &str = "github.com";

/// What to try, the likeliest first. It is empty for a path.
pub fn candidates(written: &str) -> Vec<String> {
    let text = written.strip_prefix("git::").unwrap_or(written);
    let (text, query) = text.split_once('?').unwrap_or((text, ""));
    let Some((host, path)) = split_host(text) else {
        return Vec::new();
    };
    let parameters = query.split('&').filter_map(|it| it.split_once('='));
    let named = |name| parameters.clone().find(|(key, _)| *key == name);
    let reference = named("ref")
        .or(named("version"))
        .map(|(_, it)| format!("?ref={it}"));
    let (repository, folder, is_marked) = split_repository(path);
    let prefix = if address::scheme(&host).is_some() {
        "git+"
    } else {
        ""
    };
    let git = format!(
        "{prefix}{host}{repository}//{folder}{}",
        reference.as_deref().unwrap_or_default()
    );
    let is_file = [".yaml", ".yml", ".json"]
        .iter()
        .any(|it| path.ends_with(it));
    match written.starts_with("http") {
        true if is_file && !path.contains("//") => vec![written.into()],
        true if !is_marked && reference.is_none() => vec![written.into(), git],
        // GitLab's API serves a file under an address that has a `ref`.
        true if !is_marked && !host.ends_with(&format!("/{GITHUB}/")) => vec![git, written.into()],
        _ => vec![git],
    }
}

/// Splits an address into its path and all before it: the scheme, the host and the separator.
fn split_host(text: &str) -> Option<(String, &str)> {
    if let Some(path) = text
        .strip_prefix(GITHUB)
        .and_then(|it| it.strip_prefix(['/', ':']))
    {
        return Some((format!("https://{GITHUB}/"), path));
    } else if let Some(path) = text.strip_prefix("git@github.com/") {
        return Some((format!("git@{GITHUB}:"), path));
    }
    let end = match address::scheme(text) {
        Some(scheme) => scheme.len() + 3 + text[scheme.len() + 3..].find('/')?,
        None => text.find(':').filter(|_| is_scp_form(text))?,
    };
    Some((text[..=end].into(), &text[end + 1..]))
}

/// Splits a path into the repository and the folder, and says whether `//`, `.git` or `_git` marks the split. If not,
/// the repository is the first two parts.
fn split_repository(path: &str) -> (&str, &str, bool) {
    let after_parts = |from: usize, count: usize| {
        let mut slashes = path[from..].match_indices('/').map(|(at, _)| from + at);
        slashes.nth(count - 1).unwrap_or(path.len())
    };
    let azure = path.find("_git/").map(|at| after_parts(at, 2));
    let suffix = format!("{path}/").find(".git/").map(|at| at + ".git".len());
    let marked = azure.or(path.find("//")).or(suffix);
    let (repository, folder) = path.split_at(marked.unwrap_or(after_parts(0, 2)));
    (repository, folder.trim_start_matches('/'), marked.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_kustomizes_forms_becomes_an_address() {
        for (written, expected) in [
            ("../base", ""),
            (
                "github.com/o/r/a/b?ref=v1",
                "git+https://github.com/o/r//a/b?ref=v1",
            ),
            (
                "https://h/o/g/r.git/a?timeout=9&version=x",
                "git+https://h/o/g/r.git//a?ref=x",
            ),
            ("git::https://h/o/r//a", "git+https://h/o/r//a"),
            ("https://h/o/p/_git/r/a", "git+https://h/o/p/_git/r//a"),
            ("git@h:o/r/a", "git@h:o/r//a"),
            ("ssh://git@h:22/o/r.git", "git+ssh://git@h:22/o/r.git//"),
            ("https://h/o/r/install.yaml", "https://h/o/r/install.yaml"),
            ("https://h/o/r/a", "https://h/o/r/a git+https://h/o/r//a"),
            (
                "https://h/o/r/raw?ref=x",
                "git+https://h/o/r//raw?ref=x https://h/o/r/raw?ref=x",
            ),
            ("file:///srv/r//a", "git+file:///srv/r//a"),
        ] {
            assert_eq!(candidates(written).join(" "), expected);
        }
    }
}
