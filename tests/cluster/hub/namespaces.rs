//! Which Namespace on a member stands for which on the hub.

use crate::{
    harness::*,
    hub::upsync::{exported, exporting_secrets, wait_for_secret},
};

#[test]
fn a_hashed_namespace_is_locked_down_and_a_new_target_of_the_same_name_takes_it_over() {
    let f = Fleet::shared();
    let east = f.east();
    f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"]))
        .wait_for_value("settings", "1");
    let (name, copy) = (
        east.namespace_for(&f.name),
        east.copies().get("ConfigMap/settings"),
    );
    assert_eq!(
        name.strip_prefix(&format!("{}-", f.name)).map(str::len),
        Some(12),
        "{name}"
    );
    let home = east.copies().get(&format!("Namespace/{name}"));
    assert_eq!(home.label("pod-security.kubernetes.io/enforce"), "baseline");

    f.hub.delete(&east.key());
    f.hub.wait_until_gone(&east.key());
    f.hub
        .wait_until_gone(&fleet::status_key("ConfigMap/settings"));
    assert!(f.hub.apply(config_map("settings", "2"))["metadata"]["finalizers"].is_null());
    east.push(sending(&["configmaps"]))
        .wait_for_value("settings", "2");

    assert_eq!(east.copies().get("ConfigMap/settings").uid(), copy.uid());
}

#[test]
fn the_same_name_needs_a_namespace_that_we_made_or_that_was_lent() {
    let f = Fleet::shared();
    let (east, free) = (f.east(), f.add_namespace("free"));
    let theirs = east.plane.cluster.create(namespace(&f.name));
    f.hub.create(config_map("settings", "1"));

    east.push(sending(&["configmaps"]).with("/namespaceMapping", "Same"));
    assert_eq!(east.namespace_for(&free), free);
    east.wait_for_state("ConfigMap/settings", "Conflict");
    let advice = east.wait_for_problem("is not ours");
    let (_, locator) = advice.split_once("syncpod.dev/locator=").unwrap();

    let lent = east
        .plane
        .cluster
        .annotate(&theirs.key(), "syncpod.dev/locator", locator);
    east.wait_for_value("settings", "1");

    east.edit(json!({"namespaceSelector": null}));
    east.copies().wait_until_gone("ConfigMap/settings");
    east.plane
        .cluster
        .wait_until_gone(&format!("Namespace/{free}"));
    assert_eq!(east.plane.cluster.get(&theirs.key()), lent);
}

#[test]
fn when_another_namespace_is_lent_unchanged_objects_follow_in_both_directions() {
    let f = Fleet::shared();
    let (east, [old, new]) = (f.east(), ["old", "new"].map(|name| f.unique(name)));
    let (there, hub_id) = (
        &east.plane.cluster,
        f.hub.get("Namespace/kube-system").uid().to_owned(),
    );
    let locator = format!("{hub_id}/{}/{}", east.name, f.name);
    there.create(namespace(&old).annotated("syncpod.dev/locator", &locator));
    there.create(namespace(&new));
    for (name, home) in [("old", &old), ("new", &new)] {
        there.create(exported(name, "1").in_namespace(home));
        there.create(exported("both", name).in_namespace(home));
    }
    f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"]).with("/upsync", exporting_secrets()["upsync"].take()));
    there.wait_for(&format!("ConfigMap/{old}/settings"));
    f.hub.wait_for("Secret/old");
    wait_for_secret(&f.hub, "both", "old");
    assert!(!f.hub.exists("Secret/new"));
    east.wait_for_sequence();

    // Of two that are lent, the first by name counts.
    there.annotate(&format!("Namespace/{new}"), "syncpod.dev/locator", locator);

    there.wait_for(&format!("ConfigMap/{new}/settings"));
    f.hub.wait_for("Secret/new");
    wait_for_secret(&f.hub, "both", "new");
    f.hub.wait_until_gone("Secret/old");
    assert!(there.exists(&format!("Secret/{old}/old")));
}

#[test]
fn a_deleted_namespace_is_removed_from_the_member_unless_it_holds_the_members_own_objects() {
    let f = Fleet::shared();
    let (east, used) = (f.east(), f.add_namespace("used"));
    f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"]))
        .wait_for_value("settings", "1");
    let [empty, used_there] = [&f.name, &used].map(|name| east.namespace_for(name));
    let theirs = east
        .plane
        .cluster
        .create(secret("theirs", "1").in_namespace(&used_there));

    for name in [&f.name, &used] {
        f.hub.delete(&format!("Namespace/{name}"));
    }

    east.plane
        .cluster
        .wait_until_gone(&format!("Namespace/{empty}"));
    assert!(
        east.wait_for_problem("theirs")
            .contains("spec.allowPrune: data")
    );
    assert!(east.plane.cluster.exists(&theirs.key()));
}

#[test]
fn a_namespace_that_is_selected_again_within_the_delay_is_kept() {
    let f = Fleet::shared();
    let (east, key) = (f.east(), format!("Namespace/{}", f.name));
    let _agent = east
        .pull(sending(&["configmaps"]))
        .agent(&["--namespace-clean-delay", "1h"]);
    let home = format!("Namespace/{}", east.namespace_for(&f.name));
    let before = east.plane.cluster.get(&home);

    f.hub
        .patch(&key, json!({"metadata": {"labels": {"fleet": null}}}));
    east.wait_for_problem("--namespace-clean-delay");
    f.hub
        .patch(&key, json!({"metadata": {"labels": {"fleet": f.name}}}));

    east.wait_for_no_problems();
    assert_eq!(east.plane.cluster.get(&home), before);
}

#[test]
fn a_hub_with_another_id_finds_conflicts_and_deletes_nothing() {
    let f = Fleet::shared();
    let east = f.east();
    for name in ["stays", "goes"] {
        f.hub.create(config_map(name, "1"));
    }
    let agent = east
        .pull(sending(&["configmaps"]).with("/namespaceMapping", "Same"))
        .agent(&["--hub-id", "first"]);
    for name in ["stays", "goes"] {
        east.wait_for_value(name, "1");
    }
    agent.stop();
    f.hub.delete("ConfigMap/goes");

    let agent = east.agent(&["--hub-id", "second"]);
    east.wait_for_state("ConfigMap/stays", "Conflict");
    f.assert_at_rest(&[&east]);
    assert!(east.copies().exists("ConfigMap/goes"));
    agent.stop();

    let _agent = east.agent(&["--hub-id", "first"]);
    east.copies().wait_until_gone("ConfigMap/goes");
}

#[test]
fn a_hub_that_is_its_own_member_copies_neither_its_copies_nor_reserved_namespaces() {
    let f = Fleet::private();
    let (_hub, itself) = (f.start_hub(&[]), f.member("itself", &f.plane));
    f.hub.create(config_map("settings", "1"));

    itself
        .push(sending(&["configmaps"]).with("/namespaceSelector", json!({})))
        .wait_for_value("settings", "1");

    f.assert_at_rest(&[&itself]);
    let all = f.hub.list("Namespace");
    let sent: Vec<_> = all
        .iter()
        .filter_map(|found| Some(found.annotation("syncpod.dev/locator").rsplit_once('/')?.1))
        .collect();
    assert_eq!(sent, ["default", &f.name]);
}

#[test]
fn a_copy_that_arrives_while_the_record_is_being_widened_waits_for_it() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    east.push(sending(&["configmaps"]).with("/deletionPolicy", "Background"))
        .wait_until_ready();
    let (early, late) = (f.add_namespace("early"), f.add_namespace("late"));
    let home = east.namespace_for(&late);
    let latecomer = std::sync::Mutex::new(Some((
        f.hub.clone(),
        config_map("late", "1").in_namespace(&late),
    )));
    proxy.rule(move |request| {
        let is_record = request.is_write() && request.path().contains("/configmaps/sync-link.");
        let Some((hub, manifest)) = latecomer.lock().unwrap().take_if(|_| is_record) else {
            return Fault::Pass;
        };
        hub.create(manifest);
        Fault::Delay(std::time::Duration::from_secs(1))
    });

    f.hub.create(config_map("early", "1").in_namespace(&early));

    east.plane
        .cluster
        .wait_for(&format!("ConfigMap/{home}/late"));
    let log = f.process().log();
    assert!(
        !log.lines()
            .any(|line| line.contains(&home) && line.contains("failed")),
        "{log}"
    );
}
