//! A bundle that the kubelet mounts from a ConfigMap.

use crate::harness::*;

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_running_pod_follows_its_mounted_bundle() {
    let s = Scenario::with_real_pods();
    s.add_all(["stays", "changes", "goes"].map(|name| config_map(name, "old")))
        .deploy(1, &[]);
    let [pod] = s.ready_pods(SYNC_PODS);
    assert!(s.cluster.exists("ConfigMap/goes"));
    let stays = s.cluster.get("ConfigMap/stays");

    s.add_all(["changes", "comes"].map(|name| config_map(name, "new")))
        .remove("ConfigMap/goes")
        .mount_bundle();

    s.cluster.wait_until_gone("ConfigMap/goes");
    for key in ["ConfigMap/changes", "ConfigMap/comes"] {
        assert_eq!(s.cluster.get(key)["data"]["key"], "new");
    }
    assert_eq!(s.cluster.get("ConfigMap/stays"), stays);
    let hash = s.run(&["--hash"]).exits(0).stdout;
    assert_eq!(pod.http(8080).status().0["hash"], hash.trim());
    let [still] = s.ready_pods(SYNC_PODS);
    assert_eq!((still.name(), still.restarts()), (pod.name(), 0));
    s.run(&["--diff"]).exits(0);
}
