//! The address of a Git repository. A login in it is kept apart, so that the rest can be shown.

use std::{fmt, fs, path::Path};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::source::address;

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
        if address::scheme(text).is_none() {
            let is_valid = address::is_scp_form(text) && !text.splitn(3, ['@', ':']).any(is_odd);
            let text = text.into();
            return is_valid.then_some(Self { text, login: None });
        }
        let mut url = Url::parse(text).ok()?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = (decode(url.username()), url.password().map(decode));
        let has_odd_host = is_odd(&decode(url.host_str().unwrap_or_default()));
        let login = match url.scheme() {
            "file" => None,
            _ if has_odd_host => return None,
            "ssh" if !user.starts_with('-') && password.is_none() => None,
            "https" | "http" => {
                url.set_username("").and(url.set_password(None)).ok()?;
                let login = (user, password.unwrap_or_default());
                Some(login).filter(|it| *it != Default::default())
            }
            _ => return None,
        };
        let text = url.into();
        Some(Self { text, login })
    }

    pub fn of_bare_repository(path: &Path) -> Option<Self> {
        let is_bare = path.join("HEAD").is_file() && path.join("objects").is_dir();
        let path = fs::canonicalize(path).ok().filter(|_| is_bare)?;
        Self::parse(Url::from_file_path(path).ok()?.as_str())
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
        address::scheme(&self.text).is_none_or(|scheme| scheme == "ssh")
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
        let prefix = address::scheme(&self.text).map_or("", |_| "git+");
        write!(f, "{prefix}{}", self.text)
    }
}

impl fmt::Debug for GitUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
