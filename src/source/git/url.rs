//! The address of a Git repository. A login in it is kept apart, so that the rest can be shown.

use std::{
    fmt,
    path::{self, Path},
};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::source::{
    normalize,
    syntax::{self, without_git_prefix},
};

#[derive(Clone, PartialEq, Eq)]
pub struct GitUrl {
    text: String,
    /// The user and the password of an HTTP URL. The user may be a token.
    pub(super) login: Option<(String, String)>,
}

impl GitUrl {
    /// `None` also if git or ssh could take a part of it for an option.
    pub fn parse(text: &str) -> Option<Self> {
        let is_odd = |part: &str| part.is_empty() || part.starts_with('-');
        if text.contains(char::is_control) {
            return None;
        }
        if syntax::scheme(text).is_none() {
            let is_valid = syntax::is_scp_form(text) && !text.splitn(3, ['@', ':']).any(is_odd);
            let text = text.into();
            return is_valid.then_some(Self { text, login: None });
        }
        let mut url = Url::parse(text).ok()?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = (decode(url.username()), url.password().map(decode));
        let has_odd_host = is_odd(&decode(url.host_str().unwrap_or_default()));
        let login = match url.scheme() {
            // git would skip the first part of a relative path, as the name of a host.
            "file" if url.host().is_none() => None,
            _ if has_odd_host => return None,
            "ssh" if !user.starts_with('-') && password.is_none() => None,
            "https" | "http" => {
                // A line break would add a line to the credential helper's answer, which could ask for another host's
                // login.
                let login = (user, password.unwrap_or_default());
                if login.0.contains(char::is_control) || login.1.contains(char::is_control) {
                    return None;
                }
                url.set_username("").and(url.set_password(None)).ok()?;
                Some(login).filter(|it| *it != Default::default())
            }
            _ => return None,
        };
        let text = url.into();
        Some(Self { text, login })
    }

    /// Parses an address from Git's config or `.gitmodules`, which may also be an absolute path, or `HOST:PATH`
    /// without a user.
    pub fn of_config(text: &str) -> Option<Self> {
        if text.starts_with('/') {
            return Self::of_path(Path::new(text));
        }
        let text = without_git_prefix(text);
        // `NAME::ADDRESS` would start the program `git-remote-NAME`.
        let lacks_user = !text.contains("://") && !text.contains("::") && !text.contains('@');
        match lacks_user && Self::parse(&format!("git@{text}")).is_some() {
            true => Some(Self {
                text: text.into(),
                login: None,
            }),
            false => Self::parse(text),
        }
    }

    /// Parses the address or path that `--source-map` gives for a submodule.
    pub(super) fn of_mirror(mapped: &str) -> Option<Self> {
        match syntax::local_repository(mapped) {
            Some(path) => Self::of_path(path),
            None => Self::parse(without_git_prefix(mapped)),
        }
    }

    pub fn of_bare_repository(path: &Path) -> Option<Self> {
        let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
        Self::of_path(path).filter(|_| is_bare)
    }

    fn of_path(path: &Path) -> Option<Self> {
        let url = Url::from_file_path(path::absolute(path).ok()?).ok()?;
        Self::parse(url.as_str())
    }

    /// A submodule's address, which is relative to this one if it starts with `./` or `../`.
    pub(super) fn resolve(&self, other: &str) -> String {
        if !other.starts_with("./") && !other.starts_with("../") {
            return other.into();
        }
        let base = format!("{}/", self.text.trim_end_matches('/'));
        if syntax::scheme(&base).is_some() {
            let joined = Url::parse(&base).and_then(|base| base.join(other));
            return joined.map_or(other.into(), Into::into);
        }
        let (host, path) = base.split_once(':').unwrap_or_default();
        let path = normalize(&Path::new(path).join(other));
        format!("{host}:{}", path.display())
    }

    /// Takes the login of `other` if both are on the same server and this address has none.
    pub(super) fn with_login_of(self, other: &Self) -> Self {
        let origin = |url: &Self| url.web().map(|it| it.origin());
        let shared = other
            .login
            .clone()
            .filter(|_| origin(&self) == origin(other));
        Self {
            login: self.login.or(shared),
            text: self.text,
        }
    }

    /// Without the login.
    pub fn for_git(&self) -> &str {
        &self.text
    }

    pub fn has_login(&self) -> bool {
        self.login.is_some()
    }

    pub fn is_local(&self) -> bool {
        self.text.starts_with("file:")
    }

    pub fn is_ssh(&self) -> bool {
        syntax::scheme(&self.text).is_none_or(|scheme| scheme == "ssh")
    }

    /// `None` unless it is HTTP or HTTPS.
    pub(super) fn web(&self) -> Option<Url> {
        let url = Url::parse(&self.text).ok();
        url.filter(|url| url.scheme().starts_with("http"))
    }
}

/// As `-f` takes it.
impl fmt::Display for GitUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = syntax::scheme(&self.text).map_or("", |_| "git+");
        write!(f, "{prefix}{}", self.text)
    }
}

impl fmt::Debug for GitUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submodule_is_found_from_its_parent_and_gets_a_login_only_on_the_same_server() {
        for (parent, written, expected) in [
            (
                "https://u:p@h/a/b.git",
                "../c",
                Some(("https://h/a/c", true)),
            ),
            ("https://h/a/b/", "./c", Some(("https://h/a/b/c", false))),
            (
                "https://u:p@h/a",
                "https://h:8/c",
                Some(("https://h:8/c", false)),
            ),
            ("git@h:a/b.git", "../../c/d", Some(("git@h:c/d", false))),
            ("ssh://git@h:2/a", "../c", Some(("ssh://git@h:2/c", false))),
            ("https://h/a", "alias:c/d", Some(("alias:c/d", false))),
            ("https://h/a", "/srv/c", Some(("file:///srv/c", false))),
            ("https://h/a", "ext::sh", None),
            ("https://h/a", "-x:y", None),
            ("https://h/a", "git://h/c", None),
            ("https://h/a", "https://u%0Ahost=h@other/c", None),
        ] {
            let parent = GitUrl::parse(parent).unwrap();
            let url = GitUrl::of_config(&parent.resolve(written));
            let url = url.map(|it| it.with_login_of(&parent));
            let found = url.as_ref().map(|it| (it.for_git(), it.has_login()));
            assert_eq!(found, expected, "{written}");
        }
    }
}
