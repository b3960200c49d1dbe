//! No Secret is pushed in plain text, however it is written.

use super::project::*;
use crate::harness::*;

const KUSTOMIZATION: &str = "unit/kustomization.yaml";

#[track_caller]
fn is_refused(project: &Project, source: &str, flags: &[&str], place: &str) {
    let done = project.try_push(source, flags).exits(2).says(place);
    let done = done.says("is not encrypted").says("--allow-plain-secrets");
    assert!(!done.mentions("hunter22"));
    project.assert_nothing_was_pushed();
}

#[test]
fn every_pushed_file_is_searched() {
    let patch = |patch: Value| json!({"patches": [{"target": {"kind": "Secret"}, "patch": patch.to_string()}]});
    let add = json!([{"op": "add", "path": "/stringData/key", "value": "hunter22"}]);
    let generator = |field: &str| format!("secretGenerator: [{{name: made, {field}}}]");
    let age_key = std::fs::read_to_string(&KEY.path).unwrap();
    for (name, content, place) in [
        (
            "unit/a.yaml",
            secret("a", "hunter22").to_string(),
            "unit/a.yaml: Secret/a",
        ),
        (
            "unit/a.bak",
            secret("a", "hunter22").to_string(),
            "unit/a.bak: Secret/a",
        ),
        (
            KUSTOMIZATION,
            generator("literals: [a=hunter22]"),
            "Secret/made",
        ),
        (
            KUSTOMIZATION,
            generator("envs: [a.env]"),
            "unit/a.env: Secret/made",
        ),
        (
            KUSTOMIZATION,
            generator("files: [key=../unit/a.env]"),
            "unit/a.env: Secret/made",
        ),
        (KUSTOMIZATION, patch(add).to_string(), "a patch of a Secret"),
        (
            KUSTOMIZATION,
            patch(secret("a", "hunter22")).to_string(),
            "a patch of a Secret",
        ),
        ("keys.txt", age_key, "keys.txt: an age key"),
    ] {
        let project = Project::new()
            .with("web/a.yaml", config_map("a", "1"))
            .with("unit/a.env", "password=hunter22")
            .with(name, content);
        is_refused(&project, ".//web", &[], place);
        project.push(".//web", &["--allow-plain-secrets"]);
    }
}

#[test]
fn values_that_reach_a_charts_secret_count_and_its_defaults_do_not() {
    let settings = |more: &str| format!("{{name: web, chart: {{from: ../app}}, {more}}}");
    let project = Project::in_work_tree()
        .with_chart("app", SECRET_TEMPLATE)
        .with("app/values.yaml", "password: default-password")
        .with("shared.yaml", "password: hunter22")
        .with("web/sync.yaml", settings("values: {password: hunter22}"));
    is_refused(&project, "web", &[], "sync.yaml: the value of Secret/login");

    let project = project.with("web/sync.yaml", settings("valuesFiles: [../shared.yaml]"));
    is_refused(
        &project,
        "web",
        &[],
        "shared.yaml: the value of Secret/login",
    );

    let project = project.with("app/prod.yaml", "password: hunter22");
    is_refused(
        &project,
        "app",
        &["--values", "app/prod.yaml"],
        "app/prod.yaml",
    );

    let charts = "helmGlobals: {chartHome: ..}\nhelmCharts: [{name: app, releaseName: a, valuesInline: {password: hunter22}}]";
    let project = project.with(KUSTOMIZATION, charts);
    is_refused(
        &project,
        "unit",
        &[],
        "kustomization.yaml: the value of Secret/login",
    );

    let project = project.with("web/sync.yaml", settings("values: {size: very-large}"));
    project.push("web", &[]);
    project.push("web", &["--values", "shared.yaml"]);
}
