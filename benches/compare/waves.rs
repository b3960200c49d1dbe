//! Waves and dependencies: how soon a gate opens, how long planning takes, and what they cost a bundle that has none.

use std::thread::sleep;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::Options;
use crate::contestant::sync_command;
use crate::harness::*;
use crate::table::{Targets, figure, header, median, quantile, row};
use crate::workload::Workload;

const WAVE: &str = "syncpod.dev/wave";
const GATES: usize = 50;
/// Time for `sync` to settle into its wait, so that the change of status is what wakes it.
const ROLLOUT: Duration = Duration::from_millis(50);
const LIMIT_MS: f64 = 100.0;

pub fn waves(_: &Options, targets: &mut Targets) {
    header(&["Milliseconds", "Median", "Greatest"]);
    let mut judge = |work: &str, times: Vec<f64>| {
        let middle = median(times.clone());
        row(&[&work, &figure(middle), &figure(quantile(times, 1.0))]);
        targets.at_most(work, middle, LIMIT_MS, " ms at the median");
    };
    judge(
        "A ready wave to the next write, one-off run",
        gates(&["--run-once"]),
    );
    judge(
        "A ready wave to the next write, pod",
        gates(&["--http-port", "0"]),
    );
    judge("Planning 10,000 objects with dependencies", planning());
    plain_requests(targets);
}

/// Each of the first apps is a wave, and the rest are the last one.
fn gates(mode: &[&str]) -> Vec<f64> {
    let plain = Workload::apps(1000);
    let deployments = Vec::from_iter(plain.of_kind("Deployment").take(GATES).cloned());
    let wave_of = |name: &str| {
        let own = deployments.iter().position(|app| app.name() == name);
        own.unwrap_or(GATES)
    };
    let workload = plain.map(|object| {
        let wave = wave_of(object.name()).to_string();
        match object.text("/kind") {
            "Namespace" => object,
            // No controller gives it a status here.
            "PodDisruptionBudget" => object
                .annotated(WAVE, &wave)
                .annotated("syncpod.dev/wait", "false"),
            _ => object.annotated(WAVE, &wave),
        }
    });
    let plane = ControlPlane::bare();
    let identity = plane.new_user();
    let controller = plane.new_user();
    let client = Client::new(&controller);
    let ours = plane.audit(&identity);
    let theirs = plane.audit(&controller);
    let first_write = |wave| {
        let mut writes = ours.writes().into_iter();
        writes.find(|write| {
            write.resource != "events"
                && write.name.starts_with("app-")
                && wave_of(&write.name) == wave
        })
    };
    let ready = json!({
        "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
    });

    let _sync = Process::spawn(sync_command(&workload, &identity).args(mode));
    for deployment in &deployments {
        plane.cluster.wait_for(&deployment.key());
        sleep(ROLLOUT);
        client.patch_status(&deployment.key(), ready.clone());
    }
    eventually("the last wave has begun", || first_write(GATES));

    let time = |text: &str| text.parse::<Timestamp>().unwrap();
    let delay = |(opening, wave): (audit::Entry, usize)| {
        let next = first_write(wave).unwrap();
        assert!(next.received > opening.received, "{next:?} jumped its gate");
        let delay = time(&next.received).duration_since(time(&opening.received));
        delay.as_secs_f64() * 1000.0
    };
    theirs.writes().into_iter().zip(1..).map(delay).collect()
}

/// Ten waves, in which each Deployment depends on its own Service and on the Deployment before it.
fn planning() -> Vec<f64> {
    let mut teams = 0;
    let mut previous = None;
    let workload = Workload::apps(10_000).map(|mut object| {
        if object["kind"] == "Namespace" {
            teams += 1;
            return object;
        }
        if object["kind"] == "Deployment" {
            let service = object.key().replace("Deployment.apps", "Service");
            let keys = Vec::from_iter(previous.replace(object.key()).into_iter().chain([service]));
            object = object.annotated("syncpod.dev/depends-on", &keys.join(","));
        }
        object.annotated(WAVE, &((teams - 1) / 10).to_string())
    });
    let plan = |_| {
        let mut command = sync(&[
            "--name",
            "bench",
            "--print-plan",
            "--log-level",
            "debug",
            "-f",
        ]);
        let log = run(command.arg(workload.folder())).exits(0).stderr;
        let time = log
            .split_once("planned in ")
            .and_then(|(_, rest)| rest.split_once(" ms")?.0.parse().ok());
        time.unwrap_or_else(|| panic!("no time of planning in\n{log}"))
    };
    (0..5).map(plan).collect()
}

fn plain_requests(targets: &mut Targets) {
    let plane = ControlPlane::bare();
    let identity = plane.new_user();
    let workload = Workload::apps(1000);
    for (work, limit) in [("First sync", 1015.0), ("Nothing changed", 13.0)] {
        // What stored revisions add is measured by the section on histories.
        let audit = plane.audit(&identity);
        run(sync_command(&workload, &identity).args(["--run-once", "--history", "0"])).exits(0);
        let work = format!("{work}, 1,000 objects with no wave or hook, the Lease aside");
        let requests = audit.requests().into_iter().filter(|it| !it.is_set_lease());
        targets.at_most(&work, requests.count() as f64, limit, " requests");
    }
}
