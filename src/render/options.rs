//! What a load needs beside its tree.

use std::time::Duration;

use super::{RenderError, SopsOptions, survey::Survey};
use crate::{cluster::Cluster, inventory::Owner, plan::DesiredBundle, source::RemoteOptions};

#[derive(Clone, Default)]
pub struct RenderOptions {
    pub sops: SopsOptions,
    /// The values of `--set`.
    pub sets: Vec<String>,
    pub ignore_waves: bool,
    pub remote: RemoteOptions,
    /// These two stand in for a cluster.
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
    pub repeatability: Repeatability,
    /// Whether a chart with `lookup` is rendered anew if objects of its last render could not be applied.
    pub renders_failed_again: bool,
    pub survey: Option<Survey>,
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
    /// Each wins over that of `sync.yaml`.
    pub name: Option<&'a str>,
    pub namespace: Option<&'a str>,
    /// Only a chart calls it. `None` in the modes that need no cluster.
    pub connect: Option<Connect<'a>>,
    /// The bundle that a running pod has.
    pub in_use: Option<&'a DesiredBundle>,
}

impl RenderOptions {
    /// The bound on each run of a program.
    pub(super) fn timeout(&self) -> Duration {
        self.remote.registry.timeout
    }
}
