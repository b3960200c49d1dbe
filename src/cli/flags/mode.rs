//! The flags that choose what plain `sync` does.

use clap::Args;

const MODES: [&str; 9] = [
    "run_once",
    "diff",
    "uninstall",
    "print_db",
    "hash",
    "print_rbac",
    "print_install",
    "print_plan",
    "print_sets",
];

/// clap waives a `requires` when the required flag conflicts with one that is given, and all modes
/// conflict. So a flag for some modes must also conflict with the others.
fn modes_except(own: &[&str]) -> Vec<&'static str> {
    MODES.into_iter().filter(|it| !own.contains(it)).collect()
}

#[derive(Args)]
pub struct ModeArgs {
    /// Make one pass, print a summary and exit
    #[arg(long, group = "mode")]
    pub run_once: bool,
    /// With --run-once: retry and wait until everything is applied and ready
    #[arg(long, requires = "run_once", conflicts_with_all = modes_except(&["run_once"]))]
    pub wait: bool,
    /// Show what a pass would do, and write nothing
    #[arg(long, visible_alias = "dry-run", group = "mode")]
    pub diff: bool,
    /// With --diff: only count the changed lines of each object
    #[arg(long, requires = "diff", conflicts_with_all = modes_except(&["diff"]))]
    pub summary: bool,
    /// With --diff: compare with this source, or this ref of the same work tree; needs no cluster
    #[arg(long, value_name = "SOURCE", requires = "diff", conflicts_with_all = modes_except(&["diff"]))]
    pub against: Option<String>,
    /// Delete the set's objects, then its record
    #[arg(long, group = "mode", conflicts_with = "no_prune")]
    pub uninstall: bool,
    /// With --uninstall: only remove our marks from the objects
    #[arg(long, requires = "uninstall", conflicts_with_all = modes_except(&["uninstall"]))]
    pub keep_objects: bool,
    /// Print the database: the objects to apply; needs no cluster
    #[arg(long, group = "mode")]
    pub print_db: bool,
    /// Print the database's SHA-256; needs no cluster
    #[arg(long, group = "mode")]
    pub hash: bool,
    /// Print the narrowest roles that can sync the bundle; asks the cluster which Namespaces exist, if it can
    #[arg(long, group = "mode")]
    pub print_rbac: bool,
    /// With --image: print a pod that syncs this bundle, for kubectl apply.
    ///
    /// The pod gets the other flags. Asks the cluster as --print-rbac does
    #[arg(long, group = "mode", requires = "image")]
    pub print_install: bool,
    /// With --print-install: the image of sync
    #[arg(long, requires = "print_install", conflicts_with_all = modes_except(&["print_install"]))]
    pub image: Option<String>,
    /// With --print-install or --print-rbac: also grant what pruning the set on the cluster takes
    #[arg(long, requires = "mode", conflicts_with_all = modes_except(&["print_install", "print_rbac"]))]
    pub upgrade: bool,
    /// With --print-install or --print-rbac: bind cluster-admin, which no later bundle outgrows
    #[arg(long, requires = "mode", conflicts_with_all = modes_except(&["print_install", "print_rbac"]), conflicts_with = "completions")]
    pub cluster_admin: bool,
    /// Print the steps of an install, an upgrade and an uninstall; needs no cluster
    #[arg(long, group = "mode")]
    pub print_plan: bool,
    /// Print a platform's sets; needs no cluster, and fetches no chart
    #[arg(long, group = "mode")]
    pub print_sets: bool,
    /// Print a completion script for this shell
    #[arg(long, group = "mode", value_name = "SHELL")]
    pub completions: Option<clap_complete::Shell>,
}
