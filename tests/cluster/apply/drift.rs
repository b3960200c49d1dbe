//! What people change while no process runs is seen and repaired by the next pass, and only once.

use crate::harness::*;

/// Applies the manifest, then shows for each merge patch that one pass undoes it.
#[track_caller]
fn assert_repairs(s: &Scenario, manifest: Value, part: &str, patches: &[Value]) {
    let key = manifest.key();
    s.add(manifest).sync();
    let applied = s.cluster.get(&key);
    for patch in patches {
        assert_ne!(
            s.cluster.patch(&key, patch.clone()).pointer(part),
            applied.pointer(part),
            "{patch} is no change"
        );
        let report = s.sync();
        let repaired = s.cluster.get(&key);
        assert_eq!(
            repaired.pointer(part),
            applied.pointer(part),
            "after {patch}\n{report}"
        );
        assert_eq!(repaired.uid(), applied.uid());
        report.shows("changed", &key);
    }
    s.assert_settled();
}

fn container(fields: Value) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [fields.with("/name", "app")]}}}})
}

#[test]
fn edited_and_removed_keys_come_back() {
    let s = Scenario::shared();
    let edits = [
        json!({"data": {"key": "b3RoZXI="}}),
        json!({"data": {"key": null}}),
        json!({"data": null}),
    ];
    assert_repairs(&s, config_map("settings", "1"), "/data", &edits);
    assert_repairs(&s, secret("login", "1"), "/data", &edits);
    let labels = [
        json!({"metadata": {"labels": {"tier": "b"}}}),
        json!({"metadata": {"labels": {"tier": null}}}),
    ];
    assert_repairs(
        &s,
        service_account("robot").labelled("tier", "a"),
        "/metadata/labels",
        &labels,
    );
}

#[test]
fn a_repair_names_the_field_and_who_changed_it() {
    let s = Scenario::shared();
    s.add(deployment("web").with("/spec/replicas", 0)).sync();
    s.kubectl(&["set", "image", "deployment/web", "app=example.test/app:2"])
        .exits(0);
    s.sync().explains(
        "changed",
        "Deployment.apps/web",
        "containers[0].image changed by kubectl-set",
    );
    s.kubectl(&["scale", "deployment/web", "--replicas=1"])
        .exits(0);
    s.sync().explains(
        "changed",
        "Deployment.apps/web",
        "spec.replicas changed by kubectl",
    );
    assert_eq!(s.cluster.get("Deployment.apps/web")["spec"]["replicas"], 0);
    s.assert_settled();
}

#[test]
fn a_secret_changed_through_string_data_is_repaired() {
    let s = Scenario::shared();
    s.add(secret("login", "right")).sync();
    let applied = s.cluster.get("Secret/login");
    s.cluster.apply(secret("login", "wrong"));
    s.sync().shows("changed", "Secret/login");
    assert_eq!(s.cluster.get("Secret/login")["data"], applied["data"]);
    s.assert_settled();
}

#[test]
fn a_deleted_or_replaced_object_is_restored() {
    let s = Scenario::shared();
    s.add_all(["deleted", "replaced", "wiped"].map(|name| config_map(name, "1")))
        .sync();
    s.cluster.delete("ConfigMap/deleted");
    s.cluster
        .request(
            "PUT",
            &s.cluster.path("ConfigMap/replaced").unwrap(),
            &config_map("replaced", "2"),
        )
        .unwrap();
    s.cluster.patch(
        "ConfigMap/wiped",
        json!({"metadata": {"managedFields": [{}]}, "data": {"key": "2"}}),
    );
    s.sync();
    for key in ["ConfigMap/deleted", "ConfigMap/replaced", "ConfigMap/wiped"] {
        assert_eq!(s.cluster.get(key)["data"]["key"], "1", "{key}");
    }
    s.assert_settled();
}

#[test]
fn changes_to_lists_are_undone() {
    let s = Scenario::shared();
    let (a, b) = (
        json!({"name": "A", "value": "1"}),
        json!({"name": "B", "value": "$(A)"}),
    );
    let app =
        json!({"name": "app", "image": "example.test/app:1", "args": ["x", "y"], "env": [a, b]});
    let edits = [
        app.clone().with("/args", ["y", "x"]),
        app.clone().with("/args", ["x", "y", "z"]),
        app.clone().without("/args"),
        app.clone().with("/env", [&a]),
        app.clone().with("/env/0/value", "2"),
        app.clone().without("/env"),
        app.clone().with("/env", [&b, &a]),
    ];
    let web = deployment("web")
        .with("/spec/replicas", 0)
        .with(CONTAINER, app);
    assert_repairs(&s, web, "/spec", &edits.map(container));
    let rules = [
        json!({"rules": []}),
        json!({"rules": [rule("", "configmaps", "get"), rule("", "pods", "get")]}),
    ];
    assert_repairs(&s, role("reader"), "/rules", &rules);
}

#[test]
fn what_was_put_in_the_place_of_our_field_gives_way() {
    let s = Scenario::shared();
    let ports = |port: Value| json!({"spec": {"ports": [port]}});
    assert_repairs(&s, service("plain"), "/spec", &[ports(json!({"port": 81}))]);
    s.add(service("plain").with("/spec/ports/0/port", 82))
        .sync()
        .shows("changed", "Service/plain");
    let named = service("named").with("/spec/ports/0/name", "http");
    assert_repairs(
        &s,
        named,
        "/spec",
        &[ports(json!({"name": "http", "port": 81}))],
    );

    let app = json!({
        "name": "app", "image": "example.test/app:1",
        "env": [{"name": "A", "value": "1"}], "livenessProbe": {"tcpSocket": {"port": 80}},
    });
    let from_field =
        json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    let edits = [
        container(app.clone().with("/env", from_field)),
        container(
            app.clone()
                .with("/livenessProbe", json!({"exec": {"command": ["true"]}})),
        ),
        json!({}).with(
            "/spec/template/spec/volumes",
            json!([{"name": "work", "hostPath": {"path": "/work"}}]),
        ),
    ];
    let web = deployment("web")
        .with("/spec/replicas", 0)
        .with(CONTAINER, app);
    let web = web.with(
        "/spec/template/spec/volumes",
        json!([{"name": "work", "emptyDir": {}}]),
    );
    assert_repairs(&s, web, "/spec", &edits);
}

#[test]
fn an_invalid_manifest_displaces_nothing() {
    let s = Scenario::shared();
    let ours = json!({"name": "http", "port": 80});
    s.add(service("web").with("/spec/ports", [&ours])).sync();
    let ports = json!({"spec": {"ports": [ours, {"name": "theirs", "port": 81}]}});
    let before = s.cluster.patch("Service/web", ports);
    s.add(service("web").with(
        "/spec/ports",
        json!([ours, {"name": "bad", "port": 70_000}]),
    ))
    .try_sync(&[])
    .exits(1);
    assert_eq!(s.cluster.get("Service/web"), before);
}

#[test]
fn an_empty_value_that_someone_filled_is_emptied() {
    let s = Scenario::shared();
    let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": []});
    let edits = [
        json!({"spec": {"ingress": [{}]}}),
        json!({"spec": {"podSelector": {"matchLabels": {"a": "b"}}}}),
    ];
    assert_repairs(
        &s,
        object("networking.k8s.io/v1", "NetworkPolicy", "deny").with("/spec", spec),
        "/spec",
        &edits,
    );
}

#[test]
fn changes_to_a_free_form_resource_are_undone() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Thing"));
    let spec = json!({"size": 1, "limits": {"cpu": 1}, "steps": [{"name": "a"}, {"name": "b"}], "none": [], "on": {}});
    let edits = [
        json!({"size": 2}),
        json!({"size": null}),
        json!({"size": {"min": 1}}),
        json!({"size": {}}),
        json!({"size": [1]}),
        json!({"limits": {"cpu": null}}),
        json!({"limits": null}),
        json!({"limits": "none"}),
        json!({"limits": []}),
        json!({"steps": [{"name": "b"}, {"name": "a"}]}),
        json!({"steps": []}),
        json!({"none": ["some"]}),
        json!({"none": null}),
        json!({"on": null}),
        json!({"on": false}),
        json!({"size": null, "limits": null, "steps": null, "none": null, "on": null}),
        Value::Null,
    ];
    let thing = object(&format!("{}/v1", s.group()), "Thing", "one").with("/spec", spec);
    assert_repairs(&s, thing, "/spec", &edits.map(|spec| json!({"spec": spec})));
}

#[test]
fn a_key_swapped_for_another_comes_back_beside_it() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Thing"));
    let thing = object(&format!("{}/v1", s.group()), "Thing", "one").with("/spec/limits/cpu", 1);
    s.add(thing.clone()).sync();
    s.cluster.patch(
        &thing.key(),
        json!({"spec": {"limits": {"cpu": null, "memory": 2}}}),
    );
    s.sync().shows("changed", &thing.key());
    assert_eq!(
        s.cluster.get(&thing.key())["spec"]["limits"],
        json!({"cpu": 1, "memory": 2})
    );
    s.assert_settled();
}
