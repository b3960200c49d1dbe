//! An upgrade is checked before its first write.

use crate::harness::audit::Audit;
use crate::harness::*;

const SETTINGS: &str = "ConfigMap/settings";
const WEB: &str = "Deployment.apps/web";

fn value(s: &Scenario) -> String {
    let settings = s.cluster.find(SETTINGS).unwrap_or_default();
    settings.text("/data/key").into()
}

fn migration() -> Value {
    job("migrate").annotated("helm.sh/hook", "pre-upgrade")
}

fn first_release() -> [Value; 3] {
    [
        config_map("settings", "1"),
        deployment("web"),
        service("web"),
    ]
}

/// A set whose next bundle changes a ConfigMap and has a migration.
fn upgrading() -> Scenario {
    let s = Scenario::shared();
    s.add_all(first_release()).sync_with(&["--wait"]);
    s.add_all([config_map("settings", "2"), migration()]);
    s
}

fn misspelt() -> Value {
    deployment("web").with("/spec/replica", 2)
}

#[track_caller]
fn assert_only_bookkeeping(audit: &Audit, s: &Scenario) {
    let record = format!("configmaps/sync-{}", s.name);
    let mut writes = audit.writes();
    writes.retain(|write| !write.is_history() && write.target() != record);
    assert!(writes.is_empty(), "{writes:#?}");
}

#[test]
fn a_refused_upgrade_writes_nothing_and_gives_every_cause() {
    let s = upgrading();
    let negative = deployment("other").with("/spec/replicas", -1);
    let audit = s.add_all([misspelt(), negative]).audit();

    let run = s.try_sync(&["--wait", "--timeout", "10m"]).exits(1);

    run.says("--partial")
        .report()
        .explains("failed", WEB, "replica")
        .explains("failed", "Deployment.apps/other", "spec.replicas")
        .explains("pending", SETTINGS, "is refused")
        .shows("unchanged", "Service/web");
    assert_only_bookkeeping(&audit, &s);
    assert_eq!(s.revisions(), "1 ready, 2 failed*");
    s.wait_for_cause(&["has failed", "replica", "spec.replicas"]);

    s.try_sync(&[]).exits(1);
    assert_only_bookkeeping(&audit, &s);

    s.remove("Deployment.apps/other").add(deployment("web"));
    s.sync_with(&["--wait"])
        .shows("finished", "Job.batch/migrate");
    s.assert_settled();
}

#[test]
fn whatever_is_sure_to_fail_stops_the_upgrade() {
    let selects_other = deployment("web")
        .with("/spec/selector/matchLabels/app", "other")
        .with("/spec/template/metadata/labels/app", "other");
    let bad_hook = job("after")
        .annotated("helm.sh/hook", "post-upgrade")
        .with("/spec/template/spec/restartPolicy", "Sometimes");
    let removed_api = object("policy/v1beta1", "PodDisruptionBudget", "web");
    for (manifest, cause) in [
        (selects_other, "immutable"),
        (bad_hook, "restartPolicy"),
        (removed_api, "use policy/v1"),
        (
            config_map("lost", "1").in_namespace("misspelt"),
            "not found",
        ),
        (
            object("nowhere.example.test/v1", "Unknown", "a"),
            "install its CRD",
        ),
        (config_map("unfilled", "*** GENERATED ***"), "placeholder"),
        (config_map("taken", "mine"), "belongs to"),
    ] {
        let s = upgrading();
        s.sibling().add(config_map("taken", "theirs")).sync();
        let audit = s.add(manifest).audit();

        s.try_sync(&[]).exits(1).says(cause);

        assert_only_bookkeeping(&audit, &s);
    }
}

#[test]
fn partial_applies_what_it_can() {
    let s = upgrading();
    s.add(misspelt()).try_sync(&[]).exits(1);

    let report = s.try_sync(&["--partial"]).exits(1).report();

    report.shows("changed", SETTINGS).shows("failed", WEB);
    assert!(s.cluster.exists("Job.batch/migrate"));
}

#[test]
fn what_the_revision_cures_itself_does_not_stop_it() {
    let s = Scenario::shared();
    let (group, space) = (s.group(), s.unique("new"));
    let schema = |fields: Value| {
        let spec = json!({"type": "object", "properties": fields});
        let schema = json!({"type": "object", "properties": {"spec": spec}});
        crd(&group, "Old").with("/spec/versions/0/schema/openAPIV3Schema", schema)
    };
    let resource = |kind| object(&format!("{group}/v1"), kind, "a");
    s.add_all([schema(json!({})), resource("Old"), deployment("web")]);
    s.sync();

    let recreated = deployment("web")
        .annotated("syncpod.dev/recreate", "true")
        .with("/spec/selector/matchLabels/app", "other")
        .with("/spec/template/metadata/labels/app", "other");
    s.add_all([
        schema(json!({"size": {"type": "integer"}})),
        resource("Old").with("/spec/size", 1),
        crd(&group, "New"),
        resource("New"),
        namespace(&space),
        config_map("inside", "1").in_namespace(&space),
        recreated,
    ]);

    s.sync_with(&["--wait"]).shows("recreated", WEB);
    s.assert_settled();
}

#[test]
fn what_a_webhook_says_does_not_stop_the_upgrade() {
    let s = upgrading();
    let mock = Mock::https(&[]);
    mock.admit(|_| Err("not today".into()));
    s.cluster
        .create(mock.webhook("Validating", &s.namespace, "serviceaccounts"));
    let path = format!(
        "/api/v1/namespaces/{}/serviceaccounts?dryRun=All",
        s.namespace
    );
    eventually("the webhook is in force", || {
        s.cluster
            .request("POST", &path, &service_account("a"))
            .err()
    });

    let run = s.add(service_account("new")).try_sync(&[]).exits(1);

    run.says("not today").report().shows("changed", SETTINGS);
}

#[test]
fn the_pod_repairs_the_revision_before_and_goes_on_once_it_has_the_right() {
    let mut s = Scenario::shared();
    s.identity = s.plane.service_account(&s.namespace, "sync");
    let home = Some(&*s.namespace);
    let rights = [rule("", "configmaps secrets events", "*")];
    let _first = s.plane.grant(&s.identity, home, &rights);
    let pod = s.release([config_map("settings", "1")]).daemon(&[]);
    pod.wait_until_idle();

    s.release([config_map("settings", "2"), service("web")]);
    pod.wait_for_problem("forbidden");
    for pod in [Some(pod), None] {
        let pod = pod.unwrap_or_else(|| s.daemon(&[]));
        pod.wait_for_problem("the one before is kept");
        assert_eq!(value(&s), "1");
        s.cluster.delete(SETTINGS);
        eventually_eq("the earlier content is back", || value(&s), "1");
        assert_eq!(s.revisions(), "1 ready, 2 failed*");
        pod.stop();
    }

    let pod = s.daemon(&[]);
    pod.wait_for_problem("the one before is kept");
    let _second = s
        .plane
        .grant(&s.identity, home, &[rule("", "services", "*")]);
    pod.wait_until_idle();
    assert!(!pod.log().contains("failed object"), "{}", pod.log());
    assert_eq!(value(&s), "2");
    assert_eq!(s.revisions(), "1 ready, 2 ready*");
}

#[test]
fn a_rollback_after_a_refusal_returns_to_the_revision_in_force() {
    let s = upgrading();
    s.add(misspelt()).try_sync(&[]).exits(1);
    let audit = s.audit();

    s.ask(&["rollback", "--wait"]).exits(0);

    assert_only_bookkeeping(&audit, &s);
    assert_eq!(s.revisions(), "1 ready*, 2 failed");
}

#[test]
fn sync_fail_runs_once_for_a_refused_revision() {
    let s = upgrading();
    let alert = job("alert").annotated("argocd.argoproj.io/hook", "SyncFail");
    s.add_all([misspelt(), alert]).try_sync(&[]).exits(1);

    assert!(s.cluster.exists("Job.batch/alert"));
    assert!(!s.cluster.exists("Job.batch/migrate"));
    assert_eq!(value(&s), "1");
}

#[test]
fn the_check_takes_one_request_for_each_change_and_none_for_a_first_sync() {
    let s = Scenario::shared();
    let dry_runs = |s: &Scenario| {
        let audit = s.audit();
        s.sync();
        audit.requests().iter().filter(|it| it.is_dry_run()).count()
    };

    assert_eq!(dry_runs(s.add_all(first_release())), 0);
    assert_eq!(dry_runs(&s), 0);
    s.add_all([config_map("settings", "2"), config_map("new", "1")]);
    assert_eq!(dry_runs(&s), 2);
}

#[test]
fn a_diff_shows_and_checks_hooks_and_says_what_it_cannot_check() {
    let s = upgrading();
    let resource = object(&format!("{}/v1", s.group()), "New", "a");
    let audit = s.add_all([crd(&s.group(), "New"), resource]).audit();

    s.run(&["--diff"])
        .exits(1)
        .says("it would run as a pre-upgrade hook")
        .says("restartPolicy: Never")
        .says("not checked by the server: its kind is not served yet");

    s.add(migration().with("/spec/backofLimit", 1));
    s.run(&["--diff"]).exits(2).says("backofLimit");
    audit.assert_no_writes();
}

#[test]
fn a_refused_hook_is_named_and_keeps_the_pod_unready() {
    let alert = job("alert")
        .annotated("argocd.argoproj.io/hook", "SyncFail")
        .with("/spec/backofLimit", 1);
    let taken = job("taken").annotated("helm.sh/hook", "post-upgrade");
    for (hook, cause) in [(alert, "backofLimit"), (taken, "belongs to")] {
        let s = upgrading();
        s.sibling().add(job("taken")).sync();

        let pod = s.add(hook).daemon(&[]);

        pod.wait_for_problem(cause);
        assert_eq!(value(&s), "1");
        assert!(!s.cluster.exists("Job.batch/migrate"));
    }
}

#[test]
fn a_refused_revision_that_drops_a_secret_restarts_nothing() {
    let s = Scenario::shared();
    let reader = deployment("web").with(
        &format!("{CONTAINER}/envFrom"),
        json!([{"secretRef": {"name": "login"}}]),
    );
    s.add_all([secret("login", "password"), reader]).sync();
    s.remove("Secret/login");
    let negative = deployment("other").with("/spec/replicas", -1);

    let pod = s.add(negative).daemon(&[]);
    pod.wait_for_problem("the one before is kept");
    pod.wait_until_recorded();

    assert_eq!(s.cluster.get(WEB)["metadata"]["generation"], 1);
}

#[test]
fn an_uninstall_after_a_refusal_runs_the_delete_hooks_in_force() {
    let s = Scenario::shared();
    let backup = job("backup").annotated("helm.sh/hook", "pre-delete");
    s.add_all([deployment("web"), backup]).sync();
    s.remove("Job.batch/backup").add(misspelt());
    let audit = s.audit();
    s.try_sync(&[]).exits(1);

    s.ask(&["--uninstall"]).exits(0);

    assert!(audit.written().contains(&"jobs/backup".into()));
}

#[test]
fn no_rollback_releases_a_revision_past_its_check_or_its_migration() {
    let s = upgrading();
    s.treat_pods("migrate", Pods::failed());
    s.add(migration().with("/spec/backoffLimit", 0));
    s.try_sync(&[]).exits(1);
    s.ask(&["rollback", "2"]).exits(2).says("never had it");
    s.add(misspelt()).try_sync(&[]).exits(1);

    for revision in ["2", "3"] {
        s.ask(&["rollback", revision]).exits(2).says("never had it");
    }
    s.ask(&["rollback"]).exits(0).says("revision 1");
    assert_eq!(value(&s), "1");
}

#[test]
fn a_rollback_that_leaves_a_protected_object_fails() {
    let s = upgrading();
    s.sync();
    s.cluster.annotate(SETTINGS, "syncpod.dev/protect", "true");

    s.ask(&["rollback"]).exits(1).says("is not restored");
}
