//! ConfigMaps, Secrets and ServiceAccounts that no pod uses now, but that a workload will start one with.

use crate::{harness::*, install::rbac::run_with_printed_roles};

const POD: &str = "/spec/template/spec";

fn using(workload: Value, config: &str) -> Value {
    let sources = json!([{"configMapRef": {"name": config}}]);
    workload.with(&format!("{CONTAINER}/envFrom"), sources)
}

fn cron_job(config: &str) -> Value {
    let template = json!({"spec": using(job("report"), config)["spec"]});
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": template});
    object("batch/v1", "CronJob", "report").with("/spec", spec)
}

/// No controller runs here, so no workload has a pod, as between two tries of a Job.
#[test]
fn config_stays_while_any_workload_will_start_a_pod_with_it() {
    let plane = ControlPlane::bare();
    every_kind_of_workload_counts(Scenario::on(&plane));
    a_cron_jobs_running_job_counts_with_any_printed_roles(Scenario::on(&plane));
    a_class_stays_too(Scenario::on(&plane));
}

fn a_class_stays_too(mut s: Scenario) {
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "batch").with("/value", 1);
    s.add_all([class.clone(), config_map("stays", "1")]);
    run_with_printed_roles(&mut s);
    s.sync();
    s.cluster
        .create(job("late").with(&format!("{POD}/priorityClassName"), "batch"));

    let report = s.remove(&class.key()).sync();

    report.explains("held", &class.key(), "late still uses it");
    s.cluster.delete("Job.batch/late");
    s.sync().shows("deleted", &class.key());
}

fn every_kind_of_workload_counts(mut s: Scenario) {
    let replication_controller = deployment("rc")
        .with("/apiVersion", "v1")
        .with("/kind", "ReplicationController")
        .with("/spec/selector", json!({"app": "rc"}));
    let workloads = [
        job("job").with("/spec/suspend", true),
        deployment("idle").with("/spec/replicas", 0),
        stateful_set("db"),
        daemon_set("agent"),
        deployment("rs").with("/kind", "ReplicaSet"),
        replication_controller,
    ];
    let mut uses = Vec::from_iter(workloads.map(|workload| {
        let config = config_map(workload.name(), "1");
        (using(workload, config.name()), config)
    }));
    let puller = deployment("puller").with(&format!("{POD}/serviceAccountName"), "puller");
    let account =
        service_account("puller").with("/imagePullSecrets", [json!({"name": "registry"})]);
    let canary = stateful_set("canary").with("/spec/updateStrategy/rollingUpdate/partition", 1);
    uses.extend([
        (cron_job("cron"), config_map("cron", "1")),
        (puller.clone(), account),
        (puller, secret("registry", "1")),
        (canary.clone(), config_map("previous", "1")),
    ]);
    for (workload, config) in &uses {
        s.add(config.clone()).cluster.apply(workload.clone());
    }
    let revision = object("apps/v1", "ControllerRevision", "canary-1")
        .with("/revision", 1)
        .with(
            "/data/spec/template",
            &using(canary.clone(), "previous")["spec"]["template"],
        );
    s.cluster.create(revision);
    s.cluster.patch_status(
        &canary.key(),
        json!({"replicas": 0, "currentRevision": "canary-1"}),
    );
    s.add_all([config_map("stays", "1"), config_map("unused", "1")]);
    run_with_printed_roles(&mut s);
    s.sync();

    for (_, config) in &uses {
        s.remove(&config.key());
    }
    let flags = ["--allow-prune", "many,data"];
    let report = s.remove("ConfigMap/unused").sync_with(&flags);
    report.shows("deleted", "ConfigMap/unused");
    for (workload, config) in &uses {
        let user = format!("{}/{}/{}", workload.kind(), s.namespace, workload.name());
        report.explains("held", &config.key(), &user);
    }

    for (workload, _) in uses
        .iter()
        .filter(|(_, config)| config.name() != "registry")
    {
        s.cluster.delete(&workload.key());
    }
    assert_eq!(s.sync_with(&flags).keys("deleted").len(), uses.len());
    s.assert_settled();
}

fn a_cron_jobs_running_job_counts_with_any_printed_roles(mut s: Scenario) {
    s.add_all([config_map("v1", "1"), cron_job("v1")]);
    run_with_printed_roles(&mut s);
    s.sync();
    s.remove("ConfigMap/v1")
        .add_all([config_map("v2", "1"), cron_job("v2")]);
    let preview = s.run(&["--diff", "-o", "json"]).exits(1).report();
    preview.shows("deleted", "ConfigMap/v1");

    let run = s.cluster.create(using(job("report-1"), "v1"));
    let active = json!({"kind": "Job", "namespace": s.namespace, "name": run.name()});
    s.cluster
        .patch_status("CronJob.batch/report", json!({"active": [active]}));
    s.sync().explains("held", "ConfigMap/v1", "/report-1");

    // The first release printed roles that may get Jobs, but list only the bundle's kinds.
    s.identity = s.plane.service_account(&s.namespace, "old");
    let all = "get list watch create patch delete";
    let rules = [
        rule("", "configmaps", all),
        rule("batch", "cronjobs", all),
        rule("batch", "jobs", "get"),
        rule("", "pods persistentvolumeclaims", "list"),
    ];
    s.plane.grant(&s.identity, Some(&s.namespace), &rules);
    s.sync().explains("held", "ConfigMap/v1", "/report-1");

    let failing = json!({"type": "FailureTarget", "status": "True"});
    s.cluster
        .patch_status(&run.key(), json!({"conditions": [failing]}));
    s.sync().shows("deleted", "ConfigMap/v1");
    s.assert_settled();
}
