//! The checks on a bundle that depend on the command line.

use super::args::BundleArgs;
use crate::{bundle::Bundle, inventory::Owner, source::Source};

impl BundleArgs {
    pub fn load(&self, source: &Source) -> Result<Bundle, String> {
        let bundle = source.load().map_err(|problems| problems.to_string())?;
        match self.expect_hash {
            Some(expected) if expected != bundle.hash => Err(format!(
                "the database's hash is {}, not the expected {expected}; check that the input is whole and the values are right",
                bundle.hash
            )),
            _ => Ok(bundle),
        }
    }

    /// A forgotten `-f` would replace the named set's objects with the embedded ones. That gets a
    /// warning; the result says whether they are only our example, which nobody can have meant.
    pub fn has_forgotten_file(&self, bundle: &Bundle) -> bool {
        let (Some(given), Some(embedded), []) = (&self.name, &bundle.name, &self.filename[..])
        else {
            return false;
        };
        let is_example = embedded == "syncpod-example";
        if given != embedded {
            let caution = if is_example {
                "; nothing is pruned"
            } else {
                ""
            };
            tracing::warn!(
                "there is no -f, so the set {given} gets the embedded bundle, {embedded}{caution}"
            );
        }
        given != embedded && is_example
    }

    pub fn owner(&self, bundle: &Bundle) -> Result<Owner, String> {
        let name = self.name.as_ref().or(bundle.name.as_ref()).ok_or(
            "the set has no name; give --name, or put `name:` in sync.yaml. Two bundles under one name would prune each other",
        )?;
        let namespace = self
            .namespace
            .as_ref()
            .or(bundle.namespace.as_ref())
            .map_or("default", String::as_str);
        Ok(Owner::new(
            label("the set's name", name)?,
            label("the Namespace", namespace)?,
        ))
    }
}

pub fn refuse_empty(bundle: &Bundle, allowed: bool) -> Result<(), String> {
    match bundle.objects.is_empty() && !allowed {
        true => {
            Err("the bundle is empty, which would delete the whole set; check -f, or give --allow-prune empty".into())
        }
        false => Ok(()),
    }
}

/// An RFC 1123 label.
pub fn label<'a>(what: &str, text: &'a str) -> Result<&'a str, String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    match (1..=63).contains(&text.len())
        && text.chars().all(is_allowed)
        && text.trim_matches('-') == text
    {
        true => Ok(text),
        false => Err(format!(
            "{what} {text:?} is not valid; use up to 63 lower-case letters, digits and inner hyphens"
        )),
    }
}
