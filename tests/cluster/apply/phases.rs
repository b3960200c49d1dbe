//! The order of writes, and waiting for kinds that are not served yet.

use std::sync::{Arc, Barrier};

use crate::harness::audit::Entry;
use crate::harness::*;

/// Asserts that every write to one step's resources arrived before any to the next step's.
#[track_caller]
fn assert_order(writes: &[Entry], steps: &[&[&str]]) {
    let of = |step: &[&str]| {
        for resource in step {
            assert!(
                writes.iter().any(|write| write.resource == *resource),
                "no write of {resource} in {writes:#?}"
            );
        }
        writes
            .iter()
            .filter(|write| step.contains(&write.resource.as_str()))
            .collect::<Vec<_>>()
    };
    for pair in steps.windows(2) {
        let last = of(pair[0]).into_iter().map(|write| &write.received).max();
        let first = of(pair[1]).into_iter().map(|write| &write.received).min();
        assert!(
            last < first,
            "{:?} did not precede {:?} in {writes:#?}",
            pair[0],
            pair[1]
        );
    }
}

fn api_service(group: &str) -> Value {
    let spec = json!({"group": group, "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 10});
    object(
        "apiregistration.k8s.io/v1",
        "APIService",
        &format!("v1.{group}"),
    )
    .with("/spec", spec)
}

#[test]
fn the_audit_log_shows_the_phases_in_order_and_deletions_in_reverse() {
    let s = Scenario::on(&ControlPlane::bare());
    let webhook = Mock::https(&[]).webhook("Validating", "nowhere", "pods");
    s.add_all([
        object("monitoring.coreos.com/v1", "Alert", "a"),
        object("servicecatalog.k8s.io/v1", "Broker", "a"),
        webhook,
        api_service("extra.example.test"),
        deployment("a"),
        role_binding("a"),
        role("a"),
        storage_class("a"),
        secret("a", "1"),
        config_map("a", "1"),
        service_account("a"),
        namespace("a"),
        crd("monitoring.coreos.com", "Alert"),
        crd("servicecatalog.k8s.io", "Broker"),
    ]);
    let mut steps: Vec<&[&str]> = vec![
        &["customresourcedefinitions"],
        &["namespaces"],
        &["serviceaccounts"],
        &["secrets", "configmaps"],
        &["storageclasses"],
        &["roles"],
        &["rolebindings"],
        &["deployments"],
        &["validatingwebhookconfigurations", "apiservices"],
        &["brokers"],
        &["alerts"],
    ];
    let record = format!("sync-{}", s.name);
    let is_member =
        |write: &Entry| write.name != record && write.resource != "events" && !write.is_history();

    let audit = s.audit();
    s.sync();
    let mut writes = audit.writes();
    assert!(writes[0].is_history() && writes[1].name == record);
    writes.retain(is_member);
    assert_order(&writes, &steps);
    s.assert_settled();

    let mut emptied = s.sibling();
    emptied.name = s.name.clone();
    let audit = emptied.audit();
    emptied.sync_with(&["--allow-prune", "empty"]);
    steps.reverse();
    assert_order(
        &audit
            .writes()
            .into_iter()
            .filter(is_member)
            .collect::<Vec<_>>(),
        &steps,
    );
}

#[test]
fn a_phase_is_written_concurrently_and_the_next_one_waits_for_all_of_it() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    let (all_in_flight, cluster) = (Arc::new(Barrier::new(3)), s.cluster.clone());
    proxy.rule(move |request| {
        if request.is_write() && request.path().contains("/secrets/") {
            all_in_flight.wait();
        }
        let too_early = request.is_write()
            && request.path().contains("/services/")
            && cluster.list("Secret").len() < 3;
        if too_early {
            Fault::Status(403)
        } else {
            Fault::Pass
        }
    });

    s.add_all(["a", "b", "c"].map(|name| secret(name, "1")))
        .add(service("later"))
        .sync();

    s.assert_settled();
}

#[test]
fn a_resource_comes_in_the_same_pass_as_its_crd() {
    let s = Scenario::shared();
    let widget = object(&format!("{}/v1", s.group()), "Widget", "plain");
    let optional = widget
        .clone()
        .with("/metadata/name", "optional")
        .annotated("syncpod.dev/if-served", "true");

    let report = s
        .add_all([widget.clone(), optional.clone(), crd(&s.group(), "Widget")])
        .sync();

    report
        .shows("created", &widget.key())
        .shows("created", &optional.key());
    s.assert_settled();
}

#[test]
fn an_unknown_kind_fails_at_once_and_the_pod_applies_it_once_it_is_served() {
    let s = Scenario::shared();
    let widget = object(&format!("{}/v1", s.group()), "Widget", "early");
    s.add_all([widget.clone(), config_map("settings", "1")]);

    let report = s.try_sync(&["--timeout", "1h"]).exits(1).report();
    report
        .shows("failed", &widget.key())
        .shows("created", "ConfigMap/settings");

    let daemon = s.daemon(&["--interval", "1h"]);
    daemon.wait_for_state("failed", &widget.key());
    s.cluster.install_crd(crd(&s.group(), "Widget"));
    daemon.wait_until_ready();
    assert!(s.cluster.exists(&widget.key()));
    s.assert_settled_after(daemon);
}

#[test]
fn the_last_two_phases_wait_for_their_kinds_and_only_the_seventh_holds_readiness_back() {
    let s = Scenario::on(&ControlPlane::bare());
    let (broker, alert) = (
        object("servicecatalog.k8s.io/v1", "Broker", "a"),
        object("monitoring.coreos.com/v1", "Alert", "a"),
    );
    s.add_all([service("earlier"), broker.clone(), alert.clone()]);

    let report = s.try_sync(&["--timeout", "2s"]).exits(1).report();
    report
        .shows("created", "Service/earlier")
        .shows("failed", &broker.key())
        .shows("failed", &alert.key());

    let daemon = s.add(service("marker")).daemon(&["--timeout", "1h"]);
    s.cluster.wait_for("Service/marker");
    assert_eq!(daemon.problems(), ["sync pod has not completed first run"]);
    s.cluster
        .install_crd(crd("servicecatalog.k8s.io", "Broker"));
    daemon.wait_until_ready();
    assert!(s.cluster.exists(&broker.key()));

    s.cluster.install_crd(crd("monitoring.coreos.com", "Alert"));
    s.cluster.wait_for(&alert.key());
    s.assert_settled_after(daemon);
}

#[test]
fn a_kind_is_waited_for_when_the_bundle_holds_its_api_service() {
    let s = Scenario::on(&ControlPlane::bare());
    let widget = object(&format!("{}/v1", s.group()), "Widget", "aggregated");
    s.add_all([api_service(&s.group()), widget.clone()]);
    let pass = Process::spawn(&mut s.command(&["--run-once", "-o", "json"]));
    s.cluster.wait_for(&api_service(&s.group()).key());

    // An APIService that names no Service is answered by the API server itself, so a CRD can play its backend.
    s.cluster.install_crd(crd(&s.group(), "Widget"));

    pass.wait()
        .exits(0)
        .report()
        .shows("created", &widget.key());
    s.assert_settled();
}
