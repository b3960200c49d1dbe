//! A target's Secret may be shared and changed, and a link that cannot watch says so.

use crate::{
    harness::*,
    hub::upsync::{exported, exporting_secrets, wait_for_secret},
};

fn both_ways() -> Value {
    exporting_secrets().with("/resources", &sending(&["configmaps"])["resources"])
}

#[test]
fn a_rotated_secret_takes_effect_for_work_and_health_of_every_target_that_shares_it() {
    let f = Fleet::shared();
    let (mut east, twin) = (f.east(), f.member("twin", &ControlPlane::shared()));
    let (old, mut new) = (east.proxy(), f.east());
    east.push(both_ways());
    twin.pull(sending(&["configmaps"]).with("/kubeconfigSecretRef/name", &east.name));
    let targets = [&east, &twin];
    targets
        .iter()
        .for_each(|target| _ = target.wait_until_ready());

    // The old credential still works, so only the new one can turn health red.
    let revoked = east
        .identity
        .kubeconfig_json()
        .with("/users/0/user/token", "revoked");
    east.store_kubeconfig(&revoked.to_string());
    targets
        .iter()
        .for_each(|target| drop(target.wait_for_reason("ControlPlaneHealthy", "Unauthorized")));

    let proxy = new.proxy();
    old.cut_off();
    east.store_kubeconfig(&new.identity.kubeconfig_json().to_string());
    f.hub.create(config_map("down", "1"));
    east.copies().create(exported("up", "1"));

    targets
        .iter()
        .for_each(|target| target.wait_until_ready().wait_for_value("down", "1"));
    wait_for_secret(&f.hub, "up", "1");
    assert!(
        proxy
            .requests()
            .iter()
            .any(|request| request.is_write() && request.path().ends_with("/down"))
    );
}

#[test]
fn a_secret_that_points_at_another_cluster_stops_the_link() {
    let f = Fleet::shared();
    let (east, west) = (f.east(), f.west());
    east.push(both_ways())
        .wait_until_ready()
        .copies()
        .create(exported("up", "1"));
    let (mirror, audit) = (
        f.hub.wait_for("Secret/up"),
        west.plane.audit(&west.identity),
    );

    east.store_kubeconfig(&west.identity.kubeconfig_json().to_string());

    east.wait_for_reason("Ready", "MemberChanged");
    f.hub.create(config_map("down", "1"));
    let asked = audit.requests().len();
    eventually("the link has asked again", || {
        audit.requests().len() > asked + 1
    });
    audit.assert_no_writes();

    east.store_kubeconfig(&east.identity.kubeconfig_json().to_string());
    east.wait_until_ready().wait_for_value("down", "1");
    assert_eq!(f.hub.get("Secret/up"), mirror);
}

#[test]
fn a_watch_that_cannot_sync_is_reported_and_recovers() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    proxy.rule(|request| {
        if request.path() == "/api/v1/secrets" {
            Fault::Hang
        } else {
            Fault::Pass
        }
    });
    f.hub.create(config_map("down", "1"));

    let condition = east.push(both_ways()).wait_for("InformersSynced", "False");

    assert!(condition.text("/message").contains("Secret"), "{condition}");
    east.wait_for_value("down", "1");
    east.copies().create(exported("up", "1"));
    proxy.pass_all();
    proxy.drop_connections();
    east.wait_until_ready();
    wait_for_secret(&f.hub, "up", "1");
}
