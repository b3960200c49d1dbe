//! What a hub and its agents read, and what their credentials can do.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[test]
fn an_agent_has_its_own_account_whose_rights_follow_its_namespaces() {
    let f = Fleet::private();
    let _hub = f.start_hub(&[]);
    let mut east = f.east();
    east.pull(sending(&["secrets"]).with("/upsync", json!([{"resource": "configmaps"}])));
    let refresh = || {
        let roles = f.run(&["hub", "--print-rbac", "all"]).exits(0).stdout;
        run_with_input(
            f.plane.admin.tool("kubectl").args(["apply", "-f", "-"]),
            roles,
        )
        .exits(0);
    };
    refresh();
    east.hub_identity = f
        .plane
        .service_account(fleet::HOME, &format!("sync-agent-{}", east.name));
    let may_read = |namespace: &str| {
        let ask = ["auth", "can-i", "list", "secrets", "-n", namespace];
        run(east.hub_identity.tool("kubectl").args(ask))
            .stdout
            .trim()
            == "yes"
    };
    let _agent = east.agent(&[]);
    f.hub.create(secret("login", "1"));
    east.wait_until_ready().copies().wait_for("Secret/login");
    east.copies().create(config_map("report", "1"));
    f.hub.wait_for("ConfigMap/report");
    assert!(may_read(&f.name) && !may_read(fleet::HOME) && !may_read("default"));

    let added = f.add_namespace("added");
    f.hub.in_namespace(&added).create(secret("more", "1"));
    assert!(
        east.wait_for("InformersSynced", "False")
            .text("/message")
            .contains("--print-rbac")
    );
    f.hub.create(secret("meanwhile", "1"));
    east.copies().wait_for("Secret/meanwhile");
    refresh();
    let copies = east.plane.cluster.in_namespace(&east.namespace_for(&added));
    copies.wait_for("Secret/more");

    f.hub.patch(
        &format!("Namespace/{added}"),
        json!({"metadata": {"labels": {"fleet": null}}}),
    );
    refresh();
    eventually("the right is gone", || !may_read(&added));
    copies.wait_until_gone("Secret/more");
    east.wait_until_ready();
}

#[test]
fn a_hub_reads_no_object_of_a_namespace_that_no_target_selects() {
    let f = Fleet::private();
    let audit = f.plane.audit(&f.identity);
    let (east, _hub) = (f.east(), f.start_hub(&[]));
    f.hub.create(secret("login", "1"));

    east.push(sending(&["secrets"]).with("/deletionPolicy", "Background"));

    east.wait_for_state("Secret/login", "Ready");
    let mut reads = audit.requests();
    reads.retain(|it| it.resource == "secrets" && ["list", "watch"].contains(&&*it.verb));
    assert!(reads.iter().any(|it| it.namespace == f.name));
    assert!(
        reads
            .iter()
            .all(|it| it.namespace == f.name || it.namespace == fleet::HOME),
        "{reads:#?}"
    );
}

#[test]
fn a_plugin_that_fails_at_first_is_run_again_and_no_other_link_waits() {
    let f = Fleet::private();
    let (east, west, files) = (f.east(), f.west(), temp_dir());
    let (plugin, answer) = (files.path().join("plugin"), files.path().join("answer"));
    fs::write(&plugin, format!("#!/bin/sh\ncat {}", answer.display())).unwrap();
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();
    let _hub = f.start_hub(&["--allow-exec-plugin", plugin.to_str().unwrap()]);
    let version = "client.authentication.k8s.io/v1beta1";
    let mut kubeconfig = east.identity.kubeconfig_json();
    let user = std::mem::replace(
        &mut kubeconfig["users"][0]["user"],
        json!({"exec": {"apiVersion": version, "command": plugin}}),
    );
    east.store_kubeconfig(&kubeconfig.to_string());
    east.pull(sending(&["configmaps"]).with("/kubeconfigSecretRef/name", &east.name));
    east.wait_for("SecretValid", "False");
    west.push(sending(&["configmaps"])).wait_until_ready();

    fs::write(answer, json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": user["token"]}}).to_string()).unwrap();

    east.wait_until_ready();
}

#[test]
fn a_webhook_that_quotes_a_secret_leaks_nothing_when_finalizers_are_swept() {
    let f = Fleet::private();
    let (east, hub, webhook) = (f.east(), f.start_hub(&[]), Mock::https(&[]));
    f.hub.create(secret("login", "hunter2-hunter2"));
    east.push(sending(&["secrets"]))
        .wait_for_state("Secret/login", "Ready");
    webhook.admit(|object| Err(format!("no: {}", object["data"])));
    f.hub
        .create(webhook.webhook("Validating", &f.name, "secrets"));
    let stored = f.hub.get("Secret/login");
    eventually("the webhook is called", || {
        f.hub
            .try_create(&secret(&format!("s{}", fastrand::u32(..)), ""))
            .is_err()
    });

    east.edit(json!({"deletionPolicy": "Orphan"}));

    hub.wait_for_log("cannot look after its finalizers");
    assert!(hub.log().contains("REDACTED") && !hub.log().contains(stored.text("/data/key")));
}

#[test]
fn a_member_whose_namespaces_cannot_be_listed_subscribes_to_nothing() {
    let f = Fleet::private();
    let (mut east, _hub) = (f.east(), f.start_hub(&[]));
    let (proxy, audit) = (east.proxy(), f.plane.audit(&f.identity));
    proxy.rule(|request| {
        if request.path() == "/api/v1/namespaces" {
            Fault::Status(500)
        } else {
            Fault::Pass
        }
    });
    f.hub.create(config_map("settings", "1"));

    east.push(json!({"resources": [{"resource": "configmaps"}], "deletionPolicy": "Background"}));

    assert!(
        east.wait_for("InformersSynced", "False")
            .text("/message")
            .contains("Namespace cannot be watched")
    );
    assert!(
        audit
            .requests()
            .iter()
            .all(|it| it.resource != "configmaps" || it.namespace != f.name)
    );
    proxy.pass_all();
    east.wait_for_value("settings", "1");
}
