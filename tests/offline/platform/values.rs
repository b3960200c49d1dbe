//! Which values a set of a platform gets.

use super::*;

/// Adds a set's folder, whose ConfigMap shows this template.
fn showing(folder: Folder, set: &str, template: &str, values: &str) -> Folder {
    let rule = json!([{"path": "$.data.shown", "template": template}]);
    let settings = format!("values: {values}\ntranslations: {{ConfigMap/{set}: {rule}}}");
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": set}, "data": {"shown": ""}});
    folder
        .with(&format!("{set}/sync.yaml"), settings)
        .with(&format!("{set}/a.json"), manifest.to_string())
}

fn layers() -> Folder {
    let sets = "values: {a: platform, b: platform, c: platform, d: platform, e: platform}
sets: [{name: web, path: ../web, values: {c: entry, d: entry, e: entry}}]";
    let own = "{b: folder, c: folder, d: folder, e: folder}";
    showing(
        platform(sets),
        "web",
        "{{ a }} {{ b }} {{ c }} {{ d }} {{ e }}",
        own,
    )
}

#[test]
fn a_nearer_value_wins() {
    let folder = layers().with("given.yaml", "{d: file, e: file}");
    let args = ["--print-db", "--values", "given.yaml", "--set", "e=flag"];
    assert_eq!(
        json_of(&folder, &args)["items"][0]["data"]["shown"],
        "platform folder entry file flag"
    );
}

#[test]
fn values_may_come_through_a_pipe() {
    let folder = layers();
    let mut command = sync(&["-f", ".//prod", "--print-db", "--values", "-"]);
    let done = run_with_input(command.current_dir(folder.path("")), "e: piped");
    done.exits(0).says("platform folder entry entry piped");
}

#[test]
fn a_tenant_gets_a_decrypted_value_only_with_the_key() {
    let key = AgeKey::new();
    let sets = "valuesFiles: [secrets.yaml]
values: {domain: plain}
sets:
  - {name: own, path: ../own}
  - {name: stranger, path: ../stranger, namespace: a, serviceAccount: deployer}
  - {name: trusted, path: ../trusted, namespace: b, serviceAccount: deployer, keys: [sops]}
";
    let secrets = key.encrypt("a.yaml", "password: hunter22", &[]);
    let mut folder = platform(sets).with("prod/secrets.yaml", secrets);
    for set in ["own", "stranger", "trusted"] {
        folder = showing(
            folder,
            set,
            "{{ domain }} {{ password | default('none') }}",
            "{}",
        );
    }

    let args = ["--print-db", "--show-secrets", "--age-key-file", &key.path];
    assert_eq!(
        column(&json_of(&folder, &args)["items"], "/data/shown"),
        ["plain hunter22", "plain none", "plain hunter22"]
    );

    let theirs = key.encrypt_data(secret("theirs", "hunter33"));
    let done = on(&folder.with("stranger/secret.yaml", theirs), &args);
    assert!(!done.exits(2).says("secret.yaml").mentions("hunter33"));
}
