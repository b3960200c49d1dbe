//! `sync agent`.

use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::link::{LinkArgs, Side, members_of, serve};
use crate::{
    bundle::to_yaml,
    cli::{
        exit::{Fatal, bad_input, failure},
        flags::{Format, parse::name},
        install::{Destination, HubAccess, PodFlags},
        output::log_warnings,
    },
    cluster::{self, Cluster},
    hub::{
        self, Options, ProcessRole, Supervisor,
        agent_setup::{self, AgentSetup},
        api::{PodAccess, RecordName},
        rules::rights,
    },
};

fn pod_access(text: &str) -> Result<PodAccess, &'static str> {
    PodAccess::ALL
        .into_iter()
        .find(|it| it.name() == text)
        .ok_or("expected logs or exec")
}

#[derive(Args)]
pub struct AgentArgs {
    /// How to reach the hub; --kubeconfig is the member's
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    hub_kubeconfig: PathBuf,
    /// With --print-install: where the member reaches the hub [default: as in --hub-kubeconfig]
    #[arg(long, value_name = "URL", requires = "print_install")]
    hub_server: Option<String>,
    /// The SyncTarget to serve
    #[arg(long, value_name = "NAME", value_parser = name)]
    target: String,
    /// Refuse to sync unless the SyncTarget has this UID
    #[arg(long, value_name = "UID")]
    target_uid: Option<String>,
    /// Sync no resource but these, whatever the SyncTarget says
    #[arg(long, value_name = "RESOURCE", value_delimiter = ',')]
    allow_resource: Vec<String>,
    /// The most that the SyncTarget's podAccess can give: logs, exec, or both [default: nothing]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = pod_access)]
    allow_pod_access: Vec<PodAccess>,
    /// Let a rollout through the hub pin this set or platform; repeatable [default: none]
    #[arg(long, value_name = "NAMESPACE/NAME")]
    allow_pin: Vec<RecordName>,
    #[command(flatten)]
    pub link: LinkArgs,
}

impl AgentArgs {
    pub async fn run(&self, format: Format, mut flags: PodFlags) -> Result<(), Fatal> {
        let process = self.link.process();
        let options = Options {
            allowed_resources: self.allow_resource.clone(),
            allowed_pod_access: self.allow_pod_access.clone(),
            allowed_pins: Some(self.allow_pin.clone()),
            ..self.link.options(&process)?
        };
        let hub = cluster::find_config(Some(&self.hub_kubeconfig), None).map_err(bad_input)?;
        let hub = Cluster::new(hub, &options.settings)
            .await
            .map_err(bad_input)?;
        if let Some(side) = self.link.printed_side() {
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
            let roles = match side.unwrap_or(Side::Member) {
                Side::Hub => {
                    let account = flags
                        .names_account
                        .then_some(&*self.link.serve.service_account);
                    let setup = AgentSetup::read(&hub, &options, &target, account)
                        .await
                        .map_err(failure)?;
                    log_warnings(&setup.warnings);
                    (setup.objects, Destination::Cluster(hub))
                }
                Side::Member => {
                    let (targets, member) = ([target], &self.link.cluster);
                    let to = match member.kubeconfig.is_some() || member.context.is_some() {
                        true => Destination::of(member).await,
                        false => members_of(&targets),
                    };
                    let grants = rights::member(&targets, &options.namespace, &self.allow_pin);
                    // On a hub that is its own member, an install must not replace the roles of the other side.
                    let suffix = if self.link.print_install {
                        ":member"
                    } else {
                        ""
                    };
                    let user = format!("agent:{}{suffix}", self.target);
                    (self.link.roles(&grants, &user), to)
                }
                Side::All => {
                    return Err(bad_input(
                        "an agent has two sides; give --print-rbac hub or member",
                    ));
                }
            };
            if self.link.print_install {
                flags.hub_access = Some(self.hub_access(&options.namespace)?);
            }
            return self
                .link
                .print_roles(format, roles, "sync-agent", &self.target, flags)
                .await;
        }
        let member = process.cluster().await.map_err(bad_input)?;
        tracing::info!(
            "writing to the member at {} and the hub at {}",
            member.server(),
            hub.server()
        );
        let role = ProcessRole::Agent {
            target: self.target.clone(),
            uid: self.target_uid.clone(),
            member,
        };
        // The link's own Lease on the member already admits one agent at a time.
        serve(&process, Supervisor::new(hub, role, options, None), None).await
    }

    /// The pod gets its own account's token, never the credentials of `--hub-kubeconfig`.
    fn hub_access(&self, namespace: &str) -> Result<HubAccess, Fatal> {
        let kubeconfig = agent_setup::kubeconfig(
            &self.hub_kubeconfig,
            self.hub_server.as_deref(),
            HubAccess::TOKEN_FILE,
        );
        let path = self.hub_kubeconfig.to_string_lossy();
        Ok(HubAccess {
            kubeconfig: to_yaml(
                &kubeconfig.map_err(|error| bad_input(format!("{path}: {error}")))?,
            ),
            read_token: format!(
                "kubectl --kubeconfig {} get secret -n {namespace} {} -o go-template='{{{{.data.token | base64decode}}}}'",
                shlex::try_quote(&path).map_err(bad_input)?,
                agent_setup::account(&self.target)
            ),
        })
    }
}
