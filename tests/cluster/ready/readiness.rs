//! `/ready` for workloads, as the real controllers see them.

use crate::harness::*;

#[test]
fn ready_lists_each_workload_until_its_pods_run() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::Ignore);
    s.add_all([
        stateful_set("db").with("/spec/replicas", 2),
        deployment("web").with("/spec/replicas", 3),
    ]);
    let daemon = s
        .add_all([deployment("api"), daemon_set("agent")])
        .daemon(&[]);
    let ns = &s.namespace;
    let lines = [
        format!("DaemonSet.apps {ns}/agent is not ready: 1,0/1"),
        format!("Deployment.apps {ns}/api is not ready: 1,0/1"),
        format!("Deployment.apps {ns}/web is not ready: 3,0/3"),
        format!("StatefulSet.apps {ns}/db is not ready: 1,0/2"),
    ];

    eventually_eq("/ready lists the workloads", || daemon.problems(), &lines);
    assert_eq!(daemon.get("/healthz/ready"), daemon.get("/ready"));
    assert_eq!(daemon.get("/healthz").0, 200);

    s.treat_pods("a", Pods::Run);
    eventually_eq("/ready lists the rest", || daemon.problems(), &lines[2..]);
    s.treat_pods("", Pods::Run);
    daemon.wait_until_idle();

    s.treat_pods(
        "api",
        Pods::waiting("CrashLoopBackOff", "it keeps crashing"),
    );
    eventually_eq(
        "/ready notices the crash",
        || daemon.problems(),
        &lines[1..2],
    );
    s.assert_settled_after(daemon);
}

#[test]
fn a_deployment_is_not_ready_while_only_its_old_pods_run() {
    let s = Scenario::shared();
    s.add(deployment("web")).daemon(&[]).wait_until_ready();
    s.treat_pods("web", Pods::Ignore);

    let daemon = s
        .add(deployment("web").with(&format!("{CONTAINER}/image"), "example.test/app:2"))
        .daemon(&[]);

    daemon.wait_for_problem("/web is not ready: 1,1/1");
    s.treat_pods("web", Pods::Run);
    daemon.wait_until_ready();
}

#[test]
fn a_stateful_set_is_ready_with_the_old_pods_that_its_strategy_keeps() {
    let s = Scenario::shared();
    let sets = |image: &str| {
        [
            ("partitioned", json!({"rollingUpdate": {"partition": 1}})),
            ("manual", json!({"type": "OnDelete"})),
        ]
        .map(|(name, strategy)| {
            let set = stateful_set(name)
                .with("/spec/replicas", 2)
                .with("/spec/updateStrategy", strategy);
            set.with(&format!("{CONTAINER}/image"), image)
        })
    };
    s.add_all(sets("example.test/app:1"))
        .daemon(&[])
        .wait_until_ready();

    s.add_all(sets("example.test/app:2"))
        .daemon(&[])
        .wait_until_ready();

    let image = |pod| {
        s.cluster
            .get(pod)
            .text("/spec/containers/0/image")
            .to_owned()
    };
    let images = ["Pod/manual-1", "Pod/partitioned-0", "Pod/partitioned-1"].map(image);
    assert_eq!(
        images,
        [
            "example.test/app:1",
            "example.test/app:1",
            "example.test/app:2"
        ]
    );
}

#[test]
fn a_status_from_an_earlier_generation_is_not_ready() {
    let s = Scenario::on(&ControlPlane::bare());
    let key = "Deployment.apps/web";
    let report_available = |generation: u32| {
        let counts = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        s.cluster
            .patch_status(key, counts.with("/observedGeneration", generation));
    };
    s.add(deployment("web")).sync();
    report_available(1);

    let daemon = s
        .add(deployment("web").with("/spec/minReadySeconds", 1))
        .daemon(&[]);

    daemon.wait_for_problem("/web is not ready: 1,1/1");
    report_available(2);
    daemon.wait_until_ready();
}

#[test]
fn a_workload_can_be_left_out_of_readiness() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::Ignore);
    s.add(deployment("marked").annotated("syncpod.dev/wait", "false"));
    s.add(
        deployment("aliased").labelled("azure.openshift.io/sync-pod-wait-for-readiness", "False"),
    );
    s.add(deployment("unapplied").annotated("syncpod.dev/apply", "false"));

    s.add(claim("of-another-kind"))
        .daemon(&[])
        .wait_until_ready();

    assert!(s.cluster.get("Deployment.apps/marked")["status"]["availableReplicas"].is_null());
}

#[test]
fn ready_lists_an_object_that_failed_to_apply_on_one_line() {
    let s = Scenario::shared();
    let daemon = s
        .add(config_map("invalid", "1").labelled("tier", "two\nlines"))
        .add(service("fine"))
        .daemon(&[]);

    let line = daemon.wait_for_problem(&format!("{}/invalid", s.namespace));

    assert!(line.starts_with("ConfigMap"), "{line}");
    assert_eq!(daemon.problems(), [line]);
}

/// The controller removes no pod while an earlier one is down, so two of three are ready.
#[test]
fn a_stateful_set_that_is_scaled_down_is_not_ready_while_a_wanted_pod_is_down() {
    let s = Scenario::shared();
    let db = |replicas: u32| stateful_set("db").with("/spec/replicas", replicas);
    s.add(db(3)).sync_with(&["--wait"]);
    s.treat_pods("db-0", Pods::waiting("CrashLoopBackOff", "back-off"));
    let ready = || s.cluster.get("StatefulSet.apps/db")["status"]["readyReplicas"].take();
    eventually_eq("the controller has seen it", ready, 2);

    s.add(db(2)).sync();
    eventually("the controller has seen the new size", || {
        let db = s.cluster.get("StatefulSet.apps/db");
        db["status"]["observedGeneration"] == db["metadata"]["generation"]
    });

    let waited = s.try_sync(&["--wait", "--timeout=3s"]);
    waited.exits(1).says("db is not ready");
    s.treat_pods("db-0", Pods::Run);
    s.sync_with(&["--wait"]);
}
