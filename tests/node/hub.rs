//! A hub and an agent as pods, installed by the commands of `docs/tasks/hub.md`. The one cluster is the hub and
//! both members.

use std::fs;

use crate::harness::*;

fn documented(heading: &str) -> String {
    let [commands] = manual::commands("tasks/hub.md", heading);
    commands
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn the_documented_commands_give_a_working_hub_and_agent() {
    let s = Scenario::with_real_pods();
    let admin = s.plane.admin.kubeconfig_json();
    let in_cluster = format!("https://{}", node::namespaces::KUBERNETES_SERVICE);
    for name in ["hub.yaml", "east.yaml", "west.yaml"] {
        fs::copy(s.plane.admin.kubeconfig(), s.folder().join(name)).unwrap();
    }
    let shell = |script: &str| {
        let variables = format!("KUBECONFIG=hub.yaml IMAGE={SYNC_IMAGE} HUB_URL={in_cluster}");
        let run = s
            .shell(&format!("set -eo pipefail; {variables}\n{script}"))
            .exits(0);
        assert!(!run.mentions(admin.text("/users/0/user/token")), "{run}");
        run
    };
    s.cluster.create(deployment("web"));
    for region in ["east", "west"] {
        s.cluster.patch(
            &format!("Namespace/{}", s.namespace),
            json!({"metadata": {"labels": {region: "true"}}}),
        );
    }

    shell(&documented("Install the hub"));
    shell(&documented("Add a member that the hub reaches"));
    shell(&documented("Add a member that pulls"));

    shell(&format!(
        "kubectl sync status deployment/web -n {} --wait",
        s.namespace
    ))
    .says("ready on 2 of 2");
    shell(&documented("Logs and exec"));
    for target in ["east", "west"] {
        let exec = format!(
            "kubectl sync exec deployment/web -n {} --target {target} -- hostname 2>&1 || true",
            s.namespace
        );
        eventually("the pod runs the command", || {
            Some(shell(&exec).stdout)
                .filter(|it| it.starts_with("web-"))
                .ok_or_else(|| shell(&exec).stdout)
        });
    }
    shell(&format!(
        "kubectl sync logs deployment/web -n {}",
        s.namespace
    ));
    let agent = s
        .plane
        .cluster
        .get("Deployment.apps/sync-system/sync-agent");
    assert!(!agent.to_string().contains("hub.yaml"));
    // By name, since `kubectl logs deployment/NAME` may pick the pod that the rollout is deleting.
    for name in ["sync-hub", "sync-agent"] {
        let selector = format!("app.kubernetes.io/name={name}");
        let pods = LivePod::list(&s.plane, fleet::HOME, &selector);
        assert_eq!(Vec::from_iter(pods.iter().map(LivePod::is_ready)), [true]);
        shell(&format!("kubectl logs -n sync-system {}", pods[0].name())).says("listening on");
    }
    shell(
        "kubectl delete synctarget east west; kubectl delete apiservice v1.access.syncpod.dev
        kubectl delete deployment -n sync-system sync-hub sync-agent --cascade=foreground
        kubectl delete apiservice v1.access.syncpod.dev --ignore-not-found",
    );
}
