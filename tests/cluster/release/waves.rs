//! Waves, dependencies, and the order of a resource and its own webhook.

use crate::harness::*;

fn in_wave(wave: i32, manifest: Value) -> Value {
    manifest.annotated("syncpod.dev/wave", &wave.to_string())
}

fn after(dependency: &str, manifest: Value) -> Value {
    manifest.annotated("syncpod.dev/depends-on", dependency)
}

fn value(s: &Scenario, name: &str) -> String {
    s.cluster
        .get(&format!("ConfigMap/{name}"))
        .text("/data/key")
        .into()
}

fn version(name: &str, number: u32) -> Value {
    deployment(name).with(
        &format!("{CONTAINER}/image"),
        format!("example.test/app:{number}"),
    )
}

#[test]
fn a_wave_keeps_its_old_content_until_the_one_before_is_ready() {
    let s = Scenario::shared();
    let same = in_wave(1, config_map("same", "1"));
    s.add_all([
        version("db", 1),
        in_wave(1, config_map("app", "1")),
        same,
        secret("orphan", "1"),
    ])
    .sync();
    s.treat_pods("db", Pods::Ignore);
    s.add_all([version("db", 2), in_wave(1, config_map("app", "2"))])
        .remove("Secret/orphan");

    let pod = s.daemon(&["--timeout", "1h"]);

    pod.wait_for_problem("wave 1 waits for Deployment.apps/");
    pod.status()
        .explains("pending", "ConfigMap/app", "Deployment.apps/");
    s.cluster.patch(
        "ConfigMap/app",
        json!({"metadata": {"labels": {"touched": "yes"}}}),
    );
    s.cluster
        .patch("ConfigMap/same", json!({"data": {"key": "edited"}}));
    eventually_eq(
        "what has not changed is repaired",
        || value(&s, "same"),
        "1",
    );
    assert_eq!(value(&s, "app"), "1");
    assert!(s.cluster.exists("Secret/orphan"));
    assert!(pod.get("/").1.contains("Wave 1"));

    s.treat_pods("db", Pods::Run);
    pod.wait_until_ready();
    assert_eq!(value(&s, "app"), "2");
    s.cluster.wait_until_gone("Secret/orphan");
    s.assert_settled_after(pod);
}

#[test]
fn a_gate_that_was_passed_stays_passed_for_a_new_process() {
    let s = Scenario::shared();
    s.add_all([deployment("db"), in_wave(1, config_map("app", "1"))])
        .sync();
    s.treat_pods("db", Pods::waiting("CrashLoopBackOff", ""));
    eventually("it is down", || {
        s.cluster.get("Deployment.apps/db")["status"]["availableReplicas"].is_null()
    });
    s.cluster.delete("ConfigMap/app");

    s.sync().shows("created", "ConfigMap/app");
}

#[test]
fn a_gate_that_times_out_fails_the_run_and_the_pod_goes_on_when_it_opens() {
    let s = Scenario::shared();
    s.add(secret("orphan", "1")).sync();
    s.treat_pods("db", Pods::waiting("ImagePullBackOff", ""));
    s.add_all([
        deployment("db"),
        config_map("app", "1").annotated("argocd.argoproj.io/sync-wave", "5"),
    ]);
    s.remove("Secret/orphan");

    let run = s
        .try_sync(&["--timeout", "3s", "--allow-prune", "failed"])
        .exits(1);
    run.says("the release stopped at wave 5")
        .report()
        .shows("pending", "ConfigMap/app")
        .shows("held", "Secret/orphan");

    let pod = s.daemon(&["--timeout", "3s", "--interval", "1h"]);
    pod.wait_for_problem("the release stopped at wave 5");
    s.treat_pods("db", Pods::Run);
    pod.wait_until_ready();
    assert_eq!(value(&s, "app"), "1");
}

#[test]
fn a_failed_job_stops_the_release_at_once_and_a_newer_bundle_ends_any_wait() {
    let s = Scenario::shared();
    s.treat_pods("migrate", Pods::failed());
    s.add_all([
        in_wave(-1, job("migrate").with("/spec/backoffLimit", 0)),
        config_map("app", "1"),
    ]);
    s.try_sync(&["--timeout", "1h"])
        .exits(1)
        .says("has failed")
        .report()
        .shows("pending", "ConfigMap/app");

    s.treat_pods("stuck", Pods::Ignore);
    s.remove("Job.batch/migrate").add(in_wave(-1, job("stuck")));
    let pod = s.daemon(&["--timeout", "1h"]);
    pod.wait_for_problem("wave 0 waits for Job.batch/");
    s.add(in_wave(-1, job("stuck")).annotated("syncpod.dev/wait", "false"));

    s.cluster.wait_for("ConfigMap/app");
}

#[test]
fn what_an_object_needs_is_created_ahead_of_its_wave_but_not_updated() {
    let s = Scenario::shared();
    let home = namespace(&s.unique("app"));
    let inside = |manifest: Value| manifest.in_namespace(home.name());
    let worker = |number| {
        inside(in_wave(
            -1,
            deployment_using("db", "settings").with(&format!("{CONTAINER}/image"), number),
        ))
    };
    s.add_all([
        home.clone(),
        inside(config_map("settings", "1")),
        worker("app:1"),
    ]);
    s.run(&["--diff"]).exits(1);
    s.sync();

    s.plane
        .kubelet()
        .treat(&format!("{}/", home.name()), Pods::Ignore);
    s.add_all([inside(config_map("settings", "2")), worker("app:2")]);
    s.try_sync(&["--timeout", "3s"]).exits(1);
    let settings = || {
        s.cluster
            .in_namespace(home.name())
            .get("ConfigMap/settings")
    };
    assert_eq!(settings().text("/data/key"), "1");

    s.plane
        .kubelet()
        .treat(&format!("{}/", home.name()), Pods::Run);
    s.sync();
    assert_eq!(settings().text("/data/key"), "2");
    s.assert_settled();
}

#[test]
fn a_dependent_waits_only_for_its_own_dependencies() {
    let s = Scenario::shared();
    s.treat_pods("slow", Pods::Ignore);
    let quick = format!("apps/namespaces/{}/Deployment/quick", s.namespace);
    s.add_all([
        deployment("slow"),
        deployment("quick"),
        after("Deployment.apps/slow", config_map("behind-slow", "1")),
        after("ConfigMap/behind-slow", config_map("last", "1")),
        config_map("behind-quick", "1").annotated("config.kubernetes.io/depends-on", &quick),
    ]);
    let pod = s.daemon(&["--timeout", "1h"]);

    s.cluster.wait_for("ConfigMap/behind-quick");
    pod.wait_for_problem("a dependency waits for Deployment.apps/");
    eventually("the report names the dependency", || {
        let status = pod.status();
        status
            .find("ConfigMap/last")
            .is_some_and(|last| last.text("/reason").ends_with("/behind-slow"))
    });
    assert!(!s.cluster.exists("ConfigMap/behind-slow"));

    s.treat_pods("slow", Pods::Run);
    s.cluster.wait_for("ConfigMap/last");
    s.assert_settled_after(pod);
}

#[test]
fn no_waves_applies_everything_at_once() {
    let s = Scenario::shared();
    s.treat_pods("db", Pods::Ignore);
    s.add_all([
        deployment("db"),
        in_wave(1, after("Secret/unknown", config_map("app", "1"))),
    ]);

    s.sync_with(&["--no-waves"])
        .shows("created", "ConfigMap/app");
}

#[test]
fn a_gate_waits_for_a_custom_resource_unless_its_crd_declares_no_status() {
    let s = Scenario::shared();
    let api_version = format!("{}/v1", s.group());
    let thing = object(&api_version, "Thing", "one");
    s.add_all([
        crd(&s.group(), "Thing"),
        crd(&s.group(), "Note").without("/spec/versions/0/subresources"),
        thing.clone(),
        object(&api_version, "Note", "one"),
        in_wave(1, config_map("app", "1")),
    ]);
    s.write("sync.yaml", json!({"health": [{"apiVersion": api_version, "kind": "Thing", "current": "status.size == 3"}]}).to_string());
    let pod = s.daemon(&["--timeout", "1h"]);
    pod.wait_for_problem("wave 1 waits for Thing");

    s.cluster.patch_status(&thing.key(), json!({"size": 3}));

    s.cluster.wait_for("ConfigMap/app");
}

#[test]
fn wait_for_all_counts_every_kind() {
    let s = Scenario::shared();
    s.treat_pods("once", Pods::Ignore);
    s.cluster.wait_for("ServiceAccount/default");
    s.add_all([pod("once"), config_map("plain", "1")])
        .sync_with(&["--wait"]);

    let run = s
        .try_sync(&["--wait", "--wait-for", "all", "--timeout", "2s"])
        .exits(1);

    assert_eq!(
        run.report().0["problems"].as_array().unwrap().len(),
        1,
        "{run}"
    );
    s.treat_pods("once", Pods::Run);
    s.write("sync.yaml", "wait: all").sync_with(&["--wait"]);
    assert_eq!(s.cluster.get("Pod/once")["status"]["phase"], "Running");
}

#[test]
fn a_resource_is_retried_until_its_own_webhook_answers_and_is_never_stored_if_refused() {
    let s = Scenario::shared();
    let mock = Mock::https(&[]);
    mock.admit(|object| match object.name() {
        "bad" => Err("no".into()),
        _ => Ok(Value::Null),
    });
    mock.cut_off();
    let thing = |name| object(&format!("{}/v1", s.group()), "Thing", name);
    s.add_all([
        crd(&s.group(), "Thing"),
        mock.webhook("Validating", &s.namespace, "things"),
        thing("good"),
        thing("bad"),
    ]);
    let process = Process::spawn(&mut s.command(&["--run-once", "-o", "json"]));

    eventually("it waits for the webhook", || {
        process.stderr().contains("waiting for the webhook")
    });
    mock.restore();

    process
        .wait()
        .exits(1)
        .report()
        .shows("created", &thing("good").key())
        .shows("failed", &thing("bad").key());
    assert!(!s.cluster.exists(&thing("bad").key()));
}
