//! `sync push --render`.

use super::project::*;
use crate::harness::*;

const SETTINGS: &str = r#"
name: web
namespace: shop
chart: {from: ../app}
values: {size: 3, salt: "{{ pepper"}
checksumSalt: "{{ salt }}"
namespaces: {deep/: inner}
wait: all
health: [{apiVersion: example.test/v1, kind: Thing, current: status.done}]
translations:
  ConfigMap/web: [{path: $.data.size, template: "x{{ size }}"}]
"#;

#[test]
fn the_output_loads_without_any_program_and_is_not_translated_again() {
    let project = Project::in_work_tree()
        .with_chart("app", SETTINGS_TEMPLATE)
        .with("web/sync.yaml", SETTINGS)
        .with("web/deep/a.yaml", config_map("deep", "1"))
        .with("web/user.yaml", deployment_using("user", "web"));
    let flags = ["--set", "size=4"];

    let pushed = project.push("web", &[&["--render"], &flags[..]].concat());

    let hash = project.hash("web", &flags);
    assert_eq!(pushed["hash"], hash);
    let mut bare = sync(&["--hash", "-f", &project.url()]);
    let bare = run(bare.env("PATH", "").env("TMPDIR", project.path("none")));
    assert_eq!(bare.exits(0).stdout.trim(), hash);
    assert_eq!(project.pushed_paths(), "manifests.yaml sync.yaml");
    let written: Value = serde_yaml::from_str(SETTINGS).unwrap();
    let settings: Value = serde_yaml::from_str(&project.tar("-xzOf", &["sync.yaml"])).unwrap();
    for key in ["name", "namespace", "wait", "health"] {
        assert_eq!(settings[key], written[key], "{key}");
    }
    assert_eq!(settings["translations"], Value::Null);
}

#[test]
fn the_name_and_the_namespace_of_the_flags_go_with_the_output() {
    let project = Project::new().with_chart("app", SETTINGS_TEMPLATE);

    project.push("app", &["--render", "--name", "web", "-n", "shop"]);

    assert_eq!(
        project.tar("-xzOf", &["sync.yaml"]),
        "name: web\nnamespace: shop\n"
    );
    assert_eq!(
        project.hash(&project.url(), &[]),
        project.hash("app", &["--name", "web", "-n", "shop"])
    );
}

#[test]
fn an_output_that_is_secret_or_not_final_is_refused() {
    let sized = |code: &str| SETTINGS_TEMPLATE.replace(".Values.size", code);
    let looks_up = sized(r#"lookup "v1" "Secret" "a" "b" | len"#);
    let encrypted = ["--values", "secrets.yaml", "--age-key-file", &KEY.path];
    let values = KEY.encrypt("a.yaml", "size: hunter22", &[]);
    let cases: [(&str, &[&str], &str); 5] = [
        (&looks_up, &[], "uses lookup"),
        (&sized("randAlphaNum 20"), &[], "data.size"),
        (SETTINGS_TEMPLATE, &encrypted, "no decrypted value"),
        (SETTINGS_TEMPLATE, &encrypted[..2], "no decrypted value"),
        (
            SECRET_TEMPLATE,
            &["--set", "password=hunter22"],
            "Secret/login is not encrypted",
        ),
    ];
    for (template, flags, words) in cases {
        let project = Project::new()
            .with_chart("app", template)
            .with("secrets.yaml", &values);
        let flags = [&["--render", "--name", "web"], flags].concat();
        let done = project.try_push("app", &flags).exits(2).says(words);
        assert!(!done.mentions("hunter22"));
        project.assert_nothing_was_pushed();

        let allowed = project.try_push("app", &[&flags[..], &["--allow-plain-secrets"]].concat());
        allowed.exits(if template == SECRET_TEMPLATE { 0 } else { 2 });
    }
}
