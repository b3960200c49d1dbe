//! The groups of flags, which plain `sync` and the subcommands share.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, ValueEnum, ValueHint};

use super::{
    parse::{duration, hash, host_and_port, set_name},
    source::SourceArgs,
};
use crate::{
    cli::exit::{Fatal, bad_input},
    cluster::{Cluster, in_pod},
    object::Digest,
    plan::{Allow, HistoryPolicy, Policy, PruneGuard},
    probe::{Prober, Router},
    release::AutoRollback,
    runtime::{Process, ProcessOptions},
};

#[derive(Args)]
pub struct ModeArgs {
    /// Make one pass, print a summary and exit
    #[arg(long, group = "mode")]
    pub run_once: bool,
    /// With --run-once: retry and wait until everything is applied and ready
    #[arg(long, requires = "run_once", conflicts_with_all = ["diff", "uninstall", "print_db", "hash", "print_rbac", "print_plan", "print_install"])]
    pub wait: bool,
    /// Show what a pass would do, and write nothing
    #[arg(long, visible_alias = "dry-run", group = "mode")]
    pub diff: bool,
    /// With --diff: only count the changed lines of each object
    #[arg(long, requires = "diff", conflicts_with_all = ["run_once", "uninstall", "print_db", "hash", "print_rbac", "print_plan", "print_install"])]
    pub summary: bool,
    /// With --diff: compare with this source, or this ref of the same work tree; needs no cluster
    #[arg(long, value_name = "SOURCE", requires = "diff", conflicts_with_all = ["run_once", "uninstall", "print_db", "hash", "print_rbac", "print_plan", "print_install", "print_sets"])]
    pub against: Option<String>,
    /// Delete the set's objects, then its record
    #[arg(long, group = "mode", conflicts_with = "no_prune")]
    pub uninstall: bool,
    /// With --uninstall: only remove our marks from the objects
    #[arg(long, requires = "uninstall", conflicts_with_all = ["diff", "run_once", "print_db", "hash", "print_rbac", "print_plan", "print_install"])]
    pub keep_objects: bool,
    /// Print the database; needs no cluster
    #[arg(long, group = "mode")]
    pub print_db: bool,
    /// Print the database's SHA-256; needs no cluster
    #[arg(long, group = "mode")]
    pub hash: bool,
    /// Print the narrowest roles that can sync the bundle; asks the cluster which Namespaces exist, if it can
    #[arg(long, group = "mode")]
    pub print_rbac: bool,
    /// Print all that runs the pod with the other flags, for kubectl apply; asks the cluster as --print-rbac does
    #[arg(long, group = "mode", requires = "image")]
    pub print_install: bool,
    /// With --print-install: the image of sync
    #[arg(long, requires = "print_install", conflicts_with_all = ["run_once", "diff", "uninstall", "print_db", "hash", "print_rbac", "print_plan"])]
    pub image: Option<String>,
    /// With --print-install or --print-rbac: also grant what pruning the set on the cluster takes
    #[arg(long, requires = "mode", conflicts_with_all = ["run_once", "diff", "uninstall", "print_db", "hash", "print_plan"])]
    pub upgrade: bool,
    /// With --print-install or --print-rbac: bind cluster-admin, which no later bundle outgrows
    #[arg(long, requires = "mode", conflicts_with_all = ["run_once", "diff", "uninstall", "print_db", "hash", "print_plan", "completions"])]
    pub cluster_admin: bool,
    /// Print the steps of an install, an upgrade and an uninstall; needs no cluster
    #[arg(long, group = "mode")]
    pub print_plan: bool,
    /// Print a platform's sets; needs no cluster, and fetches no chart
    #[arg(long, group = "mode", conflicts_with_all = ["wait", "summary", "keep_objects", "image", "upgrade", "cluster_admin"])]
    pub print_sets: bool,
    /// Print a completion script for this shell
    #[arg(long, group = "mode", value_name = "SHELL")]
    pub completions: Option<clap_complete::Shell>,
}

#[derive(Args)]
pub struct BundleArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    /// The set's name [default: from sync.yaml]
    #[arg(long)]
    pub name: Option<String>,
    /// Home of the set's record, and of objects that name no Namespace [default: from sync.yaml, else default]
    #[arg(short, long, value_name = "NS")]
    pub namespace: Option<String>,
    /// Of a platform, take only this set, or that of Kind/NAMESPACE/NAME; repeat it for more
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

#[derive(Args)]
pub struct ClusterArgs {
    /// The cluster and credentials [default: KUBECONFIG, else ~/.kube/config, else the pod's service account]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The bound on each wait: for the server, for an API, for readiness [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// The most requests in flight
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=512))]
    pub concurrency: u16,
}

#[derive(Args)]
pub struct ServeArgs {
    /// The time between full passes, a safety net under the watches
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration)]
    pub interval: Duration,
    /// Serve HTTP on this port; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    pub http_port: u16,
    /// Serve HTTP on this address [default: all interfaces in a pod, else loopback]
    #[arg(long, value_name = "IP")]
    pub http_address: Option<IpAddr>,
    /// Write only while holding the Lease [default: true in a pod]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub leader_elect: Option<bool>,
    /// What notifications and a platform's page call the cluster [default: the kubeconfig's context, else its address]
    #[arg(long, value_name = "NAME")]
    pub cluster_name: Option<String>,
    /// The ServiceAccount that --print-rbac and --print-install bind their roles to
    #[arg(long, value_name = "NAME", default_value = "sync")]
    pub service_account: String,
}

#[derive(Args)]
pub struct RouterArgs {
    /// Connect here, keeping the Route's host as SNI and Host
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub router_address: Option<String>,
    /// The same for Routes without TLS [default: --router-address, with port 80 for 443]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub router_http_address: Option<String>,
    /// Trust only these certificates: a CA's, or the router's own
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub router_ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct OutputArgs {
    /// The format of what goes to standard output; markdown is for --diff
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "text",
        global = true
    )]
    pub output: Format,
    /// With --print-db: show the values of Secrets, and decrypted ones
    #[arg(long)]
    pub show_secrets: bool,
    /// Show the logs of containers that failed, also when the output is not a terminal
    #[arg(long, global = true)]
    pub logs: bool,
    /// error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", global = true)]
    pub log_level: tracing::Level,
    /// The format of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", global = true)]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    // Only for `--diff`. A doc comment here would change the layout of the whole help.
    Markdown,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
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

impl HistoryArgs {
    pub fn policy(&self) -> HistoryPolicy {
        HistoryPolicy {
            limit: self.history.unwrap_or(10).into(),
            with_secrets: self.history_secrets,
        }
    }
}

impl RouterArgs {
    pub fn prober(&self) -> Result<Prober, Fatal> {
        let router = Router {
            address: self.router_address.clone(),
            http_address: self.router_http_address.clone(),
        };
        Prober::new(router, self.router_ca.as_deref()).map_err(bad_input)
    }
}

impl ClusterArgs {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(SourceArgs::TIMEOUT)
    }

    pub fn options(&self) -> ProcessOptions {
        ProcessOptions {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            concurrency: self.concurrency.into(),
            timeout: self.timeout(),
            has_chosen_timeout: self.timeout.is_some(),
            is_pod: in_pod(),
            ..ProcessOptions::default()
        }
    }

    /// For a command that runs no set.
    pub async fn connect(&self) -> Result<Cluster, Fatal> {
        let process = Process::new(self.options());
        process.cluster().await.map_err(bad_input)
    }
}

impl ServeArgs {
    pub fn process(&self, cluster: &ClusterArgs) -> Process {
        Process::new(ProcessOptions {
            interval: self.interval,
            http_socket: self.http_socket(),
            elects: self.leader_elect.unwrap_or_else(in_pod),
            ..cluster.options()
        })
    }

    pub fn http_socket(&self) -> SocketAddr {
        let default = if in_pod() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::LOCALHOST.into()
        };
        SocketAddr::new(self.http_address.unwrap_or(default), self.http_port)
    }
}
