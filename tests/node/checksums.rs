//! Restarts on a change of configuration.

use crate::harness::*;

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_changed_config_map_restarts_the_pod_that_reads_it_and_no_other() {
    let s = Scenario::with_real_pods();
    let reader = deployment_using("reader", "settings").running("echo read $key; sleep 1d");
    s.add_all([config_map("settings", "old"), reader, deployment("other")])
        .sync_with(&["--wait"]);
    let [old] = s.ready_pods("app=reader");
    let [other] = s.ready_pods("app=other");
    old.wait_for_log("read old");

    s.add(config_map("settings", "new")).sync_with(&["--wait"]);

    let [new] = s.ready_pods("app=reader");
    new.wait_for_log("read new");
    s.cluster.wait_until_gone(&old.key());
    let [still] = s.ready_pods("app=other");
    assert_eq!((still.name(), still.restarts()), (other.name(), 0));
    s.assert_settled();
}
