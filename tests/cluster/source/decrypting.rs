//! Decrypted values reach the cluster, and no output.

use crate::harness::*;

#[track_caller]
fn assert_masked(run: Run) {
    assert!(!run.mentions("hunter"), "{run}");
}

#[test]
fn no_diff_or_message_shows_a_decrypted_value_even_after_its_manifest_is_gone() {
    let (s, key) = (Scenario::shared(), AgeKey::new());
    let encrypt =
        |manifest: Value| key.encrypt("a.yaml", manifest, &["--encrypted-regex", "^(data|type)$"]);
    let with_key = |args: &[&str]| s.run(&[&["--age-key-file", &key.path], args].concat());
    s.add(config_map("stays", "1"));
    s.write(
        "a.yaml",
        encrypt(config_map("a", "hunter-one").annotated("note", "shown")),
    );
    assert_masked(with_key(&["--diff"]).exits(1).says("shown"));
    with_key(&["--run-once"]).exits(0);
    assert_eq!(s.cluster.get("ConfigMap/a")["data"]["key"], "hunter-one");
    s.assert_settled_with(&["--age-key-file", &key.path]);

    s.write(
        "a.yaml",
        encrypt(object("v1", "ConfigMap", "a").with("/data/renamed", "hunter-two")),
    );
    assert_masked(with_key(&["--diff", "-o", "json"]).exits(1).says("renamed"));
    with_key(&["--run-once"]).exits(0);
    assert_masked(s.ask(&["rollback", "--diff"]).exits(1));

    s.write(
        "a.yaml",
        encrypt(service("a").with("/spec/type", "hunter-three")),
    );
    assert_masked(with_key(&["--run-once"]).exits(1).says("Unsupported value"));

    s.write("a.yaml", "# Gone.");
    assert_masked(s.run(&["--diff"]).exits(1).says("deleted ConfigMap"));
}

#[test]
fn a_decrypted_value_of_another_namespace_is_stored_there_and_comes_back() {
    let (s, key) = (Scenario::shared(), AgeKey::new());
    let elsewhere = s.unique("elsewhere");
    s.add(namespace(&elsewhere));
    for value in ["one", "two"] {
        s.write(
            "a.yaml",
            key.encrypt_data(config_map("a", value).in_namespace(&elsewhere)),
        );
        s.sync_with(&["--age-key-file", &key.path]);
    }

    s.ask(&["rollback"]).exits(0).says("changed ConfigMap");

    let there = s.cluster.in_namespace(&elsewhere);
    assert_eq!(there.get("ConfigMap/a")["data"]["key"], "one");
    assert_eq!(there.list("Secret").len(), 1);
}

#[test]
fn the_cluster_is_read_only_after_the_command_for_the_key_has_ended() {
    let (s, key) = (Scenario::shared(), AgeKey::new());
    s.write("a.yaml", key.encrypt_data(config_map("a", "1")));
    s.sync_with(&["--age-key-file", &key.path]);
    let delete = format!(
        "{} --kubeconfig {} -n {} delete configmap a",
        tools::path("kubectl").display(),
        s.identity.kubeconfig().display(),
        s.namespace
    );
    let command = format!("sh -c '{delete} >&2; cat {}'", key.path);

    run(s.command(&["--run-once"]).env("SOPS_AGE_KEY_CMD", command)).exits(0);

    assert!(s.cluster.exists("ConfigMap/a"));
}
