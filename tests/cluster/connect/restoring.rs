//! etcd is restored from a snapshot under running processes, so versions go back. No timer helps
//! them here: their interval is an hour.

use crate::harness::*;

const APPLIED_HASH: &str = "syncpod.dev/applied-hash";

fn value(s: &Scenario, name: &str) -> Value {
    let found = s.cluster.find(&format!("Secret/{name}"));
    found.unwrap_or_default()["metadata"]["labels"]["round"].take()
}

fn add(s: &Scenario, name: &str, round: &str) {
    s.add(secret(name, "1").labelled("round", round));
}

pub fn wait_until_applied(s: &Scenario) {
    let hash = s.run(&["--hash"]).exits(0).stdout;
    let applied = || {
        let record = s.cluster.find(&s.record()).unwrap_or_default();
        record.annotation(APPLIED_HASH).to_owned()
    };
    eventually_eq("the record has the bundle's hash", applied, hash.trim());
}

/// Writes an object that nobody watches, and returns the version that etcd has reached.
fn advance(s: &Scenario) -> u64 {
    let nonce = fastrand::u64(..).to_string();
    let written = s.cluster.apply(role("filler").labelled("nonce", &nonce));
    written.text("/metadata/resourceVersion").parse().unwrap()
}

/// On a newer etcd than this one, the API server answers lists from its watch cache.
fn list_from_watch_cache(proxy: &Proxy) {
    proxy.rule(|request| match request.query("limit") {
        Some(_) => Fault::Rewrite(format!("{}&resourceVersion=0", request.uri)),
        None => Fault::Pass,
    });
}

#[test]
fn the_pod_and_the_hub_list_again_and_converge() {
    let mut s = Scenario::on(&ControlPlane::bare());
    let proxy = s.proxy();
    add(&s, "edited", "none");
    let pod = s.daemon(&["--leader-elect", "--interval", "1h"]);
    wait_until_applied(&s);
    let lease = format!("Lease.coordination.k8s.io/sync-{}", s.name);

    // The next bundle arrives before the pod has noticed. Its hash must not vouch for lost objects.
    let snapshot = s.plane.snapshot_etcd();
    add(&s, "first", "none");
    wait_until_applied(&s);
    (0..50).for_each(|_| _ = advance(&s));
    add(&s, "second", "none");
    wait_until_applied(&s);
    list_from_watch_cache(&proxy);
    s.plane.restore_etcd(&snapshot);
    s.add(service_account("third"));
    wait_until_applied(&s);
    assert_eq!([value(&s, "first"), value(&s, "second")], ["none"; 2]);
    pod.wait_for_problem("restart the API server");
    s.plane.restart_api_server();
    pod.wait_until_idle();
    proxy.pass_all();

    let f = Fleet::on(&s.plane);
    let hub = f.start_hub(&["--interval", "1h"]);
    let east = f.east();
    f.hub.create(config_map("kept", "none"));
    east.push(sending(&["configmaps"]));
    east.wait_for_value("kept", "none");

    for (round, restarts, overtakes) in [
        ("restarted", true, false),
        ("restarted-and-overtaken", true, true),
        ("overtaken", false, true),
        ("left-running", false, false),
    ] {
        pod.wait_until_idle();
        let snapshot = s.plane.snapshot_etcd();
        (0..100).for_each(|_| _ = advance(&s));
        add(&s, round, round);
        add(&s, "edited", round);
        f.hub.create(config_map(round, "lost"));
        wait_until_applied(&s);
        east.wait_for_value(round, "lost");
        east.wait_for_sequence();
        let reached = advance(&s);

        if restarts {
            proxy.cut_off();
            s.plane.stop_api_server();
            pod.wait_for_problem("");
        }
        s.plane.restore_etcd(&snapshot);
        if restarts {
            s.plane.start_api_server();
        }
        while overtakes && advance(&s) < reached + 20 {}
        if restarts {
            proxy.restore();
            pod.wait_until_ready();
            assert_eq!([value(&s, round), value(&s, "edited")], [round; 2]);
        }

        wait_until_applied(&s);
        assert_eq!([value(&s, round), value(&s, "edited")], [round; 2]);
        east.wait_for_problem(&format!("/{round}: the hub has gone back"));
        east.confirm_restore();
        east.copies().wait_until_gone(&format!("ConfigMap/{round}"));
        east.wait_for_no_problems();

        // Changes are seen again, and the Lease is renewed.
        let renewed = s.cluster.get(&lease);
        s.cluster.delete("Secret/edited");
        f.hub
            .patch("ConfigMap/kept", json!({"data": {"key": round}}));
        s.cluster.wait_for("Secret/edited");
        east.wait_for_value("kept", round);
        eventually("the Lease is renewed", || s.cluster.get(&lease) != renewed);
    }

    pod.wait_until_idle();
    hub.wait_until_ready();
    s.assert_settled_after(pod);
}

/// Starts a pod that has nothing to write. Then etcd loses the last release, and passes its old version.
fn restore_under_new_pod(s: &Scenario) -> Daemon {
    add(s, "edited", "before");
    s.sync_with(&["--wait"]);
    let snapshot = s.plane.snapshot_etcd();
    add(s, "edited", "after");
    s.sync_with(&["--wait"]);
    let audit = s.audit();
    let pod = s.daemon(&["--interval", "1h"]);
    pod.wait_until_idle();
    audit.assert_only_lease_writes();
    let reached = advance(s);

    s.plane.restore_etcd(&snapshot);
    while advance(s) < reached + 20 {}
    pod
}

#[test]
fn a_pod_that_has_only_listed_notices_a_restore_after_etcd_has_passed_its_old_version() {
    let s = Scenario::on(&ControlPlane::bare());
    // The pod asks etcd for this role by name, and must find it there.
    s.add(role("a=b,"));

    let pod = restore_under_new_pod(&s);

    wait_until_applied(&s);
    assert_eq!(value(&s, "edited"), "after");
    pod.wait_until_idle();
    assert!(!pod.log().contains("restart the API server"));
}

#[test]
fn a_watch_cache_with_lost_objects_is_reported_after_etcd_has_passed_its_old_version() {
    let mut s = Scenario::on(&ControlPlane::bare());
    let proxy = s.proxy();
    list_from_watch_cache(&proxy);

    let pod = restore_under_new_pod(&s);

    pod.wait_for_problem("restart the API server");
    s.plane.restart_api_server();
    wait_until_applied(&s);
    assert_eq!(value(&s, "edited"), "after");
}

/// An outage often costs the Lease, so what the lists then find has to wait in the same way.
#[test]
fn a_write_that_was_put_off_keeps_the_pod_unready_until_it_is_made() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    add(&s, "deleted", "1");
    let pod = crate::pod::watching::idle_pod(&s);
    let pause = |value| s.cluster.annotate(&s.record(), "syncpod.dev/paused", value);
    pause("true");
    eventually_eq("it pauses", || pod.status().0["role"].take(), "paused");
    s.cluster.delete("Secret/deleted");
    pod.wait_for_state("pending", "Secret/deleted");
    proxy.rule(|request| match request.path().ends_with("/deleted") {
        true => Fault::Hang,
        false => Fault::Pass,
    });

    pause("false");

    pod.wait_for_problem("it has not been applied yet");
    proxy.pass_all();
    proxy.drop_connections();
    pod.wait_until_ready();
    assert_eq!(value(&s, "deleted"), "1");
}
