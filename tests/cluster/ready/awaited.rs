//! Readiness of the kinds that count only when marked `syncpod.dev/wait: "true"`.

use crate::harness::*;

fn awaited(manifest: Value) -> Value {
    manifest.annotated("syncpod.dev/wait", "true")
}

#[test]
fn a_job_a_pod_and_a_load_balancer_are_ready_only_when_they_say_so() {
    let s = Scenario::shared();
    s.treat_pods("", Pods::Ignore);
    let balancer = |name| service(name).with("/spec/type", "LoadBalancer");
    s.add_all(
        [
            job("migrate"),
            pod("lone"),
            balancer("public"),
            service("inner"),
            config_map("plain", "1"),
        ]
        .map(awaited),
    );
    let daemon = s.add(balancer("unmarked")).daemon(&[]);
    daemon.wait_for_problem("migrate is not ready: it has not completed");
    daemon.wait_for_problem("public is not ready: its load balancer has no address");
    daemon.wait_for_problem("lone is not ready");
    assert_eq!(daemon.problems().len(), 3);

    s.treat_pods("", Pods::Run);
    s.cluster.patch_status(
        "Service/public",
        json!({"loadBalancer": {"ingress": [{"hostname": "lb.example.test"}]}}),
    );
    daemon.wait_until_idle();
    s.treat_pods("lone", Pods::failed());
    daemon.wait_for_problem("lone is not ready: it failed");
}

/// An APIService that is down would upset the controllers of the shared control plane.
#[test]
fn an_unavailable_api_service_is_not_ready() {
    let s = Scenario::on(&ControlPlane::bare());
    let spec = json!({
        "group": s.group(), "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": {"namespace": s.namespace, "name": "missing"},
    });
    let api = awaited(
        object(
            "apiregistration.k8s.io/v1",
            "APIService",
            &format!("v1.{}", s.group()),
        )
        .with("/spec", spec),
    );
    let daemon = s.add(api.clone()).daemon(&[]);
    daemon.wait_for_problem("is not ready: ServiceNotFound");
    s.add(
        api.without("/spec/service")
            .without("/spec/insecureSkipTLSVerify"),
    );
    daemon.wait_until_ready();
}

#[test]
fn a_custom_resource_is_ready_when_its_status_is_current() {
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Thing"));
    let thing = awaited(object(&format!("{}/v1", s.group()), "Thing", "one"));
    let daemon = s.add(thing.clone().with("/spec/size", 1)).daemon(&[]);
    let report_ready = |generation: Value| {
        let ready = json!({"type": "Ready", "status": "True", "observedGeneration": generation});
        s.cluster
            .patch_status(&thing.key(), json!({"conditions": [ready]}));
    };
    daemon.wait_for_problem("it has no status yet");
    report_ready(json!(1));
    daemon.wait_until_idle();
    s.add(thing.clone().with("/spec/size", 2));
    daemon.wait_for_problem("older generation");
    report_ready(json!("2"));
    daemon.wait_until_ready();
}

#[test]
fn an_unbound_claim_is_ready_only_if_it_waits_for_its_first_consumer() {
    let s = Scenario::shared();
    for (name, mode) in [("lazy", "WaitForFirstConsumer"), ("eager", "Immediate")] {
        s.add(storage_class(&s.unique(name)).with("/volumeBindingMode", mode))
            .add(awaited(
                claim(name).with("/spec/storageClassName", s.unique(name)),
            ));
    }
    let daemon = s.daemon(&[]);
    let expected = format!(
        "PersistentVolumeClaim {}/eager is not ready: it is not bound",
        s.namespace
    );
    eventually_eq(
        "only the eager claim is a problem",
        || daemon.problems(),
        [expected],
    );
}
