//! Marks that keep an object, and the one that lets a held object go.

use crate::harness::*;

const ALLOW_DELETE: &str = "syncpod.dev/allow-delete";
const ARGO: &str = "argocd.argoproj.io/sync-options";
const LOCAL: &str = "config.kubernetes.io/local-config";

#[test]
fn other_tools_marks_keep_an_object_from_a_prune_and_from_an_uninstall() {
    let s = Scenario::shared();
    let marks = [
        (ARGO, "ServerSideApply=true, Prune=false"),
        (ARGO, "Delete=false"),
        ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
        ("helm.sh/resource-policy", "Keep"),
        ("cli-utils.sigs.k8s.io/on-remove", "keep"),
        ("client.lifecycle.config.k8s.io/deletion", "detach"),
        ("kapp.k14s.io/delete-strategy", "orphan"),
    ];
    let marked = |prefix: &str| {
        let each = marks.iter().zip(0..).map(|((name, value), number)| {
            secret(&format!("{prefix}{number}"), "1").annotated(name, value)
        });
        Vec::from_iter(each)
    };
    let mut pruned = marked("pruned");
    pruned.push(secret("label", "1").labelled("kustomize.toolkit.fluxcd.io/prune", "disabled"));
    pruned.extend([secret("by-hand", "1"), secret("suspended", "1")]);
    let plain = secret("plain", "1").annotated(ARGO, "PruneLast=true");
    let confirm = secret("confirm", "1").annotated(ARGO, "Prune=confirm");
    s.add_all(pruned.clone()).add_all(marked("uninstalled"));
    s.add_all([plain, confirm]).sync();
    s.kubectl(&[
        "annotate",
        "secret",
        "by-hand",
        &format!("{ARGO}=Prune=false"),
    ])
    .exits(0);
    let reconcile = "kustomize.toolkit.fluxcd.io/reconcile";
    s.cluster
        .annotate("Secret/suspended", reconcile, "disabled");
    s.assert_settled_with(&["--exclusive"]);
    s.add(secret("by-hand", "2")).sync_with(&["--exclusive"]);

    for manifest in &pruned {
        s.remove(&manifest.key());
    }
    let report = s.remove("Secret/plain").remove("Secret/confirm").sync();
    report
        .shows("deleted", "Secret/plain")
        .explains("held", "Secret/confirm", ALLOW_DELETE)
        .explains("released", "Secret/pruned0", ARGO);
    s.assert_settled();
    s.cluster.annotate("Secret/confirm", ALLOW_DELETE, "true");
    s.run(&["--uninstall"]).exits(0);

    for manifest in pruned.iter().chain(&marked("uninstalled")) {
        assert_eq!(
            s.cluster
                .get(&manifest.key())
                .annotation("syncpod.dev/owner"),
            ""
        );
    }
    assert!(!s.cluster.exists("Secret/confirm") && !s.cluster.exists(&s.record()));
}

#[test]
fn local_config_is_skipped_and_released_if_it_was_applied_before() {
    let s = Scenario::shared();
    s.add_all([
        secret("stays", "1"),
        config_map("was", "1"),
        config_map("left", "1"),
    ])
    .sync();
    // An earlier release applied such objects, mark and all.
    s.cluster.annotate("ConfigMap/left", LOCAL, "true");
    let function = object("fn.example.test/v1", "SetLabels", "labels").annotated(LOCAL, "true");

    s.remove("ConfigMap/left").add_all([
        config_map("was", "2").annotated(LOCAL, "true"),
        config_map("new", "1").annotated(LOCAL, "true"),
        config_map("real", "1").annotated(LOCAL, "false"),
        function.clone(),
    ]);
    s.write(
        "package/context.json",
        config_map("new", "2").annotated(LOCAL, "true").to_string(),
    );
    let report = s.sync();

    assert_eq!(report.keys("released"), ["ConfigMap/left", "ConfigMap/was"]);
    report
        .explains("skipped", "ConfigMap/new", LOCAL)
        .shows("skipped", &function.key())
        .shows("created", "ConfigMap/real");
    assert_eq!(s.cluster.get("ConfigMap/was").text("/data/key"), "1");
    assert!(!s.cluster.exists("ConfigMap/new"));
    s.assert_settled();
}

#[test]
fn allow_delete_frees_one_held_object_in_a_running_pod_and_lifts_only_the_data_guard() {
    let s = Scenario::shared();
    let home = namespace(&s.unique("team"));
    let orphans = [
        claim("goes"),
        claim("stays"),
        claim("guarded"),
        home.clone(),
    ];
    s.add(secret("wanted", "1")).add_all(orphans.clone()).sync();
    s.cluster
        .create(secret("theirs", "1").in_namespace(home.name()));
    for manifest in &orphans {
        s.remove(&manifest.key());
    }
    let [goes, stays, guarded, home] = orphans.map(|manifest| manifest.key());
    s.cluster.annotate(&guarded, "syncpod.dev/protect", "true");
    s.cluster.annotate(&guarded, ALLOW_DELETE, "true");
    s.cluster.annotate(&stays, ALLOW_DELETE, "false");
    assert_eq!(
        s.sync().find(&goes).unwrap()["release"],
        "annotate it syncpod.dev/allow-delete=true, or --allow-prune data"
    );

    let pod = s.daemon(&["--interval", "1h"]);
    pod.wait_for_state("held", &home);
    for key in [&goes, &home] {
        s.cluster.annotate(key, ALLOW_DELETE, "true");
    }
    s.cluster.wait_until_gone(&goes);
    eventually("the Namespace is being deleted", || {
        let found = s.cluster.find(&home);
        found.is_none_or(|live| live["metadata"]["deletionTimestamp"].is_string())
    });

    pod.status()
        .shows("held", &stays)
        .shows("protected", &guarded);
}
