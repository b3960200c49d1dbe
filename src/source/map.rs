//! `--source-map`: reads sources and charts from a mirror, or from a local checkout.

use std::str::FromStr;

use super::{
    address::{self, Address, BadAddress, Location},
    git::GitUrl,
    syntax::{local_repository, without_git_prefix},
};

#[derive(Clone, Debug, Default)]
pub struct SourceMap(pub Vec<Mapping>);

#[derive(Clone, Debug)]
pub struct Mapping {
    pub from: String,
    pub to: String,
}

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let sides = text.split_once('=');
        let sides = sides.filter(|(from, to)| !from.is_empty() && !to.is_empty());
        let (from, to) = sides.ok_or("expected FROM=TO, with the start of an address as FROM")?;
        if from.ends_with("?ref") {
            return Err("FROM cannot have a ref; remove ?ref= from it");
        }
        Ok(Self {
            from: without_git_prefix(from).into(),
            to: to.into(),
        })
    }
}

impl SourceMap {
    /// The address after the longest `FROM` that it starts with has been replaced.
    pub fn replace(&self, address: &str) -> Option<String> {
        let address = without_git_prefix(address);
        let matching = self.0.iter().filter(|it| address.starts_with(&it.from));
        let Mapping { from, to } = matching.max_by_key(|it| it.from.len())?;
        let rest = &address[from.len()..];
        // A source may name any address, and must not get from `TO` to the folders around it.
        if rest.split('/').any(|part| part == "..") {
            return None;
        }
        let is_same_name = rest == ".git" || rest.starts_with('/');
        Some(match from.ends_with('/') {
            true => format!("{}/{rest}", to.strip_suffix('/').unwrap_or(to)),
            false if is_same_name => format!("{}{rest}", to.trim_end_matches('/')),
            false => format!("{to}{rest}"),
        })
    }

    /// Maps an address. A local checkout is read as it is on disk, whatever the ref.
    pub fn apply(&self, address: Address) -> Result<Address, BadAddress> {
        let written = match &address.location {
            Location::Local(_) => return Ok(address),
            Location::Git { url, .. } => url.for_git().to_owned(),
            Location::Artifact(reference) => format!("oci://{reference}"),
            Location::Download(url) => {
                url.origin().ascii_serialization() + &url[url::Position::BeforePath..]
            }
        };
        let whole = address.start.as_ref().map(|it| format!("{written}//{it}"));
        let goes_further = |whole: &String| {
            let mut starts = self.0.iter().map(|it| &it.from);
            starts.any(|from| from.len() > written.len() && whole.starts_with(from))
        };
        let whole = whole.filter(goes_further);
        let Some(mapped) = self.replace(whole.as_ref().unwrap_or(&written)) else {
            return Ok(address);
        };
        let (mapped, start) = match whole {
            Some(_) => address::split_start(&mapped)?,
            None => (&*mapped, address.start),
        };
        let location = match (address.location, local_repository(mapped)) {
            (Location::Git { reference, .. }, None) => {
                let url = GitUrl::parse(without_git_prefix(mapped)).ok_or(BadAddress::Url)?;
                Location::Git { url, reference }
            }
            (Location::Git { reference, .. }, Some(path)) => {
                match GitUrl::of_bare_repository(path) {
                    Some(url) => Location::Git { url, reference },
                    None => Location::Local(path.into()),
                }
            }
            (Location::Download(_), Some(_)) => {
                Location::Local(mapped.split('?').next().unwrap_or_default().into())
            }
            _ => mapped.parse::<Address>()?.location,
        };
        // A mapped folder is the top of its source even without `//`, so no path may leave it.
        let is_folder = matches!(&location, Location::Local(path) if path.is_dir());
        let start = start.or(is_folder.then(String::new));
        Ok(Address { location, start })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_start_of_an_address_is_replaced() {
        let mappings = [
            "https://a/=https://m/a",
            "git+https://a/b=../b",
            "oci://r=oci://m",
            "https://c=/m/",
            "git@d:=/m/",
        ];
        let map = SourceMap(mappings.map(|it| it.parse().unwrap()).into());
        for (address, expected) in [
            ("https://a/x.git", Some("https://m/a/x.git")),
            ("git+https://a/b.git", Some("../b.git")),
            ("oci://r/charts/c", Some("oci://m/charts/c")),
            ("https://b/a/", None),
            ("https://c/x.git", Some("/m/x.git")),
            ("git@d:x.git", Some("/m/x.git")),
            ("git@d:x/../../y", None),
        ] {
            assert_eq!(map.replace(address).as_deref(), expected, "{address}");
        }
    }
}
