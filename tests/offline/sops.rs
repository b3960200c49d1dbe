//! Files that the real `sops` has encrypted.

use std::fs;

use crate::folder::{Folder, THING, documents, hash_of_piped, named};
use crate::harness::*;

const SECRET: &str = "hunter2-hunter2";
const EVERY_TYPE: &str = r#"# A comment.
spec:
  text: "a \"quoted\" line\nand é \u2028 more"
  looks: ["yes", "1.10", "null", "", "~", "a, b: [c]"]
  numbers: [0, -7, 9007199254740993, 0x1f, 1.5, 1.0, 1e21, 1e-7]
  others:
  # Another.
  - true
  - false # And one more.
  - null
  - 2020-01-02T03:04:05Z
  - [[], {}]
  "a:b": &shared {x: 1}
  merged: {<<: *shared, z: 2}
  plain_unencrypted: [true, 1.5, 1e21, "on", 2020-01-02]
---
"#;

fn run_with(key: &AgeKey, folder: &Folder, args: &[&str]) -> Run {
    folder.sync(&[&["-f", ".", "--age-key-file", &key.path], args].concat())
}

#[test]
fn the_hash_is_that_of_what_sops_decrypts() {
    let key = AgeKey::new();
    let yaml = format!("{THING}{EVERY_TYPE}{}", named("b"));
    let json = documents(&yaml.replace("<<", "k").replace("9007199254740993", "3"))[0].to_string();
    for (name, text) in [("a.yaml", &yaml), ("a.json", &json)] {
        for flags in [
            &[][..],
            &["--encrypted-regex", "^(text|numbers)$"],
            &["--encrypted-regex", "^others$", "--mac-only-encrypted"],
            &["--unencrypted-regex", "^spec$"],
        ] {
            let encrypted = key.encrypt(name, text, flags);
            let folder = Folder::new().with(name, &encrypted);
            let ours = run_with(&key, &folder, &["--hash"]).exits(0).stdout;
            assert_eq!(
                ours,
                hash_of_piped(&key.decrypt(name, &encrypted)),
                "{name} {flags:?}"
            );
        }
    }
}

#[test]
fn a_long_file_has_one_mac() {
    let key = AgeKey::new();
    let manifests =
        ["a", "b", "c"].map(|name| config_map(name, &"x".repeat(1_100_000)).to_string());
    let text = manifests.join("\n---\n");
    let folder = Folder::of(key.encrypt_data(&text));
    assert_eq!(
        run_with(&key, &folder, &["--hash"]).exits(0).stdout,
        hash_of_piped(&text)
    );
}

#[test]
fn the_key_comes_from_the_flag_or_the_environment_and_is_never_shown() {
    let (key, other) = (AgeKey::new(), AgeKey::new());
    let folder = Folder::of(key.encrypt_data(secret("a", SECRET)));
    let text = fs::read_to_string(&key.path).unwrap();
    let with = |name, value: &str| {
        run(sync(&["--hash", "-f"])
            .arg(folder.path(""))
            .env(name, value))
    };

    assert_eq!(
        with("SOPS_AGE_KEY", &text).exits(0).stdout,
        hash_of_piped(&secret("a", SECRET).to_string())
    );
    with("SOPS_AGE_KEY_FILE", &key.path).exits(0);

    for (run, words) in [
        (folder.refused(), "there is no key"),
        (
            with("SOPS_AGE_KEY_FILE", &other.path),
            "none of the age keys",
        ),
        (with("SOPS_AGE_KEY_FILE", &text), "cannot be read"),
        (
            with("SOPS_AGE_KEY", &text.replace("KEY-1", "KEY-1Q")),
            "no age key",
        ),
    ] {
        assert!(
            !run.exits(2)
                .says("a.yaml:1")
                .says(words)
                .mentions("AGE-SECRET")
        );
    }
}

#[test]
fn a_file_that_was_changed_is_refused() {
    let key = AgeKey::new();
    let both = key.encrypt_data(format!(
        "{}\n---\n{}",
        secret("one", SECRET),
        secret("two", SECRET)
    ));
    let (first, _) = both.split_once("\n---\n").unwrap();
    let renamed = both.replace("name: one", "name: other");
    for (text, words) in [
        (&*renamed, "MAC is wrong"),
        (first, "MAC is wrong"),
        (&format!("{both}---\n{THING}"), "not encrypted together"),
        (
            &both.replace("key: ENC", "moved: ENC"),
            "moved cannot be decrypted",
        ),
    ] {
        let run = run_with(&key, &Folder::of(text), &["--print-db"]);
        assert_eq!(run.exits(2).says("a.yaml:1").says(words).stdout, "");
    }
}

#[test]
fn the_output_of_kustomize_loads_without_its_mac() {
    let key = AgeKey::new();
    let folder = Folder::of(key.encrypt_data(secret("a", SECRET)))
        .with("b.yaml", key.encrypt_data(secret("b", SECRET)))
        .with("c.yaml", named("c"))
        .with(
            "kustomization.yaml",
            "namePrefix: x-\nresources: [a.yaml, b.yaml, c.yaml]",
        );
    let built = run(process::isolated(tools::path("kustomize"))
        .arg("build")
        .arg(folder.path("")));
    let folder = Folder::of(built.exits(0).stdout);

    run_with(&key, &folder, &["--hash"])
        .exits(2)
        .says("--sops-ignore-mac");

    let printed = run_with(&key, &folder, &["--print-db", "--sops-ignore-mac"])
        .exits(0)
        .stdout;
    assert_eq!(documents(&printed).len(), 3);
}

#[test]
fn a_decrypted_value_is_masked_wherever_it_ends_up() {
    let key = AgeKey::new();
    let settings = "translations:
  Thing.example.test/a:
  - {path: $.url, template: 'db://{{ db.password | upper }}'}
  - {path: $.part, value: 'db.password[:7]'}
  - {path: $.metadata.finalizers, append: db.password}
  - {path: $.pin, value: \"db['pin']\"}
  - {path: $.host, value: db.host_unencrypted}
  ConfigMap/b:
  - {path: $.data.key, template: '{{ current }}!'}
";
    let values = json!({"db": {"password": SECRET, "pin": 4711, "host_unencrypted": "shown"}});
    let list = object("v1", "List", "").with("/items", json!([config_map("c", SECRET)]));
    let folder = Folder::of(THING)
        .with(
            "b.yaml",
            key.encrypt("a.yaml", config_map("b", SECRET), &[]),
        )
        .with("c.yaml", key.encrypt_data(list))
        .with("v.json", key.encrypt("v.json", values, &[]))
        .with("sync.yaml", settings);
    let print = |flags: &[&str]| {
        run_with(
            &key,
            &folder,
            &[&["--print-db", "--values", "v.json"], flags].concat(),
        )
        .exits(0)
    };

    for format in ["text", "json"] {
        let run = print(&["-o", format]).says("shown").says("ConfigMap");
        assert!(
            !["hunter2", "HUNTER2", "4711"]
                .iter()
                .any(|it| run.mentions(it)),
            "{run}"
        );
    }
    print(&["--show-secrets"])
        .says("db://HUNTER2")
        .says("hunter2!")
        .says("4711");
}

#[test]
fn neither_encrypted_settings_nor_an_error_show_a_value() {
    let key = AgeKey::new();
    let settings =
        json!({"translations": {"Thing.example.test/a": [{"path": "$.a", "template": SECRET}]}});
    let folder = Folder::of(THING).with("sync.yaml", key.encrypt("a.yaml", settings, &[]));
    assert!(
        !run_with(&key, &folder, &["--print-db"])
            .exits(0)
            .says("REDACTED")
            .mentions(SECRET)
    );

    let folder = Folder::of(key.encrypt(
        "a.yaml",
        config_map("a", "1").annotated("syncpod.dev/wave", SECRET),
        &[],
    ));
    assert!(
        !run_with(&key, &folder, &["--hash"])
            .exits(2)
            .says("wave")
            .mentions(SECRET)
    );
}

#[test]
fn a_plain_value_that_no_mac_covers_is_refused_exactly_where_sops_refuses_it() {
    let key = AgeKey::new();
    let text = format!(
        "{THING}# hide\nstringData:\n  key: {SECRET}\n  empty: ''\n# show\nopen_unencrypted:\n  key: shown\nlist:\n# hide\n- a: 1\n  b: 2\n# show\n- a: 3\n  b: 4\n"
    );
    for rule in [
        &[][..],
        &["--encrypted-regex", "^(data|stringData)$"],
        &["--encrypted-suffix", "Data"],
        &["--unencrypted-regex", "^(open|metadata)"],
        &["--encrypted-comment-regex", "hide"],
        &["--unencrypted-comment-regex", "show"],
    ] {
        let encrypted = key.encrypt("a.yaml", &text, &[rule, &["--mac-only-encrypted"]].concat());
        for (under, added, is_accepted) in [
            ("stringData", "more: ''", true),
            ("open_unencrypted", "more: planted", true),
            ("stringData", "more: planted", false),
            ("stringData", "more: [1]", false),
        ] {
            let edited = encrypted.replace(
                &format!("\n{under}:\n"),
                &format!("\n{under}:\n    {added}\n"),
            );
            assert_ne!(edited, encrypted);
            let folder = Folder::of(edited);
            let theirs = run(key.sops().arg("decrypt").arg(folder.path("a.yaml")));
            assert_eq!(
                theirs.status.success(),
                is_accepted,
                "{rule:?} {added}: {theirs}"
            );
            for flags in [&["--hash"][..], &["--hash", "--sops-ignore-mac"]] {
                let ours = run_with(&key, &folder, flags);
                assert_eq!(
                    ours.status.success(),
                    is_accepted,
                    "{rule:?} {added}: {ours}"
                );
                assert_eq!(
                    ours.mentions("stringData.more is not encrypted"),
                    !is_accepted
                );
                assert!(!ours.mentions("planted"));
            }
        }
    }
}

#[test]
fn a_key_is_found_where_sops_finds_it() {
    let (key, other) = (AgeKey::new(), AgeKey::new());
    let text = fs::read_to_string(&key.path).unwrap();
    let folder = Folder::of(key.encrypt_data(secret("a", SECRET)))
        .with("home/.config/sops/age/keys.txt", &text)
        .with("xdg/sops/age/keys.txt", &text);
    let cat = format!("cat '{}'", key.path);
    let [home, xdg] = ["home", "xdg"].map(|name| folder.path(name).display().to_string());
    for variables in [
        &[("HOME", &*home)][..],
        &[("XDG_CONFIG_HOME", &xdg)],
        &[("HOME", &home), ("SOPS_AGE_KEY_FILE", &other.path)],
        &[("SOPS_AGE_KEY_CMD", &cat)],
    ] {
        let mut sops = process::isolated(tools::path("sops"));
        sops.arg("decrypt").env("SOPS_DISABLE_VERSION_CHECK", "1");
        for mut command in [sops, sync(&["--hash", "-f"])] {
            let ran = run(command
                .arg(folder.path("a.yaml"))
                .envs(variables.iter().copied()));
            assert!(ran.status.success(), "{variables:?}: {ran}");
        }
    }
    let mut with_flag = sync(&["--hash", "--age-key-file", &other.path, "-f"]);
    // An installed sops would find the key by itself.
    with_flag.env("PATH", "/nonexistent");
    run(with_flag.arg(folder.path("a.yaml")).env("HOME", home))
        .exits(2)
        .says("none of the age keys");
}

#[test]
fn a_mix_of_plain_and_encrypted_documents_is_refused_for_its_true_cause() {
    let (key, other) = (AgeKey::new(), AgeKey::new());
    let mixed = format!("{THING}---\n{}", key.encrypt_data(secret("a", SECRET)));
    for (flags, cause) in [
        (&[][..], "there is no key"),
        (&["--age-key-file", &other.path], "none of the age keys"),
        (&["--age-key-file", &key.path], "--sops-ignore-mac"),
    ] {
        let run = run_with_input(sync(&["--hash", "-f", "-"]).args(flags), &mixed);
        assert!(!run.exits(2).says(cause).mentions("changed after"));
    }
}

#[test]
fn many_values_under_one_long_key_are_refused_before_they_take_the_memory() {
    let key = AgeKey::new();
    let file = |length: usize| {
        let values = Value::from_iter((0..2000).map(|number| (format!("k{number}"), "v")));
        let manifest = object("example.test/v1", "Thing", "a")
            .with("/spec", json!({"x".repeat(length): values}));
        Folder::of(key.encrypt(
            "a.yaml",
            manifest.to_string().replace("\"xx", "? \"xx"),
            &["--encrypted-regex", "^(spec)$"],
        ))
    };

    run_with(&key, &file(200), &["--hash"]).exits(0);
    run_with(&key, &file(20_000), &["--hash"])
        .exits(2)
        .says("a.yaml:1")
        .says("shorten the keys");
}
