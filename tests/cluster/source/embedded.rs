//! The bundle that is built into the program.

use std::collections::BTreeSet;

use crate::harness::*;

#[test]
fn the_embedded_bundle_syncs_on_plain_kubernetes_and_fills_every_phase_where_it_can() {
    let plane = ControlPlane::bare();
    let (user, cluster) = (
        plane.new_user(),
        plane.cluster.in_namespace("syncpod-example"),
    );
    let pass = || {
        let mut command = sync(&[
            "--run-once",
            "-o",
            "json",
            "--set",
            "greeting=Good day",
            "--kubeconfig",
        ]);
        run(command.arg(user.kubeconfig())).exits(0).report()
    };
    let optional = [
        "PrometheusRule.monitoring.coreos.com/web",
        "Route.route.openshift.io/web",
        "ServiceBroker.servicecatalog.k8s.io/example",
    ];

    let report = pass();

    assert_eq!(report.keys("skipped"), optional);
    assert_eq!(
        report.keys("created").len() + optional.len(),
        report.objects().len(),
        "{report}"
    );
    let phases: BTreeSet<_> = report
        .objects()
        .iter()
        .filter_map(|object| object["phase"].as_u64())
        .collect();
    assert_eq!(phases, (1..=8).collect());
    assert!(
        cluster
            .get("ConfigMap/web")
            .text("/data/index.html")
            .contains("Good day")
    );
    assert_ne!(
        cluster.get("Deployment.apps/web")["spec"]["template"].annotation("checksum/configmap-web"),
        ""
    );
    let class = cluster.get("StorageClass.storage.k8s.io/syncpod-example");
    assert_eq!(
        class.annotation("storageclass.kubernetes.io/is-default-class"),
        ""
    );

    cluster.install_crd(crd("monitoring.coreos.com", "PrometheusRule"));
    cluster.install_crd(crd("route.openshift.io", "Route"));
    cluster.install_crd(
        crd("servicecatalog.k8s.io", "ServiceBroker").with("/spec/versions/0/name", "v1beta1"),
    );
    assert_eq!(pass().keys("created"), optional);

    let audit = plane.audit(&user);
    pass();
    audit.assert_no_writes();
}

#[test]
fn a_forgotten_file_flag_is_refused_in_every_mode() {
    let s = Scenario::shared();
    s.add(config_map("precious", "1")).sync();
    let audit = s.audit();

    for mode in [
        &["--diff"][..],
        &["--run-once"],
        &["--run-once", "--wait"],
        &["--http-port", "0"],
        &["--hash"],
        &["--print-db"],
        &["--print-plan"],
        &["--print-rbac", "--upgrade"],
        &["--print-install", "--image", "example.test/sync"],
    ] {
        let run = s.ask(mode).exits(2).says("there is no -f");
        assert_eq!(run.stdout, "");
    }

    assert!(audit.requests().is_empty());
    run(&mut sync(&[
        "--name",
        "syncpod-example",
        "-n",
        "a",
        "--hash",
    ]))
    .exits(0);
    s.ask(&["--uninstall"]).exits(0);
    assert!(!s.cluster.exists("ConfigMap/precious"));
}

#[test]
fn the_examples_namespace_is_no_default_for_another_set() {
    let s = Scenario::shared();
    let without_namespace = |flags: &[&str]| {
        let mut command = sync(&["--name", &s.name, "--kubeconfig"]);
        run(command.arg(s.identity.kubeconfig()).args(flags)).exits(0)
    };
    let name = s.unique("settings");
    s.add(config_map(&name, "1"));
    without_namespace(&["--run-once", "-f", s.bundle.to_str().unwrap()]);
    assert!(s.cluster.exists(&format!("ConfigMap/default/{name}")));

    without_namespace(&["--uninstall"]);

    assert!(!s.cluster.exists(&format!("ConfigMap/default/{name}")));
}
