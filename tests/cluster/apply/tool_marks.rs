//! Other tools' marks that say how an object may be written.

use crate::harness::*;

const RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";
const SSA: &str = "kustomize.toolkit.fluxcd.io/ssa";
const FORCE: &str = "kustomize.toolkit.fluxcd.io/force";
const ARGO: &str = "argocd.argoproj.io/sync-options";

/// One manifest for each mark, named by its place in the list.
fn each(marks: &[(&str, &str)], make: impl Fn(&str) -> Value) -> Vec<Value> {
    let numbered = marks.iter().zip(0..);
    Vec::from_iter(
        numbered.map(|((name, value), number)| make(&format!("n{number}")).annotated(name, value)),
    )
}

#[test]
fn a_service_that_flagger_has_marked_keeps_its_selector_until_the_mark_goes() {
    let s = Scenario::shared();
    s.add(service("web")).sync();
    let primary = json!({"metadata": {"annotations": {RECONCILE: "disabled"}}, "spec": {"selector": {"app": "web-primary"}}});
    let marked = s.cluster.patch_as("flagger", "Service/web", primary);

    s.sync_with(&["--wait", "--exclusive"])
        .explains("protected", "Service/web", RECONCILE);
    s.add(service("web").labelled("version", "2"));
    let pod = s.daemon(&["--interval", "1h"]);
    pod.wait_until_ready();
    pod.wait_until_recorded();
    s.ask(&["status"]).exits(0);
    assert_eq!(s.cluster.get("Service/web"), marked);

    s.cluster.annotate("Service/web", RECONCILE, Value::Null);
    let selector = || {
        s.cluster
            .get("Service/web")
            .text("/spec/selector/app")
            .to_owned()
    };
    eventually_eq("the manifest is applied", selector, "web");
    s.assert_settled_after(pod);
}

#[test]
fn an_object_that_is_only_to_be_created_is_never_updated_and_restarts_nothing() {
    let s = Scenario::shared();
    let marks = [
        (SSA, "IfNotPresent"),
        ("action.timoni.sh/one-off", "enabled"),
        ("client.lifecycle.config.k8s.io/mutation", "ignore"),
        ("kapp.k14s.io/update-strategy", "skip"),
        ("werf.io/resource-policy", "skip-update"),
        ("resources.gardener.cloud/ignore", "true"),
    ];
    let secrets = |value| each(&marks, |name| secret(name, value));
    let web = deployment("web").with(
        &format!("{CONTAINER}/envFrom"),
        [json!({"secretRef": {"name": "n0"}})],
    );
    let theirs = s.cluster.create(secret("theirs", "filled"));
    s.add(secret("theirs", "placeholder").annotated(SSA, "IfNotPresent"));
    s.add_all(secrets("placeholder")).add(web.clone()).sync();
    let template = || s.cluster.get(&web.key())["spec"]["template"].take();
    let before = template();
    let fill = |secret: &Value| {
        s.cluster
            .patch(&secret.key(), json!({"stringData": {"key": "filled"}}))
    };
    let filled = Vec::from_iter(secrets("").iter().map(fill));

    for value in ["placeholder", "another"] {
        s.add_all(secrets(value))
            .sync_with(&["--wait"])
            .explains("protected", "Secret/n0", SSA);
        for secret in filled.iter().chain([&theirs]) {
            assert_eq!(s.cluster.get(&secret.key()), *secret);
        }
        assert_eq!(template(), before);
    }
    s.assert_settled();

    s.add(secret("n0", "managed"))
        .sync()
        .shows("changed", "Secret/n0");
    assert_ne!(template(), before);
    s.assert_settled();
}

#[test]
fn a_manifest_that_is_not_to_be_written_creates_and_changes_nothing_and_its_object_stays() {
    let s = Scenario::shared();
    let marks = [
        (RECONCILE, "disabled"),
        (SSA, "Ignore"),
        ("configmanagement.gke.io/managed", "disabled"),
        ("kapp.k14s.io/noop", ""),
        ("kapp.k14s.io/exists", ""),
        ("resources.gardener.cloud/mode", "Ignore"),
    ];
    let only_absent = [
        ("kluctl.io/ignore", "true"),
        ("kluctl.io/delete", "true"),
        ("werf.io/resource-policy", "skip-create"),
    ];
    let absent = each(&[&marks[..], &only_absent].concat(), service_account);
    let present = each(&marks, |name| config_map(name, "2"));
    s.add_all(present.iter().map(|it| config_map(it.name(), "1")))
        .sync();

    let report = s
        .add_all(absent.clone())
        .add_all(present.clone())
        .sync_with(&["--wait"]);

    for manifest in absent.iter().chain(&present) {
        report.shows("skipped", &manifest.key());
    }
    assert!(
        absent
            .iter()
            .all(|manifest| !s.cluster.exists(&manifest.key()))
    );
    s.assert_settled();

    s.add(config_map("n0", "3"))
        .sync()
        .shows("changed", "ConfigMap/n0");
    assert_eq!(s.cluster.get("ConfigMap/n0").annotation(RECONCILE), "");
    for manifest in &present[1..] {
        s.remove(&manifest.key())
            .sync()
            .shows("released", &manifest.key());
        assert_eq!(s.cluster.get(&manifest.key()).text("/data/key"), "1");
    }
    s.assert_settled();
}

#[test]
fn a_set_is_ready_without_the_objects_that_marks_leave_alone() {
    let s = Scenario::shared();
    s.cluster
        .create(deployment("theirs").annotated(RECONCILE, "disabled"));
    s.add_all([
        deployment("theirs"),
        deployment("absent").annotated(SSA, "Ignore"),
    ]);

    s.sync_with(&["--wait"])
        .shows("protected", "Deployment.apps/theirs")
        .shows("skipped", "Deployment.apps/absent");

    s.ask(&["status"]).exits(0);
    s.assert_settled();
}

#[test]
fn without_drift_detection_an_edit_stays_until_the_manifest_changes() {
    let s = Scenario::shared();
    let settings = |value| {
        config_map("settings", value).annotated("helm.toolkit.fluxcd.io/driftDetection", "disabled")
    };
    s.add(settings("1")).sync();
    s.cluster
        .patch("ConfigMap/settings", json!({"data": {"key": "edited"}}));

    s.assert_settled();
    s.add(settings("2")).sync();

    assert_eq!(s.cluster.get("ConfigMap/settings").text("/data/key"), "2");
}

#[test]
fn a_mark_for_replacing_recreates_an_object_whose_immutable_field_changes() {
    let s = Scenario::shared();
    let marks = [
        (ARGO, "Force=true,Replace=true"),
        (FORCE, "enabled"),
        ("fluxcd.controlplane.io/force", "enabled"),
        ("action.timoni.sh/force", "enabled"),
        ("kapp.k14s.io/update-strategy", "fallback-on-replace"),
        ("kapp.k14s.io/update-strategy", "always-replace"),
        ("werf.io/delete-policy", "before-creation-if-immutable"),
        ("resources.gardener.cloud/delete-on-invalid-update", "true"),
    ];
    let frozen = |name: &str, value: &str| config_map(name, value).with("/immutable", true);
    let replaced = |value| {
        [
            each(&marks, |name| frozen(name, value)),
            vec![frozen("by-hand", value)],
        ]
        .concat()
    };
    s.add_all(replaced("1")).sync();
    s.cluster.annotate("ConfigMap/by-hand", FORCE, "enabled");

    let report = s.add_all(replaced("2")).sync();

    assert_eq!(report.keys("recreated").len(), marks.len() + 1, "{report}");
    s.assert_settled();

    let forced = |manifest: Value| manifest.annotated(FORCE, "enabled");
    let staying = |value| {
        [
            frozen("update", value).annotated(ARGO, "Replace=true"),
            forced(frozen("ours", value)).annotated("syncpod.dev/recreate", "false"),
            forced(frozen("werf", value)).annotated("werf.io/resource-policy", "skip-recreate"),
            forced(claim("data")).with("/spec/storageClassName", format!("class{value}")),
        ]
    };
    s.add_all(staying("1")).sync();
    let audit = s.audit();
    s.add_all(staying("2"))
        .try_sync(&[])
        .exits(1)
        .says("immutable");
    assert!(
        audit
            .writes()
            .iter()
            .all(|write| write.verb != "delete" || write.is_history())
    );
}

#[test]
fn a_copy_ignores_the_marks_of_its_source_and_follows_those_put_on_it() {
    let f = Fleet::shared();
    let east = f.east();
    let source = |name, value| config_map(name, value).annotated(RECONCILE, "disabled");
    f.hub.apply(source("marked", "1"));
    f.hub.apply(config_map("plain", "1"));
    east.push(sending(&["configmaps"])).wait_until_ready();
    east.wait_for_value("marked", "1");
    east.wait_for_value("plain", "1");
    east.copies()
        .annotate("ConfigMap/plain", RECONCILE, "disabled");

    f.hub.apply(config_map("plain", "2"));
    f.hub.apply(source("marked", "2"));

    east.wait_for_value("marked", "2");
    east.wait_for_state("ConfigMap/plain", "Conflict");
    assert_eq!(east.copies().get("ConfigMap/plain").text("/data/key"), "1");
}
