//! What the text of an address shows without a request: its scheme, whether it is a path, and its login.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use url::Url;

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

/// The address as a message may show it: without its user, its password and its query, which may hold a token.
/// An SSH address, or a text that is no valid URL, loses everything up to its last `@`.
pub fn without_login(address: &str) -> String {
    match Url::parse(address) {
        Ok(mut url) if url.scheme() != "ssh" && url.has_host() => {
            if url.username().is_empty() && url.password().is_none() && url.query().is_none() {
                return address.into();
            }
            let _ = url.set_username("").and(url.set_password(None));
            url.set_query(None);
            url.into()
        }
        _ => {
            let after_login = address.rsplit('@').next().unwrap_or_default();
            after_login.split('?').next().unwrap_or_default().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_without_its_login_and_query() {
        for (address, shown) in [
            ("https://h", "https://h"),
            ("https://u:secret@h/a?token=secret", "https://h/a"),
            ("HTTPS://secret@h/a", "https://h/a"),
            ("https://u:sec/ret@h/a?token=secret", "h/a"),
            ("oci://h/a@sha256:0", "oci://h/a@sha256:0"),
            ("ssh://git@h/a", "h/a"),
            ("git@h:a.git", "h:a.git"),
        ] {
            assert_eq!(without_login(address), shown);
        }
    }
}
