//! What a hub sends to its members.

use crate::harness::*;

#[test]
fn an_object_reaches_a_pushed_and_a_pulling_member_and_then_only_leases_are_written() {
    let f = Fleet::shared();
    let (east, west) = (f.east(), f.west());
    f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"])).wait_until_ready();
    let agent = west.pull(sending(&["configmaps"])).agent(&[]);
    agent.wait_until_ready();

    f.hub.apply(config_map("settings", "2"));

    for member in [&east, &west] {
        member.wait_for_value("settings", "2");
        let entry = member.wait_for_state("ConfigMap/settings", "Ready");
        assert_eq!(entry["namespace"], member.namespace_for(&f.name));
    }
    f.assert_at_rest(&[&east, &west]);
}
