//! The whole command line: the flags of plain `sync`, and the subcommands.

use clap::{ArgGroup, Parser, Subcommand};

use super::{
    commands::{
        agent::AgentArgs, bind::BindArgs, exec::ExecArgs, health::HealthArgs, history::ListArgs,
        hub::HubArgs, logs::LogsArgs, push::PushArgs, retry::RetryArgs, rollback::RollbackArgs,
        rollout::RolloutArgs, status::StatusArgs,
    },
    exit::{Exit, Fatal, bad_input},
    flags::{
        BundleArgs, ClusterArgs, HistoryArgs, ModeArgs, OutputArgs, PolicyArgs, RouterArgs,
        ServeArgs,
    },
    help::program,
    install::PodFlags,
};
use crate::{bundle::Problems, plan::PruneGuard, render::Repeatability, set::BundleSpec};

/// Keeps a Kubernetes cluster matching a bundle: manifests, a kustomization or a Helm chart.
///
/// Without a mode it runs until it is stopped: it repairs drift as it happens, follows the files,
/// and serves /ready, /metrics and a status page.
#[derive(Parser)]
#[command(name = "sync", version = env!("SYNC_VERSION"), bin_name = program(), max_term_width = 110)]
#[command(group = ArgGroup::new("mode"), args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten, next_help_heading = "Modes")]
    pub mode: ModeArgs,
    #[command(flatten, next_help_heading = "Bundle")]
    pub bundle: BundleArgs,
    #[command(flatten, next_help_heading = "Deleting and overwriting")]
    pub policy: PolicyArgs,
    #[command(flatten, next_help_heading = "History")]
    pub history: HistoryArgs,
    #[command(flatten, next_help_heading = "Cluster")]
    pub cluster: ClusterArgs,
    #[command(flatten, next_help_heading = "Running")]
    pub serve: ServeArgs,
    #[command(flatten, next_help_heading = "Route probes")]
    pub router: RouterArgs,
    #[command(flatten, next_help_heading = "Output")]
    pub output: OutputArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show whether a set or a platform is ready, and why not
    ///
    /// Without --name or -f it shows every set; on a hub, its targets or one of its objects.
    Status(StatusArgs),
    /// List a set's stored revisions
    History(ListArgs),
    /// Return a set to an earlier revision; needs no bundle
    Rollback(RollbackArgs),
    /// Try a failed or rejected revision again
    Retry(RetryArgs),
    /// Take a commit to many clusters, stage by stage
    Rollout(RolloutArgs),
    /// Check a bundle, and push its files to a registry
    Push(PushArgs),
    /// Judge whether live objects are ready; needs no cluster
    Health(HealthArgs),
    /// With a hub: sync its objects to member clusters, and their status back
    Hub(HubArgs),
    /// With a hub: pull one SyncTarget's objects, from inside the member
    Agent(AgentArgs),
    /// With a hub: import a provider cluster's custom resources
    Bind(BindArgs),
    /// With a hub: print the logs of an object's pods, from its members
    Logs(LogsArgs),
    /// With a hub: run a command in one of an object's pods, on a member
    Exec(ExecArgs),
}

impl Cli {
    pub fn check_pinned(&self) -> Result<(), Fatal> {
        match self.bundle.pinned && self.serve.leader_elect == Some(false) {
            true => Err(bad_input(
                "a rollout tells by the Lease that a --pinned pod is running; leave out --leader-elect=false",
            )),
            false => Ok(()),
        }
    }

    pub fn bundle_spec(&self) -> Result<BundleSpec, Problems> {
        let args = &self.bundle;
        let mut spec = BundleSpec {
            name: args.name.clone(),
            namespace: args.namespace.clone(),
            expect_hash: args.expect_hash,
            no_hooks: args.no_hooks,
            wait_all: args.wait_for.is_some(),
            may_be_empty: self.policy.allow_prune.contains(&PruneGuard::Empty),
            ..args.source.spec(self.cluster.timeout())?
        };
        spec.render.ignore_waves = args.no_waves;
        if self.mode.hash {
            spec.render.repeatability = Repeatability::Required;
        }
        Ok(spec)
    }
}

impl Command {
    pub fn is_long_running(&self) -> bool {
        match self {
            Self::Hub(HubArgs { link, .. }) | Self::Agent(AgentArgs { link, .. }) => {
                link.print_rbac.is_none() && !link.print_install
            }
            _ => false,
        }
    }

    pub async fn run(&self, output: &OutputArgs, flags: PodFlags) -> Result<Exit, Fatal> {
        let format = output.output;
        match self {
            Self::Hub(args) => args.run(format, flags).await,
            Self::Agent(args) => args.run(format, flags).await,
            Self::Bind(args) => args.run(format).await,
            Self::Health(args) => args.run(format).await,
            Self::Push(args) => args.run(format).await,
            Self::History(args) => args.run(format).await,
            Self::Status(args) => return args.run(output).await,
            Self::Rollout(args) => return args.run(format).await,
            Self::Logs(args) => return args.run(format).await,
            Self::Exec(args) => return args.run().await,
            Self::Rollback(args) => return args.run(output).await,
            Self::Retry(args) => return args.run(output).await,
        }
        .map(|()| Exit::Done)
    }
}
