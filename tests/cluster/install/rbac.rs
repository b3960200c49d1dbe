//! A ServiceAccount with exactly the roles of `--print-rbac`.

use crate::harness::*;

const RBAC: &str = "rbac.authorization.k8s.io";

/// Gives `sync` the printed roles for the present bundle, in place of earlier ones.
pub fn run_with_printed_roles(s: &mut Scenario) {
    let printed = s.run(&["--print-rbac"]).exits(0).stdout;
    s.identity = s.plane.service_account(&s.namespace, "sync");
    run_with_input(
        s.plane
            .admin
            .tool("kubectl")
            .args(["apply", "--server-side", "-f", "-"]),
        printed,
    )
    .exits(0);
    // The server learns of roles and of bindings in order, so it knows the printed ones once it knows a later one.
    for namespace in [None, Some(&*s.namespace)] {
        s.plane
            .grant(
                &s.identity,
                namespace,
                &[rule("example.test", "nothings", "get")],
            )
            .revoke();
    }
}

/// Every phase of plain Kubernetes, with roles that give out rights which `sync` does not have.
fn platform(s: &Scenario) -> Vec<Value> {
    let (team, reader) = (s.unique("team"), s.unique("reader"));
    let cluster_binding = |name: &str, role: &str| {
        object(&format!("{RBAC}/v1"), "ClusterRoleBinding", name)
            .with(
                "/roleRef",
                json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": role}),
            )
            .with(
                "/subjects",
                json!([{"kind": "ServiceAccount", "name": "web", "namespace": team}]),
            )
    };
    let namespaced = [
        service_account("web"),
        secret("token", "1"),
        config_map("settings", "1"),
        role("web").with("/rules", [rule("", "pods/exec", "create")]),
        role_binding("web"),
        role_binding("viewer")
            .with("/roleRef/kind", "ClusterRole")
            .with("/roleRef/name", "view"),
        service("web"),
        deployment_using("web", "settings").with("/spec/replicas", 2),
        object(&format!("{}/v1", s.group()), "Widget", "one").with("/spec/size", 1),
    ];
    let global = [
        crd(&s.group(), "Widget"),
        namespace(&team),
        storage_class(&team),
        object(&format!("{RBAC}/v1"), "ClusterRole", &reader)
            .with("/rules", [rule("", "nodes", "list")]),
        cluster_binding(&reader, &reader),
    ];
    global
        .into_iter()
        .chain(namespaced.map(|object| object.in_namespace(&team)))
        .collect()
}

#[test]
fn the_printed_roles_can_sync_watch_and_prune_a_bundle() {
    let mut s = Scenario::shared();
    let (objects, team) = (platform(&s), s.cluster.in_namespace(&s.unique("team")));
    s.add(config_map("stays", "1")).add_all(objects.clone());
    run_with_printed_roles(&mut s);

    let report = s.sync_with(&["--wait", "--timeout", "1m"]);
    assert_eq!(report.0["notes"], json!([]));
    s.run(&["--diff"]).exits(0);
    s.assert_settled();

    let daemon = s.daemon(&["--leader-elect", "--interval", "1h"]);
    daemon.wait_until_ready();
    for key in [
        format!("RoleBinding.{RBAC}/viewer"),
        format!("Role.{RBAC}/web"),
        format!("Widget.{}/one", s.group()),
    ] {
        team.delete(&key);
        team.wait_for(&key);
    }
    team.patch("Deployment.apps/web", json!({"spec": {"replicas": 3}}));
    eventually_eq(
        "the edit is undone",
        || team.get("Deployment.apps/web")["spec"]["replicas"].take(),
        2,
    );
    eventually("an Event tells of it", || {
        s.cluster
            .list("Event")
            .iter()
            .any(|event| event["reason"] == "Repaired")
    });
    let stopped = daemon.stop();
    assert!(!stopped.mentions("WARN"), "{stopped}");

    objects
        .iter()
        .for_each(|object| _ = s.remove(&object.key()));
    eventually(
        "everything is deleted, and no guard was unable to look",
        || {
            let report = s.sync_with(&["--allow-prune", "many"]);
            objects
                .iter()
                .all(|object| !s.cluster.exists(&object.key()))
                .then_some(())
                .ok_or(report.to_string())
        },
    );
    s.run(&["--uninstall"]).exits(0);
    assert!(!s.cluster.exists("ConfigMap/stays") && !s.cluster.exists(&s.record()));
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn the_printed_roles_are_enough_for_real_bundles() {
    let plane = ControlPlane::bare();
    for bundle in ["kube-prometheus/manifests", "ingress-nginx/deploy.yaml"] {
        let mut s = Scenario::on(&plane);
        s.bundle = corpus().join(bundle);
        run_with_printed_roles(&mut s);

        assert_eq!(s.sync().0["notes"], json!([]));
        s.assert_settled();
    }
}

#[test]
fn the_printed_roles_reach_no_further_than_the_bundle() {
    let mut s = Scenario::shared();
    s.add_all([
        config_map("settings", "1"),
        deployment("web"),
        role("web"),
        role_binding("web"),
    ]);
    run_with_printed_roles(&mut s);
    s.sync_with(&["--wait"]);

    let may = |question: &str| {
        let mut kubectl = s.identity.tool("kubectl");
        run(kubectl
            .args(["auth", "can-i", "-n", &s.namespace])
            .args(question.split(' ')))
        .status
        .success()
    };
    assert!(may("patch deployments") && may("escalate roles/web"));
    for question in [
        "list secrets",
        "list configmaps -n default",
        "create pods",
        "escalate roles/other",
        "list nodes",
    ] {
        assert!(!may(question), "it may {question}");
    }
    s.assert_settled();
}

#[test]
fn a_kind_that_left_the_bundle_is_remembered_until_it_may_be_pruned() {
    let mut s = Scenario::shared();
    s.add_all([config_map("stays", "1"), service("goes")])
        .sync();
    s.remove("Service/goes");
    run_with_printed_roles(&mut s);

    s.run(&["--run-once"])
        .exits(0)
        .says("Service cannot be listed")
        .says("not pruned");
    assert!(s.cluster.exists("Service/goes"));

    s.plane.grant(
        &s.identity,
        Some(&s.namespace),
        &[rule("", "services", "get list watch delete")],
    );
    s.sync().shows("deleted", "Service/goes");
    assert_eq!(
        s.cluster
            .get(&s.record())
            .annotation("applyset.kubernetes.io/contains-group-kinds"),
        "ConfigMap"
    );
    s.assert_settled();
}
