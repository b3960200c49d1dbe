//! Deleting what left the bundle, and nothing else.

use crate::harness::*;

fn numbered(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|number| config_map(&format!("c{number}"), "1"))
}

/// Syncs `total` ConfigMaps and then takes `dropped` of them out of the bundle.
fn dropping(dropped: usize, total: usize) -> Scenario {
    let s = Scenario::shared();
    s.add_all(numbered(total)).sync();
    for manifest in numbered(dropped) {
        s.remove(&manifest.key());
    }
    s
}

#[test]
fn a_removed_manifest_is_deleted() {
    let s = Scenario::shared();
    s.add_all([config_map("stays", "1"), config_map("goes", "1")])
        .sync();

    s.remove("ConfigMap/goes")
        .sync()
        .shows("deleted", "ConfigMap/goes");

    assert!(!s.cluster.exists("ConfigMap/goes") && s.cluster.exists("ConfigMap/stays"));
    s.assert_settled();
}

#[test]
fn an_empty_bundle_deletes_nothing_unless_allowed() {
    let s = dropping(7, 7);
    let audit = s.audit();

    s.run(&["--run-once"]).exits(2).says("--allow-prune empty");
    audit.assert_no_writes();

    assert_eq!(
        s.sync_with(&["--allow-prune", "empty"])
            .keys("deleted")
            .len(),
        7
    );
    s.assert_settled_with(&["--allow-prune", "empty"]);
}

#[test]
fn deleting_most_of_a_set_is_held_while_the_rest_is_applied() {
    let s = dropping(6, 10);

    let report = s.add(config_map("c9", "2")).sync();

    report
        .explains("held", "ConfigMap/c0", "--allow-prune many")
        .shows("changed", "ConfigMap/c9");
    assert!(numbered(10).all(|manifest| s.cluster.exists(&manifest.key())));
    s.assert_settled();
    super::assert_many_are_deleted_once_allowed(&s, 6);
}

#[test]
fn five_objects_or_half_a_set_may_go_at_once() {
    for (dropped, total) in [(5, 6), (6, 12)] {
        let s = dropping(dropped, total);
        assert_eq!(s.sync().keys("deleted").len(), dropped);
        s.assert_settled();
    }
}

#[test]
fn more_than_200_deletions_are_held_however_large_the_set() {
    let s = dropping(201, 410);
    assert_eq!(s.sync().keys("held").len(), 201);

    assert_eq!(
        s.add(config_map("c0", "1")).sync().keys("deleted").len(),
        200
    );
    s.assert_settled();
}

#[test]
fn a_file_that_does_not_parse_or_cannot_be_read_stops_every_write() {
    let s = dropping(1, 2);
    s.add(config_map("c1", "2"))
        .write("broken.yaml", "kind: ConfigMap\ndata: [unclosed\n");
    std::os::unix::fs::symlink("nowhere", s.folder().join("dangling.yaml")).unwrap();
    let audit = s.audit();

    s.run(&["--run-once"])
        .exits(2)
        .says("broken.yaml")
        .says("dangling.yaml");

    audit.assert_no_writes();
}

#[test]
fn a_running_pod_keeps_its_last_good_bundle_and_says_so() {
    let s = Scenario::shared();
    let daemon = s
        .add(config_map("settings", "1"))
        .daemon(&["--interval", "1s"]);
    daemon.wait_until_idle();

    s.write("ConfigMap_settings.json", "{\"kind\": ");
    daemon.wait_for_log("ConfigMap_settings.json");
    s.cluster.delete("ConfigMap/settings");

    assert_eq!(s.cluster.wait_for("ConfigMap/settings")["data"]["key"], "1");
}

#[test]
fn orphans_are_held_after_a_failure_so_a_renamed_node_port_needs_the_flag() {
    let s = Scenario::shared();
    // The server hands out ports from the low end of its range last.
    let on_the_port = |name| {
        service(name)
            .with("/spec/type", "NodePort")
            .with("/spec/ports/0/nodePort", 30002)
    };
    s.add(on_the_port("old")).sync();
    s.remove("Service/old").add(on_the_port("new"));

    let report = s.try_sync(&[]).exits(1).report();
    report
        .shows("failed", "Service/new")
        .explains("held", "Service/old", "--allow-prune failed");

    s.try_sync(&["--allow-prune", "failed"])
        .report()
        .shows("deleted", "Service/old");
    s.sync();
    assert!(s.cluster.exists("Service/new"));
    s.assert_settled();
}

#[test]
fn an_orphan_webhook_goes_even_though_it_blocks_objects_and_the_record() {
    let s = Scenario::shared();
    let mock = Mock::https(&[]);
    mock.admit(|_| Ok(Value::Null));
    let webhook = mock.webhook("Validating", &s.namespace, "configmaps");
    s.add_all([
        webhook.clone(),
        config_map("blocked", "1"),
        secret("free", "1"),
        secret("orphan", "1"),
    ])
    .sync();
    mock.cut_off();
    let dry_run = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", s.namespace);
    let is_blocked = || {
        s.cluster
            .request("POST", &dry_run, &config_map("trial", "1"))
            .is_err()
    };
    eventually("the webhook is in force", is_blocked);

    s.remove(&webhook.key()).remove("Secret/orphan");
    s.add_all([
        config_map("blocked", "2"),
        secret("free", "2"),
        service("of-a-new-kind"),
    ]);
    let report = s.try_sync(&[]).exits(1).report();

    report
        .shows("failed", "ConfigMap/blocked")
        .shows("changed", "Secret/free");
    report
        .shows("deleted", &webhook.key())
        .shows("held", "Secret/orphan");
    eventually("the webhook is out of the way", || !is_blocked());
    s.sync().shows("deleted", "Secret/orphan");
    assert!(s.cluster.exists("Service/of-a-new-kind"));
    s.assert_settled();
}

#[test]
fn objects_that_merely_carry_our_marks_are_kept() {
    let s = Scenario::shared();
    let endpoints = object("v1", "Endpoints", "ours");
    s.add_all([
        config_map("ours", "1"),
        claim("ours"),
        endpoints,
        service("web"),
        config_map("taken", "1"),
    ])
    .sync();
    let ours = s.cluster.get("ConfigMap/ours");
    for copy in [config_map("copy", "1"), claim("copy")] {
        let marked =
            |copy: Value, map| copy.with(&format!("/metadata/{map}"), &ours["metadata"][map]);
        s.cluster
            .create(["labels", "annotations"].into_iter().fold(copy, marked));
    }
    let controller = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "ours", "uid": ours.uid(), "controller": true});
    s.cluster.patch(
        "ConfigMap/taken",
        json!({"metadata": {"ownerReferences": [controller]}}),
    );
    assert_ne!(
        s.cluster
            .wait_for("Endpoints/web")
            .label("applyset.kubernetes.io/part-of"),
        ""
    );
    let audit = s.audit();

    s.remove("ConfigMap/taken")
        .sync_with(&["--allow-prune", "many,data,failed"]);

    let writes = audit.writes();
    assert!(
        writes.iter().all(|write| write.verb != "delete"),
        "{writes:#?}"
    );
    s.assert_settled();
}

#[test]
fn an_orphan_that_is_replaced_just_before_the_delete_survives() {
    let mut s = dropping(1, 2);
    let (proxy, cluster) = (s.proxy(), s.cluster.clone());
    proxy.rule(move |request| {
        if request.method == "DELETE" {
            cluster.delete("ConfigMap/c0");
            cluster.create(config_map("c0", "theirs"));
        }
        Fault::Pass
    });

    s.try_sync(&[]);

    assert_eq!(s.cluster.get("ConfigMap/c0")["data"]["key"], "theirs");
    s.sync();
    s.assert_settled();
}

#[test]
fn an_object_that_moves_to_another_version_keeps_its_uid() {
    let s = Scenario::shared();
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let scaler = |version| {
        object(version, "HorizontalPodAutoscaler", "web")
            .with("/spec", json!({"scaleTargetRef": target, "maxReplicas": 3}))
    };
    let key = "HorizontalPodAutoscaler.autoscaling/web";
    s.add(scaler("autoscaling/v1")).sync();
    let before = s.cluster.get(key);
    s.assert_settled();

    s.add(scaler("autoscaling/v2")).sync();

    assert_eq!(s.cluster.get(key).uid(), before.uid());
    s.assert_settled();
}

#[test]
fn an_object_that_moves_to_another_group_keeps_its_uid() {
    let s = Scenario::shared();
    let subject =
        json!({"apiVersion": "v1", "kind": "Pod", "name": "web", "namespace": s.namespace});
    let event = |version| {
        object(version, "Event", "note")
            .with("/eventTime", "2020-01-01T00:00:00.000000Z")
            .with("/type", "Normal")
            .with("/reason", "Noted")
            .with("/action", "Note")
            .with("/reportingInstance", "test")
    };
    s.add(
        event("v1")
            .with("/involvedObject", &subject)
            .with("/reportingComponent", "example.test/test"),
    )
    .sync();
    let before = s.cluster.get("Event/note");

    s.remove("Event/note");
    s.add(
        event("events.k8s.io/v1")
            .with("/regarding", &subject)
            .with("/reportingController", "example.test/test"),
    )
    .sync();

    assert_eq!(s.cluster.get("Event/note").uid(), before.uid());
    s.assert_settled();
}

#[test]
fn the_last_object_of_a_kind_or_a_namespace_is_deleted_by_a_later_process() {
    let s = Scenario::shared();
    let elsewhere = s.cluster.create(namespace(&s.unique("elsewhere")));
    let last = [
        role("of-its-kind"),
        storage_class(&s.unique("class")),
        config_map("far", "1").in_namespace(elsewhere.name()),
    ];
    s.add(config_map("stays", "1")).add_all(last.clone()).sync();

    last.iter()
        .fold(&s, |s, manifest| s.remove(&manifest.key()))
        .sync();

    assert!(
        last.iter()
            .all(|manifest| !s.cluster.exists(&manifest.key()))
    );
    s.assert_settled();
}

#[test]
fn the_records_namespace_and_those_of_kubernetes_are_never_deleted() {
    let s = Scenario::on(&ControlPlane::bare());
    let vital = [&s.namespace, "default", "kube-node-lease", "kube-custom"].map(namespace);
    s.add_all(vital.clone())
        .add(config_map("stays", "1"))
        .sync();
    let (audit, everything) = (s.audit(), ["--allow-prune", "empty,many,data,failed"]);

    vital
        .iter()
        .fold(&s, |s, manifest| s.remove(&manifest.key()))
        .sync_with(&everything);

    let writes = audit.writes();
    assert!(
        writes.iter().all(|write| write.verb != "delete"),
        "{writes:#?}"
    );
    s.assert_settled_with(&everything);
}

#[test]
fn what_the_pod_itself_runs_on_is_never_deleted() {
    let mut s = Scenario::shared();
    let with_its_account = |name| {
        let workload = deployment(name).with("/spec/template/spec/serviceAccountName", name);
        [
            workload,
            role(name),
            role_binding(name),
            service_account(name),
        ]
    };
    let (own, other) = (with_its_account("sync"), with_its_account("other"));
    s.add_all(own.clone())
        .add_all(other.clone())
        .add(config_map("stays", "1"))
        .sync();
    s.identity = s.plane.service_account(&s.namespace, "sync");
    s.plane.grant(&s.identity, None, &[rule("*", "*", "*")]);
    let everything = ["--allow-prune", "empty,many,data,failed"];

    let report = own
        .iter()
        .chain(&other)
        .fold(&s, |s, manifest| s.remove(&manifest.key()))
        .sync_with(&everything);

    assert_eq!(report.keys("held"), own.map(|manifest| manifest.key()));
    assert_eq!(report.keys("deleted"), other.map(|manifest| manifest.key()));
    s.assert_settled_with(&everything);
}
