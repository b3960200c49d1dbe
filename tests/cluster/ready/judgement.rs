//! The pod, `--wait` and `sync status` judge readiness alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::proxy::Request;
use crate::harness::*;

const WEB: &str = "Deployment.apps/web";

fn image(name: &str) -> Value {
    deployment("web").with(&format!("{CONTAINER}/image"), name)
}

/// Holds back the real writes to paths that end so, until the returned flag is set.
fn hold_writes(proxy: &Proxy, path_end: String) -> (Arc<AtomicBool>, Arc<AtomicBool>) {
    let (is_held, may_pass) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
    let flags = (is_held.clone(), may_pass.clone());
    proxy.rule(move |request: &Request| {
        let is_real = request.method == "PATCH" && request.query("dryRun").is_none();
        if is_real && request.path().ends_with(&path_end) {
            is_held.store(true, Ordering::SeqCst);
            eventually("the test lets it pass", || may_pass.load(Ordering::SeqCst));
        }
        Fault::Pass
    });
    flags
}

#[test]
fn the_pod_is_not_ready_until_a_new_bundle_is_written() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    let pod = s.add(image("old")).daemon(&[]);
    pod.wait_until_idle();
    let (is_held, may_pass) = hold_writes(&proxy, "/deployments/web".into());

    s.add(image("new"));
    eventually("the write is on its way", || is_held.load(Ordering::SeqCst));

    assert!(pod.problems().join("").contains("not been applied yet"));
    may_pass.store(true, Ordering::SeqCst);
    pod.wait_until_ready();
    assert_eq!(
        s.cluster.get(WEB).text(&format!("{CONTAINER}/image")),
        "new"
    );
}

#[test]
fn the_first_200_comes_after_the_record_says_ready() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    let slow = std::time::Duration::from_millis(500);
    proxy.rule(move |request| match request.method == "PATCH" {
        true => Fault::Delay(slow),
        false => Fault::Pass,
    });

    let pod = s.add(config_map("settings", "1")).daemon(&[]);
    pod.wait_until_ready();

    let record = s.cluster.get(&s.record());
    assert_eq!(record.annotation("syncpod.dev/ready-hash"), s.hash());
}

#[test]
fn a_job_that_fails_fails_the_wait_the_status_and_the_pod() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::failed());
    s.add(job("load").with("/spec/backoffLimit", 0));

    s.try_sync(&["--wait"]).exits(1).says("Job.batch");

    assert_eq!(s.revisions(), "1 failed*");
    s.wait_for_cause(&["has failed", "load"]);
    s.daemon(&[]).wait_for_problem("/load is not ready");
}

/// A kind whose status names no generation, and the key of its one resource.
fn database(s: &Scenario, size: u32) -> (Value, String) {
    let manifest = object(&format!("{}/v1", s.group()), "Database", "db").with("/spec/size", size);
    let key = manifest.key();
    (manifest, key)
}

#[test]
fn a_kind_with_a_rule_is_awaited_and_any_other_counts_once_it_has_failed() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Database"));
    let (manifest, key) = database(&s, 1);
    s.add(manifest).sync_with(&["--wait"]);

    s.cluster.patch_status(&key, json!({"phase": "Pending"}));
    s.ask(&["status"]).exits(0);
    s.cluster.patch_status(&key, json!({"phase": "Failed"}));
    s.ask(&["status"]).exits(1).says("Failed");
    s.try_sync(&["--wait"]).exits(1).says("Failed");

    s.cluster.patch_status(&key, json!({"phase": "Pending"}));
    let rule =
        json!({"apiVersion": format!("{}/v1", s.group()), "current": "status.phase == 'Up'"});
    s.write("sync.yaml", json!({"health": [rule]}).to_string());
    s.try_sync(&["--wait", "--timeout", "2s"]).exits(1);
    s.cluster.patch_status(&key, json!({"phase": "Up"}));
    s.sync_with(&["--wait"]);
}

#[test]
fn status_is_not_ready_while_an_object_or_the_sets_namespace_is_being_deleted() {
    let s = Scenario::on(&ControlPlane::bare());
    let kept = config_map("kept", "1").with("/metadata/finalizers", ["example.test/keep"]);
    s.add(kept).sync();
    let other = s.sibling();
    other.add(config_map("settings", "1")).sync();

    s.cluster.delete("ConfigMap/kept");
    s.ask(&["status"]).exits(1).says("terminating");

    other.ask(&["status"]).exits(0);
    s.cluster.delete(&format!("Namespace/{}", s.namespace));
    other.ask(&["status"]).exits(1).says("is being deleted");
    other
        .try_sync(&["--wait"])
        .exits(1)
        .says("is being deleted");
}

#[test]
fn status_without_the_stored_revision_misses_no_workload() {
    let s = Scenario::shared();
    s.add(deployment("web"))
        .sync_with(&["--wait", "--history", "0"]);
    s.ask(&["status"]).exits(0);

    s.cluster.delete(WEB);

    s.ask(&["status"]).exits(1).says("cannot be found");
}

#[test]
fn status_gives_the_cause_while_the_pod_refuses_its_source() {
    let s = Scenario::shared();
    let pod = s.add(config_map("settings", "1")).daemon(&[]);
    pod.wait_until_idle();
    let (in_use, other) = (s.hash(), "0".repeat(64));

    s.write("broken.yaml", "kind: [");
    s.wait_for_cause(&["is not ready", "broken.yaml"]);

    s.ask(&[
        "status",
        "--wait",
        "--timeout",
        "10m",
        "--expect-hash",
        &other,
    ])
    .exits(1)
    .says("broken.yaml");
    s.ask(&["status", "--expect-hash", &in_use]).exits(0);

    s.write("broken.yaml", config_map("mended", "1").to_string());
    eventually("the cause is gone", || s.ask(&["status"]).status.success());
}

#[test]
fn a_crash_loop_fails_its_revision_and_the_history_keeps_why() {
    let s = Scenario::shared();
    s.add(image("good")).sync_with(&["--wait"]);
    let pod = s.daemon(&["--timeout", "3s"]);
    pod.wait_until_idle();
    let crashing = Pods::waiting("CrashLoopBackOff", "back-off");

    s.treat_pods("", crashing.clone());
    s.add(image("bad"));
    eventually_eq("it fails", || s.revisions(), "1 ready, 2 failed*");
    assert_eq!(pod.metric("sync_revision_failed"), Some(1.0));
    s.treat_pods("", Pods::Run);
    eventually_eq("it recovers", || s.revisions(), "1 ready, 2 ready*");
    pod.stop();

    s.treat_pods("", crashing);
    s.add(image("worse")).sync();
    s.wait_for_cause(&["crash"]);
    s.ask(&["rollback"]).exits(0);
    let history = s.ask(&["history"]).exits(0).says("revision 3: Deployment");
    assert!(history.mentions("crash") && !history.mentions("revision 2:"));
}

#[test]
fn a_status_from_before_an_update_opens_no_gate() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Database"));
    let release = |size: u32| {
        let later = config_map("later", &size.to_string()).annotated("syncpod.dev/wave", "1");
        s.add_all([database(&s, size).0, later]);
        Process::spawn(&mut s.command(&["--run-once"]))
    };
    let ready =
        |size: u32| json!({"size": size, "conditions": [{"type": "Ready", "status": "True"}]});
    let later = || {
        s.cluster
            .get("ConfigMap/later")
            .text("/data/key")
            .to_owned()
    };
    let (run, key) = (release(1), database(&s, 1).1);
    s.cluster.wait_for(&key);
    s.cluster.patch_status(&key, ready(1));
    run.wait().exits(0);

    let run = release(2);
    eventually("the gate waits", || run.stderr().contains("waits for"));
    assert_eq!(later(), "1");
    s.cluster.patch_status(&key, ready(2));
    assert!(!run.wait().exits(0).mentions("assumed"));

    release(3).wait().exits(0).says("is assumed to be ready");
    assert_eq!(later(), "3");
}

#[test]
fn a_resource_waits_for_the_endpoints_of_a_webhook_that_the_server_would_skip() {
    let s = Scenario::on(&ControlPlane::bare());
    let service = json!({"namespace": s.namespace, "name": "hook"});
    let configuration = Mock::https(&[])
        .webhook("Mutating", &s.namespace, "databases")
        .with("/webhooks/0/failurePolicy", "Ignore")
        .with("/webhooks/0/clientConfig", json!({"service": service}));
    let (resource, key) = database(&s, 1);
    s.add_all([crd(&s.group(), "Database"), configuration, resource]);

    let run = s.try_sync(&["--timeout", "3s"]).exits(1);
    run.report().explains("failed", &key, "no ready endpoint");
    assert!(!s.cluster.exists(&key));

    // There is no such Service, so the API server calls nothing.
    let slice = object("discovery.k8s.io/v1", "EndpointSlice", "hook")
        .labelled("kubernetes.io/service-name", "hook")
        .with("/addressType", "FQDN")
        .with("/endpoints", json!([{"addresses": ["hook.example.test"]}]));
    s.cluster.create(slice);
    s.sync().shows("created", &key);
    s.assert_settled();
}

#[test]
fn a_failure_from_before_the_write_does_not_count() {
    let s = Scenario::on(&ControlPlane::bare());
    let report = |generation: u32, replicas: u32| {
        let timed_out =
            json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
        let status = json!({"observedGeneration": generation, "replicas": replicas, "conditions": [timed_out]});
        s.cluster.patch_status(WEB, status);
    };
    s.add(deployment("web")).sync();
    report(1, 1);
    s.try_sync(&["--wait"]).exits(1);

    s.add_all([
        deployment("web").with("/spec/replicas", 0),
        config_map("sign", "1"),
    ]);
    let pod = s.daemon(&["--rollback-on-failure"]);
    eventually("it is scaled", || {
        s.cluster.get(WEB)["spec"]["replicas"] == 0
    });
    report(2, 2);
    pod.wait_for_problem("0,0/0");
    pod.wait_until_recorded();
    s.cluster.delete("ConfigMap/sign");
    s.cluster.wait_for("ConfigMap/sign");
    assert_eq!(s.revisions(), "1 failed, 2 progressing*");

    report(2, 0);
    pod.wait_until_ready();
}

#[test]
fn a_failure_that_an_update_does_not_cure_is_never_taken_for_ready() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Database"));
    let (manifest, key) = database(&s, 1);
    s.add(manifest).sync();
    s.cluster.patch_status(&key, json!({"phase": "Failed"}));

    s.add(database(&s, 2).0);
    s.try_sync(&["--wait", "--timeout", "2s"]).exits(1);

    s.ask(&["status"]).exits(1).says("Failed");
}

#[test]
fn a_job_whose_end_nobody_saw_is_not_taken_for_a_success() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::Ignore);
    s.add(
        job("load")
            .with("/spec/ttlSecondsAfterFinished", 0)
            .with("/spec/backoffLimit", 0),
    );
    s.sync();
    eventually("its pod exists", || !s.cluster.list("Pod").is_empty());
    s.treat_pods("", Pods::failed());
    s.cluster.wait_until_gone("Job.batch/load");

    s.ask(&["status"]).exits(1).says("before its end was seen");
    s.try_sync(&["--wait"]).exits(1);

    s.treat_pods("", Pods::Run);
    s.ask(&["retry", "--wait"]).exits(0);
}
