//! When a copy goes, and when it must not.

use crate::harness::*;

const KEY: &str = "ConfigMap/settings";

/// Pushes one ConfigMap, and returns once it is on the member.
fn start(f: &Fleet, member: &Member, policy: &str) {
    f.hub.create(config_map("settings", "1"));
    member
        .push(sending(&["configmaps"]).with("/deletionPolicy", policy))
        .wait_for_state(KEY, "Ready");
}

fn is_ours(copy: &Value) -> bool {
    !copy.annotation("syncpod.dev/owner").is_empty()
}

#[test]
fn wait_keeps_the_source_until_its_copy_is_gone() {
    let f = Fleet::shared();
    let east = f.east();
    start(&f, &east, "Wait");
    east.copies().patch(
        KEY,
        json!({"metadata": {"finalizers": ["example.test/hold"]}}),
    );

    f.hub.delete(KEY);
    assert!(
        east.wait_for_state(KEY, "Deleting")
            .text("/message")
            .contains("finalizers")
    );
    assert!(f.hub.exists(KEY));

    east.copies()
        .patch(KEY, json!({"metadata": {"finalizers": null}}));
    f.hub.wait_until_gone(KEY);
    f.hub.wait_until_gone(&fleet::status_key(KEY));
}

#[test]
fn wait_adds_its_finalizer_before_the_first_write() {
    let f = Fleet::shared();
    let mut east = f.east();
    let (proxy, hub) = (east.proxy(), f.hub.clone());
    let (sender, finalizers) = std::sync::mpsc::channel();
    proxy.rule(move |request| {
        if request.is_write() && request.path().ends_with("/configmaps/settings") {
            sender
                .send(hub.get(KEY)["metadata"]["finalizers"].take())
                .unwrap();
        }
        Fault::Pass
    });

    start(&f, &east, "Wait");

    assert_eq!(
        finalizers.try_recv().unwrap(),
        json!([format!("finalizer.syncpod.dev/{}", east.name)])
    );
}

#[test]
fn background_deletes_the_copy_afterwards_and_orphan_leaves_it_without_our_marks() {
    let f = Fleet::shared();
    let (east, west) = (f.east(), f.west());
    start(&f, &east, "Background");
    west.push(sending(&["configmaps"]).with("/deletionPolicy", "Orphan"))
        .wait_for_state(KEY, "Ready");
    assert!(is_ours(&west.copies().get(KEY)));

    f.hub.delete(KEY);

    assert!(!f.hub.exists(KEY));
    east.copies().wait_until_gone(KEY);
    eventually("the copy loses our marks", || {
        !is_ours(&west.copies().get(KEY))
    });
    f.assert_at_rest(&[&east, &west]);
}

#[test]
fn an_object_that_is_no_longer_selected_leaves_the_member_and_loses_its_finalizer() {
    let f = Fleet::shared();
    let east = f.east();
    f.hub
        .create(config_map("settings", "1").labelled("send", "yes"));
    f.hub.create(config_map("private", "1"));
    east.push(sending(&["configmaps"]).with("/objectSelector/matchLabels/send", "yes"))
        .wait_for_state(KEY, "Ready");

    f.hub.patch(KEY, json!({"metadata": {"labels": null}}));

    east.copies().wait_until_gone(KEY);
    eventually("the finalizer goes", || {
        f.hub.get(KEY)["metadata"]["finalizers"].is_null()
    });
    f.hub.wait_until_gone(&fleet::status_key(KEY));
    assert!(!east.copies().exists("ConfigMap/private"));
}

#[test]
fn finalizers_do_not_outlive_a_dead_target_that_is_orphaned_or_deleted() {
    let f = Fleet::shared();
    let (mut east, mut west) = (f.east(), f.west());
    let proxies = [east.proxy(), west.proxy()];
    start(&f, &east, "Wait");
    west.push(sending(&["configmaps"]))
        .wait_for_state(KEY, "Ready");
    proxies.iter().for_each(Proxy::cut_off);
    f.hub.delete(KEY);

    east.edit(json!({"deletionPolicy": "Orphan"}));
    let left = json!([format!("finalizer.syncpod.dev/{}", west.name)]);
    eventually_eq(
        "one finalizer is left",
        || f.hub.get(KEY)["metadata"]["finalizers"].take(),
        left,
    );
    f.hub.delete(&west.key());

    f.hub.wait_until_gone(KEY);
    f.hub.wait_until_gone(&west.key());
    assert!(east.copies().exists(KEY) && west.copies().exists(KEY));
}

#[test]
fn an_object_deleted_while_its_copy_is_being_made_does_not_stay_on_the_member() {
    for policy in ["Background", "Wait"] {
        let f = Fleet::shared();
        let mut east = f.east();
        let (proxy, hub, once) = (east.proxy(), f.hub.clone(), std::sync::Once::new());
        east.push(sending(&["configmaps"]).with("/deletionPolicy", policy))
            .wait_until_ready();
        proxy.rule(move |request| {
            if request.is_write() && request.path().ends_with("/configmaps/settings") {
                once.call_once(|| hub.delete(KEY));
            }
            Fault::Pass
        });
        let audit = east.plane.audit(&east.identity);

        f.hub.create(config_map("settings", "1"));

        eventually("the copy is made", || {
            audit.written().contains(&"configmaps/settings".into())
        });
        f.hub.wait_until_gone(KEY);
        east.copies().wait_until_gone(KEY);
    }
}

#[test]
fn mass_deletion_and_volumes_are_held_until_the_target_allows_them() {
    let f = Fleet::shared();
    let east = f.east();
    let maps: Vec<_> = (0..8)
        .map(|number| config_map(&format!("map-{number}"), "1"))
        .collect();
    let keys: Vec<_> = maps
        .into_iter()
        .chain([claim("data")])
        .map(|source| f.hub.create(source.clone()).kind() + "/" + source.name())
        .collect();
    east.push(sending(&["configmaps", "persistentvolumeclaims"]));
    let copies = east.copies();
    keys.iter().for_each(|key| drop(copies.wait_for(key)));

    east.edit(json!({"objectSelector": {"matchLabels": {"a": "typo"}}}))
        .wait_for_problem("spec.allowPrune: many");
    assert!(keys.iter().all(|key| copies.exists(key)));

    east.edit(json!({"allowPrune": ["many"]}))
        .wait_for_problem("a claim whose source still exists");
    keys[..8].iter().for_each(|key| copies.wait_until_gone(key));
    eventually("the hold is lifted", || east.recent_deletions().is_null());
    f.hub.delete(&keys[8]);
    east.edit(json!({"allowPrune": null}))
        .wait_for_problem("spec.allowPrune: data");
    assert!(copies.exists(&keys[8]));

    assert!(
        !f.process().log().contains("--allow-prune"),
        "the log names a flag that the hub does not have"
    );

    east.edit(json!({"allowPrune": ["data"]}));
    copies.wait_until_gone(&keys[8]);
}

#[test]
fn deleting_a_crd_from_the_hub_deletes_no_copy_even_if_it_comes_back_empty() {
    let f = Fleet::shared();
    let (east, west, definition) = (f.east(), f.west(), crd(&f.group(), "Database"));
    for cluster in [&f.hub, &east.plane.cluster, &west.plane.cluster] {
        cluster.install_crd(definition.clone());
    }
    let database = object(&format!("{}/v1", f.group()), "Database", "orders");
    f.hub.create(database.clone());
    east.push(sending(&[definition.name()]))
        .wait_for_state(&database.key(), "Progressing");
    // West sees the kind gone. Late sees only that it is there and has no objects.
    let late = f.member("late", &west.plane);
    for member in [&west, &late] {
        let agent = member.pull(sending(&[definition.name()])).agent(&[]);
        member.wait_for_state(&database.key(), "Progressing");
        agent.stop();
    }
    // Timestamps count whole seconds.
    Member::wait_for_heartbeats(&[&east], 3);
    let wait_for_release = |member: &Member| {
        eventually("the copy is let go", || {
            !is_ours(&member.copies().get(&database.key()))
        })
    };

    f.hub.delete(&definition.key());
    f.hub.wait_until_gone(&definition.key());
    wait_for_release(&east);
    let _agent = west.agent(&[]);
    wait_for_release(&west);

    f.hub.install_crd(definition);
    let _agent = late.agent(&[]);
    wait_for_release(&late);
    let members = [&east, &west, &late].map(Member::wait_until_ready);
    f.assert_at_rest(&members);
    assert!(
        members
            .iter()
            .all(|member| member.copies().exists(&database.key()))
    );
}

#[test]
fn a_hub_that_is_slow_forbidden_empty_or_down_deletes_nothing() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = Proxy::https(&east.hub_identity);
    east.hub_identity = proxy.identity();
    f.hub.create(config_map("settings", "1"));
    // With the guards lifted and no delay, only the live read stands between a fault and a deletion.
    east.pull(sending(&["configmaps"]).with("/allowPrune", ["many", "data"]));
    let start = || {
        east.agent(&[
            "--cache-sync-timeout",
            "1s",
            "--namespace-clean-delay",
            "1ms",
        ])
    };
    let mut agent = start();
    east.wait_for_state(KEY, "Ready");
    let (audit, before) = (east.plane.audit(&east.identity), east.copies().get(KEY));

    let empty = Fault::Answer(
        200,
        json!({"metadata": {"resourceVersion": "1"}, "items": []}),
    );
    for list in [
        "/api/v1/namespaces".into(),
        format!("/api/v1/namespaces/{}/configmaps", f.name),
    ] {
        for (fault, sign) in [
            (Fault::Hang, "cannot be watched"),
            (Fault::Status(403), "fault proxy"),
            (empty.clone(), ""),
        ] {
            agent.stop();
            let list: String = String::clone(&list);
            proxy.rule(move |request| match request.path() == list {
                true if request.is_watch() => Fault::Hang,
                true => fault.clone(),
                false => Fault::Pass,
            });
            agent = start();
            match sign {
                "" => drop(east.wait_for_problem("the hub still selects its source")),
                sign => drop(agent.wait_for_problem(sign)),
            }
        }
    }
    proxy.pass_all();
    proxy.drop_connections();
    agent.stop();
    agent = start();
    agent.wait_until_ready();
    proxy.cut_off();
    east.wait_for("HeartbeatHealthy", "False");
    proxy.restore();

    f.assert_at_rest(&[east.wait_until_ready()]);
    assert_eq!(east.copies().get(KEY), before);
    assert!(
        audit.writes().iter().all(|write| write.verb != "delete"),
        "{:#?}",
        audit.writes()
    );
}

#[test]
fn a_mark_against_deletion_keeps_a_copy_only_if_it_was_set_on_the_member() {
    const ARGO: &str = "argocd.argoproj.io/sync-options";
    let f = Fleet::shared();
    let east = f.east();
    let keys = ["copied", "local"].map(|name| {
        let source = config_map(name, "1")
            .annotated(ARGO, "Prune=false")
            .annotated("syncpod.dev/allow-delete", "true");
        f.hub.create(source);
        format!("ConfigMap/{name}")
    });
    east.push(sending(&["configmaps"]));
    for key in &keys {
        east.wait_for_state(key, "Ready");
    }
    let [copied, local] = &keys;
    let copy = east.copies().get(copied);
    assert_eq!(copy.annotation("syncpod.dev/allow-delete"), "");
    east.copies()
        .annotate(local, "kustomize.toolkit.fluxcd.io/prune", "disabled");

    keys.iter().for_each(|key| f.hub.delete(key));

    east.copies().wait_until_gone(copied);
    eventually("the marked copy loses our marks", || {
        !is_ours(&east.copies().get(local))
    });
}
