//! `sync hub`, `sync agent`, `sync bind` and `sync status`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::{Args, Subcommand, ValueEnum, ValueHint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use tokio::{task::LocalSet, time::timeout};

use super::{
    Exit, Fatal,
    args::{ClusterArgs, Format, ServeArgs, duration},
    bad_input, failure,
    input::label,
    output::{print, print_json, print_objects},
};
use crate::{
    cluster::{self, Cluster, Lease},
    hub::{
        self, Options, ProcessRole, Supervisor,
        bind::{BindError, Binding},
        overview::{self, TargetRow},
        rules::rights,
    },
    object::Key,
    runtime::{CLEANUP_TIMEOUT, listen, release, stop_signal, while_leading},
    server,
};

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
    /// Show a hub's targets, or one object across its members
    #[command(after_help = "Examples:\n  sync status\n  sync status deployment/web -n shop")]
    Status(StatusArgs),
}

#[derive(Args)]
pub struct HubArgs {
    /// Let a Secret's kubeconfig run exactly this program
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    allow_exec_plugin: Vec<PathBuf>,
    #[command(flatten)]
    link: LinkArgs,
}

#[derive(Args)]
pub struct AgentArgs {
    /// How to reach the hub; --kubeconfig is the member's
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    hub_kubeconfig: PathBuf,
    /// The SyncTarget to serve
    #[arg(long, value_name = "NAME", value_parser = name)]
    target: String,
    /// Refuse to sync unless the SyncTarget has this UID
    #[arg(long, value_name = "UID")]
    target_uid: Option<String>,
    /// Sync no resource but these, whatever the SyncTarget says
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    allow_resource: Vec<String>,
    #[command(flatten)]
    link: LinkArgs,
}

#[derive(Args)]
struct LinkArgs {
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
    /// How long a member's Namespace outlives its source
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    namespace_clean_delay: Duration,
    /// Print the roles that the hub's SyncTargets need on one side [default: the side that the command runs on]
    #[arg(long, value_name = "SIDE", num_args = 0..=1)]
    print_rbac: Option<Option<Side>>,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
    #[command(flatten, next_help_heading = "Running")]
    serve: ServeArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Side {
    Hub,
    Member,
}

#[derive(Args)]
pub struct BindArgs {
    /// The provider's resources, such as databases.example.test
    #[arg(value_name = "RESOURCE", required = true)]
    resources: Vec<String>,
    /// How to reach the provider; --kubeconfig is the hub's
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    provider_kubeconfig: PathBuf,
    /// The context to use in that file
    #[arg(long, value_name = "NAME")]
    provider_context: Option<String>,
    /// The name of the SyncTarget to write
    #[arg(long, value_name = "NAME", value_parser = name)]
    target: String,
    /// Where `sync hub` keeps its Secrets
    #[arg(short, long, value_name = "NS", default_value = "sync-system", value_parser = name)]
    namespace: String,
    /// The hub Namespaces that may use the provider [default: all]
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = labels)]
    namespace_selector: Option<LabelSelector>,
    /// The provider's Secrets that come back
    #[arg(long, value_name = "KEY=VALUE,...", default_value = "export=true", value_parser = labels)]
    secret_selector: LabelSelector,
    /// Let no Secret come back
    #[arg(long, conflicts_with = "secret_selector")]
    no_secrets: bool,
    /// Let the provider's kubeconfig run exactly this program; the hub needs the same flag
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    allow_exec_plugin: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
}

#[derive(Args)]
pub struct StatusArgs {
    /// An object of the hub, such as deployment/web
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    object: Option<(String, String)>,
    /// The object's Namespace
    #[arg(short, long, value_name = "NS", default_value = "default", value_parser = name)]
    namespace: String,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
}

impl Command {
    pub fn is_long_running(&self) -> bool {
        match self {
            Self::Hub(HubArgs { link, .. }) | Self::Agent(AgentArgs { link, .. }) => {
                link.print_rbac.is_none()
            }
            Self::Bind(_) | Self::Status(_) => false,
        }
    }

    pub(super) async fn run(&self, format: Format) -> Result<Exit, Fatal> {
        match self {
            Self::Hub(args) => args.run(format).await,
            Self::Agent(args) => args.run(format).await,
            Self::Bind(args) => args.run(format).await,
            Self::Status(args) => args.run(format).await,
        }
        .map(|()| Exit::Done)
    }
}

impl HubArgs {
    async fn run(&self, format: Format) -> Result<(), Fatal> {
        let options = Options {
            exec_plugins: self.allow_exec_plugin.clone(),
            ..self.link.options()?
        };
        let hub = self.link.cluster.connect(&options.settings).await;
        if let Some(side) = self.link.print_rbac {
            let listed = match hub {
                Ok(hub) => hub::read_targets(&hub.unqueued())
                    .await
                    .map_err(|error| error.message),
                Err(Fatal(_, message)) => Err(message),
            };
            let mut targets = listed.unwrap_or_else(|error| {
                tracing::warn!("these roles cover no SyncTarget's resources, because none could be read: {error}");
                Vec::new()
            });
            let grants = match side.unwrap_or(Side::Hub) {
                Side::Hub => rights::hub(&targets, &options.namespace),
                Side::Member => {
                    targets.retain(|target| target.is_push());
                    rights::member(&targets, &options.namespace)
                }
            };
            return self.link.print(format, &grants, "hub");
        }
        let hub = hub?;
        tracing::info!("writing to the hub at {}", hub.server());
        let lease = self.link.serve.elects().then(|| {
            Lease::new(
                &hub,
                Key::new(
                    &Lease::api().kind,
                    Some(&options.namespace),
                    "sync-hub.leader",
                ),
                Lease::DURATION,
            )
        });
        let hub = lease
            .as_ref()
            .map_or(hub.clone(), |lease| hub.fenced(lease.fence()));
        self.link
            .serve(hub, ProcessRole::Hub, options, lease.as_ref())
            .await
    }
}

impl AgentArgs {
    async fn run(&self, format: Format) -> Result<(), Fatal> {
        let options = Options {
            allowed_resources: self.allow_resource.clone(),
            ..self.link.options()?
        };
        let hub = cluster::kubeconfig(Some(&self.hub_kubeconfig), None)
            .await
            .map_err(bad_input)?;
        let hub = Cluster::new(hub, &options.settings).map_err(bad_input)?;
        if let Some(side) = self.link.print_rbac {
            let target = hub::read_targets(&hub)
                .await
                .map_err(failure)?
                .into_iter()
                .find(|target| target.name() == self.target);
            let target = target.ok_or_else(|| {
                failure(format!(
                    "the hub has no SyncTarget {}; create it first",
                    self.target
                ))
            })?;
            let grants = match side.unwrap_or(Side::Member) {
                Side::Hub => rights::agent(&target, &options.namespace),
                Side::Member => rights::member(&[target], &options.namespace),
            };
            return self
                .link
                .print(format, &grants, &format!("agent:{}", self.target));
        }
        let member = self.link.cluster.connect(&options.settings).await?;
        tracing::info!(
            "writing to the member at {} and the hub at {}",
            member.server(),
            hub.server()
        );
        let part = ProcessRole::Agent {
            target: self.target.clone(),
            uid: self.target_uid.clone(),
            member,
        };
        // The link's own Lease on the member already admits one agent at a time.
        self.link.serve(hub, part, options, None).await
    }
}

impl LinkArgs {
    fn options(&self) -> Result<Options, Fatal> {
        if self.heartbeat_timeout <= self.heartbeat_interval {
            return Err(bad_input(
                "--heartbeat-timeout must be longer than --heartbeat-interval",
            ));
        }
        let metrics = Arc::default();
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
            exec_plugins: Vec::new(),
            settings: self.cluster.settings(&metrics),
            metrics,
        })
    }

    fn print(
        &self,
        format: Format,
        grants: &crate::plan::rbac::Grants,
        user: &str,
    ) -> Result<(), Fatal> {
        grants
            .warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        print_objects(
            format,
            &grants.to_objects(
                &format!("syncpod:{user}"),
                &self.namespace,
                &self.serve.service_account,
            ),
        )
    }

    async fn serve(
        &self,
        hub: Cluster,
        part: ProcessRole,
        options: Options,
        lease: Option<&Lease>,
    ) -> Result<(), Fatal> {
        let listener = listen(self.serve.http_socket()).await.map_err(bad_input)?;
        let metrics = options.metrics.clone();
        let fleet = Arc::new(Supervisor::new(hub, part, options));
        let run = while_leading(
            lease,
            async || fleet.run().await,
            async || fleet.stop().await,
        );
        let until_stopped = async {
            tokio::select! {
                () = stop_signal() => tracing::info!("stopping"),
                never = server::serve(listener, fleet.clone(), metrics) => never,
                never = run => never,
            }
            let _ = timeout(CLEANUP_TIMEOUT, fleet.stop()).await;
        };
        LocalSet::new().run_until(until_stopped).await;
        if let Some(lease) = lease {
            release(lease).await;
        }
        Ok(())
    }
}

impl BindArgs {
    async fn run(&self, format: Format) -> Result<(), Fatal> {
        let settings = self.cluster.settings(&Arc::default());
        let binding = Binding {
            target: self.target.clone(),
            resources: self.resources.clone(),
            provider_kubeconfig: self.provider_kubeconfig.clone(),
            provider_context: self.provider_context.clone(),
            exec_plugins: self.allow_exec_plugin.clone(),
            namespace: self.namespace.clone(),
            namespace_selector: self.namespace_selector.clone().unwrap_or_default(),
            secret_selector: (!self.no_secrets).then(|| self.secret_selector.clone()),
        };
        let hub = self.cluster.connect(&settings).await?;
        tracing::info!("writing to the hub at {}", hub.server());
        let resources = binding
            .establish(&hub, &settings)
            .await
            .map_err(|error| match error {
                BindError::Kubeconfig { .. } | BindError::Refused(_) => bad_input(error),
                _ => failure(error),
            })?;
        match format {
            Format::Json => {
                print_json(&serde_json::json!({"target": self.target, "resources": resources}))
            }
            Format::Text => print(|out| {
                writeln!(
                    out,
                    "{} is ready; the hub now serves {}",
                    self.target,
                    resources.join(", ")
                )
            }),
        }
    }
}

impl StatusArgs {
    async fn run(&self, format: Format) -> Result<(), Fatal> {
        let hub = self
            .cluster
            .connect(&self.cluster.settings(&Arc::default()))
            .await?;
        let (json, table) = match &self.object {
            None => {
                let rows = overview::targets(&hub).await.map_err(failure)?;
                (
                    serde_json::json!({"targets": rows}),
                    TargetRow::table(&rows),
                )
            }
            Some((kind, name)) => {
                let status = overview::object(&hub, kind, &self.namespace, name)
                    .await
                    .map_err(failure)?;
                (serde_json::json!(status), overview::members_table(&status))
            }
        };
        match format {
            Format::Json => print_json(&json),
            Format::Text => print(|out| out.write_all(table.as_bytes())),
        }
    }
}

fn name(text: &str) -> Result<String, String> {
    label("the name", text).map(Into::into)
}

fn kind_and_name(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('/')
        .filter(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'));
    parts
        .map(|(kind, name)| (kind.into(), name.into()))
        .ok_or("expected KIND/NAME, such as deployment/web")
}

fn labels(text: &str) -> Result<LabelSelector, &'static str> {
    let pair = |pair: &str| {
        pair.split_once('=')
            .map(|(key, value)| (key.trim().into(), value.trim().into()))
    };
    let selector = text
        .split(',')
        .map(pair)
        .collect::<Option<_>>()
        .map(|labels| LabelSelector {
            match_labels: Some(labels),
            ..Default::default()
        });
    selector
        .filter(|selector| crate::object::selector::parse(selector).is_ok())
        .ok_or("expected labels, such as region=east,tier=prod")
}
