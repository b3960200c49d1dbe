//! When a target and a hub count as ready.

use crate::harness::port::Port;
use crate::harness::*;

const NO_WAIT: [&str; 3] = ["status", "--wait", "--timeout=1s"];

fn fail_writes(proxy: &Proxy, name: &'static str, code: u16) {
    proxy.rule(
        move |request| match request.is_write() && request.path().ends_with(name) {
            true => Fault::Status(code),
            false => Fault::Pass,
        },
    );
}

#[track_caller]
fn wait_until_unready_for(member: &Member, text: &str) {
    eventually(&format!("Ready is false, and mentions {text:?}"), || {
        let ready = member.wait_for("Ready", "False");
        let is_named = ready.text("/message").contains(text);
        is_named.then_some(()).ok_or(ready)
    });
}

#[test]
fn a_new_target_is_not_ready_before_its_first_copies() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    fail_writes(&proxy, "/configmaps/slow", 503);
    for name in ["fast", "slow"] {
        f.hub.create(config_map(name, "1"));
    }

    east.push(sending(&["configmaps"]));

    wait_until_unready_for(&east, "/slow has no copy yet");
    proxy.pass_all();
    east.wait_until_ready();
    assert!(east.copies().exists("ConfigMap/slow"));
}

#[test]
fn a_new_target_is_not_ready_while_every_copy_is_refused() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    fail_writes(&proxy, "/configmaps/settings", 422);
    f.hub.create(config_map("settings", "1"));

    east.push(sending(&["configmaps"]));

    wait_until_unready_for(&east, "/settings has no copy yet");
    f.hub.delete("ConfigMap/settings");
    east.wait_until_ready();
}

#[test]
fn a_target_is_not_ready_until_a_restore_is_confirmed() {
    let f = Fleet::private();
    let (east, hub) = (f.east(), f.start_hub(&[]));
    east.push(sending(&["configmaps"])).wait_until_ready();
    let backup = f.plane.snapshot_etcd();
    f.hub.create(config_map("newer", "1"));
    east.wait_for_value("newer", "1");
    hub.stop();

    f.plane.restore(&backup);
    let _hub = f.start_hub(&[]);

    wait_until_unready_for(&east, "syncpod.dev/confirm-restore");
    f.run(&NO_WAIT).exits(1).says("the hub has gone back");
    east.confirm_restore();
    f.run(&["status", "--wait"]).exits(0);
}

#[test]
fn a_hub_without_targets_is_not_ready_but_its_pod_is() {
    let f = Fleet::private();
    let hub = f.start_hub(&[]);

    hub.wait_until_ready();

    f.run(&NO_WAIT).exits(1).says("has no SyncTarget");
    let status = f.run(&["status", "-o", "json"]).report().0;
    assert_eq!(status["ready"], false);
}

/// With aggregator routing the API server dials only a Service's endpoints, and a loopback address has none.
#[test]
fn a_hub_is_not_ready_while_the_pod_access_api_is_unavailable() {
    let (f, port) = (Fleet::private(), Port::reserve());
    let address = format!("127.0.0.1:{}", port.number);
    let hub = f.start_hub(&["--pod-access", "--pod-access-address", &address]);
    let east = f.east();
    east.push(json!({})).wait_until_ready();

    let outage = "v1.access.syncpod.dev is unavailable";
    hub.wait_for_problem(outage);
    f.run(&NO_WAIT).exits(1).says(outage);

    f.plane.route_to_services();
    hub.wait_until_ready();
    f.run(&["status", "--wait"]).exits(0);
}
