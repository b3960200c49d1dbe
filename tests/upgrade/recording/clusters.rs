//! The recorded hub and its member, and the commands that run on them.
//!
//! Three targets lead to the one member: `east` is pushed to, `west` pulls, and `acme` is a binding.

use std::process::Command;

use super::interface::{self, Facts};
use super::objects::items;
use crate::harness::fleet::HOME;
use crate::harness::port::Port;
use crate::harness::*;

pub const TARGETS: [&str; 3] = ["acme", "east", "west"];

/// The Secrets in which the hub finds the member's kubeconfig, under the key `value`.
pub const KUBECONFIG_SECRETS: [&str; 2] = ["acme-kubeconfig", "east-kubeconfig"];

pub const API_SERVICE: &str = "APIService.apiregistration.k8s.io/v1.access.syncpod.dev";

/// Each is a command and the side that it runs on or reaches.
pub const ACCOUNTS: [(&str, &str); 4] = [
    ("hub", "hub"),
    ("hub", "member"),
    ("agent", "hub"),
    ("agent", "member"),
];

const LINK_FLAGS: [&str; 3] = [
    "--heartbeat-interval=1s",
    "--namespace-clean-delay=1s",
    "--leader-elect",
];

pub struct Clusters {
    pub hub: ControlPlane,
    pub member: ControlPlane,
    /// Where the hub serves logs and exec, if the release could.
    pub pod_access: Option<Port>,
}

impl Clusters {
    pub fn with_member(member: ControlPlane, has_pod_access: bool) -> Self {
        // An older server adds `creationTimestamp: null` to pod templates, so its sources would differ from the recorded ones.
        let hub = ControlPlane::of_version("1.34");
        if has_pod_access {
            hub.route_to_services();
        }
        Self {
            hub,
            member,
            pod_access: has_pod_access.then(Port::reserve),
        }
    }

    pub fn side(&self, side: &str) -> &ControlPlane {
        match side {
            "hub" => &self.hub,
            _ => &self.member,
        }
    }

    pub fn start_hub(&self, on_hub: &Identity) -> Daemon {
        Daemon::start(self.hub_command(on_hub).args(LINK_FLAGS))
    }

    fn hub_command(&self, on_hub: &Identity) -> Command {
        let mut command = on(on_hub, &["hub"]);
        if let Some(port) = &self.pod_access {
            command.args(["--pod-access", "--pod-access-address"]);
            command.arg(format!("localhost:{}", port.number));
        }
        command
    }

    fn agent_command(&self, on_hub: &Identity, on_member: &Identity) -> Command {
        let mut command = on(on_member, &["agent", "--target=west"]);
        command.arg("--hub-kubeconfig").arg(on_hub.kubeconfig());
        if self.pod_access.is_some() {
            command.arg("--allow-pod-access=logs,exec");
        }
        command
    }

    /// `sync logs` for a workload of `shop`.
    pub fn logs(&self, workload: &str) -> Run {
        run(&mut on(&self.hub.admin, &["logs", workload, "-n", "shop"]))
    }

    pub fn start_agent(&self, on_hub: &Identity, on_member: &Identity, uid: &str) -> Daemon {
        let mut command = self.agent_command(on_hub, on_member);
        Daemon::start(command.args(["--target-uid", uid]).args(LINK_FLAGS))
    }

    /// `sync bind` for the target `acme`. Returns its JSON.
    pub fn bind(&self) -> Value {
        let mut command = on(&self.hub.admin, &["bind", "databases.acme.example.test"]);
        command.args(["--target=acme", "--namespace-selector=provider=acme"]);
        command.args(["-o", "json", "--provider-kubeconfig"]);
        let bound = run(command.arg(self.member.admin.kubeconfig()));
        bound.exits(0).report().0
    }

    /// The roles of one of [`ACCOUNTS`], bound to a ServiceAccount with the name of the command.
    pub fn print_rbac(&self, command: &str, side: &str) -> String {
        let mut sync = match command {
            "hub" => self.hub_command(&self.hub.admin),
            _ => self.agent_command(&self.hub.admin, &self.member.admin),
        };
        sync.args(["--print-rbac", side, "--service-account", command]);
        run(&mut sync).exits(0).stdout
    }

    pub fn target(&self, name: &str) -> Value {
        let key = format!("SyncTarget.syncpod.dev/{name}");
        self.hub.cluster.get(&key)
    }

    /// Waits until each link has renewed its heartbeat three times, and each target is Ready.
    pub fn wait_until_ready(&self) {
        let heartbeat = |name| {
            let key = format!("Lease.coordination.k8s.io/{HOME}/sync-target-{name}");
            self.hub.cluster.find(&key)
        };
        for _ in 0..3 {
            for (name, before) in TARGETS.map(|name| (name, heartbeat(name))) {
                eventually(&format!("{name} renews its heartbeat"), || {
                    heartbeat(name) != before
                });
            }
        }
        for name in TARGETS {
            eventually(&format!("{name} is Ready"), || {
                let status = self.target(name)["status"].take();
                let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
                let found = items(&status["conditions"]).iter().any(is_ready);
                found.then_some(()).ok_or(status)
            });
        }
    }

    /// The source of the claim `uploads` is deleted, and the data guard holds its copy on `east`.
    pub fn wait_until_claim_is_held(&self) {
        eventually("east reports the held claim", || {
            let status = self.target("east")["status"].take();
            let is_held = status["problems"].to_string().contains("uploads");
            is_held.then_some(()).ok_or(status)
        });
    }

    /// The JSON of `sync status` and `sync bind`, and the HTTP answers of a hub and an agent.
    pub fn interface(&self, hub: &Daemon, agent: &Daemon) -> Facts {
        let status = |args: &[&str]| {
            let mut command = on(&self.hub.admin, &["status", "-o", "json"]);
            run(command.args(args)).exits(0).report().0
        };
        hub.wait_until_ready();
        agent.wait_until_ready();
        let object = status(&["deployment/web", "-n", "shop"]);
        let parts = [
            interface::http("hub", hub),
            interface::http("agent", agent),
            interface::fields("status $", &status(&[])),
            interface::fields("status KIND/NAME $", &object),
            interface::fields("bind $", &self.bind()),
        ];
        parts.into_iter().flatten().collect()
    }
}

/// The recorded file with the roles of one of [`ACCOUNTS`].
pub fn roles_file(command: &str, side: &str) -> String {
    format!("hub/rbac-{command}-on-{side}.yaml")
}

fn on(user: &Identity, args: &[&str]) -> Command {
    let mut command = sync(args);
    command.arg("--kubeconfig").arg(user.kubeconfig());
    command
}
