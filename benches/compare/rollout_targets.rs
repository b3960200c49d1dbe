//! A rollout through a hub with a thousand targets, whose links and pods a stand-in plays.

use std::fs;
use std::thread;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::harness::fleet::HOME;
use crate::harness::*;
use crate::table::{Targets, figure};
use crate::usage::Usage;
use crate::{Options, bare, stored};

const TARGETS: &str = "/apis/syncpod.dev/v1alpha1/synctargets";

pub fn measure(options: &Options, targets: &mut Targets) {
    let (fleet, files, count) = (Fleet::private(), temp_dir(), options.scaled(1000));
    // The hub only installs its CRDs. A rollout does not need it to run.
    fleet.start_hub(&[]).stop();
    let now = format!("{:.6}", Timestamp::now());
    let objects = (0..count).flat_map(|number| {
        let name = format!("m{number}");
        let lease = format!("sync-target-{name}");
        [
            object("syncpod.dev/v1alpha1", "SyncTarget", &name).with("/spec", json!({})),
            object("coordination.k8s.io/v1", "Lease", &lease)
                .in_namespace(HOME)
                .with("/spec/renewTime", &now)
                .with("/spec/leaseDurationSeconds", 3600),
        ]
    });
    bare::apply(&fleet.plane, &fleet.plane.admin, &Vec::from_iter(objects));
    let stages = json!([
        {"name": "canary", "clusters": ["m0"], "soak": "1s"},
        {"name": "rest", "clusters": ["m*"], "parallel": 100, "soak": "1s"},
    ]);
    let file = json!({"name": "web", "namespace": HOME, "hub": true, "stages": stages});
    fs::write(files.path().join("fleet.yaml"), file.to_string()).unwrap();

    let versions = stored::versions(&fleet.plane, TARGETS);
    let audit = fleet.plane.audit(&fleet.identity);
    let mut command = fleet.command(&["rollout", &"b".repeat(40), "--fleet", "fleet.yaml"]);
    command.current_dir(files.path());
    let usage = thread::scope(|scope| {
        let rollout = scope.spawn(|| Usage::of(&command));
        while !rollout.is_finished() {
            if let Ok((_, target)) = versions.recv_timeout(Duration::from_millis(100)) {
                answer(&fleet.hub, &target);
            }
        }
        rollout.join().unwrap()
    });

    let requests = audit.requests().len() as f64 / count as f64;
    let work = format!("A first rollout with soaks over {count} targets, played by a stand-in");
    println!(
        "{work}, takes {} s, and {} s of the command's CPU.\n",
        figure(usage.seconds),
        figure(usage.cpu_seconds)
    );
    targets.at_most(&work, usage.peak_mib, 100.0, " MiB");
    targets.at_most(&work, requests, 5.0, " requests for each");
}

/// Stands in for the links: answers each pin on a target as if the member's pod were ready at once.
fn answer(hub: &Client, target: &Value) {
    let asked = match target.annotation("syncpod.dev/pin") {
        "" => json!({}),
        pin => json!({"pin": pin, "rollout": target.annotation("syncpod.dev/rollout")}),
    };
    let request = match asked["pin"].is_null() {
        true => json!({"pin": "a".repeat(40)}),
        false => asked.clone(),
    };
    let status =
        json!({"writer": "pod", "request": request, "state": "ready", "source": request["pin"]});
    let report = json!({
        "record": target.annotation("syncpod.dev/pin-record"),
        "heartbeatNamespace": HOME,
        "settled": asked,
        "request": request,
        "pod": {"status": status},
    })
    .to_string();
    if target["status"]["pin"] != report {
        hub.patch_status(&target.key(), json!({"pin": report}));
    }
}
