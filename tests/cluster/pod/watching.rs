//! The cost of the running pod follows what changed. No timer helps it here: its interval is an hour.

use std::collections::BTreeSet;

use crate::harness::audit::{Audit, Entry};
use crate::harness::*;

/// A pod that is ready and has finished its first pass.
pub fn idle_pod(s: &Scenario) -> Daemon {
    let daemon = s.daemon(&["--interval", "1h"]);
    daemon.wait_until_idle();
    daemon
}

/// What was asked of the server, watches, Events and the Lease aside.
fn work(audit: &Audit) -> Vec<Entry> {
    audit
        .requests()
        .into_iter()
        .filter(|entry| {
            entry.verb != "watch" && entry.resource != "events" && !entry.is_set_lease()
        })
        .collect()
}

fn touched(audit: &Audit) -> Vec<String> {
    work(audit)
        .iter()
        .map(Entry::target)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// A watch keeps its order, so afterwards the pod has also seen all earlier changes of this kind.
fn edit_and_await_repair(s: &Scenario, key: &str, field: &str, value: impl serde::Serialize) {
    let read = || s.cluster.get(key).pointer(field).cloned();
    let original = read();
    let edited = s.cluster.patch(key, json!({}).with(field, value));
    assert_ne!(edited.pointer(field), original.as_ref());
    eventually_eq(&format!("{key} is repaired"), read, original);
}

#[test]
fn only_the_sets_own_objects_are_listed_and_watched() {
    let s = Scenario::shared();
    let audit = s.audit();
    let _pod = idle_pod(s.add_all([
        config_map("settings", "1"),
        secret("password", "1"),
        deployment("web"),
    ]));
    let id = s
        .cluster
        .get("ConfigMap/settings")
        .label("applyset.kubernetes.io/part-of")
        .to_owned();
    let watched = || {
        audit
            .requests()
            .into_iter()
            .filter(|entry| entry.verb == "watch")
            .map(|entry| entry.resource)
    };

    let kinds = BTreeSet::from(["configmaps", "deployments", "secrets"].map(String::from));
    eventually_eq(
        "each kind is watched",
        || watched().collect::<BTreeSet<_>>(),
        kinds,
    );

    for entry in audit
        .requests()
        .iter()
        .filter(|entry| matches!(entry.verb.as_str(), "list" | "watch"))
    {
        let is_record = entry.name == format!("sync-{}", s.name);
        // While the Deployment is not ready, its pods and their Events are asked why.
        let is_diagnosis = entry.verb == "list"
            && (entry.uri.contains("labelSelector=app%3Dweb")
                || entry.uri.contains("fieldSelector=involvedObject"));
        assert!(
            is_record
                || is_diagnosis
                || entry.uri.contains("labelSelector=") && entry.uri.contains(&id),
            "{entry:?}"
        );
    }
}

#[test]
fn an_edit_or_a_deletion_is_repaired_and_nothing_else_is_touched() {
    let s = Scenario::shared();
    s.add_all(["edited", "deleted", "bystander"].map(|name| config_map(name, "1")));
    let pod = idle_pod(s.add_all([deployment_using("web", "edited"), service("web")]));
    let audit = s.audit();

    edit_and_await_repair(&s, "ConfigMap/edited", "/data/key", "2");
    s.cluster.delete("ConfigMap/deleted");
    s.cluster.wait_for("ConfigMap/deleted");

    assert_eq!(touched(&audit), ["configmaps/deleted", "configmaps/edited"]);
    assert_eq!(
        work(&audit).iter().filter(|entry| entry.is_write()).count(),
        2
    );
    s.assert_settled_after(pod);
}

#[test]
fn an_object_that_is_stripped_of_our_labels_gets_them_back() {
    let s = Scenario::shared();
    let pod = idle_pod(s.add(config_map("settings", "1")));
    let uid = s.cluster.get("ConfigMap/settings").uid().to_owned();

    edit_and_await_repair(&s, "ConfigMap/settings", "/metadata/labels", Value::Null);
    edit_and_await_repair(&s, "ConfigMap/settings", "/data/key", "2");

    assert_eq!(s.cluster.get("ConfigMap/settings").uid(), uid);
    s.assert_settled_after(pod);
}

#[test]
fn status_updates_and_other_peoples_objects_cause_no_request() {
    let s = Scenario::shared();
    let widget = |name| object(&format!("{}/v1", s.group()), "Widget", name).with("/spec/size", 1);
    let balancer = |name| service(name).with("/spec/type", "LoadBalancer");
    s.cluster.install_crd(crd(&s.group(), "Widget"));
    let _pod = idle_pod(s.add_all([
        widget("busy"),
        widget("last"),
        balancer("busy"),
        service("last"),
    ]));
    let audit = s.audit();

    for round in 0..10 {
        s.cluster
            .patch_status(&widget("busy").key(), json!({"round": round}));
        let address = json!([{"hostname": format!("lb{round}.example.test")}]);
        s.cluster.patch_status(
            "Service/busy",
            json!({"loadBalancer": {"ingress": address}}),
        );
        s.cluster.apply(widget("foreign").with("/spec/size", round));
    }
    edit_and_await_repair(&s, &widget("last").key(), "/spec/size", 2);
    edit_and_await_repair(&s, "Service/last", "/spec/selector/app", "other");

    assert_eq!(touched(&audit), ["services/last", "widgets/last"]);
}

#[test]
fn neither_its_own_writes_nor_a_rollout_make_the_pod_write_twice() {
    let s = Scenario::shared();
    let audit = s.audit();
    s.add_all([
        config_map("settings", "1"),
        config_map("last", "1"),
        stateful_set("db").with("/spec/replicas", 2),
    ]);
    let _pod = idle_pod(s.add(deployment_using("web", "settings").with("/spec/replicas", 3)));

    edit_and_await_repair(&s, "ConfigMap/last", "/data/key", "2");

    for target in ["configmaps/settings", "deployments/web", "statefulsets/db"] {
        let requests: Vec<_> = work(&audit)
            .into_iter()
            .filter(|entry| entry.target() == target)
            // A workload that is slow to roll out is read, to say why.
            .filter(|entry| entry.verb != "get" || entry.resource == "configmaps")
            .collect();
        assert_eq!(requests.len(), 1, "{requests:#?}");
    }
}

#[test]
fn a_flood_of_probes_sends_nothing_to_the_server() {
    let s = Scenario::shared();
    let pod = idle_pod(s.add_all([config_map("settings", "1"), deployment("web")]));
    let audit = s.audit();

    std::thread::scope(|scope| {
        for path in [
            "/ready",
            "/ready",
            "/healthz/ready",
            "/healthz",
            "/status",
            "/metrics",
            "/",
        ] {
            let pod = &pod;
            scope.spawn(move || (0..100).for_each(|_| assert_eq!(pod.get(path).0, 200, "{path}")));
        }
    });

    assert_eq!(touched(&audit), [""; 0]);
}

#[test]
fn a_pod_whose_watch_is_down_is_not_ready_and_catches_up_when_it_is_back() {
    for fault in [
        Fault::DropRequest,
        Fault::Hang,
        Fault::Status(500),
        Fault::Status(403),
    ] {
        let mut s = Scenario::shared();
        let proxy = s.proxy();
        let pod = idle_pod(s.add(deployment("web").with("/spec/minReadySeconds", 0)));

        proxy.rule(move |request| {
            if request.path().ends_with("/deployments") {
                fault.clone()
            } else {
                Fault::Pass
            }
        });
        proxy.drop_connections();
        pod.wait_for_problem("cannot be watched");
        s.cluster.delete("Deployment.apps/web");
        assert_eq!((pod.get("/ready").0, pod.get("/healthz").0), (500, 200));

        proxy.pass_all();
        proxy.drop_connections();
        s.cluster.wait_for("Deployment.apps/web");
        pod.wait_until_ready();
    }
}

#[test]
fn a_server_that_freezes_with_its_connections_open_makes_the_pod_unready() {
    let s = Scenario::on(&ControlPlane::bare());
    let pod = idle_pod(s.add(config_map("settings", "1")));

    s.plane.pause_api_server();
    pod.wait_for_problem("ConfigMap cannot be watched");
    s.plane.resume_api_server();

    pod.wait_until_idle();
    edit_and_await_repair(&s, "ConfigMap/settings", "/data/key", "2");
}

fn one_of_each_kind(name: &str) -> [Value; 7] {
    let (config, workload) = (config_map(name, "1"), deployment_using(name, name));
    [
        config,
        workload,
        secret(name, "1"),
        service_account(name),
        role(name),
        role_binding(name),
        service(name),
    ]
}

#[test]
fn a_new_process_on_a_converged_cluster_lists_each_kind_once_and_reads_no_object() {
    let s = Scenario::shared();
    s.add_all(["a", "b", "c"].into_iter().flat_map(one_of_each_kind))
        .sync_with(&["--wait"]);
    let kinds = [
        "configmaps",
        "deployments",
        "rolebindings",
        "roles",
        "secrets",
        "serviceaccounts",
        "services",
    ];

    for start in [
        |s: &Scenario| drop(s.sync()),
        |s: &Scenario| drop(idle_pod(s)),
    ] {
        let audit = s.audit();
        start(&s);

        audit.assert_no_writes();
        let is_bookkeeping =
            |entry: &Entry| entry.resource.is_empty() || entry.name.starts_with("sync-");
        let reads = work(&audit)
            .into_iter()
            .filter(|entry| !is_bookkeeping(entry));
        let mut reads: Vec<_> = reads
            .map(|entry| format!("{} {}", entry.verb, entry.resource))
            .collect();
        reads.sort();
        assert_eq!(reads, kinds.map(|kind| format!("list {kind}")));
    }
}

#[test]
fn a_new_pod_sees_what_was_changed_while_it_was_away_and_writes_only_that() {
    let s = Scenario::shared();
    s.add_all(["a", "b"].into_iter().flat_map(one_of_each_kind))
        .sync_with(&["--wait"]);
    s.cluster
        .patch("ConfigMap/a", json!({"data": {"key": "2"}}));
    s.cluster.patch("Secret/b", json!({"data": {"key": null}}));
    s.cluster.delete("Service/a");
    let audit = s.audit();

    let pod = idle_pod(&s);

    let written: Vec<_> = audit
        .written()
        .into_iter()
        .filter(|target| !target.starts_with("events/"))
        .collect();
    assert_eq!(written, ["configmaps/a", "secrets/b", "services/a"]);
    assert_eq!(s.cluster.get("ConfigMap/a").text("/data/key"), "1");
    s.assert_settled_after(pod);
}

#[test]
fn a_kind_that_comes_later_or_comes_back_is_applied_and_then_watched() {
    let s = Scenario::shared();
    let (definition, widget) = (
        crd(&s.group(), "Widget"),
        object(&format!("{}/v1", s.group()), "Widget", "late"),
    );
    let pod = idle_pod(
        s.add(
            widget
                .clone()
                .with("/spec/size", 1)
                .annotated("syncpod.dev/if-served", "true"),
        ),
    );
    pod.status().shows("skipped", &widget.key());

    for _ in 0..2 {
        s.cluster.install_crd(definition.clone());
        s.cluster.wait_for(&widget.key());
        edit_and_await_repair(&s, &widget.key(), "/spec/size", 2);

        s.cluster.delete(&definition.key());
        s.cluster.wait_until_gone(&definition.key());
        pod.wait_for_state("skipped", &widget.key());
        pod.wait_until_ready();
    }
}
