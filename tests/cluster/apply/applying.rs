//! What one pass writes, and what it says about it.

use crate::harness::*;

#[test]
fn a_pass_prints_what_it_created_changed_and_deleted() {
    let s = Scenario::shared();
    s.add_all(["same", "edited", "dropped"].map(|name| config_map(name, "1")))
        .sync();
    s.add(config_map("edited", "2"))
        .add(config_map("new", "1"))
        .remove("ConfigMap/dropped");

    let run = s.run(&["--run-once"]).exits(0);

    let mut lines: Vec<_> = run
        .stdout
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .collect();
    let summary = lines.pop().unwrap().join(" ");
    lines.sort();
    let key = |name| format!("ConfigMap/{}/{name}", s.namespace);
    assert_eq!(
        lines,
        [
            ["changed", &key("edited")],
            ["created", &key("new")],
            ["deleted", &key("dropped")]
        ],
        "{run}"
    );
    for count in ["1 created", "1 changed", "1 deleted", "1 unchanged"] {
        assert!(summary.contains(count), "{run}");
    }
    assert_eq!(s.cluster.get("ConfigMap/edited")["data"]["key"], "2");
    s.assert_settled();
}

#[test]
fn objects_are_applied_on_the_server_and_carry_our_marks() {
    let s = Scenario::shared();
    s.add(config_map("settings", "1")).sync();

    let live = s.cluster.get("ConfigMap/settings");
    assert_eq!(live.text("/metadata/managedFields/0/manager"), "sync");
    assert_eq!(live.text("/metadata/managedFields/0/operation"), "Apply");
    assert_eq!(live.label("azure.openshift.io/owned-by-sync-pod"), "true");
    assert!(
        live.annotation("syncpod.dev/owner").contains(&s.name),
        "{live}"
    );
    assert!(
        live.annotation("syncpod.dev/owner").contains(&live.key()),
        "{live}"
    );
    assert_ne!(live.annotation("syncpod.dev/digest"), "");
    s.assert_settled();
}

#[test]
fn a_pass_undoes_edits_and_deletions_but_keeps_what_others_added() {
    let s = Scenario::shared();
    s.add_all([config_map("edited", "1"), config_map("deleted", "1")])
        .sync();
    s.cluster.patch(
        "ConfigMap/edited",
        json!({"data": {"key": "tampered", "theirs": "kept"}}),
    );
    s.cluster.delete("ConfigMap/deleted");

    s.sync()
        .shows("changed", "ConfigMap/edited")
        .shows("created", "ConfigMap/deleted");

    assert_eq!(
        s.cluster.get("ConfigMap/edited")["data"],
        json!({"key": "1", "theirs": "kept"})
    );
    s.assert_settled();
}

#[test]
fn one_failure_does_not_stop_its_phase_or_the_later_ones() {
    let s = Scenario::shared();
    let invalid = config_map("invalid", "1").labelled("tier", "not a label");
    s.add_all([invalid, config_map("valid", "1"), service("later")]);

    let report = s.try_sync(&[]).exits(1).report();

    report.explains("failed", "ConfigMap/invalid", "not a label");
    assert_eq!(report.keys("created"), ["ConfigMap/valid", "Service/later"]);
    s.add(config_map("invalid", "mended"))
        .sync()
        .shows("created", "ConfigMap/invalid");
    s.assert_settled();
}

#[test]
fn an_object_with_a_placeholder_fails_by_itself() {
    let s = Scenario::shared();
    s.add_all([
        secret("generated", "*** GENERATED ***"),
        secret("redacted", "*** REDACTED ***"),
        secret("real", "1"),
    ]);
    s.add(secret("undecided", "1").annotated("syncpod.dev/apply", "*** GENERATED ***"));

    let report = s.try_sync(&[]).exits(1).report();

    assert_eq!(
        report.keys("failed"),
        ["Secret/generated", "Secret/redacted", "Secret/undecided"]
    );
    assert_eq!(
        s.cluster
            .list("Secret")
            .iter()
            .filter(|secret| secret["type"] != "syncpod.dev/revision")
            .map(Manifest::name)
            .collect::<Vec<_>>(),
        ["real"]
    );
}

#[test]
fn an_object_marked_not_to_apply_is_skipped_and_deleted_only_if_ours() {
    for mark in [
        "syncpod.dev/apply",
        "azure.openshift.io/sync-pod-optionally-apply",
    ] {
        let s = Scenario::shared();
        s.cluster.create(config_map("theirs", "1"));
        s.add_all([
            config_map("wanted", "1").annotated(mark, "true"),
            config_map("ours", "1"),
        ])
        .sync();

        s.add(config_map("ours", "1").annotated(mark, "false"));
        s.add(config_map("theirs", "2").annotated(mark, "False"));
        s.add(config_map("absent", "1").labelled(mark, "FALSE"));
        let report = s.sync();

        report
            .shows("deleted", "ConfigMap/ours")
            .shows("skipped", "ConfigMap/theirs");
        report
            .shows("skipped", "ConfigMap/absent")
            .shows("unchanged", "ConfigMap/wanted");
        assert!(!s.cluster.exists("ConfigMap/ours") && !s.cluster.exists("ConfigMap/absent"));
        assert_eq!(s.cluster.get("ConfigMap/theirs")["data"]["key"], "1");
        s.assert_settled();
    }
}

#[test]
fn an_if_served_object_is_skipped_until_the_cluster_serves_its_kind() {
    let s = Scenario::shared();
    let widget = object(&format!("{}/v1", s.group()), "Widget", "optional")
        .annotated("syncpod.dev/if-served", "true");
    s.add(widget.clone()).sync().shows("skipped", &widget.key());
    s.assert_settled();

    s.cluster.install_crd(crd(&s.group(), "Widget"));

    s.sync().shows("created", &widget.key());
    s.assert_settled();
}

#[test]
fn two_manifests_that_meet_in_the_default_namespace_are_refused_before_any_write() {
    let s = Scenario::shared();
    s.add(config_map("twin", "1"))
        .add(config_map("twin", "2").in_namespace(&s.namespace));
    let audit = s.audit();

    s.run(&["--run-once"])
        .exits(2)
        .says("ConfigMap_twin.json")
        .says(&format!("ConfigMap_{}_twin.json", s.namespace));

    audit.assert_no_writes();
}

#[test]
fn translated_manifests_from_stdin_reach_the_cluster() {
    let mut s = Scenario::shared();
    s.write(
        "sync.yaml",
        "translations: {ConfigMap/site: [{path: $.data.key, template: 'www.{{ domain }}'}]}",
    );
    s.add(config_map("site", "to be replaced"));
    let printed = run(sync(&["--print-db", "--set", "domain=example.test", "-f"]).arg(s.folder()))
        .exits(0)
        .stdout;

    s.bundle = "-".into();
    run_with_input(&mut s.command(&["--run-once"]), printed).exits(0);

    assert_eq!(
        s.cluster.get("ConfigMap/site")["data"]["key"],
        "www.example.test"
    );
    s.bundle = s.folder().into();
    s.assert_settled_with(&["--set", "domain=example.test"]);
}

#[test]
fn a_misspelt_field_is_refused_in_a_new_object_and_in_an_update() {
    let s = Scenario::shared();
    let schema = json!({"type": "object", "properties": {
        "spec": {"type": "object", "properties": {"size": {"type": "integer"}}},
    }});
    let definition = crd(&s.group(), "Widget");
    s.cluster
        .install_crd(definition.with("/spec/versions/0/schema/openAPIV3Schema", schema));
    let widget = |name| object(&format!("{}/v1", s.group()), "Widget", name);
    s.add_all([widget("old"), deployment("old")]).sync();
    let misspelt = [
        widget("old").with("/spec/sise", 1),
        widget("new").with("/metadata/lables", json!({"a": "b"})),
        deployment("old").with("/spec/template/spec/containers/0/imagePullPolice", "Never"),
        deployment("new").with("/spec/replica", 2),
    ];
    s.add_all(misspelt);

    let run = s.try_sync(&[]).exits(1);

    for field in ["sise", "lables", "imagePullPolice", "replica"] {
        let refusal = format!(".{field}: field not declared in schema");
        assert!(run.mentions(&refusal), "{refusal}\n{run}");
    }
}
