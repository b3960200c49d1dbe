//! One kind's list fails or stalls. The other kinds are written, and nothing is deleted on a guess.

use std::time::Duration;

use crate::{connect::restoring::wait_until_applied, harness::*};

/// Well below the timeout of one request, so a write that waited for the list would be too late.
const SOON: Duration = Duration::from_secs(20);

fn widget(s: &Scenario, name: &str) -> Value {
    object(&format!("{}/v1", s.group()), "Widget", name)
}

fn conversion_failure() -> Fault {
    let message = "conversion webhook for example.test/v1, Kind=Widget failed: connection refused";
    Fault::Answer(500, json!({"kind": "Status", "message": message}))
}

/// Fails every request whose path holds `part`.
fn fail(proxy: &Proxy, part: &'static str, fault: &Fault) {
    let fault = fault.clone();
    proxy.rule(move |request| match request.path().contains(part) {
        true => fault.clone(),
        false => Fault::Pass,
    });
    proxy.drop_connections();
}

fn heal(proxy: &Proxy) {
    proxy.pass_all();
    proxy.drop_connections();
}

/// Changes objects that are written before and after Secrets.
fn change_others(s: &Scenario, value: &str) {
    let workload = deployment("web").with("/spec/replicas", 0);
    s.add_all([config_map("fix", value), workload.labelled("fix", value)]);
}

#[track_caller]
fn await_others(s: &Scenario, value: &str) {
    within(SOON, &format!("the other kinds are at {value}"), || {
        s.cluster.get("ConfigMap/fix")["data"]["key"] == value
            && s.cluster.get("Deployment.apps/web").label("fix") == value
    });
}

#[test]
fn other_kinds_are_written_while_one_does_not_answer() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    // More Secrets than there are slots, so that they could take them all.
    let flags = ["--concurrency", "2", "--interval", "1h"];
    s.add_all(["a", "b", "c", "d"].map(|name| secret(name, "1")));
    change_others(&s, "none");
    s.sync();

    for (name, fault) in [
        ("hang", Fault::Hang),
        ("throttled", Fault::Throttle(1)),
        ("unavailable", Fault::Status(503)),
        ("conversion", conversion_failure()),
    ] {
        fail(&proxy, "/secrets", &fault);
        change_others(&s, name);
        let run = Process::spawn(&mut s.command(&["--run-once", "--concurrency", "2"]));
        await_others(&s, name);
        drop(run);
        s.free_lease();
    }

    fail(&proxy, "/secrets", &Fault::Hang);
    change_others(&s, "at-the-start");
    let pod = s.daemon(&flags);
    await_others(&s, "at-the-start");
    pod.wait_for_problem("Secret");
    heal(&proxy);
    pod.wait_until_idle();

    for (name, fault) in [("later-hang", Fault::Hang), ("later", Fault::Throttle(1))] {
        fail(&proxy, "/secrets", &fault);
        pod.wait_for_problem("Secret");
        change_others(&s, name);
        await_others(&s, name);
        s.cluster.delete("ConfigMap/fix");
        within(SOON, "a repair", || s.cluster.exists("ConfigMap/fix"));
    }
    heal(&proxy);
    pod.wait_until_idle();
    wait_until_applied(&s);
    eventually("a pass has seen the whole set", || {
        let record = s.cluster.get(&s.record());
        record.annotation("syncpod.dev/size-before").is_empty()
    });
    s.assert_settled_after(pod);
}

#[test]
fn an_unlisted_kind_is_remembered_and_keeps_what_may_be_its_operator() {
    let mut s = Scenario::shared();
    let (proxy, orphan) = (s.proxy(), widget(&s, "old"));
    s.cluster.install_crd(crd(&s.group(), "Widget"));
    s.add_all([orphan.clone(), service("operator"), secret("old", "1")]);
    s.add(config_map("stays", "1")).sync();
    s.remove(&orphan.key())
        .remove("Service/operator")
        .remove("Secret/old");

    for fault in [conversion_failure(), Fault::Throttle(1), Fault::Hang] {
        fail(&proxy, "/widgets", &fault);
        let run = s.try_sync(&["--timeout", "2s"]);

        run.report()
            .explains("held", "Service/operator", "cannot be listed");
        assert!(s.cluster.exists(&orphan.key()) && !s.cluster.exists("Secret/old"));
        assert!(s.cluster.get(&s.record()).to_string().contains("Widget."));
    }

    // The search that rebuilds a lost record cannot rule the kind out either.
    fail(&proxy, "/widgets", &conversion_failure());
    s.cluster.delete(&s.record());
    s.try_sync(&[]);

    heal(&proxy);
    s.sync()
        .shows("deleted", &orphan.key())
        .shows("deleted", "Service/operator");
    s.assert_settled();
}

#[test]
fn the_guard_on_mass_deletion_counts_what_a_slow_list_brings() {
    // Four ConfigMaps go, and four Secrets of these many. Only the Secrets make it many, or few.
    for (secrets, deleted) in [(4, 0), (20, 8)] {
        let mut s = Scenario::shared();
        let proxy = s.proxy();
        s.add_all((0..5).map(|n| config_map(&format!("c{n}"), "1")));
        s.add_all((0..secrets).map(|n| secret(&format!("s{n}"), "1")));
        s.sync();
        for n in 0..4 {
            s.remove(&format!("ConfigMap/c{n}"))
                .remove(&format!("Secret/s{n}"));
        }
        let cluster = s.cluster.clone();
        proxy.rule(move |request| {
            if request.path() == "/api/v1/secrets" {
                cluster.wait_for("ServiceAccount/written-first");
            }
            Fault::Pass
        });

        let report = s.add(service_account("written-first")).sync();

        let counts = (report.keys("deleted").len(), report.keys("held").len());
        assert_eq!(counts, (deleted, 8 - deleted), "{report}");
    }
}

#[test]
fn a_link_sends_other_kinds_while_one_kind_of_sources_hangs() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = Proxy::https(&east.hub_identity);
    east.hub_identity = proxy.identity();
    fail(&proxy, "/services", &Fault::Hang);
    f.hub.create(config_map("fix", "1"));
    f.hub.create(service("web"));

    east.pull(sending(&["configmaps", "services"]));
    let _agent = east.agent(&["--cache-sync-timeout", "1h"]);

    within(SOON, "the copy arrives", || {
        east.copies().exists("ConfigMap/fix")
    });
    heal(&proxy);
    east.copies().wait_for("Service/web");
    f.hub.delete("ConfigMap/fix");
    east.copies().wait_until_gone("ConfigMap/fix");
}
