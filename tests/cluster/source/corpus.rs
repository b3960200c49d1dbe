//! Other projects' manifests, unchanged, on empty clusters.

use crate::harness::*;

/// Syncs a part of the corpus as a user would, and checks with kubectl that all of it arrived.
fn installs_in_one_pass(name: &str, folder: &str, objects: usize) {
    let mut s = Scenario::on(&ControlPlane::bare());
    (s.name, s.namespace, s.bundle) = (name.into(), "default".into(), corpus().join(folder));

    let report = s.sync();

    assert_eq!(
        (report.keys("created").len(), report.objects().len()),
        (objects, objects),
        "{report}"
    );
    let found = s.plane.admin.kubectl(&[
        "get",
        "-o",
        "name",
        "--recursive",
        "-f",
        s.bundle.to_str().unwrap(),
    ]);
    assert_eq!(found.stdout.lines().count(), objects);
    s.assert_settled();
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn kube_prometheus_installs_in_one_pass() {
    installs_in_one_pass("monitoring", "kube-prometheus/manifests", 131);
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn ingress_nginx_installs_in_one_pass() {
    installs_in_one_pass("ingress", "ingress-nginx", 19);
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn the_ingress_nginx_chart_installs_and_upgrades() {
    let mut s = Scenario::on(&ControlPlane::with_controllers()).in_namespace("ingress-nginx");
    for (chart, image) in [("4.11.3", ":v1.11.3@"), ("4.15.1", ":v1.15.1@")] {
        s.bundle = corpus().join(format!("ingress-nginx-chart/{chart}.yaml"));
        let audit = s.audit();

        s.sync_with(&["--wait"])
            .shows("finished", "Job.batch/ingress-nginx-admission-create")
            .shows("finished", "Job.batch/ingress-nginx-admission-patch");

        let mut steps = audit.writes();
        steps.retain(|write| match write.resource.as_str() {
            "jobs" => write.code == 201,
            resource => resource == "deployments" && write.succeeded(),
        });
        assert_eq!(
            Vec::from_iter(steps.iter().map(audit::Entry::target)),
            [
                "jobs/ingress-nginx-admission-create",
                "deployments/ingress-nginx-controller",
                "jobs/ingress-nginx-admission-patch"
            ],
            "{chart}"
        );
        let [controller] = s.ready_pods("app.kubernetes.io/component=controller");
        let running = controller.object.text("/spec/containers/0/image");
        assert!(running.contains(image), "{running}");
        let kinds = "jobs,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";
        let hooks = "app.kubernetes.io/component=admission-webhook";
        let left = || s.kubectl(&["get", kinds, "-o", "name", "-l", hooks]).stdout;
        eventually_eq("the hooks are deleted", left, "");
        s.assert_settled();
    }
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn cloudnative_pg_installs_and_uninstalls_with_nothing_left() {
    let mut s = Scenario::on(&ControlPlane::with_controllers());
    s.bundle = corpus().join("cloudnative-pg/cnpg-1.30.0.yaml");
    let present = || {
        let mut kubectl = s.plane.admin.tool("kubectl");
        kubectl.args(["get", "--ignore-not-found", "-o", "name", "-f"]);
        run(kubectl.arg(&s.bundle)).exits(0).stdout
    };
    s.sync_with(&["--wait"]);
    assert_eq!(present().lines().count(), 26);
    s.assert_settled();
    let audit = s.audit();

    let report = s.run(&["--uninstall", "-o", "json"]).exits(0).report();

    assert_eq!(report.keys("deleted").len(), 26, "{report}");
    assert_eq!(present(), "");
    assert!(!s.cluster.exists(&s.record()));
    let writes = audit.writes();
    let deletion = |resource: &str| {
        let found = writes
            .iter()
            .find(|write| write.verb == "delete" && write.resource == resource);
        found.unwrap_or_else(|| panic!("no deletion of {resource} in {writes:#?}"))
    };
    for webhooks in [
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    ] {
        for backend in ["services", "deployments"] {
            assert!(
                deletion(webhooks).answered < deletion(backend).received,
                "{writes:#?}"
            );
        }
    }
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn the_original_sync_pods_objects_print_and_hash() {
    let offline = |args| {
        run(sync(args)
            .arg("-f")
            .arg(corpus().join("openshift-azure/data")))
        .exits(0)
        .stdout
    };

    let (printed, hash) = (
        offline(&["--print-db", "--show-secrets"]),
        offline(&["--hash"]),
    );

    assert_eq!(
        printed
            .lines()
            .filter(|line| line.starts_with("kind: "))
            .count(),
        726
    );
    assert_eq!(
        hex::decode(hash.strip_suffix('\n').unwrap()).unwrap().len(),
        32
    );
    assert_eq!(
        run_with_input(&mut sync(&["--hash", "-f", "-"]), printed)
            .exits(0)
            .stdout,
        hash
    );
}
