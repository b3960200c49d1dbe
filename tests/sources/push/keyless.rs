//! A push needs no key, and checks all that it can without one.

use super::project::*;
use crate::harness::*;

const PASSWORD: &str = "hunter22";

/// Also shows that a pull with the key gives the source's hash.
#[track_caller]
fn pushes_without_key(project: &Project, source: &str) {
    let done = project.try_push(source, &[]).exits(0).says("no key");
    let pushed: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!(pushed["hash"], Value::Null);
    assert!(!project.tar("-xzOf", &[]).contains(PASSWORD));
    let with_key = project.round_trip(source, &["--age-key-file", &KEY.path]);
    assert_eq!(with_key["digest"], pushed["digest"]);
}

#[test]
fn a_plain_folder_is_checked_around_its_encrypted_files() {
    let whole = KEY.encrypt("a.yaml", secret("whole", PASSWORD), &[]);
    let settings = "translations: {Secret/whole: [{path: $.type, template: Opaque}]}";
    let project = Project::new()
        .with("b/data.yaml", KEY.encrypt_data(secret("data", PASSWORD)))
        .with("b/whole.yaml", whole)
        .with("b/sync.yaml", settings);
    pushes_without_key(&project, "b");

    let project = project.with("b/sync.yaml", KEY.encrypt("a.yaml", settings, &[]));
    pushes_without_key(&project, "b");

    let project = project.with("b/bad.yaml", "a: [");
    project.try_push("b", &[]).exits(2).says("bad.yaml");
}

#[test]
fn a_kustomization_reaches_the_same_files_without_the_key() {
    let kustomization = "resources: [../shared/a.yaml]\nsecretGenerator: [{name: made, envs: [../shared/a.env], files: [../shared/a.txt]}]";
    let env = KEY.encrypt("a.env", format!("password={PASSWORD}\n"), &[]);
    let project = Project::in_work_tree()
        .with("prod/kustomization.yaml", kustomization)
        .with("shared/a.yaml", KEY.encrypt_data(secret("a", PASSWORD)))
        .with("shared/a.env", &env)
        .with("shared/a.txt", KEY.encrypt("a.txt", PASSWORD, &[]));
    pushes_without_key(&project, "prod");

    let project = project.with(
        "shared/a.env",
        format!("added_unencrypted=\n{env}").replace("password=", "moved="),
    );
    let damaged = project.try_push("prod", &["--age-key-file", &KEY.path]);
    damaged.exits(2).says("a.env");

    let missing = kustomization.replace("a.yaml]", "a.yaml, ../gone]");
    let project = project.with("prod/kustomization.yaml", missing);
    project.try_push("prod", &[]).exits(2).says("gone");
}

#[test]
fn a_chart_is_checked_with_stand_ins_for_its_encrypted_values() {
    let settings = "{name: web, chart: {from: ../app}, valuesFiles: [secrets.yaml]}";
    let values = KEY.encrypt("a.yaml", format!("password: {PASSWORD}"), &[]);
    let project = Project::in_work_tree()
        .with_chart("app", SECRET_TEMPLATE)
        .with("web/sync.yaml", settings)
        .with("web/secrets.yaml", values);
    pushes_without_key(&project, "web");

    let schema = json!({"properties": {"password": {"pattern": "^hunter"}}});
    let project = project.with("app/values.schema.json", schema);
    project.try_push("web", &[]).exits(0).says("ended early");
    project.hash(&project.url(), &["--age-key-file", &KEY.path]);

    let project = project
        .with("app/values.schema.json", "{}")
        .with("app/templates/broken.yaml", "{{ if }}");
    project.try_push("web", &[]).exits(2).says("broken.yaml");
}

#[test]
fn settings_whose_paths_are_encrypted_are_pushed_with_their_folder() {
    let settings = "{name: web, chart: {from: app}, valuesFiles: [own.yaml]}";
    for project in [Project::new(), Project::in_work_tree()] {
        let project = project
            .with_chart("web/app", SETTINGS_TEMPLATE)
            .with("web/own.yaml", "size: 1")
            .with("web/sync.yaml", KEY.encrypt("a.yaml", settings, &[]));
        pushes_without_key(&project, "web");
    }
}

#[test]
fn a_patch_may_be_for_an_object_whose_name_is_encrypted() {
    let patch =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "type": "Opaque"});
    let source = json!({"kind": "Secret", "name": "a"});
    let targets =
        json!([{"select": {"kind": "ConfigMap", "name": "b"}, "fieldPaths": ["data.key"]}]);
    for edit in [
        json!({"patches": [{"patch": patch.to_string()}]}),
        json!({"replacements": [{"source": source, "targets": targets}]}),
    ] {
        let project = Project::new()
            .with(
                "prod/kustomization.yaml",
                edit.with("/resources", ["a.yaml", "b.yaml"]),
            )
            .with(
                "prod/a.yaml",
                KEY.encrypt("a.yaml", secret("a", PASSWORD), &[]),
            )
            .with("prod/b.yaml", config_map("b", "1"));
        pushes_without_key(&project, "prod");
    }
}
