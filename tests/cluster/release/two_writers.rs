//! Of two processes that write one set, the later wins.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use crate::harness::proxy::Request;
use crate::harness::*;

const SETTINGS: &str = "ConfigMap/settings";

fn value(s: &Scenario) -> String {
    s.cluster.get(SETTINGS).text("/data/key").into()
}

/// A ready revision, and a second whose run has written everything and waits for a pod that never comes up.
fn waiting_run(s: &Scenario) -> Process {
    s.treat_pods("stuck", Pods::Ignore);
    s.add(config_map("settings", "first")).sync();
    s.add_all([config_map("settings", "waiting"), deployment("stuck")]);
    let run = Process::spawn(&mut s.command(&["--run-once", "--wait"]));
    wait_until_applied(s, &s.hash());
    run
}

fn wait_until_applied(s: &Scenario, hash: &str) {
    let applied = || {
        let record = s.cluster.get(&s.record());
        record.annotation("syncpod.dev/applied-hash").to_owned()
    };
    eventually_eq("the run has applied its bundle", applied, hash);
}

#[test]
fn a_waiting_run_yields_to_a_newer_bundle_and_deletes_nothing_of_it() {
    let s = Scenario::shared();
    let earlier = waiting_run(&s);
    let audit = s.audit();

    let later = s.rival();
    later.add_all([config_map("settings", "later"), config_map("new", "1")]);
    later.sync();

    earlier.wait().exits(1).says("replaced by revision 3");
    assert!(audit.writes().is_empty(), "{:?}", audit.writes());
    assert_eq!(value(&s), "later");
    assert_eq!(s.revisions(), "1 ready, 2 progressing, 3 ready*");
    later.assert_settled();
}

#[test]
fn a_waiting_run_yields_to_a_rollback() {
    let s = Scenario::shared();
    let earlier = waiting_run(&s);

    s.rival().ask(&["rollback"]).exits(0);

    earlier.wait().exits(1).says("a rollback to revision 1");
    assert_eq!(value(&s), "first");
    assert!(!s.cluster.exists("Deployment.apps/stuck"));
}

#[test]
fn a_waiting_run_yields_to_an_uninstall_even_if_it_was_frozen_throughout() {
    for is_frozen in [false, true] {
        let s = Scenario::shared();
        let earlier = waiting_run(&s);
        if is_frozen {
            earlier.signal(Signal::STOP);
        }

        s.rival().run(&["--uninstall"]).exits(0);
        earlier.signal(Signal::CONT);

        earlier.wait().exits(1).says("replaced by an uninstall");
        for key in [SETTINGS, "Deployment.apps/stuck", &s.record(), &s.lease()] {
            assert!(!s.cluster.exists(key), "{key} is back");
        }
    }
}

#[test]
fn a_waiting_rollback_yields_to_a_retry() {
    let s = Scenario::shared();
    s.treat_pods("stuck", Pods::Ignore);
    s.add_all([config_map("settings", "1"), deployment("stuck")]);
    let first = s.sync().0.text("/hash").to_owned();
    s.add(config_map("settings", "2")).sync();
    let rollback = Process::spawn(&mut s.subcommand(&["rollback", "--wait"]));
    wait_until_applied(&s, &first);

    s.rival().ask(&["retry"]).exits(0);

    rollback.wait().exits(1).says("a retry of revision 2");
    assert_eq!(value(&s), "2");
}

#[test]
fn a_waiting_uninstall_yields_to_a_sync() {
    let s = Scenario::shared();
    let kept = config_map("kept", "1").with("/metadata/finalizers", ["example.test/keep"]);
    s.add(kept).sync();
    let uninstall = Process::spawn(&mut s.command(&["--uninstall"]));
    eventually("the uninstall waits for the finalizer", || {
        s.cluster.get("ConfigMap/kept")["metadata"]["deletionTimestamp"].is_string()
    });

    let later = s.rival();
    later.add(config_map("settings", "later")).sync();
    let no_finalizer = json!({"metadata": {"finalizers": null}});
    s.cluster.patch("ConfigMap/kept", no_finalizer);

    uninstall.wait().exits(1).says("replaced by revision 2");
    assert_eq!(s.revisions(), "1 ready, 2 ready*");
    assert_eq!(value(&s), "later");
}

#[test]
fn a_later_run_waits_for_a_write_that_is_in_flight() {
    let mut s = Scenario::shared();
    let later = s.rival();
    s.add(config_map("settings", "first")).sync();
    let (proxy, may_pass) = (s.proxy(), Arc::new(AtomicBool::new(false)));
    let is_delete = |request: &Request| request.method == "DELETE";
    proxy.rule({
        let may_pass = may_pass.clone();
        move |request| {
            if is_delete(request) {
                eventually("the test lets it pass", || may_pass.load(Ordering::SeqCst));
            }
            Fault::Pass
        }
    });
    s.remove(SETTINGS).add(config_map("other", "1"));
    let earlier = Process::spawn(&mut s.command(&["--run-once"]));
    eventually("the delete is on its way", || {
        proxy.requests().iter().any(is_delete)
    });

    // It finds this object unchanged, so no precondition would keep the delete from taking it.
    later.add(config_map("settings", "first"));
    let run = Process::spawn(&mut later.command(&["--run-once"]));
    eventually("the later run waits", || {
        run.stderr().contains("has the set's Lease")
    });
    may_pass.store(true, Ordering::SeqCst);

    earlier.wait().exits(0);
    run.wait().exits(0);
    assert_eq!(value(&s), "first");
    assert!(!s.cluster.exists("ConfigMap/other"));
    later.assert_settled();
}

#[test]
fn two_runs_of_one_bundle_both_succeed_and_run_its_hook_once() {
    let s = Scenario::shared();
    let twin = s.rival();
    let migrate = job("migrate").annotated("helm.sh/hook", "pre-install,pre-upgrade");
    let history = History::of(&s.cluster, [job("sample")]);
    let runs = [&s, &twin].map(|s| {
        s.add_all([migrate.clone(), deployment("web")]);
        Process::spawn(&mut s.command(&["--run-once", "--wait"]))
    });

    for run in runs {
        run.wait().exits(0);
    }

    let mut jobs = Vec::from_iter(history.take().iter().map(|it| it.uid().to_owned()));
    jobs.dedup();
    assert_eq!(jobs.len(), 1);
    assert_eq!(s.revisions(), "1 ready*");
}

#[test]
fn a_process_that_is_not_elected_yields_until_its_bundle_changes() {
    let s = Scenario::shared();
    let process = s.add(config_map("settings", "kept")).daemon(&[]);
    process.wait_until_idle();

    let later = s.rival();
    later.add(config_map("settings", "later")).sync();
    process.wait_for_problem("replaced by revision 2");
    later.assert_settled();

    s.add(config_map("settings", "newest"));
    eventually_eq("it releases its new bundle", || value(&s), "newest");
    process.wait_until_idle();
    assert_eq!(s.revisions(), "1 ready, 2 ready, 3 ready*");
}

#[test]
fn a_waiting_run_yields_to_an_elected_pod() {
    let s = Scenario::shared();
    let earlier = waiting_run(&s);

    let pod = s.rival();
    let daemon = pod
        .add(config_map("settings", "pod"))
        .daemon(&["--leader-elect"]);

    earlier.wait().exits(1).says("replaced by revision 3");
    daemon.wait_until_idle();
    assert_eq!(value(&s), "pod");
}

/// Renews the Lease as a pod does whose clock is off by this many seconds.
fn renew(s: &Scenario, skew: i64) {
    let offset = Duration::from_secs(skew.unsigned_abs());
    let now = SystemTime::now();
    let time = if skew < 0 { now - offset } else { now + offset };
    let spec = json!({
        "holderIdentity": "pod_1", "leaseDurationSeconds": 5,
        "renewTime": humantime::format_rfc3339_micros(time).to_string(),
    });
    let name = format!("sync-{}", s.name);
    let lease = object("coordination.k8s.io/v1", "Lease", &name).with("/spec", spec);
    s.cluster.apply(lease);
}

#[test]
fn a_pod_is_alive_if_it_renews_whatever_its_clock_says() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1")).sync();
    s.add(config_map("settings", "2"));

    for mode in ["--run-once", "--uninstall"] {
        renew(&s, -3600);
        let mut run = Process::spawn(&mut s.command(&[mode]));
        eventually("the run ends", || {
            renew(&s, -3600);
            !run.is_running()
        });
        run.wait().exits(1).says("pod_1 holds this set's Lease");
        assert_eq!(value(&s), "1");
    }

    renew(&s, 3600);
    s.sync().shows("changed", SETTINGS);
}

#[test]
fn nothing_of_a_revision_is_written_while_the_server_fails_to_record_it() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    s.add(config_map("settings", "1")).sync();
    let record = format!("/configmaps/sync-{}", s.name);
    proxy.rule(
        move |request| match request.is_write() && request.path().ends_with(&record) {
            true => Fault::Status(410),
            false => Fault::Pass,
        },
    );

    s.add(config_map("settings", "2"))
        .run(&["--run-once", "--timeout", "1s"])
        .exits(1)
        .says("could not write the set's record");

    assert_eq!(s.cluster.get("ConfigMap/settings").text("/data/key"), "1");
    proxy.pass_all();
    s.sync();
    assert_eq!(s.cluster.get("ConfigMap/settings").text("/data/key"), "2");
}
