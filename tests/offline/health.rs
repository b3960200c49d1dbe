//! `sync health`, and the health rules in `sync.yaml`.

use serde_json::{Value, json};

use crate::{
    folder::{Folder, THING},
    harness,
};

const RULES: &str = "\
wait: all
health:
  - apiVersion: example.test/v2
    kind: Thing
    inProgress: status.phase == 'Creating'
    failed: status.phase == 'Broken'
    current: status.phase == 'Serene'
";

fn thing(phase: &str) -> String {
    format!("{THING}status: {{phase: {phase}}}\n---\n")
}

#[test]
fn a_bundles_rule_replaces_the_general_rule() {
    let live = ["Serene", "Running", "Broken"].map(thing).concat() + THING;
    let folder = Folder::of(live).with("bundle/sync.yaml", RULES);
    assert_eq!(
        folder
            .sync(&["health", "a.yaml", "-f", "bundle"])
            .exits(0)
            .stdout,
        "\
ready       Thing.example.test/a
progressing Thing.example.test/a: its rule's current is false: status.phase == 'Serene'
failed      Thing.example.test/a: its rule's failed is true: status.phase == 'Broken'
progressing Thing.example.test/a: it has no status yet
"
    );
    let without = folder.sync(&["health", "a.yaml"]).exits(0).stdout;
    assert!(without.starts_with("progressing Thing.example.test/a: phase is Serene\nready "));
}

#[test]
fn a_piped_list_is_judged_without_a_probe_or_a_storage_class() {
    let route = |admitted: &str| {
        let conditions = json!([{"type": "Admitted", "status": admitted}]);
        json!({"apiVersion": "route.openshift.io/v1", "kind": "Route", "spec": {"host": "a.example.test"},
            "metadata": {"name": "a", "namespace": "web"}, "status": {"ingress": [{"conditions": conditions}]}})
    };
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": null,
        "spec": {"storageClassName": "slow"}, "status": {"phase": "Pending"}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [route("True"), route("False"), claim]});
    let mut command = harness::sync(&["health", "-", "-o", "json"]);
    let run = harness::run_with_input(&mut command, list.to_string()).exits(0);
    assert_eq!(
        serde_json::from_str::<Value>(&run.stdout).unwrap(),
        json!([
            {"key": "Route.route.openshift.io/web/a", "health": "ready", "reason": ""},
            {"key": "Route.route.openshift.io/web/a", "health": "progressing", "reason": "Admitted is False"},
            {"key": "PersistentVolumeClaim/(unnamed)", "health": "progressing", "reason": "it is not bound"},
        ])
    );
}

#[test]
fn what_cannot_be_read_is_an_input_error() {
    let folder = Folder::of(format!("{THING}---\nstatus: {{}}\n"));
    for (args, message) in [
        (
            &["health", "a.yaml"][..],
            "a.yaml:5: this has no apiVersion",
        ),
        (&["health", "b.yaml"], "b.yaml: cannot be read"),
        (&["health", "-", "-f", "-"], "stdin can be read only once"),
    ] {
        assert_eq!(folder.sync(args).exits(2).says(message).stdout, "");
    }
}

#[test]
fn the_deepest_expression_that_loads_can_be_evaluated() {
    let with_calls = |count| {
        let chain = format!("status.phase{} == 'Serene'", ".trim()".repeat(count));
        let rules = RULES.replace("status.phase == 'Serene'", &chain);
        let folder = Folder::of(thing("Serene")).with("sync.yaml", rules);
        folder.sync(&["health", "a.yaml", "-f", "sync.yaml"])
    };
    assert!(with_calls(30).exits(0).stdout.starts_with("ready"));
    with_calls(31).exits(2).says("nested");
}

#[test]
fn rules_do_not_change_the_hash() {
    assert_eq!(
        Folder::of(THING).with("sync.yaml", RULES).hash(),
        Folder::of(THING).hash()
    );
}

#[test]
fn a_bad_rule_is_refused_with_its_line() {
    for (right, wrong, message) in [
        (
            "== 'Broken'",
            "= 'Broken'",
            "sync.yaml:6: health[0].failed: it is not valid CEL at line 1",
        ),
        (
            "== 'Serene'",
            ".shout()",
            "sync.yaml:7: health[0].current: there is no function shout()",
        ),
        (
            "example.test/v2",
            "example.test",
            "sync.yaml:3: health[0].apiVersion: expected a group",
        ),
        (
            "inProgress",
            "inprogress",
            "sync.yaml:5: health[0]: unknown field `inprogress`",
        ),
        (
            "current:",
            "# current:",
            "sync.yaml:3: health[0]: missing field `current`",
        ),
        (
            "wait: all",
            "wait: some",
            "sync.yaml:1: wait: unknown variant `some`, expected `all`",
        ),
    ] {
        let folder = Folder::of(THING).with("sync.yaml", RULES.replace(right, wrong));
        folder.refused().says(message);
    }
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn every_live_object_of_the_corpus_is_judged() {
    let below = |folder: std::path::PathBuf| {
        let entries = folder.read_dir().into_iter().flatten();
        entries.map(|entry| entry.unwrap().path())
    };
    let kinds = below(harness::corpus().join("health")).flat_map(below);
    let folders = kinds
        .map(|kind| kind.join("testdata"))
        .filter(|path| path.is_dir());
    let run = harness::run(harness::sync(&["health"]).args(folders)).exits(0);
    assert!(run.stdout.lines().count() >= 520);
}
