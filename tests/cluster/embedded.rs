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
