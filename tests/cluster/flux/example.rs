//! Flux's own example repository, with its charts on loopback.

use crate::harness::charts::ChartRepository;
use crate::harness::flux::push_chart;
use crate::harness::platform::list_of;
use crate::harness::*;

const GATEWAYS: &str = "gateway.networking.k8s.io";
const ISSUER: &str = "ClusterIssuer.cert-manager.io/letsencrypt";
const ROUTE: &str = "HTTPRoute.gateway.networking.k8s.io/podinfo/podinfo";

/// Charts with a controller's Deployment and its CRDs.
fn stand_ins() -> Registry {
    let (registry, charts) = (Registry::open(), GitRepository::new());
    let global = |group, kind| crd(group, kind).with("/spec/scope", "Cluster");
    let classes = global(GATEWAYS, "GatewayClass")
        .with("/metadata/name", format!("gatewayclasses.{GATEWAYS}"))
        .with("/spec/names/plural", "gatewayclasses");
    for (name, crds) in [
        (
            "cert-manager",
            vec![global("cert-manager.io", "ClusterIssuer")],
        ),
        (
            "gateway-helm",
            vec![
                classes,
                crd(GATEWAYS, "Gateway"),
                crd(GATEWAYS, "HTTPRoute"),
            ],
        ),
    ] {
        charts
            .write(
                &format!("{name}/Chart.yaml"),
                format!("{{apiVersion: v2, name: {name}, version: 1.9.0}}"),
            )
            .write(&format!("{name}/crds/all.yaml"), list_of(crds))
            .write(
                &format!("{name}/templates/all.yaml"),
                deployment("{{ .Release.Name }}").to_string(),
            );
        push_chart(&registry, &charts.path().join(name));
    }
    registry
}

fn comes_up(cluster: &str, acme_server: &str) {
    let mut s = Scenario::on(&ControlPlane::with_controllers());
    s.bundle = format!(
        "{}//clusters/{cluster}",
        corpus().join("flux-example").display()
    )
    .into();
    let (registry, repository, programs) = (stand_ins(), ChartRepository::open(), Programs::new());
    repository.add(&corpus().join("podinfo/charts/podinfo"));
    let mut command = s.command(&["--expand", "flux", "--run-once", "-o", "json"]);
    for (from, to) in [
        ("oci://quay.io/jetstack/charts", registry.url("charts")),
        ("oci://docker.io/envoyproxy", registry.url("charts")),
        ("https://stefanprodan.github.io/podinfo", repository.url()),
    ] {
        command.arg(format!("--source-map={from}={to}"));
    }
    let (audit, kubelet) = (s.audit(), s.plane.kubelet());
    kubelet.treat("cert-manager/", Pods::waiting("ContainerCreating", ""));

    let process = Process::spawn(programs.give(&mut command));

    // The issuer's CRD is there, but the controllers that it waits for are not all ready.
    s.cluster
        .wait_for("Deployment.apps/cert-manager/cert-manager");
    eventually("the gateway's controller is ready", || {
        let found = s
            .cluster
            .find("Deployment.apps/envoy-gateway-system/envoy-gateway");
        found.is_some_and(|it| it["status"]["availableReplicas"] == 1)
    });
    assert!(!s.cluster.exists(ISSUER) && !s.cluster.exists("Namespace/podinfo"));
    kubelet.treat("cert-manager/", Pods::Run);
    process.wait().exits(0);

    assert_eq!(
        s.cluster.get(ISSUER).text("/spec/acme/server"),
        format!("https://{acme_server}.api.letsencrypt.org/directory")
    );
    assert_eq!(
        s.cluster.get(ROUTE).text("/spec/hostnames/0"),
        format!("podinfo.{cluster}")
    );
    let order = [
        "deployments/cert-manager",
        "clusterissuers/letsencrypt",
        "namespaces/podinfo",
        "deployments/podinfo",
    ];
    let created = audit
        .writes()
        .into_iter()
        .filter(|it| it.code == 201)
        .map(|it| it.target());
    assert_eq!(
        Vec::from_iter(created.filter(|it| order.contains(&&**it))),
        order
    );
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn staging_comes_up_in_the_order_that_it_asks_for() {
    comes_up("staging", "acme-staging-v02");
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn production_comes_up_in_the_order_that_it_asks_for() {
    comes_up("production", "acme-v02");
}
