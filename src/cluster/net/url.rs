//! The URL of a server or a proxy. It keeps any user and password apart, so that it can be printed.

use std::fmt;

use base64::prelude::*;
use http::HeaderValue;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
    Socks5,
}

#[derive(Clone)]
pub struct Url {
    pub scheme: Scheme,
    /// The host and, if one was written, the port.
    pub authority: String,
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    pub path_and_query: String,
    pub login: Option<(String, String)>,
}

impl Url {
    pub fn parse(text: &str) -> Option<Self> {
        // The `url` crate would drop or escape other characters without a word.
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        // For `http` and `https` it follows browsers, which rewrite hosts and drop default ports.
        // Under a scheme that it does not know, both stay as they are written, as in Go.
        let url = url::Url::parse(&format!("x-{text}")).ok()?;
        let (scheme, default_port) = match url.scheme() {
            "x-http" => (Scheme::Http, 80),
            "x-https" => (Scheme::Https, 443),
            "x-socks5" | "x-socks5h" => (Scheme::Socks5, 1080),
            _ => return None,
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let has_login = !url.username().is_empty() || url.password().is_some();
        let password = url.password().unwrap_or_default();
        Some(Self {
            scheme,
            authority: url[Position::BeforeHost..Position::AfterPort].into(),
            host: url.host_str()?.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(default_port),
            path_and_query: url[Position::BeforePath..Position::AfterQuery].into(),
            login: has_login.then(|| (decode(url.username()), decode(password))),
        })
    }

    /// The scheme and the authority.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.authority)
    }

    /// The proxy's URL for reqwest, with the login. Go lets a SOCKS proxy resolve names, which reqwest does
    /// only for `socks5h`.
    pub(super) fn for_reqwest(&self) -> Option<url::Url> {
        let origin = self.origin().replacen("socks5:", "socks5h:", 1);
        let mut url = url::Url::parse(&origin).ok()?;
        if let Some((user, password)) = &self.login {
            let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
            url.set_username(&encode(user)).ok()?;
            url.set_password(Some(&encode(password))).ok()?;
        }
        Some(url)
    }

    pub fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.login.as_ref()?;
        basic_authorization(user, password)
    }
}

/// Leaves out the user, the password and the query, any of which may be a credential.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path_and_query.split('?').next().unwrap_or_default();
        write!(f, "{}{}", self.origin(), path.trim_end_matches('/'))
    }
}

pub fn basic_authorization(user: &str, password: &str) -> Option<HeaderValue> {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    HeaderValue::try_from(format!("Basic {encoded}")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_displayed_url_has_no_credentials() {
        for (url, shown) in [
            ("https://a.test:6443", "https://a.test:6443"),
            ("https://me:secret@a.test/", "https://a.test"),
            (
                "https://[::1]:1/k8s/c-1?token=secret",
                "https://[::1]:1/k8s/c-1",
            ),
        ] {
            assert_eq!(Url::parse(url).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn reqwest_gets_a_proxys_login_and_leaves_names_to_a_socks_proxy() {
        for (proxy, expected) in [
            ("http://p:3128", "http://p:3128/"),
            ("https://u:p%40%25@p", "https://u:p%40%25@p/"),
            ("socks5://u:p@[::1]:1", "socks5h://u:p@[::1]:1"),
        ] {
            let converted = Url::parse(proxy).unwrap().for_reqwest();
            assert_eq!(converted.unwrap().as_str(), expected);
        }
    }

    #[test]
    fn a_url_needs_a_known_scheme_a_host_and_a_valid_port() {
        for (url, expected) in [
            ("HTTPS://a.test", Some(("a.test", 443))),
            ("http://a.test:", Some(("a.test", 80))),
            ("socks5://u:p%40@[::1]", Some(("::1", 1080))),
            ("a.test:6443", None),
            ("a.test", None),
            ("/path", None),
            ("ftp://a.test", None),
            ("https://:6443", None),
            ("https://a.test:port", None),
            ("https://a.test:65536", None),
            ("https://a.test\n", None),
        ] {
            let parsed = Url::parse(url);
            let found = parsed.as_ref().map(|url| (url.host.as_str(), url.port));
            assert_eq!(found, expected, "{url}");
        }
    }
}
