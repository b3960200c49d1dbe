//! The checks on a bundle that depend on the command line.

use super::{
    groups::BundleArgs,
    parse::{ValueError, dns_label},
};
use crate::{
    bundle::{Bundle, Problems},
    inventory::Owner,
    object::{Digest, is_dns_label, secret::REDACTED},
    plan::{DesiredBundle, Provenance},
    source::Source,
};

/// The name in the `sync.yaml` of the bundle that is embedded by default.
const EXAMPLE: &str = "syncpod-example";

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Bundle(#[from] Problems),
    #[error(
        "the database's hash is {found}, not the expected {expected}; check that the input is whole and the values are right"
    )]
    WrongHash { found: Digest, expected: Digest },
    #[error(
        "the set has no name; give --name, or put `name:` in sync.yaml. Two bundles under one name would prune each other"
    )]
    Unnamed,
    #[error("no set is named; give --name, or -f")]
    NoSet,
    #[error(
        "there is no -f, so the set {0} would get the built-in example; give its bundle with -f"
    )]
    ForgottenFile(String),
    #[error(transparent)]
    BadName(#[from] ValueError),
    #[error(
        "the bundle is empty, which would delete the whole set; check -f, or give --allow-prune empty"
    )]
    Empty,
    #[error(
        "the values in {0} are an empty pipe or file, so the defaults would be applied; check the command behind it, or give --allow-prune empty"
    )]
    EmptyValues(String),
    #[error("sync.yaml now names the set {loaded}, not {running}; restart to switch sets")]
    OtherSet { running: String, loaded: String },
}

impl InputError {
    pub fn into_problems(self) -> Problems {
        match self {
            Self::Bundle(problems) => problems,
            other => Problems::one("the bundle", other),
        }
    }
}

impl BundleArgs {
    pub fn load(&self, source: &Source) -> Result<Bundle, InputError> {
        self.check_hash(source.load()?)
    }

    pub fn check_hash(&self, bundle: Bundle) -> Result<Bundle, InputError> {
        match self.expect_hash {
            Some(expected) if expected != bundle.hash => Err(InputError::WrongHash {
                found: bundle.hash,
                expected,
            }),
            _ => Ok(bundle),
        }
    }

    /// Adds the flags that say how it is released.
    pub fn desired(&self, bundle: Bundle) -> DesiredBundle {
        DesiredBundle {
            objects: bundle.objects,
            hash: bundle.hash,
            health: bundle.health,
            wait_all: bundle.wait_all || self.wait_for.is_some(),
            no_hooks: self.no_hooks,
            empty_file: bundle.empty_file,
            provenance: Provenance::Source(bundle.source),
        }
    }

    /// Whether `--name` without `-f` names another set than the embedded bundle's.
    pub fn names_other_set(&self, bundle: &Bundle) -> bool {
        self.source.filename.is_empty()
            && self.name.is_some()
            && bundle.name.is_some()
            && self.name != bundle.name
    }

    fn has_only_example(&self, bundle: &Bundle) -> bool {
        self.names_other_set(bundle) && bundle.name.as_deref() == Some(EXAMPLE)
    }

    /// The shipped example is no other set's bundle. Only an uninstall needs none.
    pub fn refuse_example(&self, bundle: &Bundle) -> Result<(), InputError> {
        match self.name.as_ref().filter(|_| self.has_only_example(bundle)) {
            Some(name) => Err(InputError::ForgottenFile(name.clone())),
            None => Ok(()),
        }
    }

    /// The Namespace of the record, and of objects that name none.
    pub fn home<'a>(&'a self, bundle: &'a Bundle) -> &'a str {
        let of_bundle = bundle.namespace.as_ref();
        self.namespace
            .as_ref()
            .or(of_bundle.filter(|_| !self.has_only_example(bundle)))
            .map_or("default", String::as_str)
    }

    /// The set, where there is no bundle to name it.
    pub fn owner_by_flags(&self) -> Option<Owner> {
        let namespace = self.namespace.as_deref().unwrap_or("default");
        let name = self
            .name
            .as_deref()
            .filter(|name| is_dns_label(name) && is_dns_label(namespace))?;
        Some(Owner::new(name, namespace))
    }

    pub fn owner(&self, bundle: &Bundle) -> Result<Owner, InputError> {
        let name = self
            .name
            .as_ref()
            .or(bundle.name.as_ref())
            .ok_or(InputError::Unnamed)?;
        let namespace = self.home(bundle);
        let check = |what, text: &str, flag: &Option<String>| {
            let may_be_decrypted = flag.is_none() && bundle.has_decrypted_files;
            let is_hidden = may_be_decrypted && !is_dns_label(text);
            dns_label(what, if is_hidden { REDACTED } else { text }).map(drop)
        };
        check("the set's name", name, &self.name)?;
        check("the Namespace", namespace, &self.namespace)?;
        Ok(Owner::new(name, namespace))
    }
}

pub fn refuse_empty(bundle: &Bundle, allowed: bool) -> Result<(), InputError> {
    if bundle.objects.iter().all(|object| object.directives.local) && !allowed {
        return Err(InputError::Empty);
    }
    match bundle.empty_values.as_deref().filter(|_| !allowed) {
        Some(input) => Err(InputError::EmptyValues(input.into())),
        None => Ok(()),
    }
}

/// A reload may not change the set, whose record and Lease the running process holds.
pub fn refuse_other_set(running: &Owner, loaded: &Owner) -> Result<(), InputError> {
    if running.id != loaded.id {
        return Err(InputError::OtherSet {
            running: running.to_string(),
            loaded: loaded.to_string(),
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bundle::{File, Input};

    #[test]
    fn only_the_shipped_example_is_kept_from_another_set() {
        for (embedded, given, is_refused, home) in [
            (EXAMPLE, "web", true, "default"),
            (EXAMPLE, EXAMPLE, false, "own"),
            ("platform", "web", false, "own"),
        ] {
            let settings = format!("{{name: {embedded}, namespace: own}}");
            let input = Input {
                files: vec![File::new("sync.yaml", settings.into_bytes())],
                ..Input::default()
            };
            let bundle = Bundle::build(input).unwrap();
            let args = BundleArgs {
                name: Some(given.into()),
                ..BundleArgs::default()
            };
            assert_eq!(args.refuse_example(&bundle).is_err(), is_refused);
            assert_eq!(args.home(&bundle), home);
        }
    }
}
