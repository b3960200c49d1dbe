//! The manifests in `deploy/`, and `sync` as the pod that they describe.

use std::collections::BTreeSet;

use crate::{harness::*, install::rbac::run_with_printed_roles};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");
const DEPLOYMENT: &str = include_str!("../../../deploy/deployment.yaml");
const ALERTS: &str = include_str!("../../../deploy/monitoring/alerts.yaml");

#[test]
fn the_pod_is_admitted_as_restricted_and_is_replaced_without_waiting_for_its_successor() {
    let s = Scenario::shared();
    s.kubectl(&[
        "label",
        "namespace",
        &s.namespace,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    let unrestricted = || {
        s.cluster
            .try_create(&pod("plain"))
            .map(|_| s.cluster.delete("Pod/plain"))
    };
    eventually("the level is enforced", || {
        unrestricted().is_err_and(|refusal| refusal.message.contains("PodSecurity"))
    });

    s.kubectl(&["apply", "--warnings-as-errors", "-f", DEPLOY]);
    s.kubectl(&["rollout", "status", "deployment/sync", "--timeout=90s"]);
    let service = s.cluster.get("Service/sync");
    assert_eq!(service["spec"]["publishNotReadyAddresses"], true);
    assert_eq!(
        service["spec"]["selector"],
        yaml(DEPLOYMENT)["spec"]["template"]["metadata"]["labels"]
    );

    s.treat_pods("", Pods::Ignore);
    s.kubectl(&["set", "image", "deployment/sync", "sync=syncpod:next"]);
    let image = |pod: &Value| pod.text("/spec/containers/0/image").to_owned();
    let images = || s.cluster.list("Pod").iter().map(image).collect::<Vec<_>>();
    eventually_eq(
        "only the new pod is left, though it is not ready",
        images,
        ["syncpod:next"],
    );
}

#[test]
fn the_pods_own_workload_does_not_hold_back_its_readiness() {
    let mut s = Scenario::shared();
    s.treat_pods("", Pods::Ignore);
    let own = yaml(DEPLOYMENT);
    s.add_all([own.clone(), deployment("web")])
        .write("sync.yaml", format!("name: {}", s.name));
    run_with_printed_roles(&mut s);
    let container = own.pointer(CONTAINER).unwrap();
    let mut command = sync(&["--http-address", "127.0.0.1", "-f"]);
    command
        .arg(&s.bundle)
        .env("KUBECONFIG", s.identity.kubeconfig())
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    command.args(
        container["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|arg| arg.text("").replace("$(NAMESPACE)", &s.namespace)),
    );

    let daemon = Daemon::start(&mut command);
    daemon.wait_for_problem("/web is not ready");
    s.treat_pods("web", Pods::Run);

    daemon.wait_until_ready();
    assert!(s.cluster.get("Deployment.apps/sync")["status"]["availableReplicas"].is_null());
    assert!(
        s.cluster
            .exists(&format!("Lease.coordination.k8s.io/sync-{}", s.name)),
        "a pod elects a leader unasked"
    );
    for probe in [
        "/readinessProbe/httpGet/path",
        "/livenessProbe/httpGet/path",
    ] {
        assert_eq!(daemon.get(container.text(probe)).0, 200);
    }
}

#[test]
fn the_alerts_use_only_metrics_that_exist() {
    let s = Scenario::shared();
    let daemon = s.add(config_map("settings", "1")).daemon(&[]);
    let words = ALERTS.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let metrics: BTreeSet<_> = words.filter(|word| word.starts_with("sync_")).collect();

    assert!(!metrics.is_empty());
    let f = Fleet::shared();
    let east = f.east();
    east.push(json!({})).wait_until_ready();
    let p = platform::Platform::shared(platform::Writer::Pod);
    p.git
        .fill("web", [config_map("web", "1")])
        .list([platform::entry("web")]);
    p.deliver("web ready");
    for metric in metrics {
        let of_target = format!("{metric}{{target=\"{}\"}}", east.name);
        assert!(
            daemon
                .metric(metric)
                .or(f.process().metric(&of_target))
                .or(p.pod().metric(metric))
                .is_some(),
            "there is no {metric}"
        );
    }
}
