//! The harness itself: other tests are only as honest as it is.

use std::time::Duration;

use crate::harness::*;

#[test]
fn the_stand_in_kubelet_runs_every_kind_of_workload_unless_told_not_to() {
    let s = Scenario::shared();
    s.treat_pods("stuck", Pods::waiting("ImagePullBackOff", "no such image"));
    for workload in [
        deployment("web"),
        deployment("stuck"),
        daemon_set("agent"),
        stateful_set("db"),
        job("once"),
    ] {
        s.cluster.create(workload);
    }
    let reaches_one =
        |key, field| eventually_eq(key, || s.cluster.get(key)["status"][field].clone(), 1);
    reaches_one("Deployment.apps/web", "availableReplicas");
    reaches_one("DaemonSet.apps/agent", "numberAvailable");
    reaches_one("StatefulSet.apps/db", "readyReplicas");
    reaches_one("Job.batch/once", "succeeded");
    eventually("a pod cannot pull", || {
        s.kubectl(&["get", "pods"]).mentions("ImagePullBackOff")
    });

    s.treat_pods("stuck", Pods::Run);
    reaches_one("Deployment.apps/stuck", "availableReplicas");
}

#[test]
fn the_audit_log_shows_one_users_requests_with_their_answers() {
    let s = Scenario::shared();
    let account = s.plane.service_account(&s.namespace, "limited");
    let grant = s.plane.grant(
        &account,
        Some(&s.namespace),
        &[rule("", "configmaps", "create")],
    );
    let (client, audit) = (
        Client::new(&account).in_namespace(&s.namespace),
        s.plane.audit(&account),
    );

    client.create(config_map("allowed", "1"));
    s.cluster.create(config_map("by-another", "1"));
    grant.revoke();
    client.try_create(&config_map("refused", "1")).unwrap_err();

    assert_eq!(
        audit
            .writes()
            .iter()
            .map(|write| write.code)
            .collect::<Vec<_>>(),
        [201, 403]
    );
    assert_eq!(audit.written(), ["configmaps/allowed"]);
}

#[test]
fn the_proxy_fails_requests_before_or_after_the_server_sees_them() {
    let s = Scenario::shared();
    for (round, proxy) in [Proxy::http(&s.identity), Proxy::https(&s.identity)]
        .iter()
        .enumerate()
    {
        let client = Client::new(&proxy.identity()).in_namespace(&s.namespace);
        let attempt = |name: &str, fault: Fault| {
            proxy.rule(move |request| {
                if request.is_write() {
                    fault.clone()
                } else {
                    Fault::Pass
                }
            });
            let manifest = config_map(&format!("{name}-{round}"), "1");
            (
                client
                    .try_create(&manifest)
                    .err()
                    .map(|refusal| refusal.code),
                s.cluster.exists(&manifest.key()),
            )
        };
        assert_eq!(attempt("passed", Fault::Pass), (None, true));
        assert_eq!(attempt("throttled", Fault::Throttle(1)), (Some(429), false));
        assert_eq!(attempt("unsent", Fault::DropRequest), (Some(0), false));
        assert_eq!(attempt("unanswered", Fault::DropResponse), (Some(0), true));
        proxy.cut_off();
        assert_eq!(attempt("cut", Fault::Pass), (Some(0), false));
        proxy.restore();
        assert_eq!(attempt("restored", Fault::Pass), (None, true));
    }
}

#[test]
fn watches_stream_through_the_relay_and_the_proxy_until_cut_off() {
    let s = Scenario::shared();
    let relay = Relay::start(&s.identity, Duration::from_millis(20));
    let proxy = Proxy::https(&relay.identity());
    let path = format!(
        "/api/v1/namespaces/{}/configmaps?watch=true&resourceVersion=0",
        s.namespace
    );
    let mut watch = Process::spawn(
        proxy
            .identity()
            .tool("kubectl")
            .args(["get", "--raw", &path]),
    );
    eventually("the watch starts", || {
        watch.stdout().contains("kube-root-ca.crt")
    });

    s.cluster.create(config_map("news", "1"));
    eventually("the watch shows the change", || {
        watch.stdout().contains("news")
    });
    proxy.cut_off();
    eventually("the watch ends", || !watch.is_running());
}

#[test]
fn the_api_server_consults_a_mock_webhook() {
    let s = Scenario::shared();
    let mock = Mock::https(&[]);
    mock.admit(|object| Err(format!("{} is unwelcome", object.name())));
    s.cluster
        .create(mock.webhook("Validating", &s.namespace, "secrets"));

    let path = format!("/api/v1/namespaces/{}/secrets?dryRun=All", s.namespace);
    let refusal = eventually("the webhook is in force", || {
        s.cluster.request("POST", &path, &secret("a", "1")).err()
    });
    assert!(refusal.message.contains("a is unwelcome"), "{refusal}");
}
