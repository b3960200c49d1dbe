//! Files that SOPS has encrypted, inside a kustomization.

use std::fs;

use super::project::{KUSTOMIZATION, Project, WEB, config};
use crate::harness::{AgeKey, run, tools};

const SECRET: &str = "
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: hunter-resource, answer: 'yes', pin: '0123'}
";
const PATCH: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: plain}
data: {patched: hunter-patch}
";
const ONLY_DATA: &[&str] = &["--encrypted-regex", "^(data|stringData)$"];
const ALL_KINDS: &str = "
resources: [web.yaml, plain.yaml, secret.yaml]
patches: [{path: patch.yaml}]
replacements:
- source: {kind: Secret, name: login, fieldPath: stringData.password}
  targets: [{select: {kind: Deployment}, fieldPaths: [spec.template.spec.containers.0.args.0]}]
- source: {kind: Secret, name: generated, fieldPath: data.TOKEN}
  targets: [{select: {kind: Deployment}, fieldPaths: [metadata.annotations.copy], options: {create: true}}]
secretGenerator: [{name: generated, envs: [a.env], files: [key.pem, a.yaml]}]
configMapGenerator:
- {name: settings, envs: [a.env], files: [a.env, short.env, key.pem, a.yaml, a.ini, login.encrypted, secret.yaml]}
";

/// The same files, encrypted and as `sops decrypt` prints them.
fn projects(key: &AgeKey) -> (Project, Project) {
    let plain = config("plain");
    let files = [
        (KUSTOMIZATION, ALL_KINDS),
        ("web.yaml", WEB),
        ("plain.yaml", &plain),
    ];
    let (encrypted, decrypted) = (Project::of(&files), Project::of(&files));
    for (name, format, text, flags) in [
        ("secret.yaml", "a.yaml", SECRET, ONLY_DATA),
        ("patch.yaml", "a.yaml", PATCH, ONLY_DATA),
        (
            "a.env",
            "a.env",
            "# note\nTOKEN=hunter-env\nA=b\\nc=\"d\"\nE=\nF_unencrypted=on\n",
            &[],
        ),
        ("short.env", "a.env", "PIN=42\n", &["--mac-only-encrypted"]),
        ("key.pem", "a.pem", "hunter-binary\nsecond line\n", &[]),
        ("a.yaml", "a.yaml", "# note\nlist:\n- hunter-yaml\n", &[]),
        ("a.ini", "a.ini", "[db]\npassword = hunter-ini\n", &[]),
        (
            "login.encrypted",
            "a.json",
            r#"{"auths": {"a": "hunter-json"}}"#,
            &[],
        ),
    ] {
        let ciphertext = key.encrypt(format, text, flags);
        decrypted.write(name, key.decrypt(format, &ciphertext));
        encrypted.write(name, ciphertext);
    }
    (encrypted, decrypted)
}

#[test]
fn each_kind_of_file_gives_what_sops_and_kustomize_give_and_stays_masked() {
    let key = AgeKey::new();
    let (encrypted, decrypted) = projects(&key);
    let flags = ["--age-key-file", &key.path];
    assert_eq!(encrypted.print(".", &flags), decrypted.piped(".", &[]));

    let masked = run(&mut encrypted.command(".", &flags))
        .exits(0)
        .says("key: value");
    for text in ["hunter", "aHVudGVy", "PIN=42", "0123"] {
        assert!(!masked.mentions(text), "{text}\n{masked}");
    }

    let text = "resources: [secret.yaml]\nsecretGenerator: [{name: a, envs: [a.env], files: [short.env, key.pem]}]";
    let expected = decrypted.write(KUSTOMIZATION, text).piped(".", &[]);
    encrypted.write(KUSTOMIZATION, text).programs.remove("sops");
    assert_eq!(encrypted.print(".", &flags), expected);
    encrypted
        .refused(".", &[])
        .says("secret.yaml")
        .says("there is no key");
}

#[test]
fn a_file_that_was_changed_after_encryption_is_refused() {
    let key = AgeKey::new();
    let secret = key
        .encrypt_data(SECRET)
        .replace("name: login", "name: other");
    let env = key.encrypt("a.env", "A=hunter-one\nB=hunter-two\n", &[]);
    let project = Project::of(&[
        ("a.yaml", &secret),
        ("a.env", env.split_once('\n').unwrap().1),
    ]);
    for (text, name) in [
        ("resources: [a.yaml]", "a.yaml"),
        ("secretGenerator: [{name: a, files: [a.yaml]}]", "a.yaml"),
        ("secretGenerator: [{name: a, envs: [a.env]}]", "a.env"),
    ] {
        let run = project
            .write(KUSTOMIZATION, text)
            .refused(".", &["--age-key-file", &key.path]);
        assert!(!run.says(name).says("MAC").mentions("hunter"));
    }
}

#[test]
fn a_file_for_another_kind_of_key_goes_to_sops() {
    let key = AgeKey::new();
    let real = key.encrypt_data(SECRET);
    let for_pgp = real.replace("    age:", "    pgp:");
    assert_ne!(real, for_pgp);
    let project = Project::of(&[(KUSTOMIZATION, "resources: [a.yaml]"), ("a.yaml", &for_pgp)]);
    let sops = tools::path("sops").display().to_string();
    let stand_in = format!("sed 's/ pgp:/ age:/' | SOPS_AGE_KEY_FILE=$KEYRING '{sops}' \"$@\"");
    project.programs.replace("sops", &stand_in);
    let print = |flags| run(project.command(".", flags).env("KEYRING", &key.path)).exits(0);
    print(&["--show-secrets"]).says("aHVudGVyLXJlc291cmNl");
    assert!(!print(&[]).mentions("aHVudGVy"));

    project.refused(".", &[]).says("a.yaml").says("sops failed");
    project.programs.remove("sops");
    project
        .refused(".", &[])
        .says("a.yaml")
        .says("sops is needed");
}

#[test]
fn kustomizes_errors_show_no_decrypted_value() {
    let key = AgeKey::new();
    let nameless = SECRET.replace("{name: login}", "{}");
    let project = Project::of(&[
        ("web.yaml", WEB),
        ("secret.yaml", &key.encrypt_data(SECRET)),
        ("nameless.yaml", &key.encrypt_data(nameless)),
        ("a.env", &key.encrypt("a.env", "A=hunter-env\n", &[])),
    ]);
    let replacement = "replacements: [{source: {kind: Secret, fieldPath: stringData.password.x}, targets: [{select: {kind: Deployment}}]}]";
    for text in [
        "resources: [nameless.yaml]",
        "resources: [web.yaml]\npatches: [{path: nameless.yaml}]",
        "resources: [web.yaml]\npatchesJson6902: [{path: secret.yaml, target: {name: web}}]",
        "resources: [web.yaml]\nconfigurations: [secret.yaml]",
        &format!("resources: [web.yaml, secret.yaml]\n{replacement}"),
        "secretGenerator: [{name: a, envs: [a.env], behavior: merge}]",
    ] {
        let run = project
            .write(KUSTOMIZATION, text)
            .refused(".", &["--age-key-file", &key.path]);
        let run = run.says("kustomize failed");
        assert!(
            !run.mentions("hunter") && !run.mentions("aHVudGVy"),
            "{run}"
        );
    }
}

#[test]
fn decrypted_text_is_in_no_regular_file_while_kustomize_runs() {
    let key = AgeKey::new();
    let project = Project::of(&[
        (
            KUSTOMIZATION,
            "resources: [a.yaml, web.yaml]\nsecretGenerator: [{name: a, envs: [a.env]}]",
        ),
        ("a.yaml", &key.encrypt_data(SECRET)),
        ("a.env", &key.encrypt("a.env", "A=hunter-env\n", &[])),
        ("web.yaml", WEB),
    ]);
    let (scratch, seen) = (project.programs.scratch(), project.path("seen"));
    let script = format!(
        "find '{}' \"$2\" -type f -exec cat {{}} + >'{}'\nexec '{}' \"$@\"",
        scratch.display(),
        seen.display(),
        tools::path("kustomize").display()
    );
    project.programs.replace("kustomize", &script);
    project.print(".", &["--age-key-file", &key.path]);
    let seen = fs::read_to_string(seen).unwrap();
    assert!(seen.contains("nginx") && !seen.contains("hunter"), "{seen}");
}
