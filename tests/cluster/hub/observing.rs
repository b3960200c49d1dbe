//! What people and monitoring see of a hub.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::*;

#[test]
fn a_paused_member_is_ready_only_until_the_source_changes() {
    let f = Fleet::shared();
    let east = f.east();
    let sources = |value| {
        [
            config_map("a", value),
            secret("a", value),
            deployment("a").with("/spec/minReadySeconds", value.len() - 1),
        ]
    };
    let keys = sources("1").map(|source| f.hub.apply(source.clone()).kind() + "/a");
    let wait_for_ready = |count: u32| {
        for key in &keys {
            eventually_eq(key, || f.status(key)["summary"]["ready"].take(), count);
        }
    };
    east.push(sending(&["configmaps", "secrets", "deployments.apps"]));
    wait_for_ready(1);
    east.edit(json!({"paused": true}))
        .wait_for_reason("InformersSynced", "Paused");
    wait_for_ready(1);

    sources("22")
        .into_iter()
        .for_each(|source| drop(f.hub.apply(source)));

    wait_for_ready(0);
    let wait = |timeout| {
        f.run(&[
            "status",
            "configmap/a",
            "-n",
            &f.name,
            "--wait",
            "--timeout",
            timeout,
        ])
    };
    wait("1s").exits(1).says("Ready (outdated)");
    east.edit(json!({"paused": false}));
    wait("1m").exits(0);
}

#[test]
fn the_metrics_the_page_and_status_say_which_target_is_not_ready() {
    let f = Fleet::private();
    let (east, west, hub) = (f.east(), f.west(), f.start_hub(&[]));
    east.push(sending(&["configmaps"])).wait_until_ready();
    west.pull(sending(&["configmaps"]).with("/kubeconfigSecretRef/name", &west.name));
    west.wait_for_reason("Ready", "SecretMissing");
    let ready =
        |member: &Member| hub.metric(&format!("sync_target_ready{{target=\"{}\"}}", member.name));

    eventually_eq(
        "the metrics know",
        || [ready(&east), ready(&west)],
        [Some(1.0), Some(0.0)],
    );
    eventually("the page knows", || hub.get("/").1.contains("1 of 2 ready"));
    let (_, page) = hub.get("/");
    assert!(page.contains("<title>hub: targets not ready: 1<") && !page.contains("Phases"));
    f.run(&["status"]).exits(0);
    f.run(&["status", "--wait", "--timeout", "1s"])
        .exits(1)
        .says("does not exist");

    west.store_kubeconfig(&west.identity.kubeconfig_json().to_string());
    f.run(&["status", "--wait"]).exits(0);
}

#[test]
#[should_panic(expected = "not at rest")]
fn the_check_for_rest_sees_a_slow_write_loop() {
    let f = Fleet::private();
    let (east, _hub) = (f.east(), f.start_hub(&[]));
    east.push(sending(&["configmaps"])).wait_until_ready();
    let (as_link, has_ended) = (
        Client::new(&east.identity).in_namespace("default"),
        AtomicBool::new(false),
    );

    let checked = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !has_ended.load(Ordering::SeqCst) {
                as_link.apply(config_map(&f.name, &fastrand::u32(..).to_string()));
                Member::wait_for_heartbeats(&[&east], 9);
            }
        });
        let checked = scope.spawn(|| f.assert_at_rest(&[&east])).join();
        has_ended.store(true, Ordering::SeqCst);
        checked
    });
    checked.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

#[test]
fn status_does_not_say_ready_from_what_a_stopped_hub_left() {
    let f = Fleet::private();
    let (east, hub) = (f.east(), f.start_hub(&[]));
    let status = |args: &[&str]| f.run(&[&["status", "--wait", "--timeout=2s"], args].concat());
    let object = ["configmap/settings", "-n", &f.name];
    f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"])).wait_until_ready();
    f.run(&[&["status", "--wait"], &object[..]].concat())
        .exits(0);

    hub.kill();
    f.hub.apply(config_map("settings", "2"));

    status(&object[..]).exits(1).says("outdated");
    eventually("the heartbeat counts as stopped", || {
        status(&[]).mentions("its heartbeat has stopped")
    });
    status(&[]).exits(1);
}
