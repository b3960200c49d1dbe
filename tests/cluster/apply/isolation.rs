//! One object's needs are met in time, and its failure is its own.

use crate::harness::*;

fn checksums(s: &Scenario, name: &str) -> Value {
    s.cluster.get(&format!("Deployment.apps/{name}"))["spec"]["template"]["metadata"]["annotations"]
        .take()
}

fn user_of(config: &str) -> Value {
    deployment_using(config, config).with("/spec/replicas", 0)
}

#[test]
fn objects_arrive_in_one_pass_with_what_they_need() {
    let s = Scenario::shared();
    let (home, class) = (s.unique("home"), s.unique("urgent"));
    let needy = pod("needy")
        .with("/spec/serviceAccountName", "robot")
        .with("/spec/priorityClassName", &class);
    let inside = [
        object(&format!("{}/v1", s.group()), "Thing", "one"),
        needy,
        service_account("robot"),
    ];
    s.add_all(inside.map(|manifest| manifest.in_namespace(&home)))
        .add_all([crd(&s.group(), "Thing"), namespace(&home)])
        .add(object("scheduling.k8s.io/v1", "PriorityClass", &class).with("/value", 1));
    assert_eq!(s.sync().keys("created").len(), 6);
    s.assert_settled();
}

#[test]
fn an_invalid_object_fails_alone_and_names_file_and_field() {
    let s = Scenario::shared();
    s.write(
        "web.yaml",
        deployment("web").with("/spec/replica", 2).to_string(),
    )
    .write(
        "labels.yaml",
        config_map("typo", "1")
            .with("/metadata/lables/a", "b")
            .to_string(),
    )
    .add_all([
        service("bad").with("/spec/ports/0/port", 70_000),
        service("good"),
        role("late"),
    ]);
    let run = s.run(&["--run-once"]).exits(1);
    for words in [
        ["Deployment.apps", "spec.replica", "web.yaml:1"],
        ["typo", "metadata.lables", "labels.yaml:1"],
    ] {
        assert!(
            run.stdout
                .lines()
                .any(|line| words.iter().all(|word| line.contains(word))),
            "{words:?}\n{run}"
        );
    }
    run.says("spec.ports[0].port").says("2 created, 3 failed");
}

#[test]
fn one_port_may_serve_both_protocols_but_not_one_twice() {
    let s = Scenario::shared();
    let dns = |protocol| {
        let ports =
            json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": protocol}]);
        service("dns").with("/spec/ports", ports)
    };
    s.add(dns("TCP"))
        .run(&["--run-once"])
        .exits(2)
        .says("Service_dns.json")
        .says("spec.ports repeats 53/TCP");
    s.add(dns("UDP")).sync().shows("created", "Service/dns");
    s.assert_settled();
}

#[test]
fn an_object_behind_a_webhook_that_is_down_is_retried_by_itself() {
    let (s, mock) = (Scenario::shared(), Mock::https(&[]));
    mock.admit(|_| Ok(Value::Null));
    mock.cut_off();
    s.cluster
        .create(mock.webhook("Validating", &s.namespace, "secrets"));
    let path = format!("/api/v1/namespaces/{}/secrets?dryRun=All", s.namespace);
    eventually("the webhook is in force", || {
        s.cluster.request("POST", &path, &secret("a", "1")).is_err()
    });

    let daemon = s
        .add(secret("login", "sesame"))
        .add(service("web"))
        .daemon(&["--interval", "1h"]);
    assert!(
        daemon
            .wait_for_problem("login")
            .contains("failed calling webhook")
    );
    assert!(s.cluster.exists("Service/web"));
    mock.restore();
    daemon.wait_until_ready();
    assert!(s.cluster.exists("Secret/login"));
}

#[test]
fn a_checksum_waits_until_its_config_is_live() {
    let s = Scenario::shared();
    let names = ["invalid", "protected", "taken"];
    s.add_all(names.map(|name| config_map(name, "1")))
        .add_all(names.map(user_of))
        .sync();
    let before = names.map(|name| checksums(&s, name));
    s.cluster
        .annotate("ConfigMap/protected", "syncpod.dev/protect", "true");
    let other = s.sibling();
    other
        .add(config_map("taken", "1"))
        .sync_with(&["--take-ownership", &s.name]);

    s.add_all(names.map(|name| config_map(name, "2")))
        .add(config_map("invalid", "2").labelled("a", "not valid"));
    let report = s
        .add_all(names.map(|name| user_of(name).labelled("version", "2")))
        .try_sync(&["--partial"])
        .exits(1)
        .report();
    for name in names {
        report.explains(
            "changed",
            &user_of(name).key(),
            &format!("checksum/configmap-{name}"),
        );
    }
    assert_eq!(names.map(|name| checksums(&s, name)), before);
    let audit = s.audit();
    s.try_sync(&["--partial"]).exits(1);
    assert_eq!(audit.written(), [""; 0]);

    s.cluster
        .annotate("ConfigMap/protected", "syncpod.dev/protect", Value::Null);
    s.add(config_map("invalid", "2"))
        .sync_with(&["--take-ownership", &other.name]);
    assert!(
        names
            .iter()
            .all(|name| !before.contains(&checksums(&s, name)))
    );
    s.assert_settled();
}

#[test]
fn a_running_pod_writes_the_checksum_once_the_protection_is_lifted() {
    let s = Scenario::shared();
    s.add(config_map("app", "1")).add(user_of("app")).sync();
    let before = checksums(&s, "app");
    s.cluster
        .annotate("ConfigMap/app", "syncpod.dev/protect", "true");
    let daemon = s.add(config_map("app", "2")).daemon(&["--interval", "1h"]);
    daemon.wait_until_ready();
    assert_eq!(checksums(&s, "app"), before);
    s.cluster
        .annotate("ConfigMap/app", "syncpod.dev/protect", Value::Null);
    eventually("the workload restarts", || checksums(&s, "app") != before);
}

#[test]
fn only_a_changed_value_restarts_and_only_its_users() {
    let s = Scenario::shared();
    let write = |data: &str| {
        s.write(
            "a.yaml",
            format!("{{kind: ConfigMap, apiVersion: v1, metadata: {{name: a}}, {data}}}"),
        )
    };
    write("data: {x: '1', z: '2'}")
        .add_all([config_map("b", "1"), user_of("a"), user_of("b")])
        .sync();
    let before = checksums(&s, "a");
    write("data: {z: \"2\", x: \"1\"}").assert_settled();
    write("data: {x: '1', z: '2'}")
        .add(config_map("b", "1").labelled("new", "label"))
        .sync();

    let audit = s.audit();
    write("data: {x: '1', z: '3'}").sync();
    s.sync();
    let restarts: Vec<_> = audit
        .writes()
        .into_iter()
        .filter(|write| write.resource == "deployments")
        .collect();
    assert_eq!(
        restarts.iter().map(|write| &write.name).collect::<Vec<_>>(),
        ["a"]
    );
    assert_ne!(checksums(&s, "a"), before);
    assert_eq!(
        s.cluster.get("Deployment.apps/b")["metadata"]["generation"],
        1
    );
}

#[test]
fn objects_of_600_kb_are_created_and_changed() {
    let s = Scenario::shared();
    for (letter, state) in [("a", "created"), ("b", "changed")] {
        let text = letter.repeat(600_000);
        let definition = crd(&s.group(), "Big")
            .with("/spec/versions/0/schema/openAPIV3Schema/description", &text);
        assert_eq!(
            s.add(config_map("big", &text))
                .add(definition)
                .sync()
                .keys(state)
                .len(),
            2
        );
    }
    assert!(s.cluster.get("ConfigMap/big")["metadata"].to_string().len() < 2000);
    s.assert_settled();
}
