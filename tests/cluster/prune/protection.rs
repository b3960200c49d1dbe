//! Live objects that an administrator has told `sync` to leave alone.

use crate::harness::*;

const PROTECT: &str = "syncpod.dev/protect";
const ALIAS: &str = "openshift.io/reconcile-protect";

#[test]
fn a_protected_object_is_neither_updated_nor_deleted_until_the_mark_goes() {
    for (mark, value) in [(PROTECT, "true"), (ALIAS, "True")] {
        let s = Scenario::shared();
        let keys = [
            "ConfigMap/dropped",
            "ConfigMap/edited",
            "ConfigMap/unwanted",
        ];
        s.add_all(["dropped", "edited", "unwanted"].map(|name| config_map(name, "1")))
            .sync();
        let before = keys.map(|key| s.cluster.annotate(key, mark, value));

        s.remove("ConfigMap/dropped").add(config_map("edited", "2"));
        s.add(config_map("unwanted", "1").annotated("syncpod.dev/apply", "false"));

        assert_eq!(s.sync().keys("protected"), keys);
        assert_eq!(keys.map(|key| s.cluster.get(key)), before);
        s.assert_settled();

        for key in keys {
            s.cluster.annotate(key, mark, "false");
        }
        let report = s.sync();
        assert_eq!(
            report.keys("deleted"),
            ["ConfigMap/dropped", "ConfigMap/unwanted"]
        );
        report.shows("changed", "ConfigMap/edited");
        s.assert_settled();
    }
}

#[test]
fn a_protected_object_is_not_adopted() {
    let s = Scenario::shared();
    let theirs = s
        .cluster
        .create(config_map("theirs", "1").annotated(PROTECT, "true"));

    s.add(config_map("theirs", "2"))
        .sync()
        .shows("protected", "ConfigMap/theirs");

    assert_eq!(s.cluster.get("ConfigMap/theirs"), theirs);
    s.assert_settled();
}

#[test]
fn a_manifest_that_is_not_protectable_overrides_the_mark() {
    let s = Scenario::shared();
    s.add(config_map("vital", "1").annotated("syncpod.dev/protectable", "false"))
        .sync();
    s.cluster.annotate("ConfigMap/vital", PROTECT, "true");
    s.cluster
        .patch("ConfigMap/vital", json!({"data": {"key": "tampered"}}));

    s.sync().shows("changed", "ConfigMap/vital");

    assert_eq!(s.cluster.get("ConfigMap/vital")["data"]["key"], "1");
    s.assert_settled();
}

#[test]
fn the_mark_on_the_openshift_namespace_covers_its_image_streams_and_templates_only() {
    let s = Scenario::shared();
    s.cluster
        .install_crd(crd("image.openshift.io", "ImageStream"));
    s.cluster
        .install_crd(crd("template.openshift.io", "Template"));
    s.cluster.create(namespace("openshift"));
    let stream =
        |name| object("image.openshift.io/v1", "ImageStream", name).in_namespace("openshift");
    let template =
        object("template.openshift.io/v1", "Template", "edited").in_namespace("openshift");
    let covered = [stream("edited"), template];
    let uncovered = [
        config_map("edited", "1").in_namespace("openshift"),
        stream("edited").in_namespace(&s.namespace),
    ];
    let all = || covered.iter().chain(&uncovered).cloned();
    s.add_all(all()).add(stream("dropped")).sync();
    s.cluster.annotate("Namespace/openshift", ALIAS, "true");
    s.cluster
        .annotate(&format!("Namespace/{}", s.namespace), ALIAS, "true");

    let report = s
        .add_all(all().map(|object| object.labelled("edition", "2")))
        .remove(&stream("dropped").key())
        .sync();

    report.shows("protected", &stream("dropped").key());
    assert!(s.cluster.exists(&stream("dropped").key()));
    for object in &covered {
        report.shows("protected", &object.key());
        assert_eq!(s.cluster.get(&object.key()).label("edition"), "");
    }
    for object in &uncovered {
        report.shows("changed", &object.key());
    }
    s.assert_settled();
}
