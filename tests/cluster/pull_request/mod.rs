//! `--diff` as a pull request runs it.

use crate::harness::platform::{Platform, Writer, entry};
use crate::harness::*;

const WEB: &str = "Deployment.apps/web";
const PASSWORD: &str = "hunter22";

/// Like the role `view`, it may not read Secrets, and so no stored revision either.
fn become_viewer(s: &mut Scenario) {
    s.identity = s.plane.service_account(&s.namespace, "viewer");
    let rules = [
        rule(
            "",
            "configmaps services pods serviceaccounts namespaces",
            "get list watch",
        ),
        rule("apps", "*", "get list watch"),
        rule("batch", "*", "get list watch"),
    ];
    s.plane.grant(&s.identity, None, &rules);
}

fn web(image: &str) -> Value {
    let container = json!({
        "name": "app",
        "image": image,
        "ports": [{"containerPort": 80}],
        "resources": {"requests": {"cpu": 0.5}},
        "envFrom": [{"secretRef": {"name": "login"}}],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "EMPTY", "value": ""}],
    });
    deployment("web")
        .with("/spec/replicas", 0)
        .with("/spec/template/spec/containers", [container])
}

/// The lines that a diff adds or removes, without their spaces.
fn edits(report: &Report, key: &str) -> Vec<String> {
    let lines = report.find(key).unwrap().text("/diff").lines().skip(2);
    let edits = lines.filter(|line| line.starts_with(['+', '-']));
    edits.map(|line| line.replace(' ', "")).collect()
}

#[test]
fn a_viewer_sees_what_would_change_and_what_was_not_checked() {
    let mut s = Scenario::shared();
    let kept = config_map("kept", "1").with(
        "/metadata/annotations",
        json!({"helm.sh/resource-policy": "keep"}),
    );
    let first = web("app:1").with("/spec/minReadySeconds", 3);
    s.add_all([first, service("web"), secret("login", "old"), kept]);
    s.add_all([config_map("goes", "1"), config_map("drifts", "1")])
        .sync();
    s.cluster.create(config_map("foreign", "theirs"));
    become_viewer(&mut s);
    let audit = s.audit();
    let diff = |code| s.run(&["--diff", "-o", "json"]).exits(code).report();

    let same = diff(0);
    same.explains("skipped", "Secret/login", "may not read");
    assert_eq!(same.find(WEB).unwrap()["reason"], Value::Null);

    s.add(secret("login", PASSWORD));
    s.run(&["--diff"]).exits(1).says("may change or be pruned");

    let hook = job("migrate").with(
        "/metadata/annotations",
        json!({"helm.sh/hook": "pre-upgrade"}),
    );
    s.add_all([
        web("app:2"),
        config_map("new", "1"),
        config_map("foreign", "ours"),
        hook,
    ]);
    s.remove("ConfigMap/goes").remove("ConfigMap/kept");
    s.cluster
        .patch("ConfigMap/drifts", json!({"data": {"key": "2"}}));
    let report = diff(1);
    report
        .explains("changed", WEB, "may only read")
        .explains("created", "ConfigMap/new", "may only read")
        .explains("created", "Job.batch/migrate", "pre-upgrade")
        .shows("deleted", "ConfigMap/goes")
        .shows("released", "ConfigMap/kept")
        .shows("adopted", "ConfigMap/foreign")
        .shows("changed", "ConfigMap/drifts")
        .shows("unchanged", "Service/web");
    assert_eq!(
        edits(&report, WEB),
        ["-minReadySeconds:3", "-image:app:1", "+image:app:2"]
    );
    assert_eq!(
        edits(&report, "ConfigMap/foreign"),
        ["-key:theirs", "+key:ours"]
    );

    let comment = s.run(&["--diff", "-o", "markdown"]).exits(1);
    assert!(!comment.mentions(PASSWORD));
    comment
        .says("**Deleted (1)**")
        .says("**Hooks (1)**")
        .says("<details>");
    audit.assert_no_writes();
}

#[test]
fn a_viewer_compares_a_platform_with_a_chart_whose_revision_it_may_not_read() {
    let mut p = Platform::shared(Writer::OneOff);
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: chart}\ndata: {token: '{{ randAlphaNum 16 }}'}\n";
    p.git.list([entry("app"), entry("chart"), entry("old")]);
    p.git
        .fill("app", [config_map("app", "1")])
        .fill("old", [config_map("old", "1")]);
    p.git.chart("chart", template);
    p.commit_and_run(&["--run-once"]).exits(0);
    become_viewer(&mut p.scenario);
    p.commit_and_run(&["--diff"]).exits(0);

    p.git.list([entry("app"), entry("chart"), entry("new")]);
    p.git
        .fill("app", [config_map("app", "2")])
        .fill("new", [config_map("new", "1")]);
    let report = p.commit_and_run(&["--diff"]).exits(1).report();
    report.set("app").shows("changed", "ConfigMap/app");
    report.set("new").shows("created", "ConfigMap/new");
    report.set("old").shows("deleted", "ConfigMap/old");

    let comment = run(p
        .programs
        .give(&mut p.command(&["--diff", "-o", "markdown"])));
    comment
        .exits(1)
        .says("- the set `old`")
        .says("<code>app</code>");
}
