//! What a load needs beside its tree.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::Value;

use super::{RenderError, SopsOptions, survey::Survey};
use crate::{
    bundle::{Expand, File, Settings},
    cluster::Cluster,
    inventory::Owner,
    object::Key,
    plan::DesiredBundle,
    source::{RemoteOptions, Root},
};

#[derive(Clone, Default)]
pub struct RenderOptions {
    pub sops: SopsOptions,
    /// The values of `--set`.
    pub sets: Vec<String>,
    pub ignore_waves: bool,
    /// The tools of `--expand`. With any, the bundle is a platform.
    pub expand: Vec<Expand>,
    pub remote: RemoteOptions,
    /// This and `api_versions` are what a chart is told when there is no cluster.
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
    pub repeatability: Repeatability,
    /// Whether a chart with `lookup` is rendered anew if objects of its last render could not be applied.
    pub renders_failed_again: bool,
    pub survey: Option<Survey>,
    /// For a tenant's set: Helm pulls charts without any login.
    pub withholds_registry_logins: bool,
    /// The load is only for the sets that this one declares. It fetches no chart, and renders only one that may declare a set.
    pub only_lists: bool,
    /// Whether a render without a cluster keeps its stamp, by which two sources are compared.
    pub keeps_stamp: bool,
    /// Further refs of its own repository that a work tree stands for. `None` is the default branch.
    pub own_references: Vec<Option<String>>,
    pub member: Option<Arc<Member>>,
}

/// What a set of a platform is loaded with, beside its own files.
pub struct Member {
    pub owner: Owner,
    /// A chart reads the cluster as this ServiceAccount.
    pub account: Option<Key>,
    pub entry: Arc<Settings>,
    /// The folder of the platform's `sync.yaml`, from which the entry's paths start, and the keys for those files.
    pub root: Root,
    pub sops: SopsOptions,
    /// The platform's values, over which the set's own win.
    pub shared_values: Vec<File>,
    /// The top-level names of all values that every set gets.
    pub shared_names: BTreeSet<String>,
    /// The CRDs of the other sets, which the cluster will have by this set's turn.
    pub definitions: Vec<Value>,
}

/// What to do about fields that differ between two renders. Finding them takes a second render.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Repeatability {
    #[default]
    Unchecked,
    Noted,
    Required,
}

pub type Connect<'a> = &'a dyn Fn(&Owner) -> Result<Cluster, RenderError>;

/// The set that a bundle is loaded for.
#[derive(Default)]
pub struct SetContext<'a> {
    /// The name and the Namespace from the flags. Each wins over that of `sync.yaml`.
    pub name: Option<&'a str>,
    pub namespace: Option<&'a str>,
    /// Connects to the cluster, which only a chart needs. `None` in the modes that use no cluster.
    pub connect: Option<Connect<'a>>,
    /// The bundle that a running pod has.
    pub in_use: Option<&'a DesiredBundle>,
}

impl RenderOptions {
    /// The handle through which this set reads the cluster.
    pub(super) fn acting(&self, cluster: Cluster) -> Cluster {
        let account = self.member.as_ref().and_then(|it| it.account.as_ref());
        account.map_or(cluster.clone(), |account| cluster.impersonating(account))
    }

    pub(super) fn others_definitions(&self) -> impl Iterator<Item = Value> {
        self.member.iter().flat_map(|it| it.definitions.clone())
    }

    /// The bound on each run of a program.
    pub fn timeout(&self) -> Duration {
        self.remote.registry.timeout
    }
}
