//! The flags that say what a pass may delete, overwrite and store.

use clap::Args;

use crate::{
    plan::{Allow, HistoryPolicy, Policy, PruneGuard},
    release::AutoRollback,
};

#[derive(Args)]
pub struct PolicyArgs {
    /// Never delete an orphan
    #[arg(long, conflicts_with = "allow_prune")]
    pub no_prune: bool,
    /// Lift these guards on deletion
    #[arg(long, value_name = "GUARDS", value_delimiter = ',')]
    pub allow_prune: Vec<PruneGuard>,
    /// Take objects from this set, or from helm, flux or argocd
    #[arg(long, value_name = "OWNER", value_delimiter = ',')]
    pub take_ownership: Vec<String>,
    /// Also remove fields that people added with kubectl
    #[arg(long)]
    pub exclusive: bool,
    /// Apply the rest of an upgrade even if the server refuses a part of it
    #[arg(long)]
    pub partial: bool,
}

impl PolicyArgs {
    pub fn policy(&self, ignore_waves: bool) -> Policy {
        Policy {
            ignore_waves,
            no_prune: self.no_prune,
            allow: Allow::lifting(&self.allow_prune),
            take: self.take_ownership.clone(),
            exclusive: self.exclusive,
            partial: self.partial,
            ..Policy::default()
        }
    }
}

#[derive(Args)]
pub struct HistoryArgs {
    /// How many revisions are stored for a rollback; 0 stores none [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=100))]
    pub history: Option<u8>,
    /// Store the Secret values of all Namespaces beside the record, where they outlast their Namespace
    #[arg(long)]
    pub history_secrets: bool,
    /// Return to the last good revision if this one fails, or is not ready within --timeout
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "true", conflicts_with = "uninstall")]
    pub rollback_on_failure: Option<AutoRollback>,
}

impl HistoryArgs {
    pub fn policy(&self) -> HistoryPolicy {
        HistoryPolicy {
            limit: self.history.unwrap_or(10).into(),
            with_secrets: self.history_secrets,
        }
    }
}
