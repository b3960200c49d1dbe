//! Tells an address from a path, by its text alone.

use std::{path::Path, sync::LazyLock};

use regex::Regex;

/// `user@host:path`
static SCP_FORM: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[A-Za-z0-9_.-]+@[A-Za-z0-9_.-]+:").expect("it is valid"));

/// In lower case.
pub fn scheme(text: &str) -> Option<String> {
    let (scheme, _) = text.split_once("://")?;
    let is_scheme = |it: char| it.is_ascii_alphanumeric() || it == '+';
    (!scheme.is_empty() && scheme.chars().all(is_scheme)).then(|| scheme.to_ascii_lowercase())
}

pub fn is_scp_form(text: &str) -> bool {
    text.contains('@') && SCP_FORM.is_match(text)
}

/// `None` unless the address is a path. A checkout usually lacks the `.git` at the end of its address.
pub(super) fn local_repository(mapped: &str) -> Option<&Path> {
    let bare = mapped.trim_end_matches('/').trim_end_matches(".git");
    let mut paths = [mapped, bare].into_iter().map(Path::new);
    let is_path = scheme(mapped).is_none() && !is_scp_form(mapped);
    is_path.then(|| paths.find(|it| it.exists()).unwrap_or(mapped.as_ref()))
}

pub(super) fn without_git_prefix(address: &str) -> &str {
    address.strip_prefix("git+").unwrap_or(address)
}
