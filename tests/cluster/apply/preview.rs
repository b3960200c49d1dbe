//! `--diff` writes nothing, and says what the next pass then does.

use crate::harness::*;

const WEB: &str = "Deployment.apps/web";

fn web() -> Value {
    deployment("web").with("/spec/replicas", 0)
}

/// Previews, then makes the pass, and returns the preview once the two agree.
#[track_caller]
fn preview_and_sync(s: &Scenario, flags: &[&str], code: i32) -> Report {
    let diff = || s.run(&[&["--diff", "-o", "json"], flags].concat());
    let audit = s.audit();
    let preview = diff().exits(code).report();
    audit.assert_no_writes();

    let pass = s.try_sync(flags).exits(i32::from(code == 2)).report();
    let states = |report: &Report| {
        report
            .objects()
            .iter()
            .map(|it| json!([it["key"], it["state"]]))
            .collect::<Vec<_>>()
    };
    assert_eq!(states(&preview), states(&pass), "\n{preview}\n{pass}");
    diff().exits(if code == 2 { 2 } else { 0 });
    preview
}

/// The lines that a diff adds or removes, without their indentation.
#[track_caller]
fn edits(report: &Report, key: &str) -> Vec<String> {
    let lines = report
        .find(key)
        .unwrap()
        .text("/diff")
        .lines()
        .skip(2)
        .filter(|line| line.starts_with(['+', '-']));
    lines
        .map(|line| format!("{}{}", &line[..1], line[1..].trim_start_matches([' ', '-'])))
        .collect()
}

#[test]
fn a_creation_a_change_and_a_repair_show_only_what_differs() {
    let s = Scenario::shared();
    let created = preview_and_sync(s.add(config_map("settings", "a")).add(web()), &[], 1);
    assert!(
        edits(&created, "ConfigMap/settings").contains(&"+key: a".into()),
        "{}",
        created.0
    );
    assert!(
        !created.0.to_string().contains("syncpod.dev/"),
        "{}",
        created.0
    );

    s.add(web().with("/spec/minReadySeconds", 5))
        .cluster
        .patch("ConfigMap/settings", json!({"data": {"key": "b"}}));
    let changed = preview_and_sync(&s, &[], 1);
    assert_eq!(edits(&changed, WEB), ["+minReadySeconds: 5"]);
    assert_eq!(
        edits(&changed, "ConfigMap/settings"),
        ["-key: b", "+key: a"]
    );
}

#[test]
fn adoption_and_taking_over_are_previewed() {
    let s = Scenario::shared();
    s.kubectl(&["create", "configmap", "stray", "--from-literal=key=a"])
        .exits(0);
    let made_by =
        |manager, manifest: Value| s.cluster.apply_as(manager, manifest.with("/data/old", "b"));
    made_by("kubectl-client-side-apply", config_map("applied", "a"));
    made_by(
        "helm",
        config_map("released", "a").annotated("meta.helm.sh/release-name", "chart"),
    );
    s.add_all(["stray", "applied", "released"].map(|name| config_map(name, "a")));

    let adopted = preview_and_sync(&s, &[], 2);
    adopted
        .shows("adopted", "ConfigMap/stray")
        .shows("conflict", "ConfigMap/released");
    assert_eq!(edits(&adopted, "ConfigMap/applied"), ["-old: b"]);
    let taken = preview_and_sync(&s, &["--take-ownership", "helm"], 1);
    assert_eq!(
        edits(&taken, "ConfigMap/released"),
        [
            "-old: b",
            "-annotations:",
            "-meta.helm.sh/release-name: chart"
        ]
    );
    for key in ["ConfigMap/applied", "ConfigMap/released"] {
        assert_eq!(s.cluster.get(key)["data"], json!({"key": "a"}));
    }
}

#[test]
fn a_recreation_is_previewed() {
    let s = Scenario::shared();
    let frozen = |value| {
        config_map("frozen", value)
            .with("/immutable", true)
            .annotated("syncpod.dev/recreate", "true")
    };
    s.add(frozen("a").with("/data/old", "c")).sync();
    let preview = preview_and_sync(s.add(frozen("b")), &[], 1);
    assert_eq!(
        edits(
            preview.shows("recreated", "ConfigMap/frozen"),
            "ConfigMap/frozen"
        ),
        ["-key: a", "-old: c", "+key: b"]
    );
}

#[test]
fn writes_that_take_two_steps_are_previewed_as_one() {
    let s = Scenario::shared();
    s.add(web()).add(service("web")).sync();
    let preview = preview_and_sync(s.add(web().with("/spec/strategy/type", "Recreate")), &[], 1);
    let rolling = [
        "-rollingUpdate:",
        "-maxSurge: 25%",
        "-maxUnavailable: 25%",
        "-type: RollingUpdate",
    ];
    assert_eq!(
        edits(&preview, WEB),
        [&rolling[..], &["+type: Recreate"]].concat()
    );

    s.kubectl(&["set", "env", "deployment/web", "DEBUG=high"])
        .exits(0);
    s.run(&["--diff"]).exits(0);
    assert!(
        edits(&preview_and_sync(&s, &["--exclusive"], 1), WEB).contains(&"-value: high".into())
    );

    s.cluster.patch(
        "Service/web",
        json!({"spec": {"ports": [{"port": 81, "targetPort": 80}]}}),
    );
    assert_eq!(
        edits(&preview_and_sync(&s, &[], 1), "Service/web"),
        ["-port: 81", "+port: 80"]
    );
}

#[test]
fn a_deletion_is_a_change_and_a_hold_is_not() {
    let s = Scenario::shared();
    s.add_all([
        config_map("stays", "a"),
        config_map("goes", "a"),
        claim("data"),
    ])
    .sync();
    let deleted = preview_and_sync(s.remove("ConfigMap/goes"), &[], 1);
    assert!(
        edits(deleted.shows("deleted", "ConfigMap/goes"), "ConfigMap/goes")
            .contains(&"-key: a".into())
    );

    s.cluster
        .annotate("ConfigMap/stays", "syncpod.dev/protect", "true");
    preview_and_sync(
        s.remove("PersistentVolumeClaim/data")
            .add(config_map("stays", "b")),
        &[],
        0,
    )
    .explains("held", "PersistentVolumeClaim/data", "--allow-prune data")
    .shows("protected", "ConfigMap/stays");
}

#[test]
fn what_needs_a_new_namespace_or_kind_is_previewed_as_unchecked() {
    let mut s = Scenario::shared();
    s.namespace = s.unique("home");
    let (other, thing) = (
        s.unique("other"),
        object(&format!("{}/v1", s.group()), "Thing", "one"),
    );
    let lone = pod("lone").with("/spec/serviceAccountName", "robot");
    let needy = [
        thing,
        web().in_namespace(&other),
        config_map("settings", "a"),
        service_account("robot"),
        lone,
    ];
    s.add_all([
        namespace(&s.namespace),
        namespace(&other),
        crd(&s.group(), "Thing"),
    ])
    .add_all(needy.clone());
    let preview = preview_and_sync(&s, &[], 1);
    for key in needy.iter().map(Manifest::key) {
        assert_ne!(
            edits(
                preview.explains("created", &key, "not checked by the server"),
                &key
            ),
            [""; 0]
        );
    }
}

#[test]
fn an_invalid_object_is_an_error() {
    let s = Scenario::shared();
    s.add(web().with("/spec/replica", 1));
    preview_and_sync(&s, &[], 2).explains("failed", WEB, "spec.replica");
}
