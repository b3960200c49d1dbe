//! Helm's hooks follow Helm's rules.

use crate::{
    harness::{audit::Audit, *},
    release::hooks::hook,
};

const EVENTS: &str = "pre-install,pre-upgrade";

fn as_hook(manifest: Value) -> Value {
    manifest.annotated("helm.sh/hook", EVENTS)
}

fn job_as(account: &str, name: &str, events: &str) -> Value {
    hook(name, events).with("/spec/template/spec/serviceAccountName", account)
}

#[track_caller]
fn assert_in_order(audit: &Audit, first: &str, second: &str) {
    let written = Vec::from_iter(audit.writes().iter().map(|write| write.target()));
    let position = |target: &str| written.iter().position(|it| it == target);
    let is_in_order = position(first).is_some() && position(first) < position(second);
    assert!(is_in_order, "{first} is not before {second}: {written:#?}");
}

#[test]
fn a_hook_whose_immutable_field_changes_is_replaced_unless_it_holds_data() {
    let s = Scenario::shared();
    s.add_all([as_hook(role_binding("migrate")), as_hook(claim("data"))])
        .sync();
    let data = s.cluster.get("PersistentVolumeClaim/data");

    s.add(as_hook(
        role_binding("migrate").with("/roleRef/name", "other"),
    ))
    .sync();
    assert_eq!(
        s.cluster
            .get("RoleBinding.rbac.authorization.k8s.io/migrate")
            .text("/roleRef/name"),
        "other"
    );
    s.assert_settled();

    s.add(as_hook(
        claim("data").with("/spec/accessModes", ["ReadWriteMany"]),
    ));
    s.try_sync(&[]).exits(1);
    assert_eq!(
        s.cluster.get("PersistentVolumeClaim/data").uid(),
        data.uid()
    );
}

#[test]
fn a_jobs_rights_come_with_its_account() {
    let s = Scenario::shared();
    let heavy = |manifest: Value| as_hook(manifest).annotated("helm.sh/hook-weight", "5");
    s.add_all([service_account("same"), role("same"), role_binding("same")].map(as_hook))
        .add_all(
            [
                service_account("later"),
                role("later"),
                role_binding("later"),
            ]
            .map(heavy),
        )
        .add_all([
            service_account("plain"),
            role("plain"),
            role_binding("plain"),
        ])
        .add_all(["same", "later", "plain"].map(|it| job_as(it, &format!("a-{it}"), EVENTS)));
    let audit = s.audit();
    s.sync();
    for name in ["same", "later", "plain"] {
        for resource in ["roles", "rolebindings"] {
            assert_in_order(
                &audit,
                &format!("{resource}/{name}"),
                &format!("jobs/a-{name}"),
            );
        }
    }

    let audit = s.audit();
    s.add(as_hook(role("same").with("/rules/0/verbs", ["list"])))
        .sync();
    assert_in_order(&audit, "roles/same", "jobs/a-same");
    s.assert_settled();
}

#[test]
fn a_post_delete_job_keeps_its_rights_until_it_has_run() {
    let s = Scenario::shared();
    s.add_all([
        service_account("sweep"),
        role("sweep"),
        role_binding("sweep"),
    ])
    .add(job_as("sweep", "sweep", "post-delete"))
    .sync();
    let audit = s.audit();

    s.run(&["--uninstall"]).exits(0);

    assert_in_order(&audit, "jobs/sweep", "rolebindings/sweep");
    assert_in_order(&audit, "jobs/sweep", "roles/sweep");
    assert!(!s.cluster.exists(&s.record()));
}

#[test]
fn an_unknown_delete_policy_is_a_warning() {
    let s = Scenario::shared();
    s.add(hook("migrate", EVENTS).annotated("helm.sh/hook-delete-policy", "never,hook-succeeded"));

    s.run(&["--run-once"])
        .exits(0)
        .says("unknown policy \"never\", which is ignored");

    assert!(!s.cluster.exists("Job.batch/migrate"));
}

#[test]
fn an_ordinary_job_that_has_succeeded_in_the_failed_revision_counts_as_a_migration() {
    let s = Scenario::shared();
    s.treat_pods("bad", Pods::waiting("ImagePullBackOff", "no such image"));
    let early = |name: &str| {
        job(name)
            .with("/spec/completions", 0)
            .annotated("syncpod.dev/wave", "-1")
    };
    let run = |auto| s.run(&["--run-once", auto, "--timeout", "4s"]);
    let auto = "--rollback-on-failure";
    s.release([early("old"), config_map("app", "1")])
        .sync_with(&["--wait"]);

    s.release([early("old"), deployment("bad")]);
    run(auto).exits(1).says("rolled back to revision 1");

    for ttl in [Value::Null, json!(0)] {
        let name = format!("new-{ttl}");
        let migration = early(&name).with("/spec/ttlSecondsAfterFinished", ttl);
        s.release([early("old"), migration, deployment("bad")]);
        run(auto)
            .exits(1)
            .says(&format!("{name} has run or is running"));
        assert!(s.cluster.exists("Deployment.apps/bad"));
        run("--rollback-on-failure=force")
            .exits(1)
            .says("rolled back to revision 1");
    }
}
