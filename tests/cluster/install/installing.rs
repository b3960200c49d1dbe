//! `--print-install`, `--upgrade`, and the summary of an upgrade's diff.

use crate::harness::*;

#[track_caller]
fn apply(plane: &ControlPlane, printed: Run) {
    let mut kubectl = plane.admin.tool("kubectl");
    let applied = run_with_input(
        kubectl.args(["apply", "--warnings-as-errors", "-f", "-"]),
        printed.exits(0).stdout,
    );
    applied.exits(0);
}

#[test]
fn one_apply_installs_the_pod_and_the_hub_on_an_empty_cluster() {
    let plane = ControlPlane::bare();
    let print = |args: &[&str]| {
        run(sync(args)
            .args(["--print-install", "--image", SYNC_IMAGE, "--kubeconfig"])
            .arg(plane.admin.kubeconfig()))
    };

    apply(&plane, print(&[]));
    apply(&plane, print(&["hub", "--inert-hub"]));

    let hub = plane.cluster.get("Deployment.apps/sync-system/sync-hub");
    assert_eq!(
        hub.pointer(CONTAINER).unwrap()["args"],
        json!([
            "hub",
            "--namespace=sync-system",
            "--inert-hub",
            "--log-format=json"
        ])
    );
    let mut kubectl = plane.admin.tool("kubectl");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/data");
    let other_set = print(&["--name", "other", "-f", example]).exits(0).stdout;
    run_with_input(kubectl.args(["apply", "-f", "-"]), other_set)
        .exits(1)
        .says("immutable");
    let patch = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/git-sync/patch.yaml");
    plane.admin.kubectl(&[
        "patch",
        "deployment/sync",
        "-n",
        "syncpod-example",
        "--patch-file",
        patch,
    ]);
    let patched = plane.cluster.get("Deployment.apps/syncpod-example/sync");
    assert_eq!(patched.text(&format!("{CONTAINER}/image")), SYNC_IMAGE);
    assert_eq!(
        patched.text("/spec/template/spec/containers/1/name"),
        "git-sync"
    );
}

#[test]
fn the_roles_of_an_upgrade_can_prune_what_the_bundle_has_lost() {
    let mut s = Scenario::shared();
    let (elsewhere, class) = (s.unique("elsewhere"), s.unique("class"));
    s.plane.cluster.create(namespace(&elsewhere));
    let lost = [
        service("a").in_namespace(&elsewhere),
        deployment("b"),
        storage_class(&class),
    ];
    s.add(config_map("stays", "1")).release(lost.clone()).sync();
    s.release([]);

    apply(
        &s.plane,
        s.run(&["--print-install", "--image", SYNC_IMAGE, "--upgrade"]),
    );

    s.cluster.delete("Deployment.apps/sync");
    s.identity = s.plane.service_account(&s.namespace, "sync");
    eventually("all is pruned", || {
        let run = s.try_sync(&[]);
        lost.iter()
            .all(|it| !s.cluster.exists(&it.key()))
            .then_some(())
            .ok_or(run)
    });
}

#[test]
fn a_summary_has_one_line_for_each_object() {
    let s = Scenario::shared();
    s.add(config_map("a", "1")).sync();
    s.add(config_map("a", "2").with("/data/more", "-- x"));

    let text = s.run(&["--diff", "--summary"]).exits(1).stdout;
    let report = s
        .run(&["--diff", "--summary", "-o", "json"])
        .exits(1)
        .report();

    assert_eq!(
        text.lines().next().unwrap(),
        format!("changed ConfigMap/{}/a (+2 -1)", s.namespace)
    );
    assert_eq!(text.lines().count(), 2);
    assert_eq!(
        report.objects()[0]["lines"],
        json!({"added": 2, "removed": 1})
    );
    assert_eq!(report.objects()[0].get("diff"), None);
}
