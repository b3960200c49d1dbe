//! Finds the folders that an entry's `each` matches.

use std::path::Path;

use itertools::Itertools;
use regex::Regex;

use super::entry::Match;
use crate::source::{PathError, Root};

/// A star stands for part of one name, and matches no hidden folder.
pub fn matches(root: &Root, pattern: &str) -> Result<Vec<Match>, String> {
    if !pattern.contains('*') || pattern.contains("**") {
        return Err("`each` needs a `*` for each folder level; name one folder with `path`".into());
    }
    let mut found = vec![(String::new(), Vec::<String>::new())];
    for part in pattern.split_inclusive('/') {
        if !part.contains('*') {
            found.iter_mut().for_each(|(path, _)| *path += part);
            continue;
        }
        let regex = regex_of(part.trim_end_matches('/')).map_err(|it| it.to_string())?;
        let mut deeper = Vec::new();
        for (path, stars) in found {
            let Some(folder) = folder(root, &path)? else {
                continue;
            };
            let names = root.list(&folder.start).map_err(|it| it.to_string())?;
            for name in names.iter().filter_map(|it| it.to_str()) {
                if let Some(own) = stars_in(&regex, name) {
                    deeper.push((format!("{path}{name}/"), [&stars[..], &own].concat()));
                }
            }
        }
        found = deeper;
    }
    let mut matches = Vec::new();
    for (path, stars) in found {
        matches.extend(folder(root, &path)?.map(|_| Match {
            path: path.trim_end_matches('/').into(),
            name: stars.join("-"),
        }));
    }
    match matches.is_empty() {
        true => Err("`each` matches no folder; correct it, or remove the entry".into()),
        false => Ok(matches),
    }
}

/// A folder that cannot be read is an error, since its set would otherwise be uninstalled.
fn folder(root: &Root, path: &str) -> Result<Option<Root>, String> {
    match root.at(path) {
        Ok(found) => Ok(Path::is_dir(&found.start).then_some(found)),
        Err(PathError::Missing(_)) => Ok(None),
        Err(PathError::Unreadable(_, error))
            if error.kind() == std::io::ErrorKind::NotADirectory =>
        {
            Ok(None)
        }
        Err(error) => Err(error.to_string()),
    }
}

fn regex_of(part: &str) -> Result<Regex, regex::Error> {
    Regex::new(&format!(
        "^{}$",
        part.split('*').map(regex::escape).join("(.+)")
    ))
}

fn stars_in(regex: &Regex, name: &str) -> Option<Vec<String>> {
    let found = regex.captures(name).filter(|_| !name.starts_with('.'))?;
    Some(
        found
            .iter()
            .skip(1)
            .flatten()
            .map(|it| it.as_str().into())
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_part_of_a_name() {
        for (part, name, expected) in [
            ("*", "shop", Some("shop")),
            ("*", ".git", None),
            ("app-*", "app-shop", Some("shop")),
            ("app-*", "app-", None),
            ("app-*", "lib-shop", None),
            ("*.*", "shop.eu", Some("shop eu")),
            ("a.*", "abc", None),
        ] {
            let stars = stars_in(&regex_of(part).unwrap(), name).map(|it| it.join(" "));
            assert_eq!(stars.as_deref(), expected, "{part} {name}");
        }
    }
}
