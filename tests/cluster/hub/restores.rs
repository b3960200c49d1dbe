//! A hub or a member that goes back in time, or is built anew.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use crate::harness::*;

fn mirroring() -> Value {
    json!({"resources": [{"resource": "configmaps"}], "upsync": [{"resource": "secrets"}]})
}

#[track_caller]
fn wait_until_released(f: &Fleet, key: &str) {
    eventually(&format!("{key} is released"), || {
        f.hub.get(key).annotation("syncpod.dev/owner").is_empty()
    });
}

#[test]
fn a_restored_hub_deletes_nothing_until_that_is_confirmed() {
    let f = Fleet::private();
    let (east, mut hub) = (f.east(), f.start_hub(&[]));
    east.push(sending(&["configmaps"])).wait_until_ready();
    let copies = east.copies();
    // The second backup holds the first confirmation, and its hub process starts after the restore.
    for (name, restarts) in [("first", false), ("second", true)] {
        let (backup, key) = (f.plane.snapshot_etcd(), format!("ConfigMap/{name}"));
        f.hub.create(config_map(name, "1"));
        copies.wait_for(&key);

        if restarts {
            hub.stop();
            f.plane.restore(&backup);
            hub = f.start_hub(&[]);
        } else {
            f.plane.restore(&backup);
        }

        east.wait_for_problem(&format!("{name}: the hub has gone back"));
        f.hub.create(config_map(&format!("after-{name}"), "1"));
        east.wait_for_value(&format!("after-{name}"), "1");
        assert!(copies.exists(&key));
        east.confirm_restore();
        copies.wait_until_gone(&key);
        east.wait_for_no_problems();
    }
    drop(hub);
}

#[test]
fn a_restore_is_seen_although_the_hub_stopped_as_it_created_a_copy() {
    let f = Fleet::private();
    let (mut east, hub) = (f.east(), f.start_hub(&[]));
    let proxy = east.proxy();
    east.push(sending(&["configmaps"])).wait_until_ready();
    east.wait_for_sequence();
    let (backup, has_created) = (f.plane.snapshot_etcd(), AtomicBool::new(false));
    proxy.rule(move |request| {
        let is_creation = request.is_write() && request.path().ends_with("/configmaps/newer");
        match has_created.fetch_or(is_creation, Ordering::SeqCst) {
            true => Fault::DropRequest,
            false => Fault::Pass,
        }
    });
    f.hub.create(config_map("newer", "1"));
    east.wait_for_value("newer", "1");
    hub.kill();

    f.plane.restore(&backup);
    proxy.pass_all();
    let _hub = f.start_hub(&[]);

    east.wait_for_problem("newer: the hub has gone back");
    assert!(east.copies().exists("ConfigMap/newer"));
}

#[test]
fn a_step_of_the_sequence_that_reaches_a_restored_hub_does_not_hide_the_restore() {
    let mut f = Fleet::private();
    let proxy = f.proxy();
    let (east, _hub) = (f.east(), f.start_hub(&[]));
    east.push(sending(&["configmaps"])).wait_until_ready();
    east.wait_for_sequence();
    let backup = f.plane.snapshot_etcd();
    f.hub.create(config_map("newer", "1"));
    east.wait_for_value("newer", "1");
    let (plane, restore) = (f.plane.clone(), Arc::new(Once::new()));
    let restored = restore.clone();
    proxy.rule(move |request| {
        if request.uri.ends_with("fieldManager=sync-sequence") {
            restore.call_once(|| plane.restore(&backup));
        }
        Fault::Pass
    });

    f.hub.create(config_map("newest", "1"));
    eventually("the hub is restored", || restored.is_completed());

    east.wait_for_problem("newer: the hub has gone back");
    assert!(east.copies().exists("ConfigMap/newer"));
}

#[test]
fn a_restore_that_brings_back_a_typo_in_a_label_is_seen() {
    let f = Fleet::private();
    let (east, hub) = (f.east(), f.start_hub(&["--namespace-clean-delay", "1h"]));
    f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"]).with("/deletionPolicy", "Background"))
        .wait_for_value("settings", "1");
    f.relabel("typo");
    east.wait_for_problem("no longer selected");
    let backup = f.plane.snapshot_etcd();
    f.relabel(&f.name);
    east.wait_for_no_problems();
    east.wait_for_sequence();
    hub.stop();

    f.plane.restore(&backup);
    let _hub = f.start_hub(&[]);

    east.wait_for_problem("settings: the hub has gone back");
}

#[test]
fn a_member_that_is_restored_before_a_restore_of_the_hub_is_confirmed_loses_no_mirror() {
    let f = Fleet::private();
    let _hub = f.start_hub(&[]);
    let east = f.member("east", &ControlPlane::bare());
    let on_member = east.push(mirroring()).wait_until_ready().copies();
    let backup = f.plane.snapshot_etcd();
    f.hub.create(config_map("newer", "1"));
    east.wait_for_value("newer", "1");
    f.plane.restore(&backup);
    east.wait_for_problem("kubectl annotate");
    let backup = east.plane.snapshot_etcd();
    on_member.create(secret("last", "1"));
    f.hub.wait_for("Secret/last");
    east.plane.restore(&backup);
    east.wait_for_problem("last: the hub has gone back");

    east.confirm_restore();

    wait_until_released(&f, "Secret/last");
}

#[test]
fn a_target_is_not_ready_while_its_sequence_is_refused() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    east.push(sending(&["configmaps"])).wait_until_ready();
    proxy.rule(
        |request| match request.is_write() && request.path().ends_with(".sequence") {
            true => Fault::Status(403),
            false => Fault::Pass,
        },
    );

    f.hub.create(config_map("settings", "1"));

    east.wait_for_reason("Ready", "Forbidden");
    east.wait_for_problem("nothing is created");
    proxy.pass_all();
    east.wait_until_ready().wait_for_value("settings", "1");
}

#[test]
fn a_restored_hub_recreates_no_copy_until_that_is_confirmed() {
    let f = Fleet::private();
    let (east, hub) = (f.east(), f.start_hub(&[]));
    let fixed = |value| config_map("fixed", value).with("/immutable", true);
    f.hub.create(fixed("old"));
    east.push(sending(&["configmaps"]).with("/deletionPolicy", "Background"))
        .wait_for_value("fixed", "old");
    east.wait_for_sequence();
    let backup = f.plane.snapshot_etcd();
    f.hub.delete("ConfigMap/fixed");
    f.hub.create(fixed("new"));
    east.wait_for_value("fixed", "new");
    hub.stop();

    f.plane.restore(&backup);
    let _hub = f.start_hub(&[]);

    assert!(
        east.wait_for_state("ConfigMap/fixed", "Failed")
            .text("/message")
            .contains("gone back")
    );
    east.wait_for_value("fixed", "new");
    east.confirm_restore();
    east.wait_for_value("fixed", "old");
}

#[test]
fn the_mirrors_of_what_a_restored_or_rebuilt_member_has_lost_are_released() {
    let f = Fleet::private();
    let _hub = f.start_hub(&[]);
    let east = f.member("east", &ControlPlane::bare());
    let on_member = east.push(mirroring()).wait_until_ready().copies();
    for name in ["old", "deleted"] {
        on_member.create(secret(name, "1"));
        f.hub.wait_for(&format!("Secret/{name}"));
    }
    let backup = east.plane.snapshot_etcd();
    on_member.create(secret("new", "1"));
    f.hub.wait_for("Secret/new");

    east.plane.restore(&backup);

    wait_until_released(&f, "Secret/new");
    east.wait_for_sequence();
    on_member.delete("Secret/deleted");
    f.hub.wait_until_gone("Secret/deleted");

    let key = east.key();
    drop(east);
    f.hub.wait_until_gone(&key);
    let rebuilt = f.member("east", &ControlPlane::bare());
    rebuilt.push(mirroring());
    wait_until_released(&f, "Secret/old");
}

#[test]
fn a_target_that_is_created_again_releases_the_mirrors_of_what_its_member_has_lost() {
    let f = Fleet::private();
    let _hub = f.start_hub(&[]);
    let east = f.member("east", &ControlPlane::bare());
    let on_member = east.push(mirroring()).wait_until_ready().copies();
    let backup = east.plane.snapshot_etcd();
    on_member.create(secret("new", "1"));
    f.hub.wait_for("Secret/new");
    f.hub.delete(&east.key());
    f.hub.wait_until_gone(&east.key());
    // As the garbage collector would.
    f.hub.in_namespace(fleet::HOME).delete(&format!(
        "Lease.coordination.k8s.io/sync-target-{}",
        east.name
    ));

    east.plane.restore(&backup);
    east.push(mirroring());

    wait_until_released(&f, "Secret/new");
}

#[test]
fn the_mirrors_from_a_namespace_that_lost_its_locator_are_released() {
    let f = Fleet::shared();
    let east = f.east();
    let (lent, hub_id) = (
        f.unique("lent"),
        f.hub.get("Namespace/kube-system")["metadata"]["uid"].take(),
    );
    let locator = format!("{}/{}/{}", hub_id.as_str().unwrap(), east.name, f.name);
    east.plane
        .cluster
        .create(namespace(&lent).annotated("syncpod.dev/locator", &locator));
    east.plane
        .cluster
        .in_namespace(&lent)
        .create(secret("of-lent", "1"));
    east.push(mirroring());
    f.hub.wait_for("Secret/of-lent");
    east.edit(json!({"paused": true}))
        .wait_for_reason("InformersSynced", "Paused");
    east.plane
        .cluster
        .in_namespace(&lent)
        .apply(secret("of-lent", "2"));

    east.plane.cluster.annotate(
        &format!("Namespace/{lent}"),
        "syncpod.dev/locator",
        Value::Null,
    );

    east.edit(json!({"paused": false}));

    wait_until_released(&f, "Secret/of-lent");
}

#[test]
fn the_mirrors_of_a_recreated_crd_are_released() {
    let f = Fleet::private();
    let (east, hub) = (f.east(), f.start_hub(&[]));
    let definition = crd(&f.group(), "Backup");
    f.hub.install_crd(definition.clone());
    east.plane.cluster.install_crd(definition.clone());
    let on_member = east
        .push(json!({"upsync": [{"resource": format!("backups.{}", f.group())}]}))
        .wait_until_ready()
        .copies();
    let [dated, undated, deleted] = ["dated", "undated", "deleted"].map(|name| {
        let source = object(&format!("{}/v1", f.group()), "Backup", name);
        on_member.create(source.clone());
        f.hub.wait_for(&source.key());
        source.key()
    });
    // As the first release made them.
    for key in [&undated, &deleted] {
        f.hub
            .annotate(key, "syncpod.dev/source-created", Value::Null);
    }
    east.wait_for_sequence();
    on_member.delete(&deleted);
    f.hub.wait_until_gone(&deleted);
    hub.stop();

    east.plane.cluster.delete(&definition.key());
    east.plane.cluster.wait_until_gone(&definition.key());
    east.plane.cluster.install_crd(definition);
    let _hub = f.start_hub(&[]);

    wait_until_released(&f, &dated);
    wait_until_released(&f, &undated);
}

#[test]
fn a_mass_deletion_of_mirrors_is_held() {
    let f = Fleet::shared();
    let east = f.east();
    let on_member = east.push(mirroring()).wait_until_ready().copies();
    // A mirror is released, not deleted, if a Secret of its name is in another test's Namespace.
    let keys = Vec::from_iter((0..20).map(|number| {
        on_member
            .create(secret(&f.unique(&format!("s{number}")), "1"))
            .name()
            .to_owned()
    }));
    eventually_eq("all are mirrored", || f.hub.list("Secret").len(), 20);
    east.wait_for_sequence();

    keys.iter()
        .for_each(|name| on_member.delete(&format!("Secret/{name}")));

    east.wait_for_problem("one of 20 orphans");
    assert!(f.hub.list("Secret").len() >= 10);
    east.edit(json!({"allowPrune": ["many"]}));
    eventually("all are deleted", || f.hub.list("Secret").is_empty());
}
