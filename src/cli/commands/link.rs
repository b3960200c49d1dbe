//! The flags and the serving loop that `sync hub` and `sync agent` share.

use std::{sync::Arc, time::Duration};

use clap::{Args, ValueEnum};
use serde_json::Value;
use tokio::{task::LocalSet, time::timeout};

use crate::{
    cli::{
        exit::{Fatal, bad_input},
        flags::{
            ClusterArgs, Format, ServeArgs,
            parse::{duration, name},
        },
        install::{Destination, Installation, PodFlags},
        output::log_warnings,
    },
    cluster::Lease,
    hub::{Options, Supervisor, api::SyncTarget},
    plan::rbac::Grants,
    runtime::{CLEANUP_TIMEOUT, Process, server::Served, while_leading},
};

#[derive(Args)]
pub struct LinkArgs {
    /// Home of Secrets, Leases and records, on the hub and on members
    #[arg(short, long, value_name = "NS", default_value = "sync-system", value_parser = name)]
    namespace: String,
    /// The hub's identity, to keep it across a restore [default: the UID of its kube-system]
    #[arg(long, value_name = "ID", value_parser = name)]
    hub_id: Option<String>,
    /// The hub runs no workload controllers, so it may hold copied status and mirrors of built-in kinds
    #[arg(long)]
    inert_hub: bool,
    /// How often a link probes its member and renews its Lease on the hub
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration)]
    heartbeat_interval: Duration,
    /// The silence after which a member is stale
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    heartbeat_timeout: Duration,
    /// How long watches may fail before InformersSynced is False
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    cache_sync_timeout: Duration,
    /// How long the copies from a deselected Namespace stay, and a member's Namespace outlives its source
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    namespace_clean_delay: Duration,
    /// Print the roles that the hub's SyncTargets need on one side
    ///
    /// [default: the side that the command runs on]
    #[arg(long, value_name = "SIDE", num_args = 0..=1)]
    pub print_rbac: Option<Option<Side>>,
    /// Print all that runs this command as a pod, for kubectl apply
    #[arg(long, requires = "image", conflicts_with = "print_rbac")]
    pub print_install: bool,
    /// With --print-install: the image of sync
    #[arg(long, requires = "print_install", conflicts_with = "print_rbac")]
    image: Option<String>,
    #[command(flatten, next_help_heading = "Cluster")]
    pub cluster: ClusterArgs,
    #[command(flatten, next_help_heading = "Running")]
    pub serve: ServeArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Side {
    Hub,
    Member,
    /// With sync hub: its own roles on the hub, and every agent's account and roles there
    All,
}

/// This command has no kubeconfig for the members, so it goes by their SyncTargets' status.
pub fn members_of(targets: &[Arc<SyncTarget>]) -> Destination {
    match !targets.is_empty() && targets.iter().all(|it| it.status.member_id.is_some()) {
        true => Destination::LinkedMember,
        false => Destination::Unknown,
    }
}

impl LinkArgs {
    pub fn process(&self) -> Process {
        self.serve.process(&self.cluster)
    }

    pub fn options(&self, process: &Process) -> Result<Options, Fatal> {
        if self.heartbeat_timeout <= self.heartbeat_interval {
            return Err(bad_input(
                "--heartbeat-timeout must be longer than --heartbeat-interval",
            ));
        }
        Ok(Options {
            namespace: self.namespace.clone(),
            hub_id: self.hub_id.clone(),
            inert_hub: self.inert_hub,
            heartbeat_interval: self.heartbeat_interval,
            heartbeat_timeout: self.heartbeat_timeout,
            cache_sync_timeout: self.cache_sync_timeout,
            namespace_clean_delay: self.namespace_clean_delay,
            interval: self.serve.interval,
            allowed_resources: Vec::new(),
            allowed_pod_access: Vec::new(),
            allowed_pins: None,
            exec_plugins: Vec::new(),
            settings: process.settings(),
            metrics: process.metrics.clone(),
        })
    }

    /// The side whose roles are to be printed, if that is asked for. `Some(None)` is the command's own.
    pub fn printed_side(&self) -> Option<Option<Side>> {
        self.print_rbac.or(self.print_install.then_some(None))
    }

    /// The roles of `user`, bound to `--service-account`.
    pub fn roles(&self, grants: &Grants, user: &str) -> Vec<Value> {
        log_warnings(&grants.warnings);
        grants.to_objects(
            &format!("syncpod:{user}"),
            &self.namespace,
            &self.serve.service_account,
        )
    }

    /// Prints the roles, and with `--print-install` also a Deployment called `name`.
    pub async fn print_roles(
        &self,
        format: Format,
        (roles, to): (Vec<Value>, Destination),
        name: &str,
        instance: &str,
        flags: PodFlags,
    ) -> Result<(), Fatal> {
        let installation = Installation {
            name,
            instance,
            namespace: &self.namespace,
            image: self.image.as_deref(),
            serve: &self.serve,
            roles,
            flags,
        };
        installation.print(format, &to).await
    }
}

/// Runs the links until the process is told to stop.
pub async fn serve(
    process: &Process,
    supervisor: Supervisor,
    lease: Option<&Lease>,
) -> Result<(), Fatal> {
    let supervisor = Arc::new(supervisor);
    let run = async {
        process.listen().await.map_err(bad_input)?;
        process.serve(Served::Set(supervisor.clone()));
        let links = async || Box::pin(supervisor.run()).await;
        while_leading(lease, links, async || supervisor.stop().await).await
    };
    let until_stopped = async {
        process
            .until_stopped(run)
            .await
            .unwrap_or(Ok::<_, Fatal>(()))?;
        tracing::info!("stopping");
        let _ = timeout(CLEANUP_TIMEOUT, supervisor.stop()).await;
        Ok(())
    };
    let result = LocalSet::new().run_until(Box::pin(until_stopped)).await;
    process.step_down().await;
    result
}
