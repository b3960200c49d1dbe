//! No output holds a Secret's value, old or new, plain or encoded.

use base64::prelude::*;

use crate::harness::*;

const OLD: &str = "old-sesame";
const NEW: &str = "new \"hush\" <word>";

#[track_caller]
fn assert_discreet(text: &impl ToString) {
    let text = text.to_string();
    let encoded = [OLD, NEW].map(|value| BASE64_STANDARD.encode(value).replace('=', ""));
    for spelling in ["sesame", "hush", &encoded[0], &encoded[1]] {
        assert!(!text.contains(spelling), "{spelling} is in\n{text}");
    }
}

/// Makes the server refuse writes and deletes of Secrets, quoting their values in the error and in a warning.
fn echoing_webhook(s: &Scenario) -> Mock {
    let mock = Mock::https(&[]);
    mock.answer(|request| {
        let request = &request.json()["request"];
        let quote = |side: &str| {
            let encoded = request[side].text("/data/key");
            let plain = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
            format!("{plain} {plain:?} {encoded}")
        };
        let values = format!("{} {}", quote("object"), quote("oldObject"));
        let response = json!({
            "uid": request["uid"], "allowed": false,
            "status": {"message": format!("too weak: {values}")}, "warnings": [format!("mind you: {values}")],
        });
        (200, json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string())
    });
    s.cluster.create(
        mock.webhook("Validating", &s.namespace, "secrets")
            .with("/webhooks/0/rules/0/operations", ["*"]),
    );
    let path = format!("/api/v1/namespaces/{}/secrets?dryRun=All", s.namespace);
    eventually("the webhook is in force", || {
        s.cluster.request("POST", &path, &secret("a", "1")).is_err()
    });
    mock
}

#[test]
fn values_that_admission_echoes_reach_no_output_but_the_cause_does() {
    let s = Scenario::shared();
    s.add_all([secret("changed", OLD), secret("dropped", OLD)])
        .sync();
    let _mock = echoing_webhook(&s);
    s.add_all([secret("changed", NEW), secret("created", NEW)])
        .remove("Secret/dropped");
    let flags = ["--allow-prune", "failed", "--log-level", "trace"];

    for (mode, code) in [
        (&["--run-once"][..], 1),
        (&["--run-once", "-o", "json"], 1),
        (&["--diff"], 2),
    ] {
        assert_discreet(
            &s.run(&[mode, &flags].concat())
                .exits(code)
                .says("too weak")
                .says("mind you"),
        );
    }
    let daemon = s.daemon(&flags);
    daemon.wait_for_state("failed", "Secret/dropped");
    for path in ["/ready", "/status", "/"] {
        let (_, text) = daemon.get(path);
        assert!(text.contains("too weak"), "{path}: {text}");
        assert_discreet(&text);
    }
    let events = || json!(s.cluster.list("Event")).to_string();
    eventually("each failure is an Event", || {
        events().matches("too weak").count() >= 3
    });
    assert_discreet(&events());
    assert_discreet(&daemon.stop().says("too weak"));
}

#[test]
fn a_malformed_secret_is_explained_without_its_value() {
    let s = Scenario::shared();
    let bare = || object("v1", "Secret", "login");
    for (manifest, code, cause) in [
        (bare().with("/data/key", NEW), 2, "not valid base64"),
        (bare().with("/stringData/key", [NEW]), 2, "stringData.key"),
        (bare().with("/stringData", NEW), 2, "stringData"),
        (bare().with("/stringdata/key", NEW), 1, "stringdata"),
        (
            secret("login", NEW).with("/immutable", "yes please"),
            1,
            "immutable",
        ),
        (
            bare()
                .with("/type", "kubernetes.io/dockercfg")
                .with("/stringData/.dockercfg", NEW),
            1,
            ".dockercfg",
        ),
    ] {
        assert_discreet(&s.add(manifest).run(&["--run-once"]).exits(code).says(cause));
    }
}

#[test]
fn a_diff_shows_which_keys_change_and_no_value_or_copy_of_one() {
    let s = Scenario::shared();
    let copy = secret("copy", OLD).to_string();
    let copied = |name| {
        let annotations = [
            "kubectl.kubernetes.io/last-applied-configuration",
            "example.test/original",
        ];
        annotations
            .iter()
            .fold(secret(name, OLD), |secret, annotation| {
                secret.annotated(annotation, &copy)
            })
    };
    s.add_all([
        secret("changed", OLD).with("/stringData/same", OLD),
        copied("dropped"),
        secret("retyped", OLD),
    ])
    .sync();
    s.cluster.create(copied("adopted"));
    s.add_all([
        secret("changed", NEW).with("/stringData/same", OLD),
        secret("created", NEW),
        secret("adopted", NEW),
    ])
    .add(
        secret("retyped", NEW)
            .with("/type", "example.test/a")
            .annotated("syncpod.dev/recreate", "true"),
    )
    .add_all([
        namespace(&s.unique("new")),
        secret("unchecked", NEW).in_namespace(&s.unique("new")),
    ])
    .remove("Secret/dropped");

    assert_discreet(&s.run(&["--diff"]).exits(1));
    let run = s.run(&["--diff", "-o", "json"]).exits(1);
    assert_discreet(&run);
    let report = run.report();
    let diff = report.find("Secret/changed").unwrap().text("/diff");
    assert!(
        diff.contains("\n+  key:") && diff.contains("\n   same:"),
        "{diff}"
    );
}
