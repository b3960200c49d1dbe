//! What flows back from members, and how users read it.

use crate::harness::*;

const WEB: &str = "Deployment.apps/web";

#[test]
fn the_summary_follows_readiness_and_a_member_that_is_down_goes_stale_and_delays_no_other() {
    let f = Fleet::shared();
    let (east, mut west) = (f.east(), f.west());
    let proxy = west.proxy();
    let expect = |summary: Value| {
        eventually_eq(
            "the summary says so",
            || f.status(WEB)["summary"].take(),
            summary,
        )
    };
    west.plane.kubelet().treat(&f.name, Pods::Ignore);
    f.hub.create(deployment("web"));
    east.push(sending(&["deployments.apps"]));
    west.push(sending(&["deployments.apps"]))
        .wait_for_state(WEB, "Progressing");
    let message = || f.status(WEB)["members"][&west.name]["message"].take();
    eventually_eq(
        "west says how far it is",
        message,
        "1 updated and 0 available of 1",
    );
    expect(json!({"selected": 2, "ready": 1, "stale": []}));
    west.plane.kubelet().treat(&f.name, Pods::Run);
    expect(json!({"selected": 2, "ready": 2, "stale": []}));

    proxy.rule(|_| Fault::Hang);
    f.hub.patch(WEB, json!({"spec": {"replicas": 2}}));

    eventually_eq(
        "east scales",
        || f.status(WEB)["members"][&east.name]["status"]["readyReplicas"].take(),
        2,
    );
    expect(json!({"selected": 2, "ready": 1, "stale": [west.name]}));
    west.wait_for("HeartbeatHealthy", "False");
    west.wait_for_reason("Ready", "Unreachable");
    let table = f
        .run(&["status", "deploy/web", "-n", &f.name])
        .exits(0)
        .says("ready on 1 of 2")
        .stdout;
    assert_eq!(
        row(&table, &east.name),
        ["Ready", &east.namespace_for(&f.name), "2"]
    );
    assert_eq!(
        row(&table, &west.name),
        ["Ready", "(stale)", &west.namespace_for(&f.name), "1"]
    );
    assert_eq!(
        row(
            &f.kubectl(&["get", "syncstatuses"]).stdout,
            "deployment.apps-web"
        )[..4],
        ["Deployment", "web", "2", "1"]
    );

    proxy.pass_all();
    expect(json!({"selected": 2, "ready": 2, "stale": []}));
    f.assert_at_rest(&[&east, &west]);
}

/// The cells after the first, in the row that starts with `name`.
fn row<'a>(table: &'a str, name: &str) -> Vec<&'a str> {
    let row = table.lines().find_map(|line| line.strip_prefix(name));
    row.unwrap_or_else(|| panic!("no {name} in\n{table}"))
        .split_whitespace()
        .collect()
}

#[test]
fn a_sync_status_that_is_removed_or_edited_is_restored() {
    let f = Fleet::shared();
    let (east, key) = (f.east(), fleet::status_key("ConfigMap/settings"));
    let source = f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"]))
        .wait_for_state("ConfigMap/settings", "Ready");
    assert_eq!(
        f.hub.get(&key).text("/metadata/ownerReferences/0/uid"),
        source.uid()
    );
    let restored = || {
        east.wait_for_state("ConfigMap/settings", "Ready");
        eventually_eq(
            "the summary is back",
            || f.status("ConfigMap/settings")["summary"]["ready"].take(),
            1,
        );
    };

    f.hub.delete(&key);
    restored();
    for edit in [
        json!({"members": null}),
        json!({"members": {&east.name: {"state": "Failed"}}}),
        json!({"summary": {"ready": 9}}),
    ] {
        f.hub.patch(&key, edit);
        restored();
    }
}

#[test]
fn without_collect_status_only_a_failure_is_reported_and_only_while_it_lasts() {
    let f = Fleet::shared();
    let east = f.east();
    f.hub
        .create(service("web").with("/spec/externalIPs", ["192.0.2.1"]));
    east.push(json!({"resources": [{"resource": "services"}]}))
        .wait_for_state("Service/web", "Denied");

    f.hub
        .patch("Service/web", json!({"spec": {"externalIPs": null}}));

    east.copies().wait_for("Service/web");
    f.hub.wait_until_gone(&fleet::status_key("Service/web"));
    f.run(&["status", "service/web", "-n", &f.name])
        .exits(1)
        .says("collectStatus");
    f.run(&["status", "service/absent", "-n", &f.name])
        .exits(1)
        .says("does not exist");
}

#[test]
fn copied_status_counts_in_the_hubs_generations_and_needs_a_sole_target() {
    let f = Fleet::shared();
    let (east, west, definition) = (f.east(), f.west(), crd(&f.group(), "Database"));
    for cluster in [&f.hub, &east.plane.cluster, &west.plane.cluster] {
        cluster.install_crd(definition.clone());
    }
    let database = object(&format!("{}/v1", f.group()), "Database", "orders").with("/spec/size", 1);
    let (key, spec) = (
        &database.key(),
        sending(&[definition.name()]).with("/resources/0/copyStatus", true),
    );
    f.hub.create(database.clone());
    let copies = east.push(spec.clone()).copies();
    let wait_for_size = |size| {
        eventually_eq(
            "the copy has its size",
            || copies.wait_for(key)["spec"]["size"].take(),
            size,
        )
    };
    let observe = |phase: &str| {
        copies
            .patch_status(key, json!({"phase": phase, "observedGeneration": copies.get(key)["metadata"]["generation"]}))
    };
    let expect = |phase: &str, generation: u32| {
        let status = json!({"phase": phase, "observedGeneration": generation});
        eventually_eq(
            "the hub has the status",
            || f.hub.get(key)["status"].take(),
            status,
        );
    };
    wait_for_size(1);
    copies.patch(key, json!({"spec": {"size": 9}}));
    wait_for_size(1);
    assert_eq!(observe("Up")["status"]["observedGeneration"], 3);
    expect("Up", 1);

    f.hub.patch(key, json!({"spec": {"size": 2}}));
    wait_for_size(2);
    copies.patch_status(key, json!({"phase": "Busy"}));
    expect("Busy", 1);
    observe("Grown");
    expect("Grown", 2);

    west.push(spec).wait_for_state(key, "Progressing");
    copies.patch_status(key, json!({"phase": "Shared", "log": "x".repeat(5000)}));
    let entry = eventually("the large status is cut", || {
        Some(f.status(key)["members"][&east.name].take())
            .filter(|entry| entry["statusTruncated"] == true)
    });
    assert_eq!(
        entry["status"],
        json!({"phase": "Shared", "observedGeneration": 4})
    );
    f.assert_at_rest(&[&east, &west]);
    expect("Grown", 2);
}

#[test]
fn copying_the_status_of_a_built_in_kind_needs_an_inert_hub() {
    let f = Fleet::private();
    let (hub, east) = (f.start_hub(&[]), f.east());
    f.hub.create(deployment("web"));
    east.push(json!({"resources": [{"resource": "deployments.apps", "copyStatus": true}]}));
    assert!(
        east.wait_for("SpecValid", "False")
            .text("/message")
            .contains("--inert-hub")
    );
    hub.stop();

    let _hub = f.start_hub(&["--inert-hub"]);

    f.kubectl(&["rollout", "status", "deployment/web", "--timeout=90s"]);
    f.assert_at_rest(&[&east]);
}

#[test]
fn kubectl_and_sync_status_show_the_targets() {
    let f = Fleet::shared();
    let (east, west) = (f.east(), f.west());
    east.push(sending(&["configmaps"]));
    west.pull(sending(&["configmaps"]));

    f.kubectl(&[
        "wait",
        &format!("synctarget/{}", east.name),
        "--for=condition=Ready",
        "--timeout=90s",
    ]);
    west.wait_for_reason("Ready", "HeartbeatMissed");

    let table = f.kubectl(&["get", "synctargets"]).stdout;
    assert_eq!(row(&table, &east.name)[..3], ["True", "AsExpected", "True"]);
    assert_eq!(
        row(&table, &west.name)[..3],
        ["False", "HeartbeatMissed", "False"]
    );
    let table = f.run(&["status"]).exits(0).stdout;
    assert_eq!(row(&table, &east.name), ["push", "True", "1/1"]);
    assert_eq!(row(&table, &west.name)[..3], ["pull", "False", "0/1"]);
    let listed: Value =
        serde_json::from_str(&f.run(&["status", "-o", "json"]).exits(0).stdout).unwrap();
    assert!(
        listed["targets"]
            .as_array()
            .unwrap()
            .iter()
            .any(|row| row["name"] == east.name && row["ready"] == true)
    );
    assert_eq!(
        east.target()["status"]["memberID"],
        east.plane.cluster.get("Namespace/kube-system").uid()
    );
}

#[test]
fn a_copy_that_was_written_before_its_kind_could_be_listed_is_reported_afterwards() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    proxy.rule(|request| match request.path().ends_with("/secrets") {
        true => Fault::Status(503),
        false => Fault::Pass,
    });
    f.hub.create(secret("early", "1"));
    east.push(sending(&["secrets"]));
    east.copies().wait_for("Secret/early");

    proxy.pass_all();

    east.wait_for_state("Secret/early", "Ready");
}
