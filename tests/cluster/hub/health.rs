//! A link that cannot work says why, and fails alone.

use crate::harness::*;

#[test]
fn the_server_refuses_a_malformed_target() {
    let f = Fleet::shared();
    let target = |name: &str, spec: Value| {
        object("syncpod.dev/v1alpha1", "SyncTarget", &f.unique(name)).with("/spec", spec)
    };
    for (target, cause) in [
        (target("dotted.name", json!({})), "DNS label"),
        (
            target("a", json!({"deletionPolicy": "Sometimes"})),
            "deletionPolicy",
        ),
        (target("a", json!({"allowPrune": ["all"]})), "allowPrune"),
        (
            target("a", sending(&["apps/v1/Deployment"])),
            "spec.resources[0].resource",
        ),
        (target("a", sending(&["secrets", "secrets"])), "Duplicate"),
        (
            target("a", json!({"kubeconfigSecretRef": {"name": ""}})),
            "kubeconfigSecretRef.name",
        ),
    ] {
        let refusal = f.hub.try_create(&target).unwrap_err();
        assert!(
            refusal.code == 422 && refusal.message.contains(cause),
            "{refusal}"
        );
    }
    let east = f.east();
    east.pull(json!({}));
    let patch = json!({"spec": {"namespaceMapping": "Same"}}).to_string();
    run(f.plane.admin.tool("kubectl").args([
        "patch",
        "synctarget",
        &east.name,
        "--type=merge",
        "-p",
        &patch,
    ]))
    .exits(1)
    .says("immutable");
}

#[test]
fn a_malformed_selector_is_named_and_deletes_nothing() {
    let f = Fleet::shared();
    let (east, unserved) = (f.east(), f.west());
    let broken = json!({"matchExpressions": [{"key": "fleet", "operator": "Resembles"}]});
    f.hub.create(config_map("settings", "1"));
    east.push(sending(&["configmaps"]))
        .wait_for_value("settings", "1");

    east.edit(json!({"namespaceSelector": broken}));
    unserved.pull(json!({"objectSelector": broken}));

    assert!(
        east.wait_for("SpecValid", "False")
            .text("/message")
            .contains("spec.namespaceSelector")
    );
    assert!(
        unserved
            .wait_for_reason("Ready", "Malformed")
            .text("/message")
            .contains("spec.objectSelector")
    );
    unserved.wait_for("HeartbeatHealthy", "False");
    f.assert_at_rest(&[&east]);
    assert!(east.copies().exists("ConfigMap/settings"));
}

#[test]
fn a_missing_or_broken_secret_stops_only_its_own_target_and_shows() {
    let f = Fleet::shared();
    let (east, west) = (f.east(), f.west());
    f.hub.create(config_map("settings", "1"));
    for member in [&east, &west] {
        member.push(sending(&["configmaps"])).wait_until_ready();
    }
    let (secret, good) = (
        format!("Secret/{}/{}", fleet::HOME, west.name),
        west.identity.kubeconfig_json(),
    );

    f.hub.delete(&secret);
    assert!(
        west.wait_for_reason("Ready", "SecretMissing")
            .text("/message")
            .contains(&secret)
    );
    f.hub.apply(config_map("settings", "2"));
    east.wait_for_value("settings", "2");
    assert_eq!(f.process().problems(), [""; 0]);

    for (kubeconfig, reason) in [
        ("{ not yaml".to_owned(), "SecretInvalid"),
        (
            good.clone()
                .with("/users/0/user/token", "revoked")
                .to_string(),
            "Unauthorized",
        ),
        (
            good.clone()
                .with("/clusters/0/cluster/certificate-authority-data", "!")
                .to_string(),
            "SecretInvalid",
        ),
        (east.identity.kubeconfig_json().to_string(), "MemberChanged"),
    ] {
        west.store_kubeconfig(&kubeconfig);
        west.wait_for_reason("Ready", reason);
    }
    let is_wests = |namespace: &Value| {
        namespace
            .annotation("syncpod.dev/locator")
            .contains(&west.name)
    };
    assert!(!east.plane.cluster.list("Namespace").iter().any(is_wests));

    west.store_kubeconfig(&good.to_string());
    west.wait_until_ready().wait_for_value("settings", "2");
    assert!(!f.process().log().contains(&west.identity.token));
}

#[test]
fn a_forbidden_resource_blocks_only_itself_until_it_is_granted() {
    let f = Fleet::shared();
    let mut east = f.east();
    east.identity = east.plane.service_account("default", &east.name);
    let all = "get list watch create patch delete";
    east.plane.grant(
        &east.identity,
        None,
        &[
            rule("", "namespaces configmaps", all),
            rule("coordination.k8s.io", "leases", all),
        ],
    );
    f.hub.create(config_map("settings", "1"));
    f.hub.create(service("web"));

    east.push(sending(&["services", "configmaps"]));
    assert!(
        east.wait_for("Authorized", "False")
            .text("/message")
            .starts_with("services: ")
    );
    assert_eq!(
        east.target()["status"]["resources"][0]["state"],
        "Forbidden"
    );
    east.wait_for_value("settings", "1");

    let grant = east
        .plane
        .grant(&east.identity, None, &[rule("", "services", all)]);
    east.wait_until_ready()
        .wait_for_state("Service/web", "Ready");

    grant.revoke();
    f.hub.annotate("Service/web", "note", "new");
    east.wait_for("Authorized", "False");
}

#[test]
fn a_watch_that_keeps_failing_shows_and_the_link_keeps_trying() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    proxy.rule(|request| {
        if request.path() == "/api/v1/services" {
            Fault::Status(500)
        } else {
            Fault::Pass
        }
    });

    east.push(sending(&["services"]));
    assert!(
        east.wait_for("InformersSynced", "False")
            .text("/message")
            .starts_with("Service cannot be watched")
    );

    proxy.pass_all();
    east.wait_until_ready();
}

#[test]
fn an_agent_refuses_another_uid_and_resources_above_its_ceiling() {
    let f = Fleet::shared();
    let east = f.east();
    f.hub.create(config_map("settings", "1"));
    f.hub.create(secret("password", "1"));
    east.pull(sending(&["secrets", "configmaps"]));
    let audit = east.plane.audit(&east.identity);

    east.agent(&["--target-uid", "another"])
        .wait_for_problem("--target-uid");
    audit.assert_no_writes();

    let _agent = east.agent(&[
        "--target-uid",
        east.target().uid(),
        "--allow-resource",
        "configmaps",
    ]);
    assert!(
        east.wait_for("Authorized", "False")
            .text("/message")
            .contains("--allow-resource")
    );
    east.wait_for_value("settings", "1");
    assert!(!east.copies().exists("Secret/password"));
}

#[test]
fn of_several_links_with_one_identity_only_one_writes() {
    let f = Fleet::shared();
    let (east, mut twin, mut stray) = (f.east(), f.east(), f.west());
    twin.name.clone_from(&east.name);
    stray.name.clone_from(&east.name);
    f.hub.create(config_map("settings", "1"));
    let first = east.pull(sending(&["configmaps"])).agent(&[]);
    east.wait_until_ready()
        .wait_for_state("ConfigMap/settings", "Ready");
    let audits = [&twin, &stray].map(|link| {
        [
            link.plane.audit(&link.identity),
            f.plane.audit(&link.hub_identity),
        ]
    });

    let (second, elsewhere) = (twin.agent(&[]), stray.agent(&[]));
    second.wait_for_log("standing by");
    elsewhere.wait_for_problem("nothing is synced");
    f.assert_at_rest(&[&east]);
    audits
        .iter()
        .flatten()
        .for_each(|audit| audit.assert_no_writes());

    first.kill();
    f.hub.apply(config_map("settings", "2"));
    east.wait_for_value("settings", "2");
    east.wait_until_ready();
}
