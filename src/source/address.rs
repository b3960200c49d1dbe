//! Parses the value of `-f`. No error quotes the value, since it may hold a password.

use std::{
    path::{Component, Path, PathBuf},
    str::FromStr,
};

use percent_encoding::percent_decode_str;
use url::Url;

pub use super::syntax::{is_scp_form, scheme, without_login};
use super::{
    git::GitUrl,
    oci::{BadReference, Reference},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub location: Location,
    /// What follows `//`. It is relative, and has no `..`.
    pub start: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Local(PathBuf),
    Git {
        url: GitUrl,
        /// A branch, tag or commit.
        reference: Option<String>,
    },
    Artifact(Reference),
    Download(Url),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAddress {
    #[error(transparent)]
    Reference(#[from] BadReference),
    #[error("this is not a valid URL, or a part of it starts with a dash; correct it")]
    Url,
    #[error("this scheme is not supported; use git+https, git+ssh, git+file, https or oci")]
    Scheme,
    #[error(
        "this is not a valid ref; write ?ref=NAME last, with a branch, tag or commit that does not start with a dash"
    )]
    Ref,
    #[error("a Git source takes one parameter; write SOURCE//PATH?ref=NAME")]
    Parameter,
    #[error("the path after // leaves the source; write it from the source's root, without ..")]
    Outside,
}

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let scheme = scheme(text);
        if scheme.is_none() && !is_scp_form(text) {
            let (path, start) = split_start(text)?;
            let location = Location::Local(path.into());
            return Ok(Self { location, start });
        }
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (base, start) = split_start(text)?;
        let git = |url| {
            Ok::<_, BadAddress>(Location::Git {
                url: GitUrl::parse(url).ok_or(BadAddress::Url)?,
                reference: git_reference(query)?,
            })
        };
        let location = match scheme.as_deref() {
            None | Some("ssh") => git(base)?,
            Some("git+https" | "git+http" | "git+ssh" | "git+file") => git(&base["git+".len()..])?,
            Some("https" | "http") if base.trim_end_matches('/').ends_with(".git") => git(base)?,
            Some("https" | "http") => {
                let mut url = Url::parse(base).map_err(|_| BadAddress::Url)?;
                url.set_query(Some(query).filter(|it| !it.is_empty()));
                Location::Download(url)
            }
            Some("oci") if query.is_empty() => Location::Artifact(base.parse()?),
            Some("oci") => return Err(BadReference.into()),
            Some(_) => return Err(BadAddress::Scheme),
        };
        Ok(Self { location, start })
    }
}

/// Splits at the first `//` that neither follows the scheme nor begins the path.
pub fn split_start(text: &str) -> Result<(&str, Option<String>), BadAddress> {
    let after_scheme = scheme(text).map_or(0, |it| it.len() + "://".len());
    let rest = text[after_scheme..].trim_start_matches('/');
    let Some((_, start)) = rest.split_once("//") else {
        return Ok((text, None));
    };
    let base = &text[..text.len() - start.len() - "//".len()];
    Ok((base, Some(inner_path(start).ok_or(BadAddress::Outside)?)))
}

/// The path without empty parts, unless it could leave the folder that it starts from.
pub fn inner_path(path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => parts.push(name.to_str()?),
            Component::ParentDir => return None,
            _ => {}
        }
    }
    Some(parts.join("/"))
}

fn git_reference(query: &str) -> Result<Option<String>, BadAddress> {
    if query.is_empty() {
        return Ok(None);
    }
    let name = query.strip_prefix("ref=").filter(|it| !it.contains('&'));
    let name = percent_decode_str(name.ok_or(BadAddress::Parameter)?).decode_utf8_lossy();
    let is_special = |it: char| it.is_control() || r" ~^:?*[\".contains(it);
    let is_valid = !name.is_empty()
        && !name.starts_with(['-', '+', '/'])
        && !name.contains(is_special)
        && !["..", "//", "@{"].iter().any(|it| name.contains(it));
    is_valid.then(|| Some(name.into())).ok_or(BadAddress::Ref)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(text: &str) -> Result<String, BadAddress> {
        let Address { location, start } = text.parse()?;
        let location = match location {
            Location::Local(path) => format!("local {}", path.display()),
            Location::Git { url, reference } => {
                format!("git {url} {}", reference.unwrap_or_default())
            }
            Location::Artifact(reference) => format!("oci {reference}"),
            Location::Download(url) => format!("download {url}"),
        };
        Ok(format!("{location} | {}", start.unwrap_or("-".into())))
    }

    #[test]
    fn each_form_names_its_source_and_its_folder() {
        for (text, expected) in [
            ("apps/web", "local apps/web | -"),
            (".//clusters/prod/", "local . | clusters/prod"),
            ("//srv/a", "local //srv/a | -"),
            ("a.tgz//x/./y", "local a.tgz | x/y"),
            (
                "git+https://h/f.git//a/b?ref=main",
                "git git+https://h/f.git main | a/b",
            ),
            (
                "https://h/f.git?ref=v1%2Bx",
                "git git+https://h/f.git v1+x | -",
            ),
            ("https://u:pw@h/f.git//a", "git git+https://h/f.git  | a"),
            ("git+file:///srv/f//a", "git git+file:///srv/f  | a"),
            ("git+ssh://git@h:22/f", "git git+ssh://git@h:22/f  | -"),
            ("git@h:o/f.git//a?ref=x/y", "git git@h:o/f.git x/y | a"),
            ("https://h/i.yaml?t=1", "download https://h/i.yaml?t=1 | -"),
            ("https://h/i.tgz//a", "download https://h/i.tgz | a"),
            ("oci://h/r:t//a", "oci h/r:t | a"),
        ] {
            assert_eq!(describe(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_could_be_taken_for_an_option_or_leave_the_source_is_refused() {
        for (text, expected) in [
            ("git+https://h/f?ref=--upload-pack=x", BadAddress::Ref),
            ("git+https://h/f?ref=%2Dx", BadAddress::Ref),
            ("git+https://h/f?ref=", BadAddress::Ref),
            ("git+https://h/f?ref=a:b", BadAddress::Ref),
            ("git+https://h/f?ref=main//apps", BadAddress::Ref),
            ("git+https://h/f?branch=x", BadAddress::Parameter),
            ("git+ssh://-oProxyCommand=x/f", BadAddress::Url),
            ("-x@h:f", BadAddress::Url),
            ("git@h:-f", BadAddress::Url),
            ("git+ext://x", BadAddress::Scheme),
            ("git+https://h/f//a/../../b", BadAddress::Outside),
            ("repo//../b", BadAddress::Outside),
        ] {
            assert_eq!(describe(text), Err(expected), "{text}");
        }
    }
}
