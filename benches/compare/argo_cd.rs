//! Argo CD core beside the pod: the first sync, one repair, and memory.
//!
//! Argo CD listens on all interfaces, so this runs in a network namespace that has only loopback.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::Options;
use crate::harness::argo_cd::{ArgoCd, PROGRAMS, application, has_synced};
use crate::harness::*;
use crate::site::{Drift, FIRST_PASS, Site};
use crate::table::{Targets, header, row, spread};
use crate::usage::peak_mib;
use crate::workload::Workload;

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
    for name in PROGRAMS
        .iter()
        .chain(&["etcd", "kube-apiserver", "kubectl", "helm", "kustomize"])
    {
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
    let is_tuned = controller == Controller::TunedArgoCd;
    let argo_cd = (controller != Controller::Sync).then(|| start(&site, is_tuned));
    let repository = commit(site.workload.folder());
    let (audit, began) = (site.audit(), Timestamp::now());
    let pod = match &argo_cd {
        Some(_) => {
            sync_folders(&site, &repository, &[".".into()], is_tuned);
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

pub fn start(site: &Site, is_tuned: bool) -> ArgoCd {
    let argo_cd = ArgoCd::start(&site.plane, &site.identity, is_tuned);
    // For 5 s after a CRD is established, the server delays each new object of that kind by 2 s.
    sleep(Duration::from_secs(6));
    argo_cd
}

/// Creates an Application for each folder, and returns once Argo CD says that all are synced.
pub fn sync_folders(site: &Site, repository: &GitRepository, folders: &[String], is_tuned: bool) {
    let sync_options: &[_] = match is_tuned {
        true => &[
            "ServerSideApply=true",
            "ApplyOutOfSyncOnly=true",
            "Validate=false",
        ],
        false => &[],
    };
    let (cluster, url) = (&site.plane.cluster, repository.url());
    let create = |(number, folder)| {
        let source = json!({"repoURL": url.trim_start_matches("git+"), "path": folder});
        let application = application(&format!("bench-{number}"), source);
        cluster
            .create(application.with("/spec/syncPolicy/syncOptions", sync_options))
            .key()
    };
    for key in Vec::from_iter(folders.iter().enumerate().map(create)) {
        within(FIRST_PASS, &format!("{key} is synced"), || {
            has_synced(&cluster.get(&key)).inspect_err(|_| sleep(STATUS_POLL))
        });
    }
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
