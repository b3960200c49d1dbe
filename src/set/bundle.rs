//! Where a set's bundle comes from, how it is loaded, and which set it names.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::error::Fatal;
use crate::{
    bundle::{Bundle, Problems, is_settings},
    expand,
    inventory::Owner,
    object::{Digest, is_dns_label, secret::REDACTED},
    plan::{DesiredBundle, Provenance},
    render::{self, Connect, RenderError, RenderOptions, SetContext},
    runtime::{Connector, blocking},
    source::{Sources, Tree},
};

/// How often files are read before a tree that keeps changing is given up on.
const ATTEMPTS: usize = 3;
/// The name in the `sync.yaml` of the bundle that is embedded by default.
const EXAMPLE: &str = "syncpod-example";

#[derive(Clone, Default)]
pub struct BundleSpec {
    pub sources: Sources,
    pub render: RenderOptions,
    /// With a connector, charts are rendered for the cluster's version and APIs.
    pub connector: Option<Connector>,
    /// The set's name and Namespace. Each wins over that of `sync.yaml`.
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub expect_hash: Option<Digest>,
    pub no_hooks: bool,
    /// Whether readiness counts every kind.
    pub wait_all: bool,
    /// Whether an input that brought nothing is meant to be empty.
    pub may_be_empty: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Bundle(#[from] Problems),
    /// The load failed on a request to the cluster, so the input may be right.
    #[error("{0}")]
    Cluster(String),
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
    #[error("{0} {1:?} is not valid; use up to 63 lower-case letters, digits and inner hyphens")]
    BadName(&'static str, String),
    #[error(
        "the bundle is empty, which would delete the whole set; check -f, or give --allow-prune empty"
    )]
    Empty,
    #[error(
        "the values in {0} are an empty pipe or file, so the defaults would be applied; check the command behind it, or give --allow-prune empty; a file that is meant to be empty can hold a comment"
    )]
    EmptyValues(String),
    #[error("sync.yaml now names the set {loaded}, not {running}; restart to switch sets")]
    OtherSet { running: String, loaded: String },
    #[error("its sync.yaml has `sets`, and this takes one set; give that set's folder with -f")]
    HasSets,
    #[error(
        "the bundle has no `sets` in its sync.yaml, and --only or a running platform needs them; list its sets there, give --expand, or leave out --only"
    )]
    NoSets,
    #[error("{}", RenderError::Skipped)]
    Skipped,
}

impl From<RenderError> for InputError {
    fn from(error: RenderError) -> Self {
        match error {
            RenderError::Input(problems) => Self::Bundle(problems),
            RenderError::Cluster(_) => Self::Cluster(error.to_string()),
            RenderError::HasSets => Self::HasSets,
            RenderError::Skipped => Self::Skipped,
        }
    }
}

impl From<InputError> for Fatal {
    fn from(error: InputError) -> Self {
        match error {
            InputError::Cluster(message) => Self::Failed(message),
            InputError::HasSets => Self::HasSets,
            other => Self::BadInput(other.to_string()),
        }
    }
}

impl InputError {
    pub fn check_same_set(running: &Owner, loaded: &Owner) -> Result<(), Self> {
        match running.id == loaded.id {
            true => Ok(()),
            false => Err(Self::OtherSet {
                running: running.to_string(),
                loaded: loaded.to_string(),
            }),
        }
    }

    pub fn into_problems(self) -> Problems {
        match self {
            Self::Bundle(problems) => problems,
            other => Problems::one("the bundle", other),
        }
    }
}

impl BundleSpec {
    /// Pulls, and builds the bundle.
    pub async fn load(&self) -> Result<Bundle, InputError> {
        self.pull_and(|spec| spec.build(None, drop)).await
    }

    /// Pulls, and runs `build` on another thread, where a render may block on requests.
    pub async fn pull_and<T: Send + 'static>(
        &self,
        build: impl FnOnce(Self) -> Result<T, InputError> + Send + 'static,
    ) -> Result<T, InputError> {
        self.sources.poll().await?;
        let spec = self.clone();
        blocking(|| build(spec)).await
    }

    /// From the files as they are, and the artifacts that were pulled last. This blocks.
    /// Calls `announce` once the files are found, with the set unless `sync.yaml` may name it.
    pub(super) fn build(
        &self,
        in_use: Option<&DesiredBundle>,
        announce: impl FnOnce(Option<Owner>),
    ) -> Result<Bundle, InputError> {
        // With `--expand` the input is a platform. Say so before reading, since a pipe can be read only once.
        if !self.render.expand.is_empty() {
            return Err(InputError::HasSets);
        }
        let mut tree = self.sources.fetch()?;
        let is_named = self.namespace.is_some() || !tree.files.iter().any(is_settings);
        if tree.problems.is_empty() {
            announce(self.given_owner().filter(|_| is_named));
        }
        // Read again if a file changed meanwhile, so that two versions of the tree are never mixed.
        for attempt in 1.. {
            let before = std::mem::take(&mut tree.snapshot);
            let built = self.build_from(tree, in_use);
            if self.sources.snapshot() == self.sources.as_loaded(before) {
                return built;
            } else if attempt == ATTEMPTS || !self.sources.can_reload() {
                break;
            }
            tree = self.sources.fetch()?;
        }
        let advice = "its files kept changing while they were read; try again";
        Err(Problems::one("the bundle", advice).into())
    }

    pub fn build_from(
        &self,
        tree: Tree,
        in_use: Option<&DesiredBundle>,
    ) -> Result<Bundle, InputError> {
        let mut bundle = self.load_with(in_use, |set| render::load(tree, &self.render, set))?;
        if self.render.member.is_none() {
            bundle
                .warnings
                .extend(expand::note_on_flag(&bundle.objects));
        }
        match self.expect_hash {
            Some(expected) if expected != bundle.hash => Err(InputError::WrongHash {
                found: bundle.hash,
                expected,
            }),
            _ => Ok(bundle),
        }
    }

    /// Gives `load` the set's names and its cluster. This blocks.
    pub fn load_with(
        &self,
        in_use: Option<&DesiredBundle>,
        load: impl FnOnce(&SetContext) -> Result<Bundle, RenderError>,
    ) -> Result<Bundle, InputError> {
        let connect = self.connector.as_ref().map(|connector| {
            |_: &Owner| {
                let connected = Handle::current().block_on(Box::pin(connector.cluster()));
                connected
                    .map_err(|error| Problems::one("the chart needs its cluster", error).into())
            }
        });
        Ok(load(&SetContext {
            name: self.name.as_deref(),
            namespace: self.namespace.as_deref(),
            connect: connect.as_ref().map(|it| it as Connect),
            in_use,
        })?)
    }

    /// Adds the settings that say how it is released.
    pub fn desired(&self, bundle: Bundle) -> DesiredBundle {
        DesiredBundle {
            objects: bundle.objects,
            hash: bundle.hash,
            health: bundle.health,
            wait_all: bundle.wait_all || self.wait_all,
            no_hooks: self.no_hooks,
            empty_file: bundle.empty_file,
            provenance: Provenance::Source(bundle.source.into()),
        }
    }

    /// Whether `--name` without `-f` names another set than the embedded bundle's.
    pub(super) fn names_other_set(&self, bundle: &Bundle) -> bool {
        self.sources.is_embedded()
            && self.name.is_some()
            && bundle.name.is_some()
            && self.name != bundle.name
    }

    fn has_only_example(&self, bundle: &Bundle) -> bool {
        self.names_other_set(bundle) && bundle.name.as_deref() == Some(EXAMPLE)
    }

    /// Refuses to apply the built-in example under another set's name, which means that `-f` was forgotten.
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
    pub fn given_owner(&self) -> Option<Owner> {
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
            let shown = if may_be_decrypted { REDACTED } else { text };
            match is_dns_label(text) {
                true => Ok(()),
                false => Err(InputError::BadName(what, shown.into())),
            }
        };
        check("the set's name", name, &self.name)?;
        check("the Namespace", namespace, &self.namespace)?;
        Ok(Owner::new(name, namespace))
    }

    /// Whether the spec or the set's own bundle names its Namespace.
    pub(super) fn chooses_namespace(&self, bundle: &Bundle) -> bool {
        self.namespace.is_some() || (bundle.namespace.is_some() && !self.names_other_set(bundle))
    }

    /// Refuses a bundle that would take the set's objects away by mistake.
    pub fn check(&self, bundle: &Bundle) -> Result<(), InputError> {
        self.refuse_example(bundle)?;
        let is_empty = bundle.objects.iter().all(|object| object.directives.local);
        match &bundle.empty_values {
            _ if self.may_be_empty => Ok(()),
            _ if is_empty => Err(InputError::Empty),
            Some(input) => Err(InputError::EmptyValues(input.to_string())),
            None => Ok(()),
        }
    }

    /// A reload may not change the set either, whose record and Lease the running process holds.
    pub(super) fn check_reload(&self, bundle: &Bundle, running: &Owner) -> Result<(), InputError> {
        self.check(bundle)?;
        InputError::check_same_set(running, &self.owner(bundle)?)
    }

    /// The input pipe that was empty. Its command has probably failed, so nothing may be pruned.
    pub(super) fn empty_pipe(&self, bundle: &Bundle) -> Option<Arc<str>> {
        bundle.empty_pipe.clone().filter(|_| !self.may_be_empty)
    }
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
            let args = BundleSpec {
                name: Some(given.into()),
                ..BundleSpec::default()
            };
            assert_eq!(args.refuse_example(&bundle).is_err(), is_refused);
            assert_eq!(args.home(&bundle), home);
        }
    }
}
