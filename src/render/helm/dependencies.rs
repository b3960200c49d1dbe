//! The dependencies that a chart names and does not hold.

use std::{collections::BTreeSet, path::Path};

use serde::Deserialize;

use super::{files, pull::is_exact};
use crate::render::private_copy::PrivateCopy;

pub const STALE_LOCK: &str = "Chart.lock does not match Chart.yaml; run helm dependency update";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(default)]
pub struct Dependency {
    pub name: String,
    pub version: String,
    pub repository: String,
    /// Whether Chart.yaml has a range, and the lock has chosen the version.
    #[serde(skip)]
    pub is_from_lock: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    dependencies: Option<Vec<Dependency>>,
}

/// A file that cannot be parsed counts as empty here. Helm reports it later.
fn metadata(bytes: Option<&[u8]>) -> Metadata {
    let bytes = bytes.unwrap_or_default();
    serde_yaml::from_slice(bytes).unwrap_or_default()
}

/// The dependencies that `charts/` lacks, at the versions of the lock file if there is one.
pub fn missing(chart: &PrivateCopy) -> Result<Vec<Dependency>, &'static str> {
    let listed = |names: [&str; 2]| {
        names
            .into_iter()
            .find_map(|it| metadata(chart.get(it)).dependencies)
    };
    let mut wanted = listed(["requirements.yaml", "Chart.yaml"]).unwrap_or_default();
    if wanted.is_empty() {
        return Ok(wanted);
    }
    let held = held_names(chart);
    let is_missing = |it: &Dependency| !held.contains(&it.name) && !it.repository.is_empty();
    let lock = listed(["Chart.lock", "requirements.lock"]);
    if let Some(lock) = lock.filter(|_| wanted.iter().any(is_missing)) {
        if lock.len() != wanted.len() {
            return Err(STALE_LOCK);
        }
        for (wanted, locked) in wanted.iter_mut().zip(lock) {
            let bare = |version: &str| version.trim_start_matches('v').to_owned();
            let is_alias = !wanted.repository.contains("://");
            let is_same = wanted.name == locked.name
                && (is_alias
                    || wanted.repository.trim_end_matches('/')
                        == locked.repository.trim_end_matches('/'))
                && (!is_exact(&wanted.version) || bare(&wanted.version) == bare(&locked.version));
            if !is_same {
                return Err(STALE_LOCK);
            }
            let is_from_lock = !is_exact(&wanted.version);
            *wanted = Dependency {
                is_from_lock,
                ..locked
            };
        }
    }
    wanted.retain(is_missing);
    Ok(wanted)
}

fn held_names(chart: &PrivateCopy) -> BTreeSet<String> {
    let name =
        |(path, bytes): (&Path, &[u8])| match path.strip_prefix("charts").ok()?.iter().count() {
            1 if files::is_package(path) => {
                Some(metadata(files::unpack(bytes).ok()?.get("Chart.yaml")).name)
            }
            2 if path.ends_with("Chart.yaml") => Some(metadata(Some(bytes)).name),
            _ => None,
        };
    chart.iter().filter_map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_chooses_the_version_of_what_is_not_vendored() {
        let list = |version: &str| {
            format!("dependencies: [{{name: a, version: '{version}', repository: 'https://r'}}]")
        };
        for (wanted, other, expected) in [
            ("^1", None, Ok(vec!["^1"])),
            ("^1", Some(("Chart.lock", list("1.2.0"))), Ok(vec!["1.2.0"])),
            (
                "1.3.0",
                Some(("Chart.lock", list("1.2.0"))),
                Err(STALE_LOCK),
            ),
            (
                "^1",
                Some(("Chart.lock", "dependencies: []".into())),
                Err(STALE_LOCK),
            ),
            (
                "^1",
                Some(("charts/any/Chart.yaml", "name: a".into())),
                Ok(vec![]),
            ),
        ] {
            let mut chart = PrivateCopy::default();
            for (path, text) in other.into_iter().chain([("Chart.yaml", list(wanted))]) {
                chart.add(path.into(), text.as_bytes(), false).unwrap();
            }
            let versions =
                missing(&chart).map(|all| Vec::from_iter(all.into_iter().map(|it| it.version)));
            assert_eq!(
                versions,
                expected.map(|all| all.into_iter().map(String::from).collect())
            );
        }
    }
}
