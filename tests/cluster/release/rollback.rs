//! `sync rollback`, `sync retry` and `--rollback-on-failure`, with and without a pod.

use crate::{harness::*, install::rbac::run_with_printed_roles};

const HOOK: &str = "helm.sh/hook";
const AUTO: &str = "--rollback-on-failure";

fn value(s: &Scenario) -> String {
    s.cluster.get("ConfigMap/settings").text("/data/key").into()
}

fn instant_hook(name: &str, events: &str) -> Value {
    job(name)
        .with("/spec/completions", 0)
        .annotated(HOOK, events)
}

/// The Deployment `bad` never becomes ready.
fn bad_release(s: &Scenario, more: impl IntoIterator<Item = Value>) {
    s.treat_pods("bad", Pods::waiting("ImagePullBackOff", "no such image"));
    s.release(
        [config_map("settings", "2"), deployment("bad")]
            .into_iter()
            .chain(more),
    );
}

fn good_release(s: &Scenario) -> &Scenario {
    s.release([config_map("settings", "1"), service("old")])
}

#[track_caller]
fn wait_for_revisions(s: &Scenario, expected: &str) {
    eventually_eq("the history is as expected", || s.revisions(), expected);
}

#[track_caller]
fn assert_no_object_written(audit: &audit::Audit) {
    let mut writes = audit.writes();
    writes.retain(|write| !["leases", "events"].contains(&&*write.resource));
    assert!(writes.is_empty(), "{writes:#?}");
}

#[test]
fn a_rollback_runs_only_its_own_hooks_and_leaves_crds_alone() {
    let s = Scenario::shared();
    let widgets = crd(&s.group(), "Widget");
    let gadgets = crd(&s.group(), "Gadget");
    let hooks = [
        instant_hook("migrate", "pre-install,pre-upgrade"),
        instant_hook("undo", "pre-rollback"),
        instant_hook("tell", "post-rollback"),
    ];
    s.add_all(hooks);
    s.release([config_map("settings", "1"), service("old"), widgets.clone()])
        .sync();
    let newer = widgets.clone().labelled("version", "2");
    s.release([
        config_map("settings", "2"),
        service("new"),
        newer,
        gadgets.clone(),
    ])
    .sync();
    let audit = s.audit();

    s.ask(&["rollback", "--diff"])
        .exits(1)
        .says("would run as a pre-rollback hook")
        .says("changed ConfigMap");
    audit.assert_no_writes();
    let run = s
        .ask(&["rollback", "--wait", "-o", "json"])
        .exits(0)
        .says("migrate has run since");

    run.report()
        .shows("created", "Service/old")
        .shows("deleted", "Service/new")
        .explains("skipped", &widgets.key(), "a rollback leaves")
        .explains("held", &gadgets.key(), "a rollback deletes no CRD");
    assert_eq!(value(&s), "1");
    assert_eq!(s.cluster.get(&widgets.key()).label("version"), "2");
    let jobs = Vec::from_iter(
        audit
            .written()
            .into_iter()
            .filter(|it| it.starts_with("jobs/")),
    );
    assert_eq!(jobs, ["jobs/tell", "jobs/undo"]);
    s.ask(&["status"])
        .exits(0)
        .says("revision 1 is ready")
        .says(&s.hash());

    // A one-off run applies what it is given, and repeats no hook that succeeded.
    let audit = s.audit();
    s.sync_with(&["--wait"]);
    assert_eq!(
        (value(&s), s.revisions()),
        ("2".into(), "1 ready, 2 ready*".into())
    );
    assert!(!audit.written().contains(&"jobs/migrate".into()));
    s.assert_settled();
}

#[test]
fn a_rollback_keeps_the_guards_and_deletes_nothing_for_an_incomplete_revision() {
    let s = Scenario::shared();
    let good = || s.write("more.yaml", secret("login", "1").to_string());
    good().add(config_map("settings", "1")).sync();
    s.write("more.yaml", "")
        .add(config_map("settings", "2"))
        .sync();
    good()
        .add_all([config_map("settings", "3"), claim("data")])
        .sync();

    let to_partial = s.ask(&["rollback", "2", "-o", "json"]).exits(0).report();
    let to_whole = s.ask(&["rollback", "1", "-o", "json"]).exits(0).report();

    to_partial.explains("held", "Secret/login", "may have been incomplete");
    to_whole.explains("held", "PersistentVolumeClaim/data", "it holds a volume");
    s.cluster
        .annotate(&s.record(), "syncpod.dev/paused", "true");
    s.ask(&["retry"]).exits(1).says("paused");
}

#[test]
fn a_pod_keeps_the_older_revision_until_a_retry_or_another_bundle() {
    let s = Scenario::shared();
    let start = || s.daemon(&["--leader-elect"]);
    good_release(&s);
    let pod = start();
    pod.wait_until_idle();
    bad_release(&s, []);
    let bad = s.hash();
    s.cluster.wait_until_gone("Service/old");

    s.ask(&["rollback", "--wait"])
        .exits(0)
        .says("asked")
        .says("revision 1 is ready");

    assert!(value(&s) == "1" && s.cluster.exists("Service/old"));
    s.cluster.wait_until_gone("Deployment.apps/bad");
    pod.stop();
    let (audit, pod) = (s.audit(), start());
    pod.wait_until_idle();
    assert_no_object_written(&audit);
    s.cluster.delete("ConfigMap/settings");
    assert_eq!(s.cluster.wait_for("ConfigMap/settings")["data"]["key"], "1");
    assert_eq!(pod.status().0["rejectedHash"], bad);
    assert_eq!(
        pod.metric(&format!("sync_revision_rejected{{hash=\"{bad}\"")),
        Some(1.0)
    );
    assert!(pod.get("/").1.contains(&bad));
    s.ask(&["status", "--wait", "--timeout", "1h", "--expect-hash", &bad])
        .exits(1)
        .says("was rolled back");

    s.treat_pods("bad", Pods::Run);
    s.ask(&["retry", "--wait"])
        .exits(0)
        .says("revision 2 is ready");
    wait_for_revisions(&s, "1 ready, 2 ready*");

    s.ask(&["rollback", "--wait"]).exits(0);
    good_release(&s);
    wait_for_revisions(&s, "1 ready, 2 ready, 3 ready*");
    assert_eq!(pod.metric("sync_revision_rejected"), Some(0.0));
}

#[test]
fn a_pod_rolls_back_by_itself_and_prunes_only_for_a_ready_revision() {
    let s = Scenario::shared();
    let pod = good_release(&s).daemon(&[AUTO, "--timeout", "13s"]);
    pod.wait_until_idle();
    let old = s.cluster.get("Service/old");

    bad_release(&s, []);

    wait_for_revisions(&s, "1 ready*, 2 failed");
    pod.wait_for_log("keeping revision 1");
    assert_eq!((value(&s), s.cluster.get("Service/old")), ("1".into(), old));
    s.release([config_map("settings", "3")]);
    s.cluster.wait_until_gone("Service/old");
    assert_eq!(s.revisions(), "1 ready, 2 failed, 3 ready*");
}

#[test]
fn a_one_off_run_rolls_back_unless_that_would_uninstall_or_undo_a_migration() {
    let s = Scenario::shared();
    let run = |auto| s.run(&["--run-once", auto, "--timeout", "3s"]);
    bad_release(&s, []);
    run(AUTO).exits(1).says("no earlier revision");
    assert!(s.cluster.exists("Deployment.apps/bad"));
    good_release(&s);
    run(AUTO).exits(0).says("deleted Deployment");

    bad_release(&s, [instant_hook("migrate", "pre-upgrade")]);
    run(AUTO)
        .exits(1)
        .says("migrate has run or is running, and cannot be undone");
    assert_eq!(value(&s), "2");
    assert!(s.cluster.exists("Service/old"));

    let forced = run("--rollback-on-failure=force").exits(1);
    forced
        .says("cannot pull image")
        .says("in the rollback, deleted Deployment.apps/")
        .says("rolled back to revision 2, which is ready");
    assert_eq!(
        (value(&s), s.revisions()),
        ("1".into(), "1 failed, 2 ready*, 3 failed".into())
    );
}

#[test]
fn a_retry_runs_a_failed_hook_again_with_or_without_a_pod() {
    for has_pod in [true, false] {
        let s = Scenario::shared();
        s.treat_pods("migrate", Pods::failed());
        let migrate = job("migrate")
            .with("/spec/backoffLimit", 0)
            .annotated(HOOK, "pre-install");
        s.release([config_map("settings", "1"), migrate]);
        let pod = has_pod.then(|| s.daemon(&["--leader-elect"]));
        if !has_pod {
            s.try_sync(&[]).exits(1);
        }
        s.ask(&["status", "--wait", "--timeout", "1h"])
            .exits(1)
            .says("the pre-install hook failed");
        if let Some(pod) = &pod {
            assert_eq!(pod.metric("sync_revision_failed"), Some(1.0));
        }

        s.treat_pods("migrate", Pods::Run);
        s.ask(&["retry", "--wait"]).exits(0);

        wait_for_revisions(&s, "1 ready*");
        s.ask(&["retry"]).exits(0).says("nothing to retry");
    }
}

#[test]
fn a_pod_that_cannot_read_the_older_revision_says_so_and_writes_nothing() {
    let s = Scenario::shared();
    good_release(&s).sync();
    bad_release(&s, []);
    s.sync();
    s.ask(&["rollback"]).exits(0);
    s.cluster
        .delete(&format!("Secret/sync-{}.history.0", s.name));
    let audit = s.audit();

    let pod = s.daemon(&[]);

    pod.wait_for_problem("revision 1 cannot be read");
    assert_no_object_written(&audit);
    s.ask(&["status"]).exits(1).says("no pod can keep");
    s.release([config_map("settings", "3"), service("old")]);
    pod.wait_until_ready();
    assert_eq!(value(&s), "3");
}

#[test]
fn a_rollback_spares_a_running_migration_an_adopted_object_and_what_no_prune_kept() {
    let s = Scenario::shared();
    good_release(&s).sync();
    s.release([config_map("settings", "2")])
        .sync_with(&["--no-prune"]);
    s.cluster.create(config_map("theirs", "1"));
    s.release([config_map("settings", "3"), config_map("theirs", "1")])
        .sync_with(&["--no-prune"]);
    s.treat_pods("migrate", Pods::waiting("ContainerCreating", ""));
    s.release([
        config_map("settings", "4"),
        config_map("theirs", "1"),
        job("migrate").annotated(HOOK, "pre-upgrade"),
    ]);
    s.try_sync(&["--timeout", "2s"]).exits(1);
    let migration = s.cluster.get("Job.batch/migrate")["metadata"]["uid"].take();

    let back_to = |revision| {
        s.ask(&["rollback", revision, "-o", "json"])
            .exits(0)
            .report()
    };

    back_to("2").explains("held", "Service/old", "had --no-prune");
    back_to("1")
        .explains("held", "Job.batch/migrate", "still running")
        .explains("held", "ConfigMap/theirs", "there before the set");
    s.treat_pods("migrate", Pods::Run);
    s.ask(&["retry", "--wait"]).exits(0);
    assert_eq!(
        s.cluster.get("Job.batch/migrate")["metadata"]["uid"],
        migration
    );
}

#[test]
fn a_retry_does_not_skip_a_secret_that_it_has_no_copy_of() {
    let s = Scenario::shared();
    let elsewhere = s.unique("elsewhere");
    let login = |value| secret("login", value).with("/metadata/namespace", &*elsewhere);
    s.release([namespace(&elsewhere), login("1")]).sync();
    s.release([namespace(&elsewhere), login("2")])
        .treat_pods("check", Pods::failed());
    s.add(
        job("check")
            .with("/spec/backoffLimit", 0)
            .annotated(HOOK, "pre-upgrade"),
    );
    s.try_sync(&[]).exits(1);
    s.treat_pods("check", Pods::Run);
    let copy = format!("sync-{}.history.{}.0", s.name, s.namespace);
    s.cluster.delete(&format!("Secret/{elsewhere}/{copy}"));

    s.ask(&["retry"]).exits(1).says("give the bundle with -f");

    s.ask(&["status"]).exits(1);
    s.ask(&["retry", "--wait", "-f", s.bundle.to_str().unwrap()])
        .exits(0);
}

#[test]
fn a_replica_that_still_has_the_older_bundle_leaves_the_rollback_in_force() {
    let s = Scenario::shared();
    good_release(&s).sync();
    let mut newer = s.sibling();
    newer.name.clone_from(&s.name);
    bad_release(&newer, []);
    let leader = newer.daemon(&["--leader-elect"]);
    wait_for_revisions(&s, "1 ready, 2 progressing*");
    let replica = s.daemon(&["--leader-elect"]);
    replica.wait_for_problem("standby");
    s.ask(&["rollback", "--wait"]).exits(0);

    leader.stop();

    s.cluster.delete("Service/old");
    s.cluster.wait_for("Service/old");
    replica.wait_until_ready();
    assert_eq!(s.revisions(), "1 ready*, 2 failed");
}

#[test]
fn a_rollback_is_not_left_to_a_pod_that_was_killed() {
    let s = Scenario::shared();
    good_release(&s).sync();
    let pod = s
        .release([config_map("settings", "2"), service("old")])
        .daemon(&["--leader-elect"]);
    pod.wait_until_idle();
    drop(pod);

    s.ask(&["rollback"]).exits(0);

    assert_eq!(value(&s), "1");
}

#[test]
fn a_rollback_to_the_current_hash_leaves_crds_alone_too() {
    let s = Scenario::shared();
    let widgets = crd(&s.group(), "Widget").labelled("version", "1");
    s.release([config_map("settings", "1"), widgets.clone()])
        .sync_with(&["--wait"]);
    let upgraded = json!({"metadata": {"labels": {"version": "2"}}});
    s.cluster.patch(&widgets.key(), upgraded);
    s.cluster.delete("ConfigMap/settings");
    let audit = s.audit();

    let preview = s.ask(&["rollback", "1", "--diff", "-o", "json"]).exits(1);
    let run = s.ask(&["rollback", "1", "--wait", "-o", "json"]).exits(0);

    for report in [preview.report(), run.report()] {
        report.shows("created", "ConfigMap/settings").explains(
            "skipped",
            &widgets.key(),
            "a rollback leaves",
        );
    }
    assert!(
        audit
            .writes()
            .iter()
            .all(|it| it.group != "apiextensions.k8s.io")
    );
    let status = s.ask(&["status", "-o", "json"]).exits(0).report();
    assert_eq!(status.0["rejectedHash"], Value::Null);
    s.sync().shows("changed", &widgets.key());
    s.assert_settled();
}

#[test]
fn a_pod_keeps_the_rules_of_a_rollback_to_an_earlier_revision_with_its_own_hash() {
    let s = Scenario::shared();
    let widgets = |version| crd(&s.group(), "Widget").labelled("version", version);
    let check = job("check").annotated(HOOK, "pre-upgrade");
    s.add_all([check, instant_hook("undo", "pre-rollback")]);
    for version in ["1", "2"] {
        s.release([config_map("settings", version), widgets(version)])
            .sync_with(&["--wait"]);
    }
    s.treat_pods("check", Pods::Ignore);
    s.release([config_map("settings", "1"), widgets("1")]);
    let _pod = s.daemon(&["--leader-elect"]);
    wait_for_revisions(&s, "1 ready, 2 ready, 3 progressing*");

    s.ask(&["rollback", "1", "--wait", "--timeout", "30s"])
        .exits(0);

    assert_eq!(value(&s), "1");
    assert!(s.cluster.exists("Job.batch/undo"));
    assert_eq!(s.cluster.get(&widgets("2").key()).label("version"), "2");
}

#[test]
fn a_stuck_pod_is_deleted_at_a_gate_but_not_in_a_preview_a_pause_or_without_the_right() {
    let mut s = Scenario::shared();
    let later = config_map("later", "1").annotated("syncpod.dev/wave", "1");
    let db = |version| stateful_set("db").with("/spec/template/metadata/labels/version", version);
    s.treat_pods("db", Pods::waiting("CrashLoopBackOff", ""));
    s.release([db("1")]).sync();
    let stuck = s.cluster.wait_for("Pod/db-0");
    s.release([db("2"), later]);
    run_with_printed_roles(&mut s);
    let role = format!(
        "Role.rbac.authorization.k8s.io/syncpod:{}:{}",
        s.namespace, s.name
    );
    let printed = s.cluster.get(&role)["rules"].take();
    let mut rules = printed.clone();
    for rule in rules.as_array_mut().unwrap() {
        if rule["resources"] == json!(["pods"]) {
            rule["verbs"] = json!(["get", "list"]);
        }
    }
    s.cluster.patch(&role, json!({"rules": rules}));
    let is_there = |s: &Scenario| s.cluster.get("Pod/db-0").uid() == stuck.uid();
    let command = format!("kubectl delete pod db-0 -n {}", s.namespace);

    s.try_sync(&["--timeout", "10s"]).exits(1).says(&command);
    s.cluster.patch(&role, json!({"rules": printed}));
    s.run(&["--diff"]).exits(1);
    s.cluster
        .annotate(&s.record(), "syncpod.dev/paused", "true");
    s.try_sync(&["--wait", "--timeout", "5s"]).exits(1);
    assert!(is_there(&s));

    s.cluster
        .annotate(&s.record(), "syncpod.dev/paused", Value::Null);
    let run = Process::spawn(&mut s.command(&["--run-once"]));
    eventually("the pod is deleted", || {
        run.stderr().contains("deleted Pod/")
    });
    eventually("it is gone", || {
        s.cluster
            .find("Pod/db-0")
            .is_none_or(|it| it.uid() != stuck.uid())
    });
    s.treat_pods("db", Pods::Run);
    run.wait().exits(0).says("created ConfigMap");
}
