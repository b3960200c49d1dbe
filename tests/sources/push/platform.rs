//! `sync push` of a platform.

use super::project::*;
use crate::harness::*;

const PASSWORD: &str = "hunter22";

const SETS: &str = "
name: prod
namespace: home
values: {size: 3}
sets:
  - name: web
    chart: {from: ../charts/app}
    namespace: shop
    dependsOn: [tools]
    timeout: 90s
    rollbackOnFailure: true
    prune: false
    allowPrune: [many]
    wait: all
    health: [{apiVersion: example.test/v1, kind: Thing, current: status.done}]
  - {each: '../apps/*/prod'}
  - {name: team, path: ../team, namespace: theirs, serviceAccount: deployer}
";

fn project() -> Project {
    Project::in_work_tree()
        .with("prod/sync.yaml", SETS)
        .with_chart("charts/app", SETTINGS_TEMPLATE)
        .with("apps/tools/prod/kustomization.yaml", "resources: [../base]")
        .with("apps/tools/base/kustomization.yaml", "resources: [a.yaml]")
        .with("apps/tools/base/a.yaml", config_map("tools", "1"))
        .with("apps/tools/dev/a.yaml", config_map("unused", "1"))
        .with("team/sync.yaml", "checksumSalt: pepper")
        .with("team/a.yaml", config_map("team", "1"))
        .with("team/user.yaml", deployment_using("user", "team"))
}

/// One set, whose chart puts the value `password` into a Secret.
fn with_login(of_platform: &str, of_entry: &str) -> Project {
    let settings = format!(
        "{{name: prod, {of_platform} sets: [{{name: web, {of_entry} chart: {{from: ../app}}}}]}}"
    );
    Project::in_work_tree()
        .with_chart("app", SECRET_TEMPLATE)
        .with("prod/sync.yaml", settings)
}

#[test]
fn the_source_goes_with_all_that_its_sets_read() {
    let project = project();

    project.round_trip("prod", &[]);

    let paths = project.pushed_paths();
    assert!(
        paths.contains("apps/tools/base/a.yaml") && !paths.contains("dev"),
        "{paths}"
    );
}

#[test]
fn a_set_that_cannot_be_loaded_stops_the_push() {
    let project = project().with("team/bad.yaml", "a: [");
    project.try_push("prod", &[]).exits(2).says("bad.yaml");
    project.assert_nothing_was_pushed();
}

#[test]
fn a_plain_value_of_a_secret_is_refused_wherever_it_is_written() {
    let (values, files) = ("values: {password: hunter22},", "valuesFiles: [../v.yaml],");
    let in_folder =
        || with_login("", "path: ../web,").with("web/sync.yaml", format!("{{{values}}}"));
    for (project, file) in [
        (with_login(values, ""), "prod/sync.yaml"),
        (with_login("", values), "prod/sync.yaml"),
        (with_login(files, ""), "v.yaml"),
        (with_login("", files), "v.yaml"),
        (in_folder(), "web/sync.yaml"),
    ] {
        let project = project.with("v.yaml", format!("password: {PASSWORD}"));
        let done = project.try_push("prod", &[]).exits(2);
        let done = done.says(&format!(
            "{file}: the value of Secret/default/login is not encrypted"
        ));
        assert!(!done.mentions(PASSWORD));
        project.assert_nothing_was_pushed();
        project.push("prod", &["--allow-plain-secrets"]);
    }
}

#[test]
fn encrypted_values_of_an_entry_need_no_key() {
    let project = with_login("", "values: {password: hunter22},");
    let plain = std::fs::read_to_string(project.path("prod/sync.yaml")).unwrap();
    let encrypted = KEY.encrypt("a.yaml", &plain, &["--encrypted-regex", "^values$"]);
    let (project, key) = (
        project.with("prod/sync.yaml", encrypted),
        ["--age-key-file", &KEY.path],
    );

    let without = project.push("prod", &[]);

    assert_eq!(without["hash"], Value::Null);
    assert!(!project.tar("-xzOf", &[]).contains(PASSWORD));
    assert_eq!(
        project.round_trip("prod", &key)["digest"],
        without["digest"]
    );
    let rendered = project.try_push("prod", &[&key[..], &["--render"]].concat());
    rendered.exits(2).says("has encrypted files");

    let project = project.with("prod/sync.yaml", KEY.encrypt("a.yaml", &plain, &[]));
    project.try_push("prod", &[]).exits(2).says("give the key");
    project.round_trip("prod", &key);
}

#[test]
fn the_output_is_a_platform_of_plain_folders() {
    let project = project();

    let pushed = project.push("prod", &["--render"]);

    for mode in ["--hash", "--print-plan"] {
        let mut bare = project.command(&[mode, "-o", "json", "-f", &project.url()]);
        let of_source = project.sync(&[mode, "-o", "json", "-f", "prod"]).exits(0);
        assert_eq!(run(bare.env("PATH", "")).exits(0).stdout, of_source.stdout);
    }
    assert_eq!(pushed["hash"], project.hash("prod", &[]));
    let read = |path| serde_yaml::from_str::<Value>(&project.tar("-xzOf", &[path])).unwrap();
    let sets = json!([
        {"name": "team", "path": "team", "namespace": "theirs", "serviceAccount": "theirs/deployer"},
        {"name": "tools", "path": "tools", "namespace": "home"},
        {
            "name": "web", "path": "web", "namespace": "shop", "dependsOn": ["tools"], "timeout": "90s",
            "rollbackOnFailure": "true", "prune": false, "allowPrune": ["many"],
        },
    ]);
    assert_eq!(
        read("sync.yaml"),
        json!({"name": "prod", "namespace": "home", "sets": sets})
    );
    let rule = json!({"apiVersion": "example.test/v1", "kind": "Thing", "current": "status.done"});
    assert_eq!(
        read("web/sync.yaml"),
        json!({"wait": "all", "health": [rule]})
    );
}

#[test]
fn a_tenants_own_source_and_a_lookup_are_not_rendered() {
    let repository = GitRepository::with(&[("a.json", &config_map("a", "1").to_string())]);
    let settings = format!(
        "{{name: prod, sets: [{{name: team, from: '{}', namespace: a, serviceAccount: b}}, {{name: web, chart: {{from: ../app}}}}]}}",
        repository.url()
    );
    let template =
        SETTINGS_TEMPLATE.replace(".Values.size", r#"len (lookup "v1" "Secret" "a" "b")"#);
    let project = Project::in_work_tree()
        .with_chart("app", &template)
        .with("prod/sync.yaml", &settings);

    let refused = project.try_push("prod", &["--render"]).exits(2);

    refused.says("the set team").says("uses lookup");
    let as_source = project.try_push("prod", &[]).exits(2);
    as_source.says("prod/sync.yaml:1: this repository is on this machine");
    project.assert_nothing_was_pushed();

    let address = "git+https://git.invalid/team.git";
    let project = project.with(
        "prod/sync.yaml",
        settings.replace(&repository.url(), address),
    );
    let map = format!("{address}={}", repository.path().display());
    project.round_trip("prod", &["--source-map", &map]);
}
