//! Helm's and Argo CD's hooks.

use crate::harness::audit::Audit;
use crate::harness::*;

const POLICY: &str = "helm.sh/hook-delete-policy";

pub fn hook(name: &str, events: &str) -> Value {
    job(name)
        .with("/spec/backoffLimit", 0)
        .annotated("helm.sh/hook", events)
}

/// The Jobs that were created, in order.
pub fn started(audit: &Audit) -> Vec<String> {
    let created = audit
        .writes()
        .into_iter()
        .filter(|write| write.resource == "jobs" && write.code == 201);
    created.map(|write| write.name).collect()
}

#[track_caller]
pub fn started_by(s: &Scenario, args: &[&str], code: i32) -> Vec<String> {
    let audit = s.audit();
    s.run(args).exits(code);
    started(&audit)
}

pub const ONCE: &[&str] = &["--run-once"];

#[test]
fn each_event_runs_its_hooks_once_by_weight_and_then_name() {
    let s = Scenario::shared();
    s.add_all([
        config_map("app", "1"),
        hook("a-heavy", "pre-install").annotated("helm.sh/hook-weight", "5"),
        hook("b", "pre-install,pre-upgrade").with("/spec/ttlSecondsAfterFinished", 0),
        hook("installed", "post-install").annotated(POLICY, "hook-succeeded"),
        hook("upgraded", "post-upgrade"),
        hook("before-delete", "pre-delete"),
        hook("after-delete", "post-delete"),
        hook("undo", "pre-rollback"),
    ]);
    s.run(&["--diff"])
        .exits(1)
        .says("installed: it would run as a post-install hook");

    assert_eq!(started_by(&s, ONCE, 0), ["b", "a-heavy", "installed"]);
    s.cluster.wait_until_gone("Job.batch/b");
    assert!(s.cluster.exists("Job.batch/a-heavy") && !s.cluster.exists("Job.batch/installed"));
    s.assert_settled();
    s.run(&["--diff"]).exits(0);

    assert_eq!(
        started_by(s.add(config_map("app", "2")), ONCE, 0),
        ["b", "upgraded"]
    );
    s.assert_settled();

    assert_eq!(
        started_by(&s, &["--uninstall"], 0),
        ["before-delete", "after-delete"]
    );
    assert!(s.cluster.list("Job.batch").is_empty() && !s.cluster.exists(&s.record()));
}

#[test]
fn taking_over_existing_objects_is_an_upgrade() {
    let s = Scenario::shared();
    s.cluster.create(config_map("app", "0"));
    s.cluster.create(hook("upgrade", "pre-upgrade"));
    s.add_all([
        config_map("app", "1"),
        hook("install", "pre-install"),
        hook("upgrade", "pre-upgrade"),
    ]);

    assert_eq!(started_by(&s, ONCE, 0), ["upgrade"]);
}

#[test]
fn a_failed_hook_runs_again_with_the_next_one_off_run_or_bundle_but_not_in_the_pod() {
    let s = Scenario::shared();
    s.treat_pods("migrate", Pods::failed());
    let account = service_account("migrate")
        .annotated("helm.sh/hook", "pre-install")
        .annotated(POLICY, "hook-succeeded");
    s.add_all([
        config_map("app", "1"),
        account,
        hook("migrate", "pre-install").with("/spec/ttlSecondsAfterFinished", 0),
    ]);

    let report = s.try_sync(&[]).exits(1).report();
    report
        .explains("failed", "Job.batch/migrate", "BackoffLimitExceeded")
        .explains("pending", "ConfigMap/app", "migrate");
    assert_eq!(started_by(&s, ONCE, 1), ["migrate"]);

    let audit = s.audit();
    let pod = s.daemon(&[]);
    pod.wait_for_problem("the release stopped at the pre-install event");
    eventually("the pass has ended", || {
        !pod.status().0["lastPass"].is_null()
    });
    assert_eq!(started(&audit), [""; 0]);

    s.treat_pods("migrate", Pods::Run);
    s.add(config_map("app", "2"));
    pod.wait_until_ready();
    assert_eq!(started(&audit), ["migrate"]);
    assert!(s.cluster.exists("ConfigMap/app") && !s.cluster.exists("ServiceAccount/migrate"));
}

#[test]
fn a_hook_that_is_running_when_the_process_is_killed_is_not_started_again() {
    let s = Scenario::shared();
    s.treat_pods("seed", Pods::Ignore);
    let generated = hook("seed", "pre-install,pre-upgrade")
        .without("/metadata/name")
        .with("/metadata/generateName", "seed-");
    s.add(config_map("app", "1")).write(
        "seed.json",
        generated
            .with("/spec/ttlSecondsAfterFinished", 3600)
            .to_string(),
    );
    let audit = s.audit();
    let pod = s.daemon(&[]);
    pod.wait_for_problem("the pre-install event waits for Job.batch/");
    pod.kill();

    s.treat_pods("seed", Pods::Run);
    s.sync().shows("finished", "Job.batch/seed-");

    let [first] = &started(&audit)[..] else {
        panic!("{:?}", started(&audit))
    };
    assert_eq!(
        s.cluster.get(&format!("Job.batch/{first}"))["spec"]["ttlSecondsAfterFinished"],
        3600
    );
    s.assert_settled();
    s.add(config_map("app", "2"))
        .sync()
        .shows("deleted", &format!("Job.batch/{first}"));
}

#[test]
fn other_kinds_are_updated_in_place_and_a_claim_is_never_deleted() {
    let s = Scenario::shared();
    let as_hook = |manifest: Value| manifest.annotated("helm.sh/hook", "pre-install,pre-upgrade");
    let data = as_hook(claim("data")).annotated(POLICY, "before-hook-creation,hook-succeeded");
    s.add_all([
        data,
        as_hook(config_map("settings", "1")),
        deployment_using("web", "settings"),
    ])
    .sync();
    let uids = || {
        ["PersistentVolumeClaim/data", "ConfigMap/settings"]
            .map(|key| s.cluster.get(key).uid().to_owned())
    };
    let before = uids();

    s.add(as_hook(config_map("settings", "2")))
        .sync()
        .shows("changed", "Deployment.apps/web");

    assert_eq!(uids(), before);
    s.assert_settled();
}

#[test]
fn a_job_that_is_no_hook_and_not_ours_keeps_its_name() {
    let s = Scenario::shared();
    let theirs = s.cluster.create(job("migrate"));

    s.add(hook("migrate", "pre-install"))
        .try_sync(&[])
        .exits(1)
        .report()
        .shows("conflict", "Job.batch/migrate");

    assert_eq!(s.cluster.get("Job.batch/migrate").uid(), theirs.uid());
}

#[test]
fn argo_hooks_run_around_and_within_the_waves_and_after_a_failure() {
    let s = Scenario::shared();
    let argo = |name, event| {
        job(name)
            .with("/spec/backoffLimit", 0)
            .annotated("argocd.argoproj.io/hook", event)
    };
    s.add_all([
        config_map("app", "1"),
        argo("pre", "PreSync"),
        argo("during", "Sync"),
        argo("post", "PostSync"),
        argo("alert", "SyncFail"),
    ]);
    assert_eq!(started_by(&s, ONCE, 0), ["pre", "during", "post"]);

    s.treat_pods("during", Pods::failed());

    assert_eq!(
        started_by(s.add(config_map("app", "2")), ONCE, 1),
        ["pre", "during", "alert"]
    );
}

#[test]
fn a_pod_that_is_a_hook_is_waited_for_until_it_ends() {
    let s = Scenario::shared();
    s.add_all([
        service_account("default").annotated("syncpod.dev/prune", "false"),
        config_map("app", "1"),
    ]);
    let daemon = s
        .add(
            pod("check")
                .with("/spec/restartPolicy", "Never")
                .annotated("helm.sh/hook", "pre-install"),
        )
        .daemon(&[]);
    eventually("it runs", || {
        s.cluster
            .find("Pod/check")
            .is_some_and(|pod| pod["status"]["phase"] == "Running")
    });
    daemon.wait_for_problem("it has not completed");
    assert!(!s.cluster.exists("ConfigMap/app"));

    s.treat_pods("check", Pods::Ignore);
    s.cluster
        .patch_status("Pod/check", json!({"phase": "Succeeded"}));

    s.cluster.wait_for("ConfigMap/app");
}

#[test]
fn no_hooks_runs_none() {
    let s = Scenario::shared();
    s.add_all([
        config_map("app", "1"),
        hook("all", "pre-install,pre-delete"),
    ]);

    assert_eq!(started_by(&s, &["--run-once", "--no-hooks"], 0), [""; 0]);
    assert_eq!(started_by(&s, ONCE, 0), [""; 0]);
    assert_eq!(started_by(&s, &["--uninstall", "--no-hooks"], 0), [""; 0]);
}

#[test]
fn delete_hooks_do_not_run_while_a_guard_holds_anything_and_nothing_is_deleted_if_one_fails() {
    let s = Scenario::shared();
    s.add_all([
        config_map("app", "1"),
        claim("data"),
        hook("backup", "pre-delete"),
    ])
    .sync();
    let audit = s.audit();
    let report = s.run(&["--uninstall", "-o", "json"]).exits(0).report();
    report
        .explains("held", "PersistentVolumeClaim/data", "--allow-prune data")
        .explains("held", "ConfigMap/app", "delete hooks");
    audit.assert_no_writes();

    let with_data = &["--uninstall", "--allow-prune", "data"];
    s.treat_pods("backup", Pods::failed());
    assert_eq!(started_by(&s, with_data, 1), ["backup"]);
    assert!(s.cluster.exists("ConfigMap/app"));

    s.treat_pods("backup", Pods::Run);
    assert_eq!(started_by(&s, with_data, 0), ["backup"]);
    assert!(!s.cluster.exists(&s.record()));
}

#[test]
fn the_printed_roles_are_enough_for_hooks_and_waves() {
    let mut s = Scenario::shared();
    s.add_all([
        hook("migrate", "pre-install,post-upgrade,pre-delete")
            .with("/spec/ttlSecondsAfterFinished", 0),
        secret("token", "1")
            .annotated("helm.sh/hook", "pre-install")
            .annotated(POLICY, "hook-succeeded"),
        deployment("db"),
        config_map("app", "1").annotated("syncpod.dev/wave", "1"),
    ]);
    let roles = s.run(&["--print-rbac", "-o", "json"]).exits(0).report();
    roles.0["items"]
        .as_array()
        .unwrap()
        .iter()
        .for_each(|role| drop(s.cluster.apply(role.clone())));
    s.identity = s.plane.service_account(&s.namespace, "sync");
    eventually("the roles are in force", || {
        s.run(&["--diff"]).mentions("would run")
    });

    s.sync();
    s.add(config_map("app", "2").annotated("syncpod.dev/wave", "1"))
        .sync();
    s.run(&["--uninstall"]).exits(0);

    assert!(!s.cluster.exists(&s.record()));
}

#[test]
fn a_lost_record_repeats_no_hook_and_hides_no_failure() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::Ignore);
    s.add_all([
        hook("migrate", "pre-install"),
        config_map("app", "1"),
        hook("check", "post-install"),
    ]);
    let brief = &["--run-once", "--timeout", "3s"];
    assert_eq!(started_by(&s, brief, 1), ["migrate"]);

    s.cluster.delete(&s.record());
    assert_eq!(started_by(&s, brief, 1), [""; 0]);
    assert!(!s.cluster.exists("ConfigMap/app"));

    s.treat_pods("migrate", Pods::Run);
    s.treat_pods("check", Pods::failed());
    assert_eq!(started_by(&s, ONCE, 1), ["check"]);
    s.cluster.delete(&s.record());
    assert_eq!(started_by(&s, ONCE, 1), [""; 0]);
}

#[test]
fn a_hook_that_is_still_running_is_gone_before_the_next_revision_runs_it() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::Ignore);
    let generated = hook("seed", "pre-install")
        .without("/metadata/name")
        .with("/metadata/generateName", "seed-");
    s.add(config_map("app", "1"))
        .write("seed.json", generated.to_string());
    let pod = s.daemon(&["--timeout", "1h"]);
    let running = || {
        Vec::from_iter(
            s.cluster
                .list("Job.batch")
                .into_iter()
                .filter(|job| job["status"]["active"] == 1),
        )
    };
    let first = eventually("it runs", || running().pop());

    s.add(config_map("app", "2"));

    eventually("it runs again", || {
        running().iter().any(|job| job.uid() != first.uid())
    });
    assert!(!s.cluster.exists(&first.key()));
    assert_eq!(s.cluster.list("Pod").len(), 1);
    pod.wait_for_log("was still running");
}

#[test]
fn a_hook_whose_delete_could_not_be_checked_is_deleted_by_the_next_run() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    s.add_all([
        config_map("app", "1"),
        hook("migrate", "pre-install").annotated(POLICY, "hook-succeeded"),
    ]);
    proxy.rule(|request| {
        if request.path().ends_with("/persistentvolumeclaims") {
            Fault::Status(410)
        } else {
            Fault::Pass
        }
    });
    s.run(&["--run-once", "--timeout", "15s"])
        .exits(1)
        .says("could not delete the hook");
    assert!(s.cluster.exists("Job.batch/migrate"));

    proxy.pass_all();
    assert_eq!(started_by(&s, ONCE, 0), [""; 0]);
    s.cluster.wait_until_gone("Job.batch/migrate");
}

/// The size of the largest `revision` that the record has had.
fn largest_progress(history: &History) -> usize {
    let versions = history.take();
    let sizes = versions
        .iter()
        .map(|it| it["data"]["revision"].as_str().map_or(0, str::len));
    sizes.max().unwrap()
}

#[test]
fn the_record_does_not_grow_with_the_hooks_and_each_still_runs_once() {
    let s = Scenario::shared();
    let history = History::of(&s.cluster, [config_map("any", "")]);
    let generated = |number: usize| {
        hook("", "pre-install")
            .with("/spec/completions", 0)
            .without("/metadata/name")
            .with("/metadata/generateName", format!("h{number:02}-"))
            .annotated(
                POLICY,
                ["before-hook-creation", "hook-succeeded"][number % 2],
            )
    };
    s.treat_pods("", Pods::Ignore);
    s.release((0..40).map(generated).chain([hook("last", "pre-install")]));
    let audit = s.audit();
    let pod = s.daemon(&["--timeout", "1h"]);
    s.cluster.wait_for("Job.batch/last");
    pod.kill();

    s.treat_pods("", Pods::Run);
    s.sync().shows("finished", "Job.batch/h00-");

    assert_eq!(started(&audit).len(), 41);
    assert_eq!(s.cluster.list("Job.batch").len(), 21);
    let largest = largest_progress(&history);
    assert!(largest < 2000, "{largest}");
    s.assert_settled();
}

#[test]
fn the_record_does_not_grow_with_a_chain_of_dependencies_and_its_gates_stay_passed() {
    let s = Scenario::shared();
    let history = History::of(&s.cluster, [config_map("any", "")]);
    let after = |need: &str, manifest: Value| manifest.annotated("syncpod.dev/depends-on", need);
    let link = |number: usize| {
        let need = format!("Secret/s{}", number + 1);
        after(&need, secret(&format!("s{number}"), "1"))
    };
    s.treat_pods("slow", Pods::Ignore);
    s.release((0..100).map(link).chain([
        secret("s100", "1"),
        after("Secret/s0", deployment("slow")),
        after("Deployment.apps/slow", secret("next", "1")),
        after("Secret/next", secret("last", "1")),
    ]));
    let pod = s.daemon(&["--timeout", "1h"]);
    s.cluster.wait_for("Deployment.apps/slow");
    pod.wait_for_problem("Deployment.apps/");
    pod.kill();

    let report = s.try_sync(&["--timeout", "2s"]).exits(1).report();
    report
        .explains("pending", "Secret/next", "slow")
        .explains("pending", "Secret/last", "next");
    s.treat_pods("slow", Pods::Run);
    s.sync().shows("created", "Secret/last");

    let largest = largest_progress(&history);
    assert!(largest < 250, "{largest}");
    s.assert_settled();
}
