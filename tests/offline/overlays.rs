//! What clusters differ in: Namespaces by folder, patterns, `current`, `merge`, `append`, `remove` and `when`.

use crate::folder::{Folder, documents, named};
use crate::harness::*;

fn things(settings: &str) -> Folder {
    let thing = |name, spec| object("example.test/v1", "Thing", name).with("/spec", spec);
    let a = thing(
        "a",
        json!({"pods": [{"image": "quay.io/a"}, {"image": "b"}], "size": 2}),
    );
    Folder::of_objects(&[a.in_namespace("web"), thing("b", json!({}))]).with("sync.yaml", settings)
}

fn rule(key: &str, rule: &str) -> Folder {
    things(&format!(
        "values: {{env: dev}}\ntranslations:\n  '{key}':\n  - {rule}\n"
    ))
}

#[test]
fn each_kind_of_edit_changes_only_its_place() {
    for (edit, pointer, expected) in [
        (
            r#"{path: $..image, template: "{{ current | replace('quay.io', env) }}"}"#,
            "/pods",
            json!([{"image": "dev/a"}, {"image": "b"}]),
        ),
        (
            "{path: $..image, value: \"'c'\", when: current == 'b'}",
            "/pods",
            json!([{"image": "quay.io/a"}, {"image": "c"}]),
        ),
        (
            "{path: $.spec.pods, value: 'current[1:]'}",
            "/pods",
            json!([{"image": "b"}]),
        ),
        ("{path: $.spec.size, value: current * 2}", "/size", json!(4)),
        (
            r#"{path: '$.spec.pods[1]', merge: "{'a': {'b': env}, 'image': none}"}"#,
            "/pods/1",
            json!({"a": {"b": "dev"}}),
        ),
        (
            r#"{path: $.spec.x.y, merge: "{'a': 1}"}"#,
            "/x",
            json!({"y": {"a": 1}}),
        ),
        (
            r#"{path: $.spec.args, append: "'-v'", when: env == 'dev'}"#,
            "/args",
            json!(["-v"]),
        ),
        (
            r#"{path: $.spec.pods, append: "[1, 2]"}"#,
            "/pods/3",
            json!(2),
        ),
        (
            "{path: $.spec.size, value: missing, when: env == 'prod'}",
            "/size",
            json!(2),
        ),
        ("{path: '$.spec.pods[*]', remove: true}", "/pods", json!([])),
        (
            "{path: '$.spec.pods[*]', remove: true, when: current.image != 'b'}",
            "/pods",
            json!([{"image": "b"}]),
        ),
    ] {
        let objects = rule("Thing.example.test/web/a", edit).objects();
        assert_eq!(
            objects[1]["spec"].pointer(pointer),
            Some(&expected),
            "{edit}"
        );
        assert_eq!(objects[0]["spec"], json!({}));
    }
}

#[test]
fn patterns_run_in_the_order_of_the_file_and_skip_objects_without_the_path() {
    let settings = "translations:
  Thing.example.test/web/a: [{path: $.spec.order, append: '1'}]
  '*/*/*': [{path: $.spec.order, append: '2'}, {path: $.spec.size, remove: true}]
  Thing.example.test/*/a: [{path: $.spec.order, append: '3'}]
";
    let objects = things(settings).objects();
    assert_eq!(objects[0]["spec"], json!({"order": [2]}));
    assert_eq!(objects[1]["spec"]["order"], json!([1, 2, 3]));
    assert_eq!(objects[1]["spec"].get("size"), None);
}

#[test]
fn current_is_decoded_and_can_be_inside_a_document() {
    let settings = "translations:
  Secret/a:
  - {path: $.data.key, base64: true, template: '{{ current | upper }}'}
  - {path: $.data.key, base64: true, nestedPath: $.A, value: current + 1}
";
    let manifest = object("v1", "Secret", "a").with("/data/key", "YTogMQ==");
    let objects = Folder::of_objects(&[manifest])
        .with("sync.yaml", settings)
        .objects();
    assert_eq!(objects[0]["data"]["key"], "QTogMg==");
}

#[test]
fn a_value_named_current_keeps_its_meaning() {
    let folder = rule(
        "Thing.example.test/web/a",
        "{path: $.spec.size, value: current | default(7)}",
    );
    let size = |run: Run| documents(&run.exits(0).stdout)[1]["spec"]["size"].clone();
    assert_eq!(size(folder.print(&["--set", "current=5"])), 5);
    assert_eq!(size(folder.print(&[])), 2);
    let folder = rule(
        "Thing.example.test/web/a",
        "{path: $.spec.size, value: current | default(7), when: true}",
    );
    assert_eq!(size(folder.print(&[])), 2);
}

#[test]
fn a_mistake_names_its_line_and_the_remedy() {
    for (key, edit, words) in [
        ("*/*/a", "{path: $.spec, remove: true, when: }", "correct"),
        ("Other/*/*", "{path: $.a, value: '1'}", "sync.yaml:3"),
        (
            "*/*/*",
            "{path: $.spec.typo, remove: true}",
            "matches nothing",
        ),
        (
            "*/*/*",
            "{path: $.spec.size, value: current + 1}",
            "current is defined",
        ),
        ("*/*/*", "{path: $, remove: true}", "whole object"),
        ("*/*/a", "{path: $.spec.size, append: '1'}", "not a list"),
        ("*/*/a", "{path: $.spec.pods, merge: '{}'}", "not a map"),
        ("*/*/a", "{path: $.spec, merge: {a: 1}}", "put it in quotes"),
        (
            "*/*/a",
            "{path: $.spec, remove: true, value: '1'}",
            "exactly one",
        ),
        (
            "*/*/a",
            "{path: $.spec, remove: true, when: env}",
            "true or false",
        ),
        (
            "*/*/a",
            "{path: $.spec, remove: true, when: typo == 1}",
            "undefined",
        ),
    ] {
        rule(key, edit).refused().says("sync.yaml:").says(words);
    }
}

#[test]
fn a_folder_gives_its_namespace_to_namespaced_objects_that_name_none() {
    let cluster_wide = crd("example.test", "Wide").with("/spec/scope", "Cluster");
    let folder = Folder::of(named("root"))
        .with("x/a.yaml", named("a"))
        .with("x/deep/b.yaml", named("b"))
        .with("x/own.json", config_map("own", "1").in_namespace("mine").to_string())
        .with("x/class.json", storage_class("s").to_string())
        .with("x/a-wide.json", object("example.test/v1", "Wide", "w").to_string())
        .with("x/crd.json", cluster_wide.to_string())
        .with("xy/c.yaml", named("c"))
        .with("sync.yaml", "namespaces: {x/: one, ./x/deep: two}\ntranslations: {Thing.example.test/one/a: [{path: $.a, value: '1'}]}");
    let keys = Vec::from_iter(folder.objects().iter().map(Value::key));
    assert_eq!(
        keys,
        [
            "ConfigMap/mine/own",
            "CustomResourceDefinition.apiextensions.k8s.io/wides.example.test",
            "StorageClass.storage.k8s.io/s",
            "Thing.example.test/c",
            "Thing.example.test/one/a",
            "Thing.example.test/root",
            "Thing.example.test/two/b",
            "Wide.example.test/w",
        ]
    );
    let folder = folder.with("sync.yaml", "namespaces:\n  typo/: one\n  x/: Two\n");
    folder
        .refused()
        .says("sync.yaml:2")
        .says("no manifest is in")
        .says("sync.yaml:3");
}
