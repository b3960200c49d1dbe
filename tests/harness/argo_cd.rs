//! Argo CD core, as processes beside a control plane. They listen on all interfaces, so they need a network of their own.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::node::namespaces;
use super::process::isolated;
use super::{ControlPlane, Identity, Manifest, Process};
use super::{corpus, eventually, namespace, object, temp_dir, tools, yaml};

pub const NAMESPACE: &str = "argocd";
pub const OWN_SERVER: &str = "https://kubernetes.default.svc";
pub const PART_OF: &str = "app.kubernetes.io/part-of";
/// Nothing can be downloaded in a network of their own, so find these before.
pub const PROGRAMS: [&str; 2] = ["argocd", "redis-server"];

const REDIS: &str = "127.0.0.1:6379";
const REPO_SERVER: &str = "127.0.0.1:8081";
const CONTROLLER_METRICS: &str = "127.0.0.1:8082";
const SET_CONTROLLER_METRICS: &str = "127.0.0.1:8085";

pub struct ArgoCd {
    /// Redis, the repository server and the application controller.
    pub processes: Vec<Process>,
    identity: Identity,
    files: TempDir,
}

impl ArgoCd {
    /// Installs it, and returns once all three listen. Tuned, it waits for no rate limit and between no waves.
    pub fn start(plane: &ControlPlane, identity: &Identity, is_tuned: bool) -> Self {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert!(
            namespaces::entered() || routes.lines().count() <= 1,
            "this network has a route"
        );
        install(plane);
        let mut argo_cd = Self {
            processes: Vec::new(),
            identity: identity.clone(),
            files: temp_dir(),
        };
        let mut controller = argo_cd.program("argocd-application-controller");
        controller.args([
            "--redis",
            REDIS,
            "--namespace",
            NAMESPACE,
            "--repo-server",
            REPO_SERVER,
        ]);
        if is_tuned {
            controller.envs([
                ("ARGOCD_K8S_CLIENT_QPS", "5000"),
                ("ARGOCD_K8S_CLIENT_BURST", "10000"),
                ("ARGOCD_SYNC_WAVE_DELAY", "0"),
            ]);
            controller.args([
                "--kubectl-parallelism-limit=32",
                "--self-heal-backoff-timeout-seconds=0",
            ]);
        }
        let mut redis = isolated(tools::path("redis-server"));
        redis.args(["--bind", "127.0.0.1", "--save", "", "--appendonly", "no"]);
        argo_cd.processes = vec![
            listening(REDIS, &mut redis),
            listening(
                REPO_SERVER,
                argo_cd
                    .program("argocd-repo-server")
                    .args(["--redis", REDIS]),
            ),
            listening(CONTROLLER_METRICS, &mut controller),
        ];
        argo_cd
    }

    pub fn start_application_set_controller(&self) -> Process {
        let mut controller = self.program("argocd-applicationset-controller");
        controller.args([
            "--namespace",
            NAMESPACE,
            "--argocd-repo-server",
            REPO_SERVER,
        ]);
        controller.args([
            "--metrics-addr",
            SET_CONTROLLER_METRICS,
            "--probe-addr=127.0.0.1:8086",
        ]);
        listening(SET_CONTROLLER_METRICS, &mut controller)
    }

    pub fn stop_application_controller(&mut self) {
        self.processes.truncate(2);
    }

    fn program(&self, name: &str) -> Command {
        let (mut command, files) = (isolated(tools::path("argocd")), self.files.path());
        command
            .env("ARGOCD_BINARY_NAME", name)
            .env("ARGOCD_FAKE_IN_CLUSTER", "true")
            .env("ARGOCD_GPG_ENABLED", "false")
            .env("KUBECONFIG", self.identity.kubeconfig())
            .env("PATH", tools::path_with(&["helm", "kustomize"]))
            .env("TMPDIR", files)
            .env("ARGOCD_PLUGINSOCKFILEPATH", files)
            .env("ARGOCD_ASK_PASS_SOCK", files.join("ask-pass.sock"));
        command
    }
}

/// One of Argo CD's objects, in its Namespace.
pub fn argo_object(kind: &str, name: &str, spec: Value) -> Value {
    object("argoproj.io/v1alpha1", kind, name)
        .in_namespace(NAMESPACE)
        .with("/spec", spec)
}

/// It syncs, prunes and heals by itself.
pub fn application(name: &str, source: Value) -> Value {
    let spec = json!({
        "project": "default",
        "source": source,
        "destination": {"server": OWN_SERVER},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    });
    argo_object("Application", name, spec)
}

pub fn project_allowing_all(name: &str) -> Value {
    let everything = json!({
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    });
    argo_object("AppProject", name, everything)
}

/// The error says how far it is.
pub fn has_synced(application: &Value) -> Result<(), String> {
    let status = &application["status"];
    let states = ["/operationState/phase", "/sync/status"].map(|field| status.text(field));
    match states {
        ["Succeeded", "Synced"] => Ok(()),
        _ => Err(format!(
            "{}: {states:?} {} {}",
            application.name(),
            status["conditions"],
            status["operationState"]["message"]
        )),
    }
}

fn listening(address: &str, command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    eventually(&format!("{address} is open"), || {
        process.assert_running();
        TcpStream::connect(address).is_ok()
    });
    process
}

/// What Argo CD's core installation holds besides its workloads.
fn install(plane: &ControlPlane) {
    for name in ["application", "applicationset", "appproject"] {
        let file = corpus().join(format!("argo-cd-crds/{name}-crd.yaml"));
        plane
            .cluster
            .install_crd(yaml(&fs::read_to_string(file).unwrap()));
    }
    plane.cluster.create(namespace(NAMESPACE));
    for settings in [
        object("v1", "ConfigMap", "argocd-cm"),
        object("v1", "Secret", "argocd-secret")
            .with("/stringData", json!({"server.secretkey": "test"})),
        project_allowing_all("default"),
    ] {
        plane
            .cluster
            .create(settings.labelled(PART_OF, "argocd").in_namespace(NAMESPACE));
    }
}
