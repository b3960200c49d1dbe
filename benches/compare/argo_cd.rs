//! Argo CD core beside the pod: the first sync, one repair, and memory.
//!
//! Argo CD listens on all interfaces, so this runs in a network namespace that has only loopback.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;
use std::{env, fs};

use k8s_openapi::jiff::Timestamp;
use tempfile::TempDir;

use crate::Options;
use crate::harness::process::isolated;
use crate::harness::*;
use crate::rendering::path_with_programs;
use crate::site::{Drift, FIRST_PASS, Site};
use crate::table::{Targets, header, row, spread};
use crate::usage::peak_mib;
use crate::workload::Workload;

const NAMESPACE: &str = "argocd";
const REDIS: &str = "127.0.0.1:6379";
const REPO_SERVER: &str = "127.0.0.1:8081";
const CONTROLLER_METRICS: &str = "127.0.0.1:8082";
/// The Application's status is large, so reading it often would slow the server.
const STATUS_POLL: Duration = Duration::from_secs(1);
/// Argo CD delays a repair that follows a sync closely, so the edit comes this long after it.
const REST: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, PartialEq)]
enum Controller {
    ArgoCd,
    TunedArgoCd,
    Sync,
}

struct Measured {
    first_sync_seconds: f64,
    repair_seconds: f64,
    peak_mib: f64,
}

pub fn compare(options: &Options, _: &mut Targets) {
    print!(
        "{}",
        isolate(&["--runs", &options.runs.to_string()]).unwrap_or_default()
    );
}

/// Starts the benchmark again with only loopback, and returns what it prints. Without the corpus, it says so instead.
pub fn isolate(args: &[&str]) -> Option<String> {
    if env::var_os("SYNC_CORPUS").is_none() {
        println!("Argo CD is left out, because SYNC_CORPUS is not set.");
        return None;
    }
    // Nothing can be downloaded inside.
    for name in [
        "argocd",
        "redis-server",
        "etcd",
        "kube-apiserver",
        "kubectl",
        "kustomize",
    ] {
        tools::path(name);
    }
    let output = Command::new("unshare")
        .args(["--net", "--map-root-user"])
        .args(["sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"])
        .arg(env::current_exe().unwrap())
        .args(["--bench", "--isolated"])
        .args(args)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "Argo CD's part failed; it needs unshare, ip and git"
    );
    Some(String::from_utf8(output.stdout).unwrap())
}

pub fn assert_isolated() {
    let interfaces = fs::read_to_string("/proc/net/route").unwrap();
    assert_eq!(
        interfaces.lines().skip(1).count(),
        0,
        "this network has a route"
    );
}

pub fn compare_in_isolation(options: &Options) {
    let controllers = [
        (Controller::ArgoCd, "Argo CD core"),
        (Controller::TunedArgoCd, "Argo CD core, tuned"),
        (Controller::Sync, "`sync`"),
    ];
    let round = |_| controllers.map(|(controller, _)| measure(controller));
    let rounds = Vec::from_iter((0..options.runs).map(round));
    header(&["1000 objects", "First sync, s", "Repair, s", "Peak MiB"]);
    for (index, (_, title)) in controllers.iter().enumerate() {
        let column =
            |read: fn(&Measured) -> f64| spread(rounds.iter().map(|round| read(&round[index])));
        row(&[
            title,
            &column(|run| run.first_sync_seconds),
            &column(|run| run.repair_seconds),
            &column(|run| run.peak_mib),
        ]);
    }
}

fn measure(controller: Controller) -> Measured {
    let site = Site::new(Workload::apps(1000));
    let argo_cd = (controller != Controller::Sync)
        .then(|| ArgoCd::start(&site, controller == Controller::TunedArgoCd));
    let repository = commit(site.workload.folder());
    let (audit, began) = (site.audit(), Timestamp::now());
    let pod = match &argo_cd {
        Some(argo_cd) => {
            argo_cd.sync(&site, &repository, &[".".into()]);
            None
        }
        None => Some(site.start_pod()),
    };
    let first_sync_seconds = site.seconds_to_last_write(&audit, began);

    sleep(REST);
    let user = site.plane.new_user();
    let edited = site.workload.of_kind("ConfigMap").next().unwrap().key();
    let drift = Drift::edit("ConfigMap", "/data/key", "edited");
    let repair_ms = site.time_repair(&(user.clone(), Client::new(&user)), &edited, &drift);

    let processes = argo_cd.iter().flat_map(|argo_cd| &argo_cd.processes);
    let processes = processes.chain(pod.iter().map(|pod| &pod.process));
    Measured {
        first_sync_seconds,
        repair_seconds: repair_ms / 1000.0,
        peak_mib: processes.map(peak_mib).sum(),
    }
}

/// Redis, the repository server and the application controller.
pub struct ArgoCd {
    pub processes: [Process; 3],
    is_tuned: bool,
    _files: TempDir,
}

impl ArgoCd {
    /// Returns once all three listen.
    pub fn start(site: &Site, is_tuned: bool) -> Self {
        install(&site.plane);
        let files = temp_dir();
        let program = |name: &str| {
            let mut command = isolated(tools::path("argocd"));
            command.args(["--redis", REDIS]).envs([
                ("ARGOCD_BINARY_NAME", name),
                ("ARGOCD_FAKE_IN_CLUSTER", "true"),
                ("ARGOCD_GPG_ENABLED", "false"),
            ]);
            command
                .env("KUBECONFIG", site.identity.kubeconfig())
                .env("PATH", path_with_programs(&["kustomize"]))
                .env("TMPDIR", files.path())
                .env("ARGOCD_PLUGINSOCKFILEPATH", files.path())
                .env("ARGOCD_ASK_PASS_SOCK", files.path().join("ask-pass.sock"));
            command
        };
        let mut controller = program("argocd-application-controller");
        controller.args(["--namespace", NAMESPACE, "--repo-server", REPO_SERVER]);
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
        Self {
            processes: [
                listening(REDIS, &mut redis),
                listening(REPO_SERVER, &mut program("argocd-repo-server")),
                listening(CONTROLLER_METRICS, &mut controller),
            ],
            is_tuned,
            _files: files,
        }
    }

    /// Creates an Application for each folder, and returns once Argo CD says that all are synced.
    pub fn sync(&self, site: &Site, repository: &GitRepository, folders: &[String]) {
        let sync_options: &[_] = match self.is_tuned {
            true => &[
                "ServerSideApply=true",
                "ApplyOutOfSyncOnly=true",
                "Validate=false",
            ],
            false => &[],
        };
        let (cluster, url) = (&site.plane.cluster, repository.url());
        let create = |(number, folder)| {
            let spec = json!({
                "project": "default",
                "source": {"repoURL": url.trim_start_matches("git+"), "path": folder},
                "destination": {"server": "https://kubernetes.default.svc"},
                "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "syncOptions": sync_options},
            });
            let name = format!("bench-{number}");
            let application = object("argoproj.io/v1alpha1", "Application", &name);
            cluster
                .create(application.in_namespace(NAMESPACE).with("/spec", spec))
                .key()
        };
        for key in Vec::from_iter(folders.iter().enumerate().map(create)) {
            within(FIRST_PASS, &format!("{key} is synced"), || {
                let status = cluster.get(&key)["status"].take();
                let states =
                    ["/operationState/phase", "/sync/status"].map(|field| status.text(field));
                if states == ["Succeeded", "Synced"] {
                    return Ok(());
                }
                sleep(STATUS_POLL);
                Err(format!("{states:?} {}", status["conditions"]))
            });
        }
    }
}

fn listening(address: &str, command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    eventually(&format!("{address} is open"), || {
        process.assert_running();
        std::net::TcpStream::connect(address).is_ok()
    });
    process
}

/// What Argo CD's core installation holds besides its workloads.
fn install(plane: &ControlPlane) {
    for name in ["application-crd.yaml", "appproject-crd.yaml"] {
        let file = corpus().join("argo-cd-crds").join(name);
        plane
            .cluster
            .install_crd(yaml(&fs::read_to_string(file).unwrap()));
    }
    plane.cluster.create(namespace(NAMESPACE));
    let everything = json!({
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    });
    for settings in [
        object("v1", "ConfigMap", "argocd-cm"),
        object("v1", "Secret", "argocd-secret")
            .with("/stringData", json!({"server.secretkey": "bench"})),
        object("argoproj.io/v1alpha1", "AppProject", "default").with("/spec", everything),
    ] {
        let settings = settings.labelled("app.kubernetes.io/part-of", "argocd");
        plane.cluster.create(settings.in_namespace(NAMESPACE));
    }
    // For 5 s after a CRD is established, the server delays each new object of that kind by 2 s.
    sleep(Duration::from_secs(6));
}

/// Makes a Git repository of the manifests.
fn commit(manifests: &Path) -> GitRepository {
    let repository = GitRepository::new();
    let mut copy = Command::new("cp");
    run(copy
        .arg("-R")
        .arg(manifests.join("."))
        .arg(repository.path()))
    .exits(0);
    repository.commit();
    repository
}
