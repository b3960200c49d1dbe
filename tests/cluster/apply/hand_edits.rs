//! What the report says of changes made with kubectl.

use crate::harness::*;

const WEB: &str = "Deployment.apps/web";

#[test]
fn a_variable_that_an_undo_brings_back_stays_and_is_noted() {
    let s = Scenario::shared();
    let env = format!("{CONTAINER}/env");
    let web = deployment("web").with("/spec/replicas", 0);
    let old = web
        .clone()
        .with(&env, json!([{"name": "OLD", "value": "1"}]));
    for (manifest, revision) in [(old, "1"), (web, "2")] {
        s.add(manifest).sync();
        eventually("it has rolled out", || {
            s.cluster
                .get(WEB)
                .annotation("deployment.kubernetes.io/revision")
                == revision
        });
    }
    s.kubectl(&["rollout", "undo", "deployment/web"]).exits(0);

    let is_noted = |text: &str| text.contains("env[name=OLD]") && text.contains("--exclusive");
    for _ in 0..2 {
        let preview = s.run(&["--diff"]);
        assert!(is_noted(&preview.stdout), "{preview}");
        let report = s.sync();
        assert!(is_noted(&report.0["notes"].to_string()), "{report}");
    }
    assert_eq!(s.cluster.get(WEB).text(&format!("{env}/0/name")), "OLD");
    s.run(&["--diff"]).exits(0);

    s.sync_with(&["--exclusive"]).shows("changed", WEB);
    assert_eq!(s.cluster.get(WEB).pointer(&env), None);
    assert_eq!(s.sync().0["notes"], json!([]));
}

#[test]
fn each_drift_message_says_what_happened_and_who_did_it() {
    let s = Scenario::shared();
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
    let web = deployment("web")
        .with("/spec/replicas", 1)
        .with("/spec/paused", true)
        .with(
            "/spec/template/spec/nodeSelector",
            json!({"a": "1", "b": "2"}),
        )
        .with(&format!("{CONTAINER}/env"), env)
        .labelled("tier", "web");
    s.add(web)
        .add(stateful_set("db").with("/spec/replicas", 0))
        .sync();
    let swap =
        format!(r#"[{{"op":"move","from":"{CONTAINER}/env/1","path":"{CONTAINER}/env/0"}}]"#);
    let select = r#"{"spec":{"template":{"spec":{"nodeSelector":{"b":"3"}}}}}"#;
    for (command, key, expected) in [
        (
            "scale deployment/web --replicas=2",
            WEB,
            "spec.replicas changed by kubectl",
        ),
        (
            "scale deployment/web --replicas=0",
            WEB,
            "spec.replicas changed to 0 by kubectl scale or another client of the scale subresource",
        ),
        (
            "scale statefulset/db --replicas=1",
            "StatefulSet.apps/db",
            "spec.replicas changed by kubectl",
        ),
        (
            "label deployment/web tier-",
            WEB,
            "metadata.labels.tier removed",
        ),
        ("rollout resume deployment/web", WEB, "spec.paused removed"),
        (
            "set env deployment/web A=3 B-",
            WEB,
            "spec.template.spec.containers[0].env[0].value changed by kubectl-set; \
             spec.template.spec.containers[0].env[1] removed",
        ),
        (
            &format!("patch deployment/web --type=json -p {swap}"),
            WEB,
            "spec.template.spec.containers[0].env reordered",
        ),
        (
            &format!("patch deployment/web -p {select}"),
            WEB,
            "spec.template.spec.nodeSelector changed by kubectl-patch",
        ),
    ] {
        s.kubectl(&Vec::from_iter(command.split(' '))).exits(0);
        let report = s.sync();
        assert_eq!(report.find(key).unwrap()["reason"], expected, "{command}");
    }
    s.assert_settled();
}
