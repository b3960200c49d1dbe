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
    install::PodFlags,
};
use crate::{bundle::Problems, plan::PruneGuard, render::Repeatability, set::BundleSpec};

const EXAMPLES: &str = "\
Examples:
  sync --name web -f manifests/ --diff             Show what would change
  sync --name web -f manifests/ --run-once --wait  Apply, prune, and wait until ready
  sync --name web -f manifests/                    Keep the cluster matching, and serve /ready
  sync status --name web                           Is it ready, and why not?
  sync rollback --name web --wait                  Return to the last good revision
  sync --name web -n web -f overlays/prod --diff   A kustomization, built by kustomize
  sync --name db -n db -f ./chart --values prod.yaml --run-once --wait
  sync --name web -f 'git+https://HOST/fleet.git//apps/web?ref=main'
  sync -f manifests/ --set replicas=3 --hash       The database's hash, without a cluster

Exit codes: 0 done; 1 an object failed, the cluster could not be reached, or a wait ran out;
2 bad usage or input. With --diff: 0 no change, 1 changes, 2 any error.";

/// Keeps a Kubernetes cluster matching a bundle of manifests.
///
/// Without a mode it runs until it is stopped: it repairs drift as it happens, follows the files,
/// and serves /ready, /metrics and a status page.
#[derive(Parser)]
#[command(name = "sync", version = env!("SYNC_VERSION"), after_help = EXAMPLES, max_term_width = 110)]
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
    /// Sync a hub's objects to its members, and their status back
    Hub(HubArgs),
    /// Pull one SyncTarget's objects from a hub, from inside the member
    Agent(AgentArgs),
    /// Import a provider cluster's custom resources into a hub
    #[command(
        after_help = "Example:\n  sync bind --provider-kubeconfig provider.yaml --target acme databases.example.test"
    )]
    Bind(BindArgs),
    /// Show whether a set or a platform is ready and why not; without one, a hub's targets, one of its objects, or every set
    #[command(
        after_help = "Examples:\n  sync status --name web -n web\n  sync status -f manifests/ --wait --expect-hash \"$(sync -f manifests/ --hash)\"\n  sync status --name prod -n sync-system --only web\n  sync status -A\n  sync status\n  sync status deployment/web -n shop"
    )]
    Status(StatusArgs),
    /// Take a commit to many clusters, stage by stage
    #[command(
        after_help = "Examples:\n  sync rollout \"$(git rev-parse HEAD)\" --fleet fleet.yaml --until canary\n  sync status --fleet fleet.yaml"
    )]
    Rollout(RolloutArgs),
    /// Print the logs of a hub object's pods, from its members
    #[command(after_help = "Example:\n  sync logs deployment/web -n shop --follow")]
    Logs(LogsArgs),
    /// Run a command in one of a hub object's pods, on a member
    #[command(after_help = "Example:\n  sync exec deployment/web -n shop --target east -it -- sh")]
    Exec(ExecArgs),
    /// Check a bundle, and push its files to a registry
    #[command(
        after_help = "Example:\n  sync push oci://registry.example.test/platform:prod -f bundle/ --revision \"$(git rev-parse HEAD)\""
    )]
    Push(PushArgs),
    /// List a set's stored revisions
    History(ListArgs),
    /// Return a set to an earlier revision; needs no bundle
    #[command(
        after_help = "Examples:\n  sync rollback --name web -n web --diff\n  sync rollback --name web -n web 7 --wait"
    )]
    Rollback(RollbackArgs),
    /// Try a failed or rejected revision again
    Retry(RetryArgs),
    /// Judge whether live objects are ready; needs no cluster
    #[command(
        after_help = "Example:\n  kubectl get databases -o yaml | sync health - -f manifests/"
    )]
    Health(HealthArgs),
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
