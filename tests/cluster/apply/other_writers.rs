//! Living with the server's defaults, webhooks, controllers and people.

use crate::harness::*;

const WEB: &str = "Deployment.apps/web";
const IGNORE: &str = "syncpod.dev/ignore";

fn web(image: &str) -> Value {
    deployment("web")
        .with("/spec/replicas", 0)
        .with(&format!("{CONTAINER}/image"), image)
}

/// Without metrics its controller keeps the count between the bounds, and does nothing else.
fn autoscaler() -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    object("autoscaling/v2", "HorizontalPodAutoscaler", "web")
        .with("/spec", json!({"scaleTargetRef": target, "maxReplicas": 9}))
}

fn autoscale(s: &Scenario, replicas: u32) {
    let path = s.cluster.path(WEB).unwrap() + "/scale?fieldManager=autoscaler";
    let scale = object("autoscaling/v1", "Scale", "web").with("/spec/replicas", replicas);
    s.cluster.request("PUT", &path, &scale).unwrap();
}

fn replicas(s: &Scenario) -> Value {
    s.cluster.get(WEB)["spec"]["replicas"].take()
}

fn apply_client_side(s: &Scenario, manifest: &Value) {
    let mut kubectl = s.plane.admin.tool("kubectl");
    run_with_input(
        kubectl.args(["apply", "-n", &s.namespace, "-f", "-"]),
        manifest.to_string(),
    )
    .exits(0);
}

#[test]
fn a_key_that_leaves_string_data_leaves_the_secret() {
    let s = Scenario::shared();
    s.add(secret("login", "1").with("/stringData/old", "2"))
        .sync();
    s.add(secret("login", "1")).sync();
    assert_eq!(
        s.cluster.get("Secret/login")["data"],
        json!({"key": "MQ=="})
    );
    s.assert_settled();
}

#[test]
fn respelled_defaulted_and_dropped_values_cause_no_write() {
    let s = Scenario::shared();
    let app = json!({
        "name": "app", "image": "example.test/app:1", "args": [], "volumeMounts": [], "securityContext": {},
        "workingDir": "", "stdin": false, "command": null, "env": [{"name": "EMPTY", "value": ""}],
        "resources": {"limits": {"cpu": 0.5, "memory": "3072Mi"}, "requests": {}},
        "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}],
    });
    let template = claim("data").without("/apiVersion").without("/kind");
    s.add(
        web("")
            .with(CONTAINER, app)
            .with("/spec/strategy", json!({}))
            .with("/spec/template/spec/volumes", json!([])),
    )
    .add(
        stateful_set("db")
            .with("/spec/replicas", 0)
            .with("/spec/volumeClaimTemplates", [template]),
    )
    .add(
        service("web")
            .with("/spec/clusterIP", "")
            .with("/spec/ports/0/nodePort", 0),
    )
    .add(
        object("v1", "ConfigMap", "empty")
            .with("/data", json!({}))
            .with("/metadata/labels", json!({})),
    )
    .add(
        service_account("web")
            .with("/secrets", json!([]))
            .with("/metadata/finalizers", json!([])),
    )
    .add_all([
        role("web").with("/rules", json!([])),
        role_binding("web"),
        job("once"),
        pod("lone"),
    ])
    .sync();
    eventually("its controller has written too", || {
        s.cluster.get(WEB)["status"]["observedGeneration"] == 1
    });
    assert_eq!(
        s.cluster
            .get(WEB)
            .text(&format!("{CONTAINER}/resources/limits/memory")),
        "3Gi"
    );
    s.assert_settled();
    s.run(&["--diff"]).exits(0);
}

#[test]
fn what_a_webhook_changes_causes_no_write() {
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    mock.admit(|object| {
        let app = json!({"name": "app", "image": "mirror.test/app:1"});
        let containers = json!([{"name": "proxy", "image": "mirror.test/proxy:1"}, app]);
        let is_there = object.pointer(CONTAINER).is_some();
        Ok(json!(is_there.then(|| [
            json!({"op": "add", "path": "/spec/template/spec/containers", "value": containers})
        ])))
    });
    s.cluster
        .create(mock.webhook("Mutating", &s.namespace, "deployments"));
    let path = format!(
        "/apis/apps/v1/namespaces/{}/deployments?dryRun=All",
        s.namespace
    );
    let is_mutated = |object: Value| object.text(&format!("{CONTAINER}/name")) == "proxy";
    eventually("the webhook is in force", || {
        s.cluster
            .request("POST", &path, &web("a"))
            .is_ok_and(is_mutated)
    });

    s.add(web("example.test/app:1").with(&format!("{CONTAINER}/args"), ["removed"]))
        .sync();
    assert!(is_mutated(s.cluster.get(WEB)));
    s.assert_settled();
}

#[test]
fn aggregated_rules_and_an_injected_ca_bundle_stay() {
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    let cluster_role = |name| {
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            &s.unique(name),
        )
    };
    let selectors = json!([{"matchLabels": {"part-of": s.name}}]);
    let whole = cluster_role("whole")
        .with("/aggregationRule/clusterRoleSelectors", selectors)
        .with("/rules", json!([]));
    let filled = mock.webhook("Validating", &s.namespace, "podtemplates");
    let hook = filled.clone().with("/webhooks/0/clientConfig/caBundle", "");
    s.add_all([whole.clone(), hook.clone()]).sync();
    s.cluster.create(
        cluster_role("part")
            .labelled("part-of", &s.name)
            .with("/rules", [rule("", "pods", "get")]),
    );
    eventually("the rules are aggregated", || {
        s.cluster.get(&whole.key())["rules"][0].is_object()
    });
    s.cluster
        .patch(&hook.key(), json!({"webhooks": filled["webhooks"]}));
    s.assert_settled();

    s.add_all([whole.clone(), hook.clone()].map(|manifest| manifest.labelled("version", "2")))
        .sync();
    let managers = s.cluster.get(&whole.key())["metadata"]["managedFields"].take();
    let ours = managers
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["manager"] == "sync")
        .unwrap();
    assert!(ours["fieldsV1"].get("f:rules").is_none(), "{ours}");
    assert_eq!(
        s.cluster.get(&hook.key())["webhooks"][0]["clientConfig"],
        filled["webhooks"][0]["clientConfig"]
    );
    s.assert_settled();
}

#[test]
fn an_autoscaled_replica_count_stays() {
    let s = Scenario::shared();
    s.add(web("app:1").with("/spec/replicas", 1)).sync();
    s.cluster.create(autoscaler());
    autoscale(&s, 2);
    s.assert_settled();
    for manifest in [
        web("app:2").with("/spec/replicas", 1),
        web("app:2").without("/spec/replicas"),
    ] {
        s.add(manifest).sync().shows("changed", WEB);
        assert_eq!(replicas(&s), 2);
        s.assert_settled();
    }
}

#[test]
fn the_count_stays_when_replicas_leaves_the_manifest_as_the_autoscaler_arrives() {
    let s = Scenario::shared();
    s.add(web("app:1").with("/spec/replicas", 2)).sync();
    s.add(web("app:1").without("/spec/replicas"))
        .add(autoscaler())
        .sync();
    assert_eq!(replicas(&s), 2);
    s.assert_settled();
}

#[test]
fn the_manifests_count_returns_once_the_autoscaler_is_gone() {
    let s = Scenario::shared();
    s.add(web("app:1").with("/spec/replicas", 1)).sync();
    s.cluster.create(autoscaler());
    autoscale(&s, 2);
    s.add(web("app:2").with("/spec/replicas", 1)).sync();
    s.cluster.delete(&autoscaler().key());
    s.sync().shows("changed", WEB);
    assert_eq!(replicas(&s), 1);
    s.assert_settled();
}

#[test]
fn exclusive_removes_what_people_added_and_keeps_restarts_and_controllers_fields() {
    let s = Scenario::shared();
    s.add(web("app:1")).sync();
    s.kubectl(&["rollout", "restart", "deployment/web"])
        .exits(0);
    s.assert_settled_with(&["--exclusive"]);
    let template = s.cluster.get(WEB)["spec"]["template"].take();
    assert_ne!(template.annotation("kubectl.kubernetes.io/restartedAt"), "");

    s.kubectl(&["set", "env", "deployment/web", "DEBUG=1"])
        .exits(0);
    s.kubectl(&["label", "deployment/web", "by=hand"]).exits(0);
    s.kubectl(&[
        "patch",
        "deployment/web",
        "-p",
        r#"{"spec":{"template":{"metadata":{"annotations":{"a":"b"}}}}}"#,
    ])
    .exits(0);
    s.cluster.annotate(WEB, "by", "controller");
    s.assert_settled();

    s.sync_with(&["--exclusive"])
        .explains("changed", WEB, "kubectl-set");
    let live = s.cluster.get(WEB);
    assert_eq!(
        (live.label("by"), live.annotation("by")),
        ("", "controller")
    );
    assert_eq!(live["spec"]["template"], template);
    s.assert_settled_with(&["--exclusive"]);
}

#[test]
fn a_removal_that_is_cut_short_is_finished_by_the_next_pass() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    s.add(config_map("settings", "1")).sync();
    s.kubectl(&[
        "patch",
        "configmap/settings",
        "-p",
        r#"{"data":{"extra":"2"}}"#,
    ])
    .exits(0);
    proxy.rule(|request| {
        let is_apply = request.query("force").is_some() && request.query("dryRun").is_none();
        if is_apply && request.path().ends_with("/settings") {
            Fault::Status(403)
        } else {
            Fault::Pass
        }
    });
    s.try_sync(&["--exclusive"]).exits(1);
    proxy.pass_all();
    s.sync_with(&["--exclusive"])
        .shows("changed", "ConfigMap/settings");
    assert_eq!(
        s.cluster.get("ConfigMap/settings")["data"],
        json!({"key": "1"})
    );
    s.assert_settled_with(&["--exclusive"]);
}

#[test]
fn exclusive_leaves_an_ignored_field_alone() {
    let s = Scenario::shared();
    s.add(config_map("state", "1").annotated(IGNORE, "$.data.key"))
        .sync();
    s.kubectl(&[
        "patch",
        "configmap/state",
        "-p",
        r#"{"data":{"key":"2","extra":"3"}}"#,
    ])
    .exits(0);
    s.sync_with(&["--exclusive"]);
    assert_eq!(
        s.cluster.get("ConfigMap/state")["data"],
        json!({"key": "2"})
    );
    s.assert_settled_with(&["--exclusive"]);
}

#[test]
fn a_field_from_client_side_apply_goes_when_it_leaves_the_manifest() {
    let s = Scenario::shared();
    let with_env = web("app:1").with(
        &format!("{CONTAINER}/env"),
        json!([{"name": "OLD", "value": "1"}]),
    );
    let first = [
        config_map("settings", "1").with("/data/old", "2"),
        with_env,
        service("web").labelled("old", "1"),
    ];
    first
        .iter()
        .for_each(|manifest| apply_client_side(&s, manifest));
    s.cluster
        .patch("ConfigMap/settings", json!({"data": {"theirs": "3"}}));
    let spec = s.cluster.get(WEB)["spec"].take();
    assert_eq!(s.add_all(first).sync().keys("adopted").len(), 3);
    assert_eq!(s.cluster.get(WEB)["spec"], spec);
    s.assert_settled();

    s.add_all([config_map("settings", "1"), web("app:1"), service("web")])
        .sync();
    assert_eq!(
        s.cluster.get("ConfigMap/settings")["data"],
        json!({"key": "1", "theirs": "3"})
    );
    assert_eq!(
        s.cluster.get(WEB).pointer(&format!("{CONTAINER}/env")),
        None
    );
    assert_eq!(s.cluster.get("Service/web").label("old"), "");
    s.assert_settled();
}

#[test]
fn an_object_from_client_side_apply_is_adopted_with_another_port_or_source() {
    let s = Scenario::shared();
    let with_env = |variable: Value| {
        web("app:1").with(&format!("{CONTAINER}/env"), [variable.with("/name", "A")])
    };
    apply_client_side(&s, &service("web"));
    apply_client_side(&s, &with_env(json!({"value": "1"})));
    s.add(service("web").with("/spec/ports/0/port", 81))
        .add(with_env(
            json!({"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        ));
    assert_eq!(s.sync().keys("adopted").len(), 2);
    assert_eq!(s.cluster.get("Service/web")["spec"]["ports"][0]["port"], 81);
    s.assert_settled();
}

#[test]
fn a_fight_backs_off_for_that_object_and_names_the_other_manager() {
    let s = Scenario::shared();
    let daemon = s
        .add(config_map("disputed", "ours"))
        .add(config_map("calm", "ours"))
        .daemon(&[]);
    daemon.wait_until_idle();
    let change = |key| {
        s.cluster
            .patch_as("rival", key, json!({"data": {"key": "theirs"}}))
    };
    let report = eventually("sync backs off", || {
        change("ConfigMap/disputed");
        Some(daemon.status()).filter(|report| report.state("ConfigMap/disputed") == "contested")
    });
    report.explains(
        "contested",
        "ConfigMap/disputed",
        "data.key changed by rival",
    );

    change("ConfigMap/calm");
    for key in ["ConfigMap/calm", "ConfigMap/disputed"] {
        eventually_eq(key, || s.cluster.get(key)["data"]["key"].take(), "ours");
    }
}

#[test]
fn a_deployment_switches_to_the_recreate_strategy_and_back() {
    let s = Scenario::shared();
    s.add(web("app:1")).sync();
    let first = s.cluster.get(WEB);
    s.add(web("app:2").with("/spec/strategy/type", "Recreate"))
        .sync()
        .shows("changed", WEB);
    let live = s.cluster.get(WEB);
    assert_eq!(
        (live.uid(), &live["spec"]["strategy"]),
        (first.uid(), &json!({"type": "Recreate"}))
    );
    s.assert_settled();

    s.add(web("app:1")).sync();
    assert_eq!(s.cluster.get(WEB)["spec"], first["spec"]);
    s.assert_settled();
}

#[test]
fn ignored_fields_are_set_at_creation_and_then_left_alone() {
    let s = Scenario::shared();
    let paths = "$.spec.minReadySeconds\n$.spec.template.spec.containers[?@.name == 'app'].image";
    let add = |value: &str, seconds: u32| {
        s.add(
            web(value)
                .with("/spec/minReadySeconds", seconds)
                .annotated(IGNORE, paths)
                .labelled("value", value),
        )
        .add(secret("seed", value).annotated(IGNORE, "$.data.key"))
    };
    let state = || {
        let live = s.cluster.get(WEB);
        json!([
            live.pointer(&format!("{CONTAINER}/image")),
            live["spec"]["minReadySeconds"],
            s.cluster.get("Secret/seed")["data"]["key"]
        ])
    };
    add("a", 1).sync();
    add("b", 2).sync();
    assert_eq!(state(), json!(["a", 1, "YQ=="]));

    s.kubectl(&["set", "image", "deployment/web", "app=c"])
        .exits(0);
    s.cluster
        .patch(WEB, json!({"spec": {"minReadySeconds": null}}));
    s.cluster
        .patch("Secret/seed", json!({"data": {"key": "Yw=="}}));
    s.assert_settled();
    add("d", 4).sync();
    assert_eq!(state(), json!(["c", null, "Yw=="]));
    assert_eq!(s.cluster.get(WEB).label("value"), "d");
    s.assert_settled();
}

#[test]
fn an_ignored_part_of_an_atomic_list_stays_while_the_rest_is_repaired() {
    let s = Scenario::shared();
    s.add(role("reader").annotated(IGNORE, "$.rules[0].verbs"))
        .sync();
    let key = role("reader").key();
    s.cluster
        .patch(&key, json!({"rules": [rule("", "configmaps", "list")]}));
    s.assert_settled();
    s.cluster
        .patch(&key, json!({"rules": [rule("", "secrets", "list")]}));
    s.sync().shows("changed", &key);
    assert_eq!(
        s.cluster.get(&key)["rules"],
        json!([rule("", "configmaps", "list")])
    );
    s.assert_settled();
}
