//! The flags and marks that keep a pass from deleting or writing.

use crate::harness::*;

#[test]
fn a_wrong_bundle_never_outweighs_the_set_however_often_it_is_synced() {
    let s = Scenario::shared();
    let numbered = |name: &'static str, count| {
        (0..count).map(move |number| config_map(&format!("{name}-{number}"), "1"))
    };
    s.add_all(numbered("right", 6)).sync();
    numbered("right", 6)
        .fold(&s, |s, manifest| s.remove(&manifest.key()))
        .add_all(numbered("wrong", 8));

    for flags in [
        &["--no-prune"][..],
        &[],
        &[],
        &["--allow-prune", "data,failed"],
    ] {
        assert_eq!(s.sync_with(flags).keys("held").len(), 6);
    }
    super::assert_many_are_deleted_once_allowed(&s, 6);
}

#[test]
fn a_list_that_fails_during_a_wrong_bundles_first_pass_does_not_hide_the_mass_deletion() {
    let mut s = Scenario::shared();
    let right: Vec<_> = (0..6)
        .map(|number| secret(&format!("right-{number}"), "1"))
        .collect();
    s.add_all(right.clone()).sync();
    right
        .iter()
        .fold(&s, |s, manifest| s.remove(&manifest.key()));
    s.add_all((0..8).map(|number| config_map(&format!("wrong-{number}"), "1")));
    let proxy = s.proxy();
    proxy.rule(|request| {
        if request.path().ends_with("/secrets") {
            Fault::Status(503)
        } else {
            Fault::Pass
        }
    });
    assert_eq!(
        s.try_sync(&["--timeout", "5s"])
            .report()
            .keys("created")
            .len(),
        8
    );

    proxy.pass_all();

    assert_eq!(s.sync().keys("held").len(), 6);
}

#[test]
fn no_prune_holds_an_orphan_and_a_later_pass_still_finds_it() {
    let s = Scenario::shared();
    s.add_all([config_map("stays", "1"), secret("old", "1")])
        .sync();

    s.remove("Secret/old")
        .sync_with(&["--no-prune"])
        .explains("held", "Secret/old", "--no-prune");
    s.assert_settled_with(&["--no-prune"]);
    s.sync().shows("deleted", "Secret/old");
}

#[test]
fn an_object_marked_not_to_prune_is_left_behind_without_our_marks() {
    let s = Scenario::shared();
    s.add_all([
        config_map("stays", "1"),
        secret("live", "1"),
        claim("manifest").annotated("syncpod.dev/prune", "False"),
        secret("chart", "1").annotated("helm.sh/resource-policy", "keep"),
    ])
    .sync();
    s.cluster
        .annotate("Secret/live", "syncpod.dev/prune", "false");

    let report = s
        .remove("Secret/live")
        .remove("Secret/chart")
        .remove("PersistentVolumeClaim/manifest")
        .sync();
    for key in [
        "Secret/live",
        "Secret/chart",
        "PersistentVolumeClaim/manifest",
    ] {
        let left = s.cluster.get(key);
        report.shows("released", key);
        assert_eq!(
            [
                left.annotation("syncpod.dev/owner"),
                left.label("applyset.kubernetes.io/part-of")
            ],
            ["", ""]
        );
    }
    s.assert_settled();
}

#[test]
fn an_unexpected_hash_stops_everything() {
    let s = Scenario::shared();
    let hash = s
        .add_all([config_map("a", "1"), config_map("b", "1")])
        .run(&["--hash"])
        .exits(0)
        .stdout;
    s.sync_with(&["--expect-hash", hash.trim()]);

    let audit = s.audit();
    s.remove("ConfigMap/b")
        .try_sync(&["--expect-hash", hash.trim()])
        .exits(2)
        .says(hash.trim());
    audit.assert_no_writes();
}

#[test]
fn a_paused_set_is_not_written_until_the_mark_goes() {
    let s = Scenario::shared();
    s.add_all([config_map("changes", "1"), secret("old", "1")])
        .sync();
    s.cluster
        .annotate(&s.record(), "syncpod.dev/paused", "true");
    let audit = s.audit();

    let report = s
        .remove("Secret/old")
        .add_all([config_map("changes", "2"), role("new")])
        .sync();
    for key in ["ConfigMap/changes", "Secret/old", &role("new").key()] {
        report.explains("pending", key, "syncpod.dev/paused");
    }
    s.run(&["--uninstall"]).says("paused");
    let pod = s.daemon(&[]);
    pod.wait_for_state("pending", "Secret/old");
    audit.assert_no_writes();

    s.cluster
        .annotate(&s.record(), "syncpod.dev/paused", Value::Null);
    s.cluster.wait_until_gone("Secret/old");
    assert_eq!(s.cluster.get("ConfigMap/changes").text("/data/key"), "2");
}

#[test]
fn whatever_is_left_alone_has_a_reason_and_a_release() {
    let s = Scenario::shared();
    let unserved = object(&format!("{}/v1", s.group()), "Absent", "a")
        .annotated("syncpod.dev/if-served", "true");
    s.add_all([
        unserved,
        role("off").annotated("syncpod.dev/apply", "false"),
        claim("data"),
        secret("kept", "1"),
    ])
    .sync();
    s.cluster
        .annotate("Secret/kept", "syncpod.dev/protect", "true");

    let report = s
        .remove("Secret/kept")
        .remove("PersistentVolumeClaim/data")
        .sync();
    assert_eq!(
        ["skipped", "held", "protected"].map(|state| report.keys(state).len()),
        [2, 1, 1]
    );
    for object in report.objects() {
        assert!(
            !object.text("/reason").is_empty() && !object.text("/release").is_empty(),
            "{object}"
        );
    }
}
