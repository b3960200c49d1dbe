//! What a typo, a slip or a race must not cost on a member.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::harness::*;

fn names(cluster: &Client) -> Vec<String> {
    let maps = cluster.list("ConfigMap");
    maps.iter()
        .map(|it| it.name().to_owned())
        .filter(|it| it.starts_with("map-"))
        .collect()
}

fn fill(hub: &Client, count: usize) {
    (0..count).for_each(|number| drop(hub.create(config_map(&format!("map-{number}"), "1"))));
}

#[test]
fn deletions_one_by_one_are_held_across_restarts_and_other_tenants_go_on() {
    let f = Fleet::private();
    let (east, mut hub) = (f.east(), f.start_hub(&[]));
    let other = f.hub.in_namespace(&f.add_namespace("other"));
    fill(&f.hub, 30);
    other.create(config_map("theirs", "1"));
    east.push(sending(&["configmaps"]).with("/deletionPolicy", "Background"));
    let copies = east.copies();
    let others = east
        .plane
        .cluster
        .in_namespace(&east.namespace_for(&f.unique("other")));
    eventually_eq("every copy is made", || names(&copies).len(), 30);
    others.wait_for("ConfigMap/theirs");

    for number in 0..30 {
        let key = format!("ConfigMap/map-{number}");
        f.hub.delete(&key);
        if number < 12 {
            copies.wait_until_gone(&key);
        }
        if number == 11 {
            hub.kill();
            hub = f.start_hub(&[]);
        }
    }

    east.wait_for_problem("one of 30 orphans");
    other.delete("ConfigMap/theirs");
    others.wait_until_gone("ConfigMap/theirs");
    assert!(names(&copies).len() >= 14, "{:?}", names(&copies));
    f.assert_at_rest(&[&east]);
    east.edit(json!({"allowPrune": ["many"]}));
    eventually("the rest is deleted", || names(&copies).is_empty());
    drop(hub);
}

#[test]
fn a_deletion_is_counted_before_it_is_made() {
    let f = Fleet::private();
    let (mut east, _hub) = (f.east(), f.start_hub(&[]));
    let proxy = east.proxy();
    fill(&f.hub, 2);
    east.push(sending(&["configmaps"]).with("/deletionPolicy", "Background"))
        .wait_for_value("map-0", "1");
    proxy.rule(|request| match request.method.as_str() {
        "DELETE" => Fault::Hang,
        _ => Fault::Pass,
    });

    f.hub.delete("ConfigMap/map-0");

    eventually("the copy is being deleted", || {
        proxy.requests().iter().any(|it| it.method == "DELETE")
    });
    let deletions = east.recent_deletions();
    assert_eq!(
        Vec::from_iter(deletions["minutes"].as_object().unwrap().values()),
        [&json!({&f.name: 1})]
    );
}

#[test]
fn deleting_a_namespace_on_the_hub_is_meant() {
    let f = Fleet::shared();
    let east = f.east();
    fill(&f.hub, 12);
    let copies = east.push(sending(&["configmaps"])).copies();
    eventually_eq("every copy is made", || names(&copies).len(), 12);
    let on_member = format!("Namespace/{}", east.namespace_for(&f.name));

    f.hub.delete(&format!("Namespace/{}", f.name));

    f.hub.wait_until_gone(&format!("Namespace/{}", f.name));
    east.plane.cluster.wait_until_gone(&on_member);
}

#[test]
fn a_typo_in_a_label_deletes_nothing_within_the_delay_and_never_a_claim() {
    let f = Fleet::private();
    let (east, hub) = (f.east(), f.start_hub(&["--namespace-clean-delay", "1h"]));
    f.hub.create(stateful_set("db"));
    f.hub.create(claim("data"));
    east.push(
        sending(&["statefulsets.apps", "persistentvolumeclaims"]).with("/allowPrune", ["data"]),
    );
    let copies = east.wait_until_ready().copies();
    copies.wait_for("StatefulSet.apps/db");
    copies.wait_for("PersistentVolumeClaim/data");
    let audit = east.plane.audit(&east.identity);

    f.relabel("typo");

    east.wait_for_problem("db: its Namespace on the hub is gone or no longer selected");
    eventually("the source has no finalizer", || {
        f.hub.get("StatefulSet.apps/db")["metadata"]["finalizers"].is_null()
    });
    f.relabel(&f.name);
    east.wait_for_no_problems();
    assert!(audit.writes().iter().all(|write| write.verb != "delete"));

    hub.stop();
    f.relabel("typo");
    let _hub = f.start_hub(&[]);
    copies.wait_until_gone("StatefulSet.apps/db");
    east.wait_for_problem("data: it is or holds a claim whose source still exists");
    east.wait_for_problem(&format!(
        "Namespace/{}: it is or holds a claim",
        east.namespace_for(&f.name)
    ));
    assert!(copies.get("PersistentVolumeClaim/data")["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn a_copy_is_recreated_only_where_that_was_asked_for() {
    let f = Fleet::shared();
    let east = f.east();
    let definition = crd(&f.group(), "Database");
    let spec = json!({
        "type": "object", "properties": {"size": {"type": "integer"}},
        "x-kubernetes-validations": [{"rule": "self.size >= oldSelf.size", "message": "it cannot shrink"}],
    });
    f.hub.install_crd(definition.clone());
    east.plane.cluster.install_crd(definition.with(
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec",
        spec,
    ));
    let database =
        |size: u32| object(&format!("{}/v1", f.group()), "Database", "db").with("/spec/size", size);
    let (key, resource) = (database(0).key(), format!("databases.{}", f.group()));
    f.hub.apply(database(9));
    east.push(sending(&[&resource]));
    let copies = east.copies();
    let uid = || copies.wait_for(&key)["metadata"]["uid"].take();
    let first = uid();
    let refused_for = |words: &str| {
        eventually(words, || {
            east.wait_for_state(&key, "Failed")
                .text("/message")
                .contains(words)
        });
        assert_eq!(uid(), first);
    };
    let rules = json!([{"resource": resource, "collectStatus": true, "recreate": true}]);

    f.hub.apply(database(5));
    refused_for("cannot shrink");
    east.edit(json!({"resources": rules, "deletionPolicy": "Orphan"}))
        .wait_until_ready();
    refused_for("cannot shrink");
    copies.annotate(&key, "syncpod.dev/prune", "false");
    east.edit(json!({"deletionPolicy": "Background"}));
    refused_for("marked to stay");

    copies.annotate(&key, "syncpod.dev/prune", Value::Null);
    f.hub.apply(database(4));
    eventually("it is recreated", || uid() != first);
}

#[test]
fn a_typo_in_a_patch_does_not_release_a_copy_that_is_marked_to_stay() {
    let f = Fleet::shared();
    let east = f.east();
    f.hub.create(deployment("web"));
    let copies = east.push(sending(&["deployments.apps"])).copies();
    copies.wait_for("Deployment.apps/web");
    copies.annotate("Deployment.apps/web", "syncpod.dev/prune", "false");
    let patch = |text: &str| {
        f.hub.annotate(
            "Deployment.apps/web",
            &format!("patch.syncpod.dev/{}", east.name),
            text,
        )
    };

    patch("[{");
    east.wait_for_problem("still selects its source");
    patch(r#"[{"op": "add", "path": "/replicas", "value": 3}]"#);

    eventually_eq(
        "the copy follows",
        || copies.get("Deployment.apps/web")["spec"]["replicas"].take(),
        3,
    );
}

#[test]
fn a_source_that_returns_while_the_guards_are_read_keeps_its_copy() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"]).with("/deletionPolicy", "Background"))
        .wait_for_value("settings", "1");
    let uid = || east.copies().get("ConfigMap/settings")["metadata"]["uid"].take();
    let (before, hub, has_returned) = (uid(), f.hub.clone(), AtomicBool::new(false));
    proxy.rule(move |request| {
        if request.path().ends_with("/pods") && !has_returned.swap(true, Ordering::SeqCst) {
            hub.create(config_map("settings", "2"));
        }
        Fault::Pass
    });

    f.hub.delete("ConfigMap/settings");

    east.wait_for_value("settings", "2");
    assert_eq!(uid(), before);
}

#[test]
fn a_released_claim_whose_source_exists_keeps_its_namespace() {
    let f = Fleet::shared();
    let (east, key) = (f.east(), "PersistentVolumeClaim/data");
    f.hub.create(claim("data"));
    let copies = east
        .push(sending(&["persistentvolumeclaims"]).with("/allowPrune", ["data"]))
        .copies();
    copies.wait_for(key);
    east.edit(sending(&["configmaps"]));
    eventually("the claim is released", || {
        copies.get(key).annotation("syncpod.dev/owner").is_empty()
    });

    f.relabel("typo");

    east.wait_for_problem("a claim whose source still exists");
    assert!(copies.get(key)["metadata"]["deletionTimestamp"].is_null());
}
