//! Immutable fields, and Jobs that remove themselves.

use crate::harness::*;

const RECREATE: &str = "syncpod.dev/recreate";
const JOB: &str = "Job.batch/once";

fn selecting(app: &str) -> Value {
    deployment(app)
        .with("/metadata/name", "web")
        .with("/spec/replicas", 0)
}

fn uids<const N: usize>(s: &Scenario, manifests: &[Value; N]) -> [String; N] {
    manifests
        .each_ref()
        .map(|manifest| s.cluster.get(&manifest.key()).uid().to_owned())
}

fn fleeting_job(image: &str) -> Value {
    job("once")
        .with("/spec/ttlSecondsAfterFinished", 0)
        .with("/spec/backoffLimit", 0)
        .with(&format!("{CONTAINER}/image"), image)
}

#[test]
fn an_object_that_has_a_controller_is_not_recreated() {
    let s = Scenario::shared();
    let frozen = |value| {
        config_map("frozen", value)
            .with("/immutable", true)
            .annotated(RECREATE, "true")
    };
    s.add(frozen("1")).sync();
    let boss = s.cluster.create(secret("boss", "1"));
    let owner = json!({"apiVersion": "v1", "kind": "Secret", "name": "boss", "uid": boss.uid(), "controller": true});
    let before = s.cluster.patch(
        "ConfigMap/frozen",
        json!({"metadata": {"ownerReferences": [owner]}}),
    );

    s.add(frozen("2")).try_sync(&[]).exits(1).report().explains(
        "failed",
        "ConfigMap/frozen",
        "Secret/boss",
    );

    assert_eq!(s.cluster.get("ConfigMap/frozen").uid(), before.uid());
}

#[test]
fn an_immutable_field_is_named_and_changes_only_with_the_mark() {
    let s = Scenario::shared();
    let version = |name: &str| {
        [
            selecting(name),
            config_map("frozen", name).with("/immutable", true),
            secret("typed", "1").with("/type", format!("example.test/{name}")),
            role_binding("reader").with("/roleRef/name", name),
            job("once").with(&format!("{CONTAINER}/image"), name),
            stateful_set("db")
                .with("/spec/replicas", 0)
                .with("/spec/serviceName", name),
        ]
    };
    s.add_all(version("a")).sync();
    let before = uids(&s, &version("a"));

    let report = s.add_all(version("b")).try_sync(&[]).exits(1).report();
    let fields = [
        "spec.selector",
        "data",
        "type",
        "roleRef",
        "spec.template",
        "spec.serviceName",
    ];
    for (manifest, field) in version("b").iter().zip(fields) {
        report.explains("failed", &manifest.key(), field).explains(
            "failed",
            &manifest.key(),
            RECREATE,
        );
    }
    assert_eq!(uids(&s, &version("b")), before);

    let report = s
        .add_all(version("b").map(|manifest| manifest.annotated(RECREATE, "true")))
        .sync();
    assert_eq!(report.keys("recreated").len(), before.len(), "{report}");
    assert!(
        uids(&s, &version("b"))
            .iter()
            .all(|uid| !before.contains(uid))
    );
    s.assert_settled();
}

#[test]
fn the_mark_recreates_nothing_that_can_be_updated() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1").annotated(RECREATE, "true"))
        .sync();
    s.add(config_map("settings", "2").annotated(RECREATE, "true"))
        .sync()
        .shows("changed", "ConfigMap/settings");
}

#[test]
fn a_storage_class_needs_no_mark() {
    let s = Scenario::shared();
    let class = storage_class(&s.unique("fast"));
    s.add(class.clone()).sync();
    s.add(class.clone().with("/parameters/tier", "gold"))
        .sync()
        .shows("recreated", &class.key());
    assert_eq!(s.cluster.get(&class.key())["parameters"]["tier"], "gold");
    s.assert_settled();
}

#[test]
fn a_recreated_stateful_set_keeps_its_pods() {
    let s = Scenario::shared();
    let db = stateful_set("db").annotated(RECREATE, "true");
    s.add(db.clone()).sync();
    let pod = s.cluster.wait_for("Pod/db-0");
    s.add(db.clone().with("/spec/podManagementPolicy", "Parallel"))
        .sync()
        .shows("recreated", &db.key());
    let owner = || {
        s.cluster
            .get("Pod/db-0")
            .text("/metadata/ownerReferences/0/uid")
            .to_owned()
    };
    eventually_eq(
        "the new set takes the pod",
        owner,
        s.cluster.get(&db.key()).uid(),
    );
    assert_eq!(s.cluster.get("Pod/db-0").uid(), pod.uid());
    s.assert_settled();
}

#[test]
fn what_holds_data_is_never_recreated() {
    let s = Scenario::shared();
    let volume = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadOnlyMany"], "storageClassName": s.name});
    let volume = object("v1", "PersistentVolume", &s.unique("disk")).with("/spec", volume);
    let version = |mode: &str, scope: &str| {
        let claim = claim("data")
            .with("/spec/volumeMode", mode)
            .with("/spec/storageClassName", "none");
        let volume = volume
            .clone()
            .with("/spec/hostPath/path", format!("/{mode}"));
        [
            claim,
            volume,
            crd(&s.group(), "Thing").with("/spec/scope", scope),
        ]
        .map(|it| it.annotated(RECREATE, "true"))
    };
    let (old, new) = (
        version("Filesystem", "Namespaced"),
        version("Block", "Cluster"),
    );
    s.add_all(old.clone()).sync();
    eventually("the CRD is established", || {
        s.cluster.path(&format!("Thing.{}/a", s.group()))
    });
    let audit = s.audit();
    let report = s.add_all(new).try_sync(&[]).exits(1).report();
    for manifest in &old {
        report.explains("failed", &manifest.key(), "never recreated");
    }
    assert!(audit.writes().iter().all(|write| write.verb != "delete"));
}

#[test]
fn an_invalid_or_unverifiable_replacement_leaves_the_live_object() {
    let s = Scenario::shared();
    let old = [
        selecting("a"),
        service("open").with("/spec/type", "NodePort"),
        config_map("typo", "1").with("/immutable", true),
    ];
    s.add_all(old.clone()).sync();
    let (before, live) = (uids(&s, &old), s.cluster.get("Service/open"));
    // The server stops at the node port, which the live Service holds, and does not get to the typo.
    let moved = old[1]
        .clone()
        .with("/spec/ports", &live["spec"]["ports"])
        .with("/spec/clusterIP", "127.96.0.77")
        .with("/spec/sessionAffinity", "Typo");
    let new = [
        selecting("b").with("/spec/replicas", -1),
        moved,
        config_map("typo", "2").with("/imutable", true),
    ];
    let report = s
        .add_all(new.map(|manifest| manifest.annotated(RECREATE, "true")))
        .try_sync(&[])
        .exits(1)
        .report();
    report
        .explains("failed", "Deployment.apps/web", "spec.replicas")
        .explains("failed", "ConfigMap/typo", "imutable");
    report
        .explains("failed", "Service/open", "is not recreated")
        .explains("failed", "Service/open", "spec.sessionAffinity");
    assert_eq!(uids(&s, &old), before);
}

#[test]
fn a_job_that_its_ttl_removes_runs_once_for_each_version() {
    let s = Scenario::shared();
    for image in ["app:1", "app:2"] {
        s.treat_pods("once", Pods::Ignore);
        s.add(fleeting_job(image)).sync().shows("created", JOB);
        eventually("it has a pod", || {
            s.cluster.get(JOB)["status"]["active"] == 1
        });
        s.treat_pods("once", Pods::Run);
        s.cluster.wait_until_gone(JOB);
        s.sync().explains("finished", JOB, "unknown");
        s.assert_settled();
        s.run(&["--diff"]).exits(0);
    }
}

#[test]
fn the_outcome_of_a_removed_job_outlives_the_process_that_saw_it() {
    for (fate, code, outcome) in [
        (Pods::Run, 0, "it succeeded"),
        (Pods::failed(), 1, "it failed"),
    ] {
        let s = Scenario::shared();
        s.treat_pods("once", fate);
        s.add(fleeting_job("app:1").annotated("syncpod.dev/wait", "true"))
            .try_sync(&["--wait"])
            .exits(code);
        s.cluster.wait_until_gone(JOB);
        let audit = s.audit();
        let pod = s.daemon(&[]);
        eventually("a pass has ended", || !pod.status().0["lastPass"].is_null());
        pod.status().explains("finished", JOB, outcome);
        assert_eq!(pod.problems().len(), code as usize);
        audit.assert_no_writes();
        pod.stop();

        s.treat_pods("once", Pods::Run);
        let ran_again = s
            .sync_with(&["--wait"])
            .find(JOB)
            .is_some_and(|_| audit.written().contains(&"jobs/once".into()));
        assert_eq!(
            ran_again,
            code == 1,
            "only a failed Job runs again with a one-off run"
        );
    }
}
