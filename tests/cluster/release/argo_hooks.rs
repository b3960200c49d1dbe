//! Argo CD's hooks follow Argo CD's rules.

use crate::{
    harness::*,
    release::hooks::{ONCE, started, started_by},
};

const POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

fn at(event: &str, manifest: Value) -> Value {
    manifest.annotated("argocd.argoproj.io/hook", event)
}

fn task(name: &str) -> Value {
    job(name).with("/spec/backoffLimit", 0)
}

fn task_as(name: &str, account: &str) -> Value {
    task(name).with("/spec/template/spec/serviceAccountName", account)
}

/// Installs the kind, and returns its name and a manifest called `migrate`.
fn workflow(s: &Scenario) -> (String, Value) {
    s.cluster.install_crd(crd(&s.group(), "Workflow"));
    let manifest = object(&format!("{}/v1", s.group()), "Workflow", "migrate");
    (format!("Workflow.{}", s.group()), at("PreSync", manifest))
}

#[test]
fn a_hook_of_any_kind_is_waited_for_by_its_health_and_runs_once_for_each_revision() {
    let s = Scenario::shared();
    let (kind, manifest) = workflow(&s);
    let key = format!("{kind}/migrate");
    s.add_all([config_map("app", "1"), manifest]);
    let pod = s.daemon(&["--timeout", "1h"]);
    pod.wait_for_problem("it has no status yet");
    let first = s.cluster.patch_status(&key, json!({"phase": "Running"}));
    pod.wait_for_problem("Running");
    pod.kill();
    assert!(!s.cluster.exists("ConfigMap/app"));

    s.cluster.patch_status(&key, json!({"phase": "Succeeded"}));
    s.sync().shows("created", "ConfigMap/app");
    assert_eq!(s.cluster.get(&key).uid(), first.uid());
    s.assert_settled();

    let pod = s.add(config_map("app", "2")).daemon(&["--timeout", "1h"]);
    pod.wait_for_problem("it has no status yet");
    assert_ne!(s.cluster.get(&key).uid(), first.uid());
    s.cluster.patch_status(&key, json!({"phase": "Failed"}));
    pod.wait_for_problem("the pre-upgrade hook failed");
    assert_eq!(s.cluster.get("ConfigMap/app").text("/data/key"), "1");
}

#[test]
fn a_hook_of_any_kind_may_have_generate_name_and_is_deleted_only_after_it_has_succeeded() {
    let s = Scenario::shared();
    let (kind, manifest) = workflow(&s);
    let generated = |manifest: Value| {
        let manifest = manifest
            .without("/metadata/name")
            .with("/metadata/generateName", "run-");
        manifest.annotated(POLICY, "HookSucceeded")
    };
    s.release([
        config_map("app", "1"),
        generated(manifest),
        generated(at("PreSync", service_account(""))),
    ]);
    let made_accounts = || {
        let accounts = s.cluster.list("ServiceAccount");
        accounts
            .iter()
            .filter(|it| it.name().starts_with("run-"))
            .count()
    };
    let pod = s.daemon(&["--timeout", "1h"]);
    pod.wait_for_problem("it has no status yet");
    let [run] = &s.cluster.list(&kind)[..] else {
        panic!("there is not one Workflow")
    };
    assert!(made_accounts() == 1 && !s.cluster.exists("ConfigMap/app"));

    s.cluster
        .patch_status(&run.key(), json!({"phase": "Succeeded"}));

    pod.wait_until_ready();
    assert!(s.cluster.list(&kind).is_empty() && made_accounts() == 0);
    s.assert_settled_after(pod);
}

#[test]
fn a_workload_that_is_a_hook_is_waited_for_in_place_and_a_kind_without_status_is_not() {
    let s = Scenario::shared();
    s.cluster
        .install_crd(crd(&s.group(), "Note").without("/spec/versions/0/subresources"));
    s.treat_pods("db", Pods::Ignore);
    s.add_all([
        config_map("app", "1"),
        at("PreSync", deployment("db")),
        at("PreSync", task("seed")),
        at(
            "PreSync",
            object(&format!("{}/v1", s.group()), "Note", "note"),
        ),
    ]);
    let audit = s.audit();
    let pod = s.daemon(&["--timeout", "1h"]);
    pod.wait_for_problem("waits for Deployment.apps/");
    pod.kill();
    // The Deployment may need the Job of its own wave.
    assert_eq!(started(&audit), ["seed"]);
    assert!(!s.cluster.exists("ConfigMap/app"));
    let db = s.cluster.get("Deployment.apps/db");

    s.treat_pods("db", Pods::Run);
    s.sync();
    s.add(config_map("app", "2")).sync();

    assert_eq!(s.cluster.get("Deployment.apps/db").uid(), db.uid());
    s.assert_settled();
}

#[test]
fn delete_policies_act_when_the_whole_sync_has_ended_and_by_its_result() {
    let s = Scenario::shared();
    s.treat_pods("check", Pods::failed());
    s.add_all([
        config_map("app", "1"),
        at("PreSync", service_account("checker")).annotated(POLICY, "HookSucceeded"),
        at("PreSync", task("migrate")).annotated(POLICY, "HookSucceeded"),
        at("PreSync", secret("token", "1")).annotated(POLICY, "HookFailed"),
        at("PostSync", task_as("check", "checker"))
            .annotated(POLICY, "HookFailed")
            .with(
                "/spec/template/spec/imagePullSecrets",
                [json!({"name": "token"})],
            ),
    ]);
    let hooks = [
        "ServiceAccount/checker",
        "Job.batch/migrate",
        "Secret/token",
        "Job.batch/check",
    ];
    let present = || hooks.map(|key| s.cluster.exists(key));

    s.try_sync(&["--timeout", "20s"])
        .exits(1)
        .says("BackoffLimitExceeded");
    assert_eq!(present(), [true, true, false, false]);

    s.treat_pods("check", Pods::Run);
    assert_eq!(started_by(&s, ONCE, 0), ["check"]);
    assert_eq!(present(), [false, false, true, true]);
    s.assert_settled();
}

#[test]
fn a_refused_object_runs_sync_fail_once_and_hook_succeeded_waits_until_it_is_applied() {
    let s = Scenario::shared();
    let elsewhere = s.unique("later");
    s.add_all([
        config_map("app", "1").with("/metadata/namespace", elsewhere.as_str()),
        at("PreSync", task("migrate")).annotated(POLICY, "HookSucceeded"),
        at("SyncFail", task("alert")),
    ]);

    assert_eq!(started_by(&s, ONCE, 1), ["migrate", "alert"]);
    assert_eq!(started_by(&s, ONCE, 1), [""; 0]);
    assert!(s.cluster.exists("Job.batch/migrate"));

    s.cluster.create(namespace(&elsewhere));
    assert_eq!(started_by(&s, ONCE, 0), [""; 0]);
    assert!(!s.cluster.exists("Job.batch/migrate"));
    s.assert_settled();
}

#[test]
fn sync_fail_runs_once_for_a_crash_loop_and_before_the_rollback() {
    let s = Scenario::shared();
    s.treat_pods("web", Pods::waiting("CrashLoopBackOff", "back-off"));
    let release = |more: Option<Value>| {
        let hooks = [
            at("PreSync", service_account("alerter")).annotated(POLICY, "HookSucceeded"),
            at(
                "SyncFail",
                task_as("alert", "alerter").with("/spec/completions", 0),
            ),
        ];
        s.release(
            hooks
                .into_iter()
                .chain([config_map("app", "1")])
                .chain(more),
        );
    };
    let wait = ["--run-once", "--wait", "--timeout", "4s"];
    release(None);
    assert_eq!(started_by(&s, &["--run-once", "--wait"], 0), [""; 0]);

    release(Some(deployment("web")));
    assert_eq!(started_by(&s, &wait, 1), ["alert"]);
    assert!(s.cluster.exists("ServiceAccount/alerter"));
    assert_eq!(started_by(&s, &wait, 1), [""; 0]);

    release(Some(deployment("web").with("/spec/replicas", 2)));
    let audit = s.audit();
    s.run(&[&wait[..], &["--rollback-on-failure"]].concat())
        .exits(1)
        .says("rolled back to revision 1");
    assert_eq!(started(&audit), ["alert"]);
    assert!(!s.cluster.exists("Deployment.apps/web"));
}

#[test]
fn the_pod_runs_sync_fail_once_for_each_attempt_at_a_rollout_that_passes_its_deadline() {
    let s = Scenario::shared();
    s.treat_pods("web", Pods::Ignore);
    s.add_all([
        deployment("web").with("/spec/progressDeadlineSeconds", 1),
        at("SyncFail", task("alert")),
    ]);
    let audit = s.audit();
    let pod = s.daemon(&["--timeout", "1h"]);
    pod.wait_for_state("finished", "Job.batch/alert");
    pod.stop();

    let pod = s.daemon(&["--timeout", "1h"]);
    eventually("a pass has ended", || !pod.status().0["lastPass"].is_null());
    assert_eq!(started(&audit), ["alert"]);

    s.ask(&["retry"]);
    eventually_eq("it runs again", || started(&audit), ["alert"; 2]);
}

#[test]
fn a_custom_resource_that_is_marked_to_stay_is_not_deleted_for_the_next_run() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Database"));
    let database = |name| {
        object(&format!("{}/v1", s.group()), "Database", name)
            .annotated("argocd.argoproj.io/hook", "PreSync")
            .annotated("syncpod.dev/wait", "false")
    };
    let hooks = [
        database("kept").annotated("argocd.argoproj.io/sync-options", "Delete=false"),
        database("never").annotated("syncpod.dev/recreate", "false"),
        database("by-hand"),
    ];
    let uids = || {
        hooks
            .each_ref()
            .map(|it| s.cluster.get(&it.key()).uid().to_owned())
    };
    s.add_all(hooks.clone())
        .add(config_map("settings", "1"))
        .sync();
    let before = uids();
    s.cluster
        .annotate(&hooks[2].key(), "syncpod.dev/prune", "false");

    s.add(config_map("settings", "2")).try_sync(&[]).exits(1);
    assert_eq!(uids(), before);

    s.remove(&hooks[2].key()).sync();
    assert_eq!(uids(), before);
}
