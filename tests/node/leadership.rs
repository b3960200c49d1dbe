//! Leader election between the replicas of `deploy/`.

use crate::harness::*;

const SETTINGS: &str = "ConfigMap/settings";

fn role(pod: &LivePod) -> String {
    pod.http(8080).status().0.text("/role").to_owned()
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_standby_replica_takes_over_when_the_leaders_pod_is_deleted() {
    let s = Scenario::with_real_pods();
    s.add(config_map("settings", "1")).deploy(2, &[]);
    let mut replicas: [LivePod; 2] = s.ready_pods(SYNC_PODS);
    replicas.sort_by_cached_key(role);
    assert_eq!(replicas.each_ref().map(role), ["standby", "writer"]);
    let [standby, leader] = replicas;
    // The quota keeps a replacement pod from competing for the Lease.
    s.cluster
        .create(object("v1", "ResourceQuota", "no-new-pods").with("/spec/hard/pods", 0));
    eventually("the quota is in force", || {
        s.cluster.get("ResourceQuota/no-new-pods")["status"]["hard"]["pods"] == "0"
    });
    // The finalizer keeps the deleted pod's status readable.
    let finalizer = json!({"metadata": {"finalizers": ["example.test/keep"]}});
    s.cluster.patch(&leader.key(), finalizer);

    s.cluster.delete(&leader.key());

    eventually_eq("the standby leads", || role(&standby), "writer");
    let exit_code = eventually("the leader has ended", || {
        let status = &s.cluster.get(&leader.key())["status"]["containerStatuses"][0];
        status["state"]["terminated"]["exitCode"].as_i64()
    });
    assert_eq!(exit_code, 0, "SIGTERM must stop the container cleanly");
    s.cluster.delete(SETTINGS);
    s.cluster.wait_for(SETTINGS);
    s.run(&["--diff"]).exits(0);
}
