//! The name of an artifact, and the digests of its parts.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{cluster::net::Url, object::Digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("sha256:{_0}")]
#[serde(try_from = "String", into = "String")]
pub struct ContentDigest(pub Digest);

impl ContentDigest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Digest::of_bytes(bytes))
    }

    /// `sha256-HEX`: the tag of the index that stands in for the referrers API, and the start of cosign's tags.
    pub fn as_tag(self) -> String {
        format!("sha256-{}", self.0)
    }

    pub fn parse(text: &str) -> Option<Self> {
        Digest::parse(text.strip_prefix("sha256:")?).map(Self)
    }
}

impl TryFrom<String> for ContentDigest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a SHA-256 digest")
    }
}

impl From<ContentDigest> for String {
    fn from(digest: ContentDigest) -> Self {
        digest.to_string()
    }
}

/// It has a tag, a digest or both. It is displayed without `oci://`, as other tools take it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// With the port, if one was written.
    pub registry: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<ContentDigest>,
}

/// It does not quote the reference, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "this is not a valid reference; write oci://HOST/REPOSITORY:TAG or oci://HOST/REPOSITORY@sha256:HEX, with the repository in lower case and no credentials"
)]
pub struct BadReference;

impl Reference {
    pub const SCHEME: &str = "oci://";

    pub fn at(&self, digest: ContentDigest) -> Self {
        Self {
            digest: Some(digest),
            ..self.clone()
        }
    }

    /// Docker Hub serves its API under another name.
    pub fn authority(&self) -> &str {
        match self.registry.as_str() {
            "docker.io" | "index.docker.io" => "registry-1.docker.io",
            other => other,
        }
    }
}

impl FromStr for Reference {
    type Err = BadReference;

    fn from_str(text: &str) -> Result<Self, BadReference> {
        let rest = text.strip_prefix(Self::SCHEME).ok_or(BadReference)?;
        let (registry, rest) = rest.split_once('/').ok_or(BadReference)?;
        let (rest, digest) = match rest.split_once('@') {
            Some((rest, digest)) => (
                rest,
                Some(ContentDigest::parse(digest).ok_or(BadReference)?),
            ),
            None => (rest, None),
        };
        let (repository, tag) = rest
            .split_once(':')
            .map_or((rest, None), |(name, tag)| (name, Some(tag)));
        let is_word = |word: &str| {
            word.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '_')
                && word
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
        };
        let is_host =
            Url::parse(&format!("https://{registry}")).is_some_and(|url| url.authority == registry);
        let is_repository =
            repository.split('/').all(is_word) && repository == repository.to_lowercase();
        let has_version = tag.map_or(digest.is_some(), |tag| is_word(tag) && tag.len() <= 128);
        let reference = Self {
            registry: registry.into(),
            repository: repository.into(),
            tag: tag.map(Into::into),
            digest,
        };
        (is_host && is_repository && has_version)
            .then_some(reference)
            .ok_or(BadReference)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest
            .iter()
            .try_for_each(|digest| write!(f, "@{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_needs_a_host_and_a_version_and_cannot_change_the_path_of_a_request() {
        let digest = ContentDigest::of(b"");
        for (text, is_valid) in [
            ("registry/a:1", true),
            ("[::1]:5000/team/a.b-c:V1_2", true),
            (&format!("r.test/a@{digest}"), true),
            (&format!("r.test/a:1@{digest}"), true),
            ("r.test/a", false),
            ("a:1", false),
            ("r.test/A:1", false),
            ("r.test/../a:1", false),
            ("r.test//a:1", false),
            ("r.test/a:1?x", false),
            ("r.test?x/a:1", false),
            ("r.test/a@sha256:12", false),
            ("user:password@r.test/a:1", false),
        ] {
            let printed = format!("oci://{text}")
                .parse()
                .map(|it: Reference| it.to_string());
            assert_eq!(printed.ok().as_deref(), is_valid.then_some(text), "{text}");
        }
    }
}
