//! A real node: containerd, the kubelet, kube-proxy and kube-scheduler. Their settings are in `config`, which
//! `config/init.sh` copies to `/run/node`.

pub mod image;
pub mod namespaces;

use std::process::Command;

use serde_json::json;

use self::image::{APP_IMAGE, Image, SYNC_IMAGE};
use self::namespaces::NODE_ADDRESS;
use super::process::isolated;
use super::{Client, Identity, Process, eventually, run, tools};

const KEY: &str = "Node/node";

pub struct Node {
    processes: Vec<Process>,
}

impl Node {
    /// Returns once the node is ready and has [`APP_IMAGE`] and [`SYNC_IMAGE`]. The namespaces have room for one.
    pub(super) fn start(admin: &Identity) -> Self {
        assert!(namespaces::entered(), "a node would change this machine");
        let mut node = Self {
            processes: vec![Process::spawn(&mut containerd())],
        };
        eventually("containerd answers", || {
            node.assert_running();
            run(isolated("ctr").arg("version")).status.success()
        });
        Image::busybox().load(APP_IMAGE);

        for mut command in [kubelet(admin), kube_proxy(admin), scheduler(admin)] {
            node.processes.push(Process::spawn(&mut command));
        }
        Image::sync().load(SYNC_IMAGE);

        let cluster = Client::new(admin);
        eventually("the node is ready", || {
            node.assert_running();
            let live = cluster.find(KEY)?;
            let conditions = live["status"]["conditions"].as_array()?;
            let ready = conditions.iter().find(|entry| entry["type"] == "Ready")?;
            (ready["status"] == "True").then_some(())
        });
        // The node lifecycle controller, which would remove the taint of a new Node, is off.
        cluster.patch(KEY, json!({"spec": {"taints": null}}));
        eventually("kube-proxy has written its rules", || {
            node.assert_running();
            run(&mut isolated("iptables-save")).mentions("default/kubernetes:https")
        });
        node
    }

    fn assert_running(&mut self) {
        self.processes.iter_mut().for_each(Process::assert_running);
    }
}

fn containerd() -> Command {
    let mut command = isolated("containerd");
    command.arg("--config=/run/node/containerd.toml");
    command
}

fn component(name: &str, admin: &Identity) -> Command {
    let mut command = isolated(tools::path(name));
    command.arg("--kubeconfig").arg(admin.kubeconfig());
    command
}

fn kubelet(admin: &Identity) -> Command {
    let mut command = component("kubelet", admin);
    command.args(["--config=/run/node/kubelet.yaml", "--node-ip", NODE_ADDRESS]);
    command
}

fn kube_proxy(admin: &Identity) -> Command {
    let mut command = component("kube-proxy", admin);
    // Zero means that kube-proxy leaves the kernel's value alone.
    command.args([
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--oom-score-adj=0",
    ]);
    command
}

fn scheduler(admin: &Identity) -> Command {
    let mut command = component("kube-scheduler", admin);
    command.args(["--secure-port=0", "--leader-elect=false"]);
    command
}
