//! A rollout over real pinned processes, and a trigger.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use clap::ValueEnum;

use crate::harness::wait::PATIENCE;
use crate::harness::*;
use crate::table::{Targets, quantile, spread};
use crate::usage::Usage;
use crate::{Options, rollout_targets, stored};

const CONFIG_MAPS: &str = "/api/v1/configmaps";
/// The Namespace in `fleet.yaml`. Each context's proxy puts its process's own in its place.
const HOME: &str = "fleet-home";
const STAGES: usize = 5;
const TRIGGERS: usize = 10;
const TOKEN: &str = "a-token-for-the-benchmark-only";

#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    Stages,
    Targets,
    Trigger,
}

pub fn rollout(options: &Options, targets: &mut Targets) {
    for part in &options.rollout_parts {
        match part {
            Part::Stages => stages(options, targets),
            Part::Targets => rollout_targets::measure(options, targets),
            Part::Trigger => trigger(targets),
        }
    }
}

fn commit(repository: &GitRepository, value: &str) -> String {
    let manifest = config_map("settings", value).to_string();
    repository.write("settings.json", manifest).commit()
}

/// Starts a process that keeps the set `web` in the new Namespace `home`.
fn start_pod(plane: &ControlPlane, home: &str, source: &str, flags: &[&str]) -> Daemon {
    plane.cluster.create(namespace(home));
    let mut command = sync(&["--name", "web", "-n", home, "--poll", "1h", "-f", source]);
    command.args(flags).arg("--kubeconfig");
    Daemon::start(command.arg(plane.admin.kubeconfig()))
}

fn stages(options: &Options, targets: &mut Targets) {
    let (plane, repository, files) = (ControlPlane::bare(), GitRepository::new(), temp_dir());
    commit(&repository, "first");
    let source = format!("{}?ref=main", repository.url());
    let size = options.scaled(20).div_ceil(STAGES);
    let homes = |stage| (0..size).map(move |number| format!("stage{stage}-{number}"));
    let mut kubeconfig = plane.admin.kubeconfig_json();
    let (mut pods, mut proxies) = (Vec::new(), Vec::new());
    for home in (0..STAGES).flat_map(homes) {
        pods.push(start_pod(&plane, &home, &source, &["--pinned"]));
        let proxy = Proxy::https(&plane.admin);
        let mut own = proxy.identity().kubeconfig_json();
        own["contexts"][0]["context"]["cluster"] = home.as_str().into();
        for list in ["clusters", "contexts"] {
            let entry = own[list][0].take().with("/name", &home);
            kubeconfig[list].as_array_mut().unwrap().push(entry);
        }
        proxy.rule(move |request| Fault::Rewrite(request.uri.replace(HOME, &home)));
        proxies.push(proxy);
    }
    pods.iter().for_each(|pod| pod.wait_until_idle());
    let stage = |number| {
        let name = format!("stage{number}");
        json!({"name": name, "clusters": [format!("{name}-*")], "parallel": size})
    };
    let stages = Vec::from_iter((0..STAGES).map(stage));
    let fleet = json!({"name": "web", "namespace": HOME, "stages": stages});
    fs::write(files.path().join("fleet.yaml"), fleet.to_string()).unwrap();
    fs::write(files.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();

    let (mut gaps, mut seconds) = (Vec::new(), Vec::new());
    for round in 0..options.runs {
        let pin = commit(&repository, &round.to_string());
        let versions = stored::versions(&plane, CONFIG_MAPS);
        let mut command = sync(&["rollout", &pin, "--fleet", "fleet.yaml"]);
        command.args(["--kubeconfig", "kubeconfig"]);
        seconds.push(Usage::of(command.current_dir(files.path())).seconds);

        let (mut pinned, mut ready) = (HashMap::new(), HashMap::new());
        while ready.len() < pods.len() {
            let (time, record) = versions.recv_timeout(PATIENCE).unwrap();
            let home = record.text("/metadata/namespace");
            let status = record.annotation("syncpod.dev/pin-status");
            let status: Value = serde_json::from_str(status).unwrap_or_default();
            if record.annotation("syncpod.dev/pin") == pin {
                pinned.entry(home.to_owned()).or_insert(time);
            }
            if status["request"]["pin"] == pin && status["state"] == "ready" {
                ready.entry(home.to_owned()).or_insert(time);
            }
        }
        gaps.extend((1..STAGES).map(|stage| {
            let last_ready = homes(stage - 1).map(|home| ready[&home]).max().unwrap();
            let first_pin = homes(stage).map(|home| pinned[&home]).min().unwrap();
            let gap = first_pin.checked_duration_since(last_ready);
            gap.expect("no stage starts early").as_secs_f64()
        }));
    }
    let work = format!("{} pinned processes in {STAGES} stages", pods.len());
    println!(
        "{work}: a rollout takes {} s, and the gap between two stages is {} s.\n",
        spread(seconds),
        spread(gaps.clone())
    );
    let work = format!("{work}: from the last ready one to the next pin, at worst");
    targets.at_most(&work, quantile(gaps, 1.0), 1.0, " s");
}

fn trigger(targets: &mut Targets) {
    let (plane, repository, files) = (ControlPlane::bare(), GitRepository::new(), temp_dir());
    commit(&repository, "first");
    let (server, secret) = (GitServer::start(), files.path().join("secret"));
    fs::write(&secret, TOKEN).unwrap();
    let source = format!("{}?ref=main", server.serve("web", &repository));
    let (ca, secret) = (server.ca_file(), secret.display().to_string());
    let flags = ["--git-ca", &ca, "--webhook-secret", &secret];
    let pod = start_pod(&plane, "web", &source, &flags);
    let versions = stored::versions(&plane, CONFIG_MAPS);

    let times = Vec::from_iter((0..TRIGGERS).map(|round| {
        pod.wait_until_idle();
        let value = format!("v{round}");
        commit(&repository, &value);
        // Calls that follow each other closely are coalesced.
        std::thread::sleep(Duration::from_secs(3));
        let began = Instant::now();
        let code = pod.reload(("authorization", &format!("Bearer {TOKEN}")), "");
        assert!(code < 300, "POST /reload answered {code}");
        loop {
            let (time, object) = versions.recv_timeout(PATIENCE).unwrap();
            if object["data"]["key"] == value {
                break (time - began).as_secs_f64();
            }
        }
    }));
    let all = spread(times.clone());
    println!("From POST /reload to the write, with a fetch over HTTPS: {all} s.\n");
    let work = "From a trigger to the write, at worst";
    targets.at_most(work, quantile(times, 1.0), 1.0, " s");
}
