//! Starting, retrying and stopping.

use crate::harness::*;

fn refuse_writes_of(proxy: &Proxy, name: &'static str, fault: Fault) {
    proxy.rule(move |request| {
        if request.is_write() && request.path().ends_with(name) {
            fault.clone()
        } else {
            Fault::Pass
        }
    });
}

#[test]
fn a_single_pass_waits_for_the_server() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    proxy.rule(|_| Fault::DropRequest);
    let pass = Process::spawn(&mut s.add(config_map("settings", "1")).command(&["--run-once"]));
    eventually("sync has tried again", || proxy.requests().len() >= 3);

    proxy.pass_all();

    pass.wait().exits(0);
    assert!(s.cluster.exists("ConfigMap/settings"));
    s.assert_settled();
}

#[test]
fn a_server_that_stays_away_is_named_and_exits_1() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    proxy.cut_off();

    s.add(config_map("settings", "1"))
        .run(&["--run-once", "--timeout", "1s"])
        .exits(1)
        .says(s.identity.server.trim_start_matches("https://"));
}

#[test]
fn the_pod_is_healthy_but_not_ready_until_the_server_comes_up() {
    let s = Scenario::on(&ControlPlane::bare());
    s.plane.stop_api_server();
    let daemon = s.add(config_map("settings", "1")).daemon(&[]);
    assert_eq!(daemon.get("/healthz").0, 200);
    daemon.wait_for_problem("sync pod has not completed first run");

    s.plane.start_api_server();

    daemon.wait_until_ready();
    assert!(s.cluster.exists("ConfigMap/settings"));
    s.assert_settled_after(daemon);
}

#[test]
fn the_pod_keeps_the_cluster_matching() {
    let s = Scenario::shared();
    let daemon = s
        .add(config_map("settings", "1"))
        .daemon(&["--interval", "1s"]);
    daemon.wait_until_idle();

    for _ in 0..2 {
        s.cluster.delete("ConfigMap/settings");
        s.cluster.wait_for("ConfigMap/settings");
    }

    s.assert_settled_after(daemon);
}

#[test]
fn the_pod_retries_a_failure_sooner_than_its_interval() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    refuse_writes_of(&proxy, "/flaky", Fault::Status(403));
    let daemon = s
        .add(config_map("flaky", "1"))
        .daemon(&["--interval", "1h"]);
    daemon.wait_for_state("failed", "ConfigMap/flaky");

    proxy.pass_all();

    daemon.wait_until_ready();
    assert!(s.cluster.exists("ConfigMap/flaky"));
}

#[test]
fn sigterm_stops_the_pod_cleanly_in_the_middle_of_a_write() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    refuse_writes_of(&proxy, "/stuck", Fault::Hang);
    let daemon = s
        .add_all([config_map("stuck", "1"), service("later")])
        .daemon(&["--timeout", "1h"]);
    eventually("the write hangs", || {
        proxy
            .requests()
            .iter()
            .any(|request| request.path().ends_with("/stuck"))
    });

    let stopped = daemon.stop();

    assert!(!stopped.mentions("panicked"), "{stopped}");
    assert!(!s.cluster.exists("Service/later"));
    proxy.pass_all();
    assert_eq!(
        s.sync().keys("created"),
        ["ConfigMap/stuck", "Service/later"]
    );
    s.assert_settled();
}

#[test]
fn sigterm_stops_a_pod_that_is_still_waiting_for_the_server() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    proxy.rule(|_| Fault::Hang);
    let daemon = s
        .add(config_map("settings", "1"))
        .daemon(&["--timeout", "1h"]);
    eventually("sync calls the server", || !proxy.requests().is_empty());

    daemon.process.stop(Signal::TERM).exits(0);
}

#[test]
fn a_single_pass_needs_no_port() {
    let s = Scenario::shared();
    let occupant = Mock::http();
    let port = occupant.address().replace("127.0.0.1:", "");

    s.add(config_map("settings", "1"))
        .sync_with(&["--http-port", &port])
        .shows("created", "ConfigMap/settings");
}
