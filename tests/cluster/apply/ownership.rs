//! Whose an object is, and which object a manifest means.

use crate::harness::*;

#[test]
fn another_tools_object_is_untouched_until_that_very_tool_is_named() {
    let s = Scenario::shared();
    s.cluster
        .create(config_map("helm", "theirs").annotated("meta.helm.sh/release-name", "web"));
    s.cluster
        .create(config_map("flux", "theirs").labelled("kustomize.toolkit.fluxcd.io/name", "web"));
    s.cluster.create(
        config_map("argocd", "theirs")
            .annotated("argocd.argoproj.io/tracking-id", "web:/ConfigMap:a/argocd"),
    );
    s.cluster.create(config_map("nobody", "theirs"));
    s.add_all(["helm", "flux", "argocd", "nobody"].map(|name| config_map(name, "ours")));

    s.try_sync(&[])
        .exits(1)
        .report()
        .shows("adopted", "ConfigMap/nobody");
    for tool in ["helm", "flux", "argocd"] {
        let key = format!("ConfigMap/{tool}");
        let before = s.cluster.get(&key);
        s.try_sync(&[]).exits(1).report().explains(
            "conflict",
            &key,
            &format!("--take-ownership {tool}"),
        );
        assert_eq!(
            (s.cluster.get(&key), before.text("/data/key")),
            (before.clone(), "theirs")
        );

        s.try_sync(&["--take-ownership", tool])
            .report()
            .shows("adopted", &key);
        let after = s.cluster.get(&key);
        assert_eq!(
            (after.uid(), after.text("/data/key")),
            (before.uid(), "ours")
        );
    }
    s.assert_settled();
}

#[test]
fn an_object_moves_between_sets_by_taking_it_and_then_dropping_it() {
    let old = Scenario::shared();
    let new = old.sibling();
    old.add_all([config_map("stays", "1"), secret("moves", "1")])
        .sync();
    let before = old.cluster.get("Secret/moves");

    new.add(secret("moves", "1"))
        .try_sync(&[])
        .exits(1)
        .report()
        .explains("conflict", "Secret/moves", &old.name);
    new.sync_with(&["--take-ownership", &old.name])
        .shows("adopted", "Secret/moves");
    old.try_sync(&[])
        .exits(1)
        .report()
        .explains("conflict", "Secret/moves", &new.name);
    old.remove("Secret/moves").sync();

    assert_eq!(old.cluster.get("Secret/moves").uid(), before.uid());
    old.assert_settled();
    new.assert_settled();
}

#[test]
fn the_namespace_that_a_cluster_scoped_manifest_names_is_no_part_of_its_identity() {
    let s = Scenario::shared();
    let class = storage_class(&s.unique("fast"));
    let (here, there) = (
        class.clone().in_namespace("here"),
        class.clone().in_namespace("there"),
    );
    s.add(here.clone()).sync().shows("created", &class.key());
    let before = s.cluster.get(&class.key());

    s.add(there).try_sync(&[]).exits(2).says("defined twice");
    s.remove(&here.key()).sync();

    assert_eq!(s.cluster.get(&class.key()).uid(), before.uid());
    s.assert_settled();
}

#[test]
fn a_take_over_from_argo_cd_sticks_although_its_finalizer_and_its_label_stay() {
    let s = Scenario::shared();
    let manifests = ["argocd-controller", "argocd-application-controller"].map(|manager| {
        let manifest = config_map(manager, "1")
            .labelled("app.kubernetes.io/instance", "web")
            .with("/metadata/finalizers", ["example.test/hold"]);
        s.cluster.apply_as(manager, manifest.clone());
        manifest
    });
    let report = s.add_all(manifests.clone()).try_sync(&[]).exits(1).report();
    assert_eq!(report.keys("conflict").len(), 2);

    s.sync_with(&["--take-ownership", "argocd"]);
    s.assert_settled();

    s.cluster
        .apply_as("argocd-controller", manifests[0].clone());
    let report = s.try_sync(&[]).exits(1).report();
    report.explains("conflict", &manifests[0].key(), "Argo CD");
}
