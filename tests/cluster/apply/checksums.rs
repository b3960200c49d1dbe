//! Workloads restart when their configuration changes, and at no other time.

use crate::harness::*;

fn mounting(workload: Value, volume: Value) -> Value {
    workload.with(
        "/spec/template/spec/volumes",
        [volume.with("/name", "config")],
    )
}

#[test]
fn a_changed_config_map_rolls_exactly_its_users() {
    let s = Scenario::shared();
    s.add_all([
        config_map("shared", "1"),
        config_map("other", "1"),
        secret("shared", "1"),
        deployment_using("user", "shared"),
        mounting(daemon_set("user"), json!({"configMap": {"name": "shared"}})),
        mounting(
            stateful_set("user"),
            json!({"projected": {"sources": [{"configMap": {"name": "shared"}}]}}),
        ),
        deployment_using("of-other", "other"),
        mounting(
            deployment("of-secret"),
            json!({"secret": {"secretName": "shared"}}),
        ),
    ]);
    s.sync();
    let pods = || s.cluster.list("Pod");
    let before = eventually("every workload has its pod", || {
        Some(pods()).filter(|pods| pods.len() == 5)
    });
    let audit = s.audit();

    s.add(config_map("shared", "2")).sync();

    let record = format!("configmaps/sync-{}", s.name);
    assert_eq!(
        audit.written(),
        [
            "configmaps/shared",
            &record,
            "daemonsets/user",
            "deployments/user",
            &format!("secrets/sync-{}.history.1", s.name),
            "statefulsets/user"
        ]
    );
    let survivors = || {
        let old = pods()
            .into_iter()
            .filter(|pod| before.iter().any(|old| old.uid() == pod.uid()));
        old.map(|pod| pod.label("app").to_owned())
            .collect::<Vec<_>>()
    };
    eventually_eq(
        "only the users' pods are replaced",
        survivors,
        ["of-other", "of-secret"],
    );
    s.assert_settled();
}

#[test]
fn a_changed_secret_changes_its_checksum_on_the_pod_template() {
    let s = Scenario::shared();
    s.add(mounting(
        deployment("web"),
        json!({"secret": {"secretName": "password"}}),
    ));
    let checksum_for = |password| {
        s.add(secret("password", password)).sync();
        s.cluster.get("Deployment.apps/web")["spec"]["template"]
            .annotation("checksum/secret-password")
            .to_owned()
    };

    let first = checksum_for("one");

    assert_ne!(checksum_for("two"), first);
    assert_eq!(checksum_for("one"), first);
    s.assert_settled();
}

#[test]
fn a_workload_and_its_config_meet_through_the_default_namespace() {
    let s = Scenario::shared();
    s.add_all([
        config_map("settings", "1"),
        deployment_using("web", "settings").in_namespace(&s.namespace),
    ])
    .sync();

    s.add(config_map("settings", "2"))
        .sync()
        .shows("changed", "Deployment.apps/web");

    s.assert_settled();
}
