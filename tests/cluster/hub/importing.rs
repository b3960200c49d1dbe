//! `importCRD` copies a member's CRD to the hub and follows it, unless that would harm somebody else.

use crate::harness::*;

const SPEC_FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";

pub fn importing(group: &str) -> Value {
    json!({"resources": [{"resource": format!("databases.{group}"), "importCRD": true, "copyStatus": true}]})
}

fn with_tier(group: &str) -> Value {
    Operator::crd(group).with(&format!("{SPEC_FIELDS}/tier/type"), "string")
}

fn has_tier(f: &Fleet) -> bool {
    f.hub
        .get(&Operator::crd(&f.group()).key())
        .pointer(&format!("{SPEC_FIELDS}/tier"))
        .is_some()
}

#[track_caller]
fn wait_for_conflict(member: &Member, why: &str) {
    eventually(&format!("{} has a SchemaConflict", member.name), || {
        let resource = member.target()["status"]["resources"][0].clone();
        let is_conflict =
            resource["state"] == "SchemaConflict" && resource.text("/message").contains(why);
        is_conflict.then_some(()).ok_or(resource)
    });
    member.wait_for("SchemaInSync", "False");
}

#[test]
fn the_imported_crd_follows_the_members_and_an_edit_of_it_is_undone() {
    let f = Fleet::shared();
    let (east, group) = (f.east(), f.group());
    east.push(importing(&group))
        .wait_for("SchemaInSync", "False");
    east.plane.cluster.install_crd(Operator::crd(&group));
    east.wait_until_ready();
    assert!(f.hub.get(&Operator::crd(&group).key())["metadata"]["ownerReferences"].is_null());
    let key = format!("Database.{group}/orders");
    f.hub.create(Operator::database(&group, "orders", 1));
    east.copies().wait_for(&key);

    east.plane.cluster.apply(with_tier(&group));

    // At once, while the hub's open watches still have the old schema.
    eventually("the hub stores it", || {
        f.hub.patch(&key, json!({"spec": {"tier": "gold"}}))["spec"]["tier"] == "gold"
    });
    eventually("it goes down", || {
        east.copies().wait_for(&key)["spec"]["tier"] == "gold"
    });

    let edited = with_tier(&group).with(&format!("{SPEC_FIELDS}/extra/type"), "string");
    f.hub.apply(edited.clone());
    eventually("the edit is undone", || {
        f.hub
            .get(&edited.key())
            .pointer(&format!("{SPEC_FIELDS}/extra"))
            .is_none()
    });
    f.assert_at_rest(&[&east]);
}

#[test]
fn a_conversion_webhook_stays_behind() {
    let f = Fleet::shared();
    let (east, group) = (f.east(), f.group());
    let mut definition = Operator::crd(&group);
    let old = definition["spec"]["versions"][0]
        .clone()
        .with("/name", "v1alpha1")
        .with("/storage", false);
    definition["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .push(old);
    let mock = Mock::https(&[]);
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": mock.url()}});
    east.plane.cluster.install_crd(definition.clone().with(
        "/spec/conversion",
        json!({"strategy": "Webhook", "webhook": webhook}),
    ));

    east.push(importing(&group)).wait_until_ready();

    let spec = f.hub.get(&definition.key())["spec"].take();
    assert_eq!(spec["conversion"], json!({"strategy": "None"}));
    assert_eq!(spec["versions"], Operator::crd(&group)["spec"]["versions"]);
}

#[test]
fn a_foreign_crd_is_a_conflict_and_stays_untouched() {
    let f = Fleet::shared();
    let (east, group) = (f.east(), f.group());
    f.hub.install_crd(Operator::crd(&group));
    east.plane.cluster.install_crd(with_tier(&group));

    wait_for_conflict(east.push(importing(&group)), "was not imported");

    assert!(!has_tier(&f));
    f.hub.delete(&Operator::crd(&group).key());
    east.wait_until_ready();
    assert!(has_tier(&f));
}

#[test]
fn a_group_of_kubernetes_is_never_imported() {
    let f = Fleet::shared();
    let (east, group) = (f.east(), format!("{}.k8s.io", f.name));
    east.plane.cluster.install_crd(Operator::crd(&group));

    wait_for_conflict(east.push(importing(&group)), "reserved");

    assert!(!f.hub.exists(&Operator::crd(&group).key()));
}

#[test]
fn members_that_disagree_are_a_conflict_until_they_agree() {
    let f = Fleet::shared();
    let (east, west, group) = (f.east(), f.west(), f.group());
    east.plane.cluster.install_crd(Operator::crd(&group));
    west.plane.cluster.install_crd(with_tier(&group));
    east.push(importing(&group)).wait_until_ready();

    wait_for_conflict(west.push(importing(&group)), &east.name);

    f.assert_at_rest(&[&east, &west]);
    assert!(!has_tier(&f));
    east.plane.cluster.apply(with_tier(&group));
    west.wait_until_ready();
    east.wait_until_ready();
    assert!(has_tier(&f));
}

#[test]
fn a_provider_that_deletes_its_crd_takes_nothing_from_the_hub() {
    let f = Fleet::shared();
    let (east, group) = (f.east(), f.group());
    east.plane.cluster.install_crd(Operator::crd(&group));
    east.push(importing(&group)).wait_until_ready();
    let key = format!("Database.{group}/orders");
    let database = f.hub.create(Operator::database(&group, "orders", 1));
    east.copies().wait_for(&key);

    east.plane.cluster.delete(&Operator::crd(&group).key());

    east.wait_for("SchemaInSync", "False");
    assert_eq!(f.hub.get(&key).uid(), database.uid());
    east.plane
        .cluster
        .wait_until_gone(&Operator::crd(&group).key());
    east.plane.cluster.install_crd(Operator::crd(&group));
    east.copies().wait_for(&key);
}
