//! The flags of plain `sync` that name its bundle and say how to follow it.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum, ValueHint};

use super::{
    parse::{duration, hash, set_name},
    source::SourceArgs,
};
use crate::object::Digest;

#[derive(Args)]
pub struct BundleArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    /// The set's name [default: from sync.yaml]
    #[arg(long)]
    pub name: Option<String>,
    /// The Namespace of the set's record, and of objects that name none
    ///
    /// [default: from sync.yaml, else default]
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Of a platform, take only this set; repeat it for more.
    ///
    /// Kind/NAMESPACE/NAME names the set that this object declares
    #[arg(long, value_name = "SET", value_parser = set_name)]
    pub only: Vec<String>,
    /// Refuse the bundle unless its database has this hash
    #[arg(long, value_name = "HEX", value_parser = hash)]
    pub expect_hash: Option<Digest>,
    /// Ignore waves and dependencies
    #[arg(long)]
    pub no_waves: bool,
    /// Run no hook
    #[arg(long)]
    pub no_hooks: bool,
    /// Count every kind for /ready and --wait, as `wait: all` in sync.yaml does
    #[arg(long, value_name = "KINDS")]
    pub wait_for: Option<WaitFor>,
    /// How often a pod asks whether a tag or a Git ref has moved
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    pub poll: Duration,
    /// Take only the commit or digest that the record's pin names, which sync rollout moves
    #[arg(long, conflicts_with_all = ["run_once", "uninstall", "diff", "only"])]
    pub pinned: bool,
    /// Poll at once on a POST /reload that proves the secret in this file
    #[arg(long, help_heading = "Running", value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with_all = ["run_once", "uninstall", "diff"])]
    pub webhook_secret: Option<PathBuf>,
    /// Post what becomes of each release to the URL in this file; repeat it for more
    #[arg(long, help_heading = "Running", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub notify: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum WaitFor {
    All,
}
