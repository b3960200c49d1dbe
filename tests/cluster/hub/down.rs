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

#[test]
fn a_copy_carries_nothing_that_belongs_to_the_hub() {
    let f = Fleet::shared();
    let east = f.east();
    let owner = f.hub.create(config_map("owner", "1"));
    let reference =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner.uid()});
    f.hub.create(config_map("controlled", "1").with(
        "/metadata/ownerReferences",
        [reference.clone().with("/controller", true)],
    ));
    f.hub.create(
        config_map("marked", "1")
            .labelled("team", "shop")
            .annotated("kubectl.kubernetes.io/last-applied-configuration", "{}")
            .annotated("syncpod.dev/prune", "false")
            .with("/metadata/ownerReferences", [reference])
            .with("/metadata/finalizers", ["example.test/hold"]),
    );
    f.hub
        .create(config_map("mirror", "1").annotated("syncpod.dev/mirror-of", "elsewhere"));
    for key in ["ConfigMap/kube-root-ca.crt", "ServiceAccount/default"] {
        f.hub.wait_for(key);
    }

    east.push(sending(&["configmaps", "serviceaccounts"]))
        .wait_until_ready();

    let metadata = east.copies().wait_for("ConfigMap/marked")["metadata"].take();
    assert_eq!(metadata["labels"]["team"], "shop");
    for trace in [
        "last-applied",
        "syncpod.dev/prune",
        "ownerReferences",
        "finalizers",
    ] {
        assert!(
            !metadata.to_string().contains(trace),
            "{trace} in {metadata:#}"
        );
    }
    f.assert_at_rest(&[&east]);
    let reported: Vec<_> = f
        .hub
        .list("SyncStatus.syncpod.dev")
        .iter()
        .map(|status| status.name().to_owned())
        .collect();
    assert_eq!(reported, ["configmap-marked", "configmap-owner"]);
    assert!(
        !east.copies().exists("ConfigMap/controlled") && !east.copies().exists("ConfigMap/mirror")
    );
}

#[test]
fn members_allocate_their_own_addresses_ports_and_job_selectors() {
    let f = Fleet::shared();
    let east = f.east();
    let source = f.hub.create(service("web").with("/spec/type", "NodePort"));
    f.hub
        .create(service("headless").with("/spec/clusterIP", "None"));
    f.hub
        .create(job("once").with("/spec/ttlSecondsAfterFinished", 3600));
    // If something else has them already, they are just as taken.
    let squatter = service(&f.unique("squatter")).with("/spec/type", "NodePort");
    let port = &source["spec"]["ports"][0]["nodePort"];
    let _ = east.plane.cluster.try_create(
        &squatter
            .with("/spec/clusterIP", source.text("/spec/clusterIP"))
            .with("/spec/ports/0/nodePort", port),
    );

    east.push(sending(&["services", "jobs.batch"]));

    for key in ["Service/web", "Service/headless", "Job.batch/once"] {
        east.wait_for_state(key, "Ready");
    }
    let copies = east.copies();
    assert_ne!(
        copies.get("Service/web")["spec"]["ports"][0]["nodePort"],
        *port
    );
    assert_eq!(copies.get("Service/headless")["spec"]["clusterIP"], "None");
    let job = copies.get("Job.batch/once");
    assert_eq!(
        job["spec"]["selector"]["matchLabels"]["batch.kubernetes.io/controller-uid"],
        job.uid()
    );
    assert!(job["spec"]["ttlSecondsAfterFinished"].is_null());
    f.assert_at_rest(&[&east]);
}

#[test]
fn a_patch_changes_one_members_copy_and_a_broken_one_leaves_the_copy_as_it_was() {
    let f = Fleet::shared();
    let (east, west, key) = (f.east(), f.west(), "Deployment.apps/web");
    let annotation = format!("patch.syncpod.dev/{}", east.name);
    f.hub.create(deployment("web").annotated(
        &annotation,
        r#"[{"op": "replace", "path": "/replicas", "value": 2}]"#,
    ));
    let replicas = |member: &Member| member.copies().wait_for(key)["spec"]["replicas"].take();

    east.push(sending(&["deployments.apps"]));
    west.push(sending(&["deployments.apps"]));
    assert_eq!([replicas(&east), replicas(&west)], [2, 1]);

    f.hub.annotate(
        key,
        &annotation,
        r#"[{"op": "replace", "path": "/nothing", "value": 2}]"#,
    );
    assert!(
        east.wait_for_state(key, "Failed")
            .text("/message")
            .contains("operation 1 at /nothing")
    );
    f.assert_at_rest(&[&east, &west]);
    assert_eq!(replicas(&east), 2);

    f.hub.annotate(key, &annotation, Value::Null);
    eventually_eq("the copy follows its source again", || replicas(&east), 1);
}

#[test]
fn edits_and_deletions_on_the_member_are_undone() {
    let f = Fleet::shared();
    let (east, key) = (f.east(), "ConfigMap/settings");
    f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"]))
        .wait_for_value("settings", "1");
    let (copies, home) = (east.copies(), east.namespace_for(&f.name));

    copies.patch_as(
        "kubectl-edit",
        key,
        json!({"data": {"key": "edited", "added": "by hand"}}),
    );
    eventually_eq(
        "the edit is undone",
        || copies.get(key)["data"].take(),
        json!({"key": "1"}),
    );

    copies.delete(key);
    copies.wait_for(key);

    let before = copies.get(key);
    copies.delete(&format!("Namespace/{home}"));
    eventually("the Namespace and the copy are back", || {
        copies.find(key).filter(|copy| copy.uid() != before.uid())
    });
    f.assert_at_rest(&[&east]);
}

#[test]
fn a_source_that_is_replaced_replaces_an_immutable_copy() {
    let f = Fleet::shared();
    let east = f.east();
    f.hub
        .create(config_map("frozen", "1").with("/immutable", true));
    east.push(sending(&["configmaps"]).with("/deletionPolicy", "Background"))
        .wait_for_value("frozen", "1");
    east.edit(json!({"paused": true}))
        .wait_for_reason("Ready", "Paused");

    f.hub.delete("ConfigMap/frozen");
    let source = f
        .hub
        .create(config_map("frozen", "2").with("/immutable", true));
    east.edit(json!({"paused": false}));

    east.wait_for_value("frozen", "2");
    eventually_eq(
        "the status is the new source's",
        || f.status("ConfigMap/frozen")["source"]["uid"].take(),
        source.uid(),
    );
}

#[test]
fn a_members_own_object_is_a_conflict_and_outlives_the_source() {
    let f = Fleet::shared();
    let (east, key) = (f.east(), "ConfigMap/settings");
    east.push(json!({"resources": [{"resource": "configmaps"}]}))
        .wait_until_ready();
    let theirs = east.copies().create(config_map("settings", "theirs"));

    f.hub.create(config_map("settings", "ours"));
    east.wait_for_state(key, "Conflict");
    f.assert_at_rest(&[&east]);
    f.hub.delete(key);

    f.hub.wait_until_gone(key);
    assert_eq!(east.copies().get(key), theirs);
}

#[test]
fn a_paused_target_syncs_nothing_and_catches_up() {
    let f = Fleet::shared();
    let east = f.east();
    f.hub.create(config_map("changes", "1"));
    f.hub.create(config_map("goes", "1"));
    east.push(sending(&["configmaps"]))
        .wait_for_value("changes", "1");
    east.wait_for_value("goes", "1");
    east.edit(json!({"paused": true}))
        .wait_for_reason("Ready", "Paused");
    let audit = east.plane.audit(&east.identity);

    f.hub.apply(config_map("changes", "2"));
    f.hub.delete("ConfigMap/goes");
    Member::wait_for_heartbeats(&[&east], 3);
    audit.assert_only_lease_writes();

    east.edit(json!({"paused": false}))
        .wait_for_value("changes", "2");
    f.hub.wait_until_gone("ConfigMap/goes");
    assert!(!east.copies().exists("ConfigMap/goes"));
}

#[test]
fn resources_come_and_go_without_a_restart_and_leave_no_watch_behind() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    f.hub.create(config_map("settings", "1"));
    f.hub.create(service("web"));
    east.push(sending(&["configmaps"])).wait_until_ready();

    east.edit(sending(&["configmaps", "services"]))
        .wait_for_state("Service/web", "Ready");
    east.edit(sending(&["configmaps"])).wait_until_ready();

    eventually_eq(
        "the copy is let go",
        || {
            east.copies()
                .get("Service/web")
                .annotation("syncpod.dev/owner")
                .to_owned()
        },
        "",
    );
    eventually("the source is let go", || {
        f.hub.get("Service/web")["metadata"]["finalizers"].is_null()
    });
    f.hub.wait_until_gone(&fleet::status_key("Service/web"));
    let reopened_watches = || {
        let before = proxy.requests().len();
        proxy.drop_connections();
        Member::wait_for_heartbeats(&[&east], 2);
        let watches = proxy
            .requests()
            .split_off(before)
            .into_iter()
            .filter(|request| request.is_watch());
        let mut paths: Vec<_> = watches.map(|watch| watch.path().to_owned()).collect();
        paths.sort();
        paths
    };
    // The copies, all Namespaces and ours, and the record.
    let expected = [
        "/api/v1/configmaps",
        "/api/v1/namespaces",
        "/api/v1/namespaces",
        "/api/v1/namespaces/sync-system/configmaps",
    ];
    eventually_eq("only the present link watches", reopened_watches, expected);
}

#[test]
fn a_kind_that_the_member_lacks_blocks_only_itself_until_it_is_served() {
    let f = Fleet::shared();
    let (east, definition) = (f.east(), crd(&f.group(), "Widget"));
    f.hub.install_crd(definition.clone());
    let widget = f
        .hub
        .create(object(&format!("{}/v1", f.group()), "Widget", "one"));
    f.hub.create(config_map("settings", "1"));

    east.push(sending(&[definition.name(), "configmaps"]))
        .wait_for("SchemaInSync", "False");
    assert_eq!(
        east.target()["status"]["resources"][0]["state"],
        "NotServed"
    );
    east.wait_for_value("settings", "1");

    east.plane.cluster.install_crd(definition);
    east.wait_until_ready()
        .copies()
        .wait_for(&format!("{}/one", widget.kind()));
}

#[test]
fn an_edit_that_arrives_before_the_answer_to_the_first_write_is_undone() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    f.hub.create(config_map("first", "1"));
    east.push(sending(&["configmaps"]))
        .wait_for_value("first", "1");
    proxy.rule(
        |request| match request.is_write() && request.path().ends_with("/second") {
            true => Fault::DelayResponse(std::time::Duration::from_secs(2)),
            false => Fault::Pass,
        },
    );

    f.hub.create(config_map("second", "1"));
    east.copies().wait_for("ConfigMap/second");
    east.copies()
        .patch("ConfigMap/second", json!({"data": {"key": "edited"}}));

    east.wait_for_value("second", "1");
}
