//! Deletes that would take data along, or pull config from under a pod.

use crate::harness::*;

const ALLOW_DATA: &[&str] = &["--allow-prune", "data"];

/// Syncs these objects beside one that stays, and takes them out of the bundle again.
fn orphan(s: &Scenario, manifests: &[Value]) {
    s.add(config_map("stays", "1"))
        .add_all(manifests.to_vec())
        .sync();
    for manifest in manifests {
        s.remove(&manifest.key());
    }
}

fn owned_by(child: Value, owner: &Value) -> Value {
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": owner.uid()});
    child.with("/metadata/ownerReferences", [reference])
}

/// Each key is held for its reason, and goes with the flag.
#[track_caller]
fn assert_held_for_data(s: &Scenario, holds: &[(&str, &str)]) {
    let report = s.sync();
    for (key, reason) in holds {
        report
            .explains("held", key, reason)
            .explains("held", key, "--allow-prune data");
        assert!(s.cluster.get(key)["metadata"]["deletionTimestamp"].is_null());
    }
    s.assert_settled();
    let report = s.sync_with(ALLOW_DATA);
    for (key, _) in holds {
        report.shows("deleted", key);
    }
}

#[test]
fn volumes_and_whatever_would_take_one_along_are_held() {
    let s = Scenario::shared();
    let volume = object("v1", "PersistentVolume", &s.unique("disk")).with(
        "/spec",
        json!({
            "capacity": {"storage": "1Mi"}, "accessModes": ["ReadOnlyMany"], "hostPath": {"path": "/none"},
        }),
    );
    let database = stateful_set("db").with(
        "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted",
        "Delete",
    );
    let tenant = role(&s.unique("tenant")).with("/kind", "ClusterRole");
    orphan(
        &s,
        &[
            claim("data"),
            volume.clone(),
            database,
            secret("root", "1"),
            tenant.clone(),
        ],
    );
    let middle = s.cluster.create(owned_by(
        config_map("middle", "1"),
        &s.cluster.get("Secret/root"),
    ));
    s.cluster.create(owned_by(claim("leaf"), &middle));
    let home = s.cluster.create(owned_by(
        namespace(&s.unique("tenant")),
        &s.cluster.get(&tenant.key()),
    ));
    s.cluster.create(claim("files").in_namespace(home.name()));

    assert_held_for_data(
        &s,
        &[
            ("PersistentVolumeClaim/data", "volume"),
            (&volume.key(), "volume"),
            ("StatefulSet.apps/db", "whenDeleted"),
            ("Secret/root", "/leaf"),
            (&tenant.key(), &home.key()),
        ],
    );
}

#[test]
fn a_namespace_or_crd_with_objects_that_are_not_ours_or_that_stay_is_held() {
    let s = Scenario::shared();
    let (shared, needed, widgets) = (
        namespace(&s.unique("shared")),
        namespace(&s.unique("needed")),
        crd(&s.group(), "Widget"),
    );
    s.add(secret("wanted", "1").in_namespace(needed.name()));
    orphan(&s, &[shared.clone(), needed.clone(), widgets.clone()]);
    s.cluster
        .create(secret("theirs", "1").in_namespace(shared.name()));
    eventually("widgets are served", || {
        s.cluster
            .try_create(&object(&format!("{}/v1", s.group()), "Widget", "theirs"))
    });

    assert_held_for_data(
        &s,
        &[
            (&shared.key(), "/theirs"),
            (&needed.key(), "/wanted"),
            (&widgets.key(), "/theirs"),
        ],
    );
}

#[test]
fn a_namespace_goes_with_our_objects_their_children_and_what_kubernetes_put_there() {
    let s = Scenario::shared();
    let home = namespace(&s.unique("app"));
    let contents = [
        deployment_using("web", "settings"),
        service("web"),
        config_map("settings", "1"),
    ];
    orphan(
        &s,
        &[
            &[home.clone()][..],
            &contents.map(|manifest| manifest.in_namespace(home.name())),
        ]
        .concat(),
    );
    let inside = s.cluster.in_namespace(home.name());
    inside.wait_for("ConfigMap/kube-root-ca.crt");
    inside.wait_for("Endpoints/web");
    eventually("there is a pod", || !inside.list("Pod").is_empty());

    assert_eq!(
        s.sync().shows("deleted", &home.key()).keys("deleted").len(),
        4
    );
}

#[test]
fn an_adopted_object_is_held_only_while_it_has_another_managers_content() {
    let s = Scenario::shared();
    s.cluster
        .create(config_map("mixed", "1").with("/data/theirs", "1"));
    s.cluster
        .create(config_map("same", "1").labelled("team", "theirs"));
    orphan(&s, &[config_map("mixed", "2"), config_map("same", "2")]);

    s.sync().shows("deleted", "ConfigMap/same");
    assert_held_for_data(&s, &[("ConfigMap/mixed", "someone-else")]);
}

#[test]
fn an_adopted_webhook_configuration_with_an_injected_ca_goes_with_its_service() {
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    let backend = json!({"service": {"namespace": s.namespace, "name": "hook"}});
    let with_ca = mock.webhook("Validating", &s.namespace, "podtemplates");
    let ca = &with_ca["webhooks"][0]["clientConfig"]["caBundle"];
    let hook = with_ca.clone().with("/webhooks/0/clientConfig", backend);
    let injected = hook.clone().with("/webhooks/0/clientConfig/caBundle", ca);
    s.cluster.apply_as("cainjector", injected);
    orphan(&s, &[hook.clone(), service("hook")]);

    s.sync()
        .shows("deleted", &hook.key())
        .shows("deleted", "Service/hook");
    s.assert_settled();
}

#[test]
fn an_object_taken_from_another_tool_is_held_for_a_third_partys_content() {
    let s = Scenario::shared();
    s.cluster.apply_as(
        "helm",
        config_map("taken", "1").annotated("meta.helm.sh/release-name", "chart"),
    );
    s.cluster
        .patch("ConfigMap/taken", json!({"data": {"theirs": "1"}}));
    s.add_all([config_map("taken", "1"), config_map("other", "1")])
        .sync_with(&["--take-ownership", "helm"]);

    s.remove("ConfigMap/taken");

    assert_held_for_data(&s, &[("ConfigMap/taken", "someone-else")]);
}

#[test]
fn the_owner_of_a_crd_is_held() {
    let s = Scenario::shared();
    let class = storage_class(&s.unique("owner"));
    orphan(&s, std::slice::from_ref(&class));
    s.cluster.install_crd(owned_by(
        crd(&s.group(), "Widget"),
        &s.cluster.get(&class.key()),
    ));

    assert_held_for_data(&s, &[(&class.key(), "it owns CustomResourceDefinition")]);
}

#[test]
fn config_is_held_until_the_last_pod_that_uses_it_is_gone() {
    let s = Scenario::shared();
    let used = [
        config_map("old", "1"),
        secret("old", "1"),
        service_account("old"),
    ];
    let web = deployment_using("web", "old").with("/spec/template/spec/serviceAccountName", "old");
    s.add(web.with(
        "/spec/template/spec/volumes",
        json!([{"name": "old", "secret": {"secretName": "old"}}]),
    ));
    orphan(&s, &used);
    eventually_eq(
        "the pod runs",
        || s.cluster.get("Deployment.apps/web")["status"]["availableReplicas"].clone(),
        1,
    );
    s.treat_pods("web", Pods::Ignore);

    let report = s.add(deployment("web")).sync_with(ALLOW_DATA);
    for manifest in &used {
        report.explains("held", &manifest.key(), "/web-").explains(
            "held",
            &manifest.key(),
            "the end of that pod",
        );
    }

    let _pod = s.daemon(&[]);
    s.treat_pods("web", Pods::Run);
    used.iter()
        .for_each(|manifest| s.cluster.wait_until_gone(&manifest.key()));
}

#[test]
fn a_guard_that_gets_no_answer_holds_whatever_the_flags() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    orphan(&s, &[secret("old", "1")]);

    proxy.rule(|request| {
        if request.path().ends_with("/pods") {
            Fault::Status(500)
        } else {
            Fault::Pass
        }
    });
    s.sync_with(ALLOW_DATA)
        .explains("held", "Secret/old", "could not check");

    proxy.pass_all();
    s.sync().shows("deleted", "Secret/old");
}

#[test]
fn rights_in_one_namespace_sync_and_prune_and_a_guard_that_may_not_read_holds() {
    let mut s = Scenario::shared();
    s.identity = s.plane.service_account(&s.namespace, "limited");
    let grant = |resources, verbs| {
        s.plane.grant(
            &s.identity,
            Some(&s.namespace),
            &[rule("", resources, verbs)],
        )
    };
    grant(
        "configmaps secrets services",
        "get list watch create patch delete",
    );
    orphan(&s, &[secret("forced", "1")]);
    assert_held_for_data(&s, &[("Secret/forced", "forbidden")]);

    grant("persistentvolumeclaims pods", "list");
    orphan(&s, &[secret("old", "1"), service("old")]);
    assert_eq!(s.sync().keys("deleted"), ["Secret/old", "Service/old"]);
    s.assert_settled();

    let pod = s.daemon(&[]);
    pod.wait_until_idle();
    s.cluster.delete("ConfigMap/stays");
    s.cluster.wait_for("ConfigMap/stays");
    pod.stop();
    s.run(&["--uninstall"]).exits(0);
    assert!(!s.cluster.exists("ConfigMap/stays") && !s.cluster.exists(&s.record()));
}
