//! The order of deletes, and what happens while a finalizer keeps an object.

use crate::harness::*;

const FINALIZER: &str = "example.test/clean-up";

fn release(s: &Scenario, key: &str) {
    s.cluster
        .patch(key, json!({"metadata": {"finalizers": null}}));
}

/// Syncs an operator with one resource that has its finalizer, and returns the resource's key.
fn install_operator(s: &Scenario) -> String {
    let thing = object(&format!("{}/v1", s.group()), "Thing", "one");
    s.add_all([
        config_map("stays", "1"),
        crd(&s.group(), "Thing"),
        deployment("operator"),
        thing.clone(),
    ])
    .sync();
    s.cluster.patch(
        &thing.key(),
        json!({"metadata": {"finalizers": [FINALIZER]}}),
    );
    thing.key()
}

#[test]
fn an_uninstall_that_a_finalizer_stops_keeps_the_operator_and_the_record() {
    let s = Scenario::shared();
    let thing = install_operator(&s);

    for _ in 0..2 {
        let report = s
            .run(&["--uninstall", "--timeout", "2s", "-o", "json"])
            .exits(1)
            .report();
        report
            .explains("deleting", &thing, FINALIZER)
            .shows("held", "Deployment.apps/operator");
        assert!(s.cluster.exists("Deployment.apps/operator") && s.cluster.exists(&s.record()));
    }

    let process = Process::spawn(&mut s.command(&["--uninstall", "-o", "json"]));
    eventually("it waits", || {
        process.stderr().contains("waiting for the finalizers")
    });
    release(&s, &thing);
    process
        .wait()
        .exits(0)
        .report()
        .shows("deleted", &thing)
        .shows("deleted", "Deployment.apps/operator");
    assert!(!s.cluster.exists(&crd(&s.group(), "Thing").key()) && !s.cluster.exists(&s.record()));
}

#[test]
fn a_prune_keeps_the_operator_across_processes_until_its_resource_is_gone() {
    let s = Scenario::shared();
    let thing = install_operator(&s);
    s.remove(&thing).remove("Deployment.apps/operator");

    s.sync_with(&["--timeout", "2s"])
        .shows("deleting", &thing)
        .shows("held", "Deployment.apps/operator");
    s.try_sync(&["--wait", "--timeout", "2s"])
        .exits(1)
        .says(FINALIZER);
    let pod = s.daemon(&["--interval", "1h"]);
    pod.wait_for_state("held", "Deployment.apps/operator");

    release(&s, &thing);
    s.cluster.wait_until_gone("Deployment.apps/operator");
}

#[test]
fn a_resource_that_is_protected_keeps_its_operator_too() {
    let s = Scenario::shared();
    let thing = install_operator(&s);
    s.cluster.annotate(&thing, "syncpod.dev/protect", "true");

    let report = s.run(&["--uninstall", "-o", "json"]).exits(0).report();

    report
        .shows("protected", &thing)
        .explains("held", "Deployment.apps/operator", "finalizers");
}

#[test]
fn orphans_carry_their_waves_and_dependencies() {
    let s = Scenario::shared();
    let in_wave = |wave, manifest: Value| manifest.annotated("syncpod.dev/wave", wave);
    let dependent = config_map("second", "1").annotated("syncpod.dev/depends-on", "Service/third");
    s.add_all([
        in_wave("1", secret("first", "1")),
        dependent,
        service("third"),
        in_wave("-1", role("fourth")),
    ])
    .sync();
    for key in [
        "Secret/first",
        "ConfigMap/second",
        "Service/third",
        &role("fourth").key(),
    ] {
        s.remove(key);
    }
    let audit = s.audit();

    s.add(service_account("other")).sync();

    let deletes = audit
        .writes()
        .into_iter()
        .filter(|write| write.verb == "delete");
    assert_eq!(
        Vec::from_iter(deletes.map(|write| write.name)),
        ["first", "second", "third", "fourth"]
    );
}

#[test]
fn a_fail_closed_webhook_that_stays_keeps_its_service_and_its_server() {
    let s = Scenario::shared();
    let webhook = served_by(&s, "hook");
    s.add_all([
        webhook.clone(),
        service("hook"),
        deployment("hook"),
        deployment("other"),
    ])
    .sync();
    s.cluster
        .annotate(&webhook.key(), "syncpod.dev/protect", "true");

    let report = s.run(&["--uninstall", "-o", "json"]).exits(0).report();
    assert_eq!(
        report.keys("held"),
        ["Deployment.apps/hook", "Service/hook"],
        "{report}"
    );

    s.cluster
        .annotate(&webhook.key(), "syncpod.dev/protect", Value::Null);
    s.run(&["--uninstall"]).exits(0);
    assert!(!s.cluster.exists("Service/hook") && !s.cluster.exists(&s.record()));
}

#[test]
fn what_serves_a_webhook_that_is_released_is_released_with_it() {
    let s = Scenario::shared();
    let webhook = served_by(&s, "hook").annotated("syncpod.dev/prune", "false");
    s.add_all([webhook.clone(), service("hook"), deployment("hook")])
        .sync();

    let report = s.run(&["--uninstall", "-o", "json"]).exits(0).report();

    assert_eq!(
        report.keys("released"),
        ["Deployment.apps/hook", "Service/hook", &webhook.key()]
    );
}

fn served_by(s: &Scenario, service: &str) -> Value {
    let target = json!({"service": {"namespace": s.namespace, "name": service}});
    Mock::https(&[])
        .webhook("Validating", &s.namespace, "things")
        .with("/webhooks/0/clientConfig", target)
}
