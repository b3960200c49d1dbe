//! `sync hub`.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use serde_json::Value;

use super::link::{LinkArgs, Side, members_of, serve};
use crate::{
    cli::{
        exit::{Fatal, bad_input, failure},
        flags::{
            ClusterArgs, Format,
            parse::{address, name},
        },
        install::{Destination, POD_IP, PodFlags},
        output::log_warnings,
    },
    cluster::Cluster,
    hub::{
        self, Options, PodAccessServer, ProcessRole, RequestError, Supervisor,
        agent_setup::{AgentSetup, account_objects},
        api::PodAccess,
        pod_access::registration::{self, Address},
        rules::rights,
    },
    object::{Key, apis},
};

#[derive(Args)]
pub struct HubArgs {
    /// Serve sync logs and sync exec, as an aggregated API. While that is down, no Namespace can finish deleting
    #[arg(long)]
    pod_access: bool,
    /// Where the hub's API server reaches that API [default: the pod's address, port 8443]
    #[arg(long, value_name = "HOST:PORT", value_parser = address, requires = "pod_access")]
    pod_access_address: Option<Address>,
    /// Let a Secret's kubeconfig run exactly this program
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    allow_exec_plugin: Vec<PathBuf>,
    #[command(flatten)]
    pub link: LinkArgs,
    /// With --print-rbac member: only this SyncTarget's roles, with an account and a token of their own
    #[arg(long, value_name = "NAME", value_parser = name, requires = "print_rbac", help_heading = None::<&str>)]
    target: Option<String>,
    /// With --print-rbac member: ask this member which Namespaces it has, to leave them out
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "print_rbac", help_heading = None::<&str>)]
    member_kubeconfig: Option<PathBuf>,
}

impl HubArgs {
    pub async fn run(&self, format: Format, flags: PodFlags) -> Result<(), Fatal> {
        let process = self.link.process();
        let options = Options {
            exec_plugins: self.allow_exec_plugin.clone(),
            allowed_pod_access: Vec::from_iter(
                PodAccess::ALL.into_iter().filter(|_| self.pod_access),
            ),
            ..self.link.options(&process)?
        };
        let is_loopback = self
            .pod_access_address
            .as_ref()
            .is_some_and(Address::is_loopback);
        if is_loopback && self.link.print_install {
            return Err(bad_input(
                "no API server can reach a pod on a loopback address; leave out --pod-access-address",
            ));
        }
        let hub = process.cluster().await.map_err(bad_input);
        if let Some(side) = self.link.printed_side() {
            let side = side.unwrap_or(Side::Hub);
            let member = self.member(side).await?;
            let (mut roles, to) = self.roles(hub, &options, side).await?;
            let to = member.map_or(to, Destination::Cluster);
            if self.pod_access && !matches!(side, Side::Member) {
                // These roles have their own name, so applying roles printed without --pod-access keeps them.
                let own = self
                    .link
                    .roles(&registration::rights(&options.namespace), "hub:pod-access");
                roles.extend(own.into_iter().filter(|it| it["kind"] != "Namespace"));
            }
            return self
                .link
                .print_roles(format, (roles, to), "sync-hub", "hub", flags)
                .await;
        }
        let hub = hub?;
        tracing::info!("writing to the hub at {}", hub.server());
        let key = Key::new(
            &apis::leases().kind,
            Some(&options.namespace),
            "sync-hub.leader",
        );
        let pod_access = self.listen_for_pod_access().await?;
        let lease = process.elect(&hub, key);
        let hub = lease
            .as_ref()
            .map_or(hub.clone(), |lease| hub.fenced(lease.fence()));
        let supervisor = Supervisor::new(hub, ProcessRole::Hub, options, pod_access);
        serve(&process, supervisor, lease.as_deref()).await
    }

    async fn listen_for_pod_access(&self) -> Result<Option<PodAccessServer>, Fatal> {
        let of_pod = std::env::var(POD_IP)
            .ok()
            .map(|host| Address { host, port: 8443 });
        let address = match self.pod_access_address.clone().or(of_pod) {
            _ if !self.pod_access => return Ok(None),
            Some(address) => address,
            None => {
                return Err(bad_input(format!(
                    "--pod-access needs --pod-access-address, or in a pod the variable {POD_IP}"
                )));
            }
        };
        let port = address.port;
        let server = PodAccessServer::listen(address).await;
        server.map(Some).map_err(|error| {
            bad_input(format!(
                "cannot listen on port {port}: {error}; choose another in --pod-access-address"
            ))
        })
    }

    async fn member(&self, side: Side) -> Result<Option<Cluster>, Fatal> {
        match (&self.member_kubeconfig, side) {
            (None, _) => Ok(None),
            (Some(file), Side::Member) => {
                let member = ClusterArgs {
                    kubeconfig: Some(file.clone()),
                    context: None,
                    ..self.link.cluster
                };
                member.connect().await.map(Some)
            }
            _ => Err(bad_input(
                "--member-kubeconfig goes with --print-rbac member",
            )),
        }
    }

    /// Targets that cannot be read count as none, since a hub has none at its install. For `all` that
    /// is an error, because the printed roles would replace wider ones.
    async fn roles(
        &self,
        hub: Result<Cluster, Fatal>,
        options: &Options,
        side: Side,
    ) -> Result<(Vec<Value>, Destination), Fatal> {
        if let Some(name) = &self.target {
            let Side::Member = side else {
                return Err(bad_input("--target goes with --print-rbac member"));
            };
            return roles_on_member(&hub?, &options.namespace, name).await;
        }
        let reached = hub.as_ref().ok().map(Cluster::unqueued);
        let listed = async {
            match hub::read_targets(&hub?.unqueued()).await {
                Err(RequestError::NoTargetKind) if self.link.print_install => Ok(Vec::new()),
                listed => listed.map_err(failure),
            }
        };
        let mut targets = match (listed.await, side) {
            (Err(message), Side::Hub | Side::Member) => {
                tracing::warn!(
                    "these roles cover no SyncTarget's resources, because none could be read: {message}"
                );
                Vec::new()
            }
            (listed, _) => listed?,
        };
        if let Side::Member = side {
            targets.retain(|target| target.is_push());
            let grants = rights::member(&targets, &options.namespace, &[]);
            return Ok((self.link.roles(&grants, "hub"), members_of(&targets)));
        }
        let to = reached
            .clone()
            .map_or(Destination::Unknown, Destination::Cluster);
        let mut objects = self
            .link
            .roles(&rights::hub(&targets, &options.namespace), "hub");
        if let (Side::All, Some(hub)) = (side, reached) {
            for target in targets
                .iter()
                .filter(|target| !target.is_push() && !target.deleting)
            {
                let setup = AgentSetup::read(&hub, options, target, None)
                    .await
                    .map_err(failure)?;
                for warning in &setup.warnings {
                    tracing::warn!("{}: {warning}", target.name());
                }
                objects.extend(
                    setup
                        .objects
                        .into_iter()
                        .filter(|it| it["kind"] != "Namespace"),
                );
            }
        }
        Ok((objects, to))
    }
}

async fn roles_on_member(
    hub: &Cluster,
    home: &str,
    name: &str,
) -> Result<(Vec<Value>, Destination), Fatal> {
    let mut targets = hub::read_targets(&hub.unqueued()).await.map_err(failure)?;
    targets.retain(|target| target.name() == name);
    if targets.is_empty() {
        return Err(bad_input(format!(
            "the hub has no SyncTarget {name}; create it first"
        )));
    }
    let (grants, account) = (
        rights::member(&targets, home, &[]),
        format!("sync-link-{name}"),
    );
    log_warnings(&grants.warnings);
    let mut objects = grants.to_objects(&format!("syncpod:link:{name}"), home, &account);
    objects.extend(account_objects(home, &account));
    Ok((objects, members_of(&targets)))
}
