//! Route probes, with a small Route CRD and a loopback server as the router.

use std::sync::{Barrier, Once};

use crate::harness::*;

const HOSTS: [&str; 3] = [
    "a.apps.example.test",
    "b.apps.example.test",
    "c.apps.example.test",
];

fn scenario() -> Scenario {
    static CRD: Once = Once::new();
    let s = Scenario::shared();
    CRD.call_once(|| s.cluster.install_crd(crd("route.openshift.io", "Route")));
    s
}

fn route(name: &str) -> Value {
    let spec = json!({
        "host": format!("{name}.apps.example.test"),
        "to": {"kind": "Service", "name": name},
        "tls": {"termination": "edge"},
    });
    object("route.openshift.io/v1", "Route", name).with("/spec", spec)
}

/// Writes a router's verdict into the Route's status.
fn set_admitted(s: &Scenario, route: &Value, condition: Value) {
    let conditions = [condition.with("/type", "Admitted")];
    let ingress =
        json!({"routerName": "default", "host": route["spec"]["host"], "conditions": conditions});
    s.cluster
        .patch_status(&route.key(), json!({"ingress": [ingress]}));
}

/// Syncs the bundle, and admits each of its Routes.
fn admitted(s: &Scenario) -> &Scenario {
    s.sync();
    for route in s.cluster.list("Route.route.openshift.io") {
        set_admitted(s, &route, json!({"status": "True"}));
    }
    s
}

fn probing(s: &Scenario, router: &Mock, trusted: &Mock) -> Daemon {
    admitted(s).daemon(&[
        "--router-address",
        &router.address(),
        "--router-ca",
        trusted.ca_file().to_str().unwrap(),
    ])
}

#[test]
fn routes_are_probed_together_at_the_router_under_their_own_host_and_path() {
    let (s, router) = (scenario(), Mock::https(&HOSTS));
    s.add(route("a"))
        .add(route("b").annotated("syncpod.dev/readiness-path", "/healthz"));
    s.add(route("c").annotated("azure.openshift.io/sync-pod-readiness-path", "/ping"))
        .sync();
    let all_in_flight = Barrier::new(3);
    router.answer(move |_| {
        all_in_flight.wait();
        (200, "")
    });

    probing(&s, &router, &router).wait_until_ready();

    let mut probed = std::collections::BTreeSet::new();
    for probe in router.requests() {
        assert_eq!(probe.header("host"), probe.sni.as_deref());
        probed.insert(probe.sni.unwrap() + &probe.uri);
    }
    assert_eq!(
        Vec::from_iter(probed),
        [
            "a.apps.example.test/",
            "b.apps.example.test/healthz",
            "c.apps.example.test/ping"
        ]
    );
    s.assert_settled();
}

#[test]
fn a_route_that_answers_503_is_listed_until_it_recovers() {
    let (s, router) = (scenario(), Mock::https(&HOSTS));
    router.answer(|probe| {
        (
            if probe.sni.as_deref() == Some(HOSTS[1]) {
                503
            } else {
                200
            },
            "",
        )
    });
    let daemon = probing(s.add_all([route("a"), route("b")]), &router, &router);

    let line = format!(
        "Route.route.openshift.io {}/b is not ready: 503",
        s.namespace
    );
    eventually_eq(
        "/ready lists that Route alone",
        || daemon.problems(),
        [line],
    );

    router.answer(|_| (200, ""));
    daemon.wait_until_ready();
}

#[test]
fn a_router_with_a_certificate_from_another_ca_or_for_another_host_is_not_trusted() {
    let (right_host, wrong_host) = (Mock::https(&HOSTS), Mock::https(&["other.example.test"]));
    for router in [&right_host, &wrong_host] {
        let s = scenario();
        let daemon = probing(s.add(route("a")), router, &wrong_host);

        let line = daemon.wait_for_problem("certificate");

        assert!(
            line.starts_with(&format!(
                "Route.route.openshift.io {}/a is not ready: ",
                s.namespace
            )),
            "{line}"
        );
        assert!(router.requests().is_empty());
    }
}

#[test]
fn a_router_that_goes_away_makes_its_routes_unready() {
    let (s, router) = (scenario(), Mock::https(&HOSTS));
    let daemon = probing(s.add(route("a")), &router, &router);
    daemon.wait_until_idle();

    router.cut_off();

    daemon.wait_for_problem("/a is not ready: ");
}

#[test]
fn a_route_is_not_ready_until_it_is_admitted_whoever_answers_for_its_host() {
    let (s, other_owner) = (scenario(), Mock::http());
    let plain = route("a").without("/spec/tls");
    let daemon = s
        .add(plain.clone())
        .daemon(&["--router-address", &other_owner.address()]);

    daemon.wait_for_problem("it has no Admitted condition yet");
    set_admitted(
        &s,
        &plain,
        json!({"status": "False", "reason": "HostAlreadyClaimed"}),
    );
    daemon.wait_for_problem("HostAlreadyClaimed");
    assert!(other_owner.requests().is_empty());

    set_admitted(&s, &plain, json!({"status": "True"}));
    daemon.wait_until_ready();
}

#[test]
fn each_route_is_probed_as_it_is_served_by_a_router_with_a_self_signed_certificate() {
    let s = scenario();
    let (secure, plain) = (Mock::self_signed("*.apps.example.test"), Mock::http());
    s.add_all([
        route("a").with("/spec/path", "/api"),
        route("b").with("/spec/path", "/shop").without("/spec/tls"),
        route("c")
            .with("/spec/path", "/v1")
            .annotated("syncpod.dev/readiness-path", "/v1/ready"),
    ]);

    admitted(&s).sync_with(&[
        "--wait",
        "--router-address",
        &secure.address(),
        "--router-http-address",
        &plain.address(),
        "--router-ca",
        secure.ca_file().to_str().unwrap(),
    ]);

    let probed = |router: &Mock| {
        let requests = router.requests().into_iter();
        let urls = requests.map(|probe| format!("{}{}", probe.header("host").unwrap(), probe.uri));
        Vec::from_iter(std::collections::BTreeSet::from_iter(urls))
    };
    assert_eq!(
        probed(&secure),
        ["a.apps.example.test/api", "c.apps.example.test/v1/ready"]
    );
    assert_eq!(probed(&plain), ["b.apps.example.test/shop"]);
    s.assert_settled();
}

#[test]
fn a_replaced_router_ca_is_used_without_a_restart() {
    let (s, router, outdated) = (scenario(), Mock::https(&HOSTS), Mock::https(&HOSTS));
    let pod = probing(s.add(route("a")), &router, &outdated);
    pod.wait_for_problem("certificate");

    std::fs::write(outdated.ca_file(), router.ca_pem()).unwrap();

    pod.wait_until_ready();
}
