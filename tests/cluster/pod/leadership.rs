//! `--leader-elect`, with two processes.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::*;

const SETTINGS: &str = "ConfigMap/settings";

fn start(s: &Scenario, value: &str, role: &str) -> Daemon {
    let daemon =
        s.add(config_map("settings", value))
            .daemon(&["--leader-elect", "--interval", "1s"]);
    daemon.wait_for_log(role);
    daemon
}

fn wait_for_value(s: &Scenario, value: &str) {
    let live = || {
        s.cluster
            .find(SETTINGS)
            .unwrap_or_default()
            .text("/data/key")
            .to_owned()
    };
    eventually_eq("the leader's bundle is in place", live, value);
}

#[test]
fn a_standby_with_another_bundle_writes_nothing_until_the_leader_stops() {
    let old = Scenario::shared();
    let new = old.rival();
    let leader = start(old.add(config_map("dropped", "1")), "old", "leading");
    leader.wait_until_idle();
    let audit = new.audit();

    let standby = start(&new, "new", "standing by");
    standby.wait_for_problem("standby");
    old.cluster.delete(SETTINGS);
    wait_for_value(&old, "old");
    eventually("the standby has made more passes", || {
        standby.metric("sync_duration_seconds_count") >= Some(3.0)
    });
    assert!(audit.all_writes().is_empty(), "{:?}", audit.all_writes());
    assert_eq!(
        [&leader, &standby].map(|pod| pod.metric("sync_writer")),
        [Some(1.0), Some(0.0)]
    );

    leader.stop();
    wait_for_value(&new, "new");
    new.cluster.wait_until_gone("ConfigMap/dropped");
    let applied = || {
        new.cluster
            .get(&new.record())
            .annotation("syncpod.dev/applied-hash")
            .to_owned()
    };
    eventually_eq(
        "its pass is complete",
        applied,
        standby.status().0.text("/hash"),
    );
    standby.wait_until_idle();
    standby.stop();
    let lease = new
        .cluster
        .get(&format!("Lease.coordination.k8s.io/sync-{}", new.name));
    assert_eq!(
        lease.text("/spec/holderIdentity"),
        "",
        "a clean stop frees the Lease"
    );
    new.assert_settled();
}

#[test]
fn a_standby_with_the_same_bundle_is_ready_and_takes_over_after_a_kill() {
    let s = Scenario::shared();
    let leader = start(&s, "same", "leading");
    let standby = start(&s.rival(), "same", "standing by");
    standby.wait_until_ready();
    assert_eq!(standby.status().0["role"], "standby");

    leader.kill();
    s.cluster.delete(SETTINGS);

    wait_for_value(&s, "same");
    assert_eq!(standby.status().0["role"], "writer");
}

#[test]
fn a_standby_takes_over_although_some_requests_for_the_lease_fail() {
    let old = Scenario::shared();
    let mut new = old.rival();
    let proxy = new.proxy();
    let leader = start(&old, "old", "leading");
    let _standby = start(&new, "new", "standing by");
    let requests = AtomicUsize::new(0);
    proxy.rule(move |request| {
        let is_lease = request.path().contains("/leases/");
        match is_lease && requests.fetch_add(1, Ordering::Relaxed).is_multiple_of(5) {
            true => Fault::Status(400),
            false => Fault::Pass,
        }
    });

    leader.kill();

    wait_for_value(&old, "new");
}

#[test]
fn a_new_leader_repairs_nothing_before_it_has_recorded_its_revision() {
    let old = Scenario::shared();
    let mut new = old.rival();
    let proxy = new.proxy();
    let leader = start(&old, "old", "leading");
    leader.wait_until_idle();
    let standby = start(&new, "new", "standing by");
    standby.wait_for_state("pending", SETTINGS);
    let record = format!("/configmaps/sync-{}", new.name);
    let is_record = move |it: &proxy::Request| it.is_write() && it.path().ends_with(&record);
    let hangs = is_record.clone();
    proxy.rule(move |request| match hangs(request) {
        true => Fault::Hang,
        false => Fault::Pass,
    });
    leader.stop();
    eventually("it tries to record", || {
        proxy.requests().iter().any(&is_record)
    });

    old.cluster.delete(SETTINGS);

    eventually("the repair waits", || {
        standby.get("/status").1.contains("not recorded yet")
    });
    assert!(old.cluster.find(SETTINGS).is_none());
    proxy.pass_all();
    proxy.drop_connections();
    wait_for_value(&old, "new");
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_before_the_lease_passes_on() {
    let mut old = Scenario::shared();
    let (new, proxy) = (old.rival(), old.proxy());
    let leader = start(&old, "old", "leading");
    leader.wait_until_idle();
    let standby = start(&new, "new", "standing by");
    let audit = old.audit();

    proxy.rule(|request| {
        if request.path().contains("/leases/") {
            Fault::Status(500)
        } else {
            Fault::Pass
        }
    });

    wait_for_value(&new, "new");
    leader.wait_for_problem("standby");
    standby.wait_until_idle();
    audit.assert_only_lease_writes();
}

#[test]
fn a_one_off_run_may_look_but_not_write_while_a_pod_leads() {
    let s = Scenario::shared();
    let _leader = start(&s, "pod", "leading");
    wait_for_value(&s, "pod");
    let laptop = s.rival();
    let audit = laptop.add(config_map("settings", "laptop")).audit();

    laptop
        .run(&["--run-once"])
        .exits(1)
        .says("holds this set's Lease");
    laptop
        .run(&["--uninstall"])
        .exits(1)
        .says("holds this set's Lease");
    laptop
        .run(&["--http-port", "0"])
        .exits(1)
        .says("holds this set's Lease");
    laptop.run(&["--diff"]).exits(1).says("laptop");

    assert!(audit.all_writes().is_empty(), "{:?}", audit.all_writes());
}

#[test]
fn a_standby_that_is_not_ready_says_that_it_is_a_standby() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::Ignore);
    let leader = start(s.add(deployment("web")), "same", "leading");
    leader.wait_for_problem("/web is not ready");

    let twin = s.rival();
    let standby = start(twin.add(deployment("web")), "same", "standing by");

    standby.wait_for_problem("/web is not ready");
    eventually_eq(
        "it says so first",
        || standby.problems().remove(0),
        "sync pod is a standby",
    );
}
