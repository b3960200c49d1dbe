//! What a tenant, a Secret and an agent can and cannot do.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[test]
fn resources_that_reach_beyond_a_namespace_are_never_sent() {
    let f = Fleet::shared();
    let east = f.east();
    let refused = [
        "storageclasses.storage.k8s.io",
        "roles.rbac.authorization.k8s.io",
        "endpoints",
        "endpointslices.discovery.k8s.io",
    ];
    f.hub.create(role("reader"));

    east.push(sending(&refused).with("/deletionPolicy", "Background"));

    let verdict = east.wait_for("SpecValid", "False");
    for resource in refused {
        assert!(
            verdict
                .text("/message")
                .contains(&format!("{resource}: it is never sent")),
            "{verdict}"
        );
    }
    east.wait_for("InformersSynced", "True");
    f.assert_at_rest(&[&east]);
    assert!(
        !east
            .copies()
            .exists("Role.rbac.authorization.k8s.io/reader")
    );
}

#[test]
fn a_tenant_cannot_send_tokens_external_addresses_or_claims_on_a_volume_even_by_a_patch() {
    let f = Fleet::shared();
    let east = f.east();
    let patch = json!([{"op": "add", "path": "/externalIPs", "value": ["192.0.2.1"]}]).to_string();
    f.hub.wait_for("ServiceAccount/default");
    let denied = [
        object("v1", "Secret", "token")
            .with("/type", "kubernetes.io/service-account-token")
            .annotated("kubernetes.io/service-account.name", "default"),
        service("patched").annotated(&format!("patch.syncpod.dev/{}", east.name), &patch),
        claim("theirs").with("/spec/volumeName", "someone-elses"),
    ];
    denied
        .iter()
        .for_each(|source| drop(f.hub.create(source.clone())));

    east.push(sending(&["secrets", "services", "persistentvolumeclaims"]));

    for key in denied.iter().map(Value::key) {
        east.wait_for_state(&key, "Denied");
        assert!(!east.copies().exists(&key));
    }
}

#[test]
fn a_kubeconfig_runs_no_program_reads_no_file_and_dials_no_proxy() {
    let f = Fleet::private();
    let (files, mut east) = (temp_dir(), f.east());
    let (proxy, good) = (east.proxy(), east.identity.kubeconfig_json());
    let (marker, token_file) = (files.path().join("ran"), files.path().join("token"));
    std::fs::write(&token_file, &east.identity.token).unwrap();
    let api_version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": api_version, "kind": "ExecCredential", "status": {"token": east.identity.token}});
    let [allowed, other] = ["allowed", "other"].map(|name| {
        let path = files.path().join(name);
        std::fs::write(
            &path,
            format!(
                "#!/bin/sh\ntouch '{}'\necho '{credential}'\n",
                marker.display()
            ),
        )
        .unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
        path.to_str().unwrap().to_owned()
    });
    let user = |user: Value| good.clone().with("/users/0/user", user);
    let cluster = |field: &str, value: Value| {
        good.clone()
            .with(&format!("/clusters/0/cluster/{field}"), value)
    };
    let exec = |command: &str| json!({"exec": {"apiVersion": api_version, "command": command}});
    let hub = f.start_hub(&["--allow-exec-plugin", &allowed]);
    east.pull(json!({"kubeconfigSecretRef": {"name": east.name}}));

    for (kubeconfig, cause) in [
        (user(exec(&other)), "sets exec"),
        (
            user(json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": other}}})),
            "sets auth-provider",
        ),
        (
            user(exec(&allowed).with("/exec/env", json!([{"name": "A", "value": "b"}]))),
            "sets exec",
        ),
        (user(json!({"tokenFile": token_file})), "sets tokenFile"),
        (user(json!({"client-key": token_file})), "sets client-key;"),
        (
            user(json!({"token": east.identity.token, "as": "another"})),
            "sets as;",
        ),
        (
            cluster("certificate-authority", json!(token_file)),
            "sets certificate-authority;",
        ),
        (
            cluster("proxy-url", json!(east.identity.server)),
            "sets proxy-url",
        ),
        (
            cluster("insecure-skip-tls-verify", json!(true)),
            "sets insecure-skip-tls-verify",
        ),
        (
            cluster(
                "server",
                json!(east.identity.server.replace("https", "http")),
            ),
            "not a plain https URL",
        ),
    ] {
        east.store_kubeconfig(&kubeconfig.to_string());
        eventually(cause, || {
            east.wait_for("SecretValid", "False")
                .text("/message")
                .contains(cause)
        });
    }
    assert!(!marker.exists() && proxy.requests().is_empty());

    east.store_kubeconfig(&user(exec(&allowed)).to_string());
    east.wait_until_ready();
    assert!(marker.exists() && !hub.log().contains(&east.identity.token));
}

/// Applies the roles that the command prints for one side, and returns who then has exactly those rights.
fn grant_printed(
    command: &mut std::process::Command,
    side: &str,
    plane: &ControlPlane,
    account: &str,
) -> (Identity, Run) {
    plane.cluster.apply(namespace(fleet::HOME));
    command.args(["--print-rbac", side, "--service-account", account]);
    if side == "member" && command.get_args().any(|it| it == "hub") {
        command
            .arg("--member-kubeconfig")
            .arg(plane.admin.kubeconfig());
    }
    let printed = run(command).exits(0);
    run_with_input(
        plane.admin.tool("kubectl").args(["apply", "-f", "-"]),
        &printed.stdout,
    )
    .exits(0);
    (plane.service_account(fleet::HOME, account), printed)
}

/// Makes, changes and deletes a copy, and then its Namespace.
fn live_a_whole_life(f: &Fleet, member: &Member) {
    f.hub.create(config_map("settings", "1"));
    f.hub.create(deployment("web"));
    member
        .wait_until_ready()
        .wait_for_state("Deployment.apps/web", "Ready");
    f.hub.apply(config_map("settings", "2"));
    member.wait_for_value("settings", "2");
    eventually_eq(
        "there is a summary",
        || f.status("ConfigMap/settings")["summary"]["ready"].take(),
        1,
    );
    let home = format!("Namespace/{}", member.namespace_for(&f.name));

    f.hub.delete("ConfigMap/settings");
    member.copies().wait_until_gone("ConfigMap/settings");
    f.hub.wait_until_gone("ConfigMap/settings");
    f.hub.patch(
        &format!("Namespace/{}", f.name),
        json!({"metadata": {"labels": {"fleet": null}}}),
    );
    member.plane.cluster.wait_until_gone(&home);
    f.hub
        .wait_until_gone(&fleet::status_key("Deployment.apps/web"));
}

#[test]
fn the_printed_roles_are_enough_for_a_hub_on_both_sides() {
    let mut f = Fleet::private();
    let (mut east, administrator) = (f.east(), f.identity.clone());
    let print = |side, plane: &ControlPlane| {
        grant_printed(
            sync(&["hub", "--kubeconfig"]).arg(administrator.kubeconfig()),
            side,
            plane,
            "hub",
        )
        .0
    };
    f.identity = print("hub", &f.plane);
    f.start_hub(&["--leader-elect"]).stop();
    east.push(sending(&["configmaps", "deployments.apps"]));
    print("hub", &f.plane);
    east.identity = print("member", &east.plane);
    east.store_kubeconfig(&east.identity.kubeconfig_json().to_string());

    let _hub = f.start_hub(&["--leader-elect"]);

    live_a_whole_life(&f, &east);
    f.hub.delete(&east.key());
    f.hub.wait_until_gone(&east.key());
}

#[test]
fn the_printed_roles_are_enough_for_an_agent_and_let_it_change_nothing_for_other_members() {
    let f = Fleet::shared();
    let (mut east, west) = (f.east(), f.west());
    east.pull(sending(&["configmaps", "deployments.apps"]));
    west.pull(
        sending(&["configmaps"])
            .with("/deletionPolicy", "Wait")
            .with(
                "/namespaceSelector",
                json!({"matchLabels": {"fleet": "none"}}),
            ),
    );
    let (on_hub, printed) = grant_printed(&mut east.agent_command(), "hub", &f.plane, &east.name);
    assert!(!printed.mentions("cannot confine"), "{printed}");
    run(west.agent_command().args(["--print-rbac", "hub"]))
        .exits(0)
        .says("cannot confine");
    east.identity = grant_printed(&mut east.agent_command(), "member", &east.plane, &east.name).0;
    east.hub_identity = on_hub;

    let _agent = east.agent(&[]);

    live_a_whole_life(&f, &east);
    let (target, lease) = (
        format!("synctargets/{}", west.name),
        format!("leases/sync-target-{}", west.name),
    );
    for request in [
        &["patch", "configmaps", "-n", &f.name][..],
        &["create", "deployments.apps", "-n", &f.name],
        &["patch", "namespaces"],
        &["list", "secrets", "-n", fleet::HOME],
        &["patch", &format!("synctargets/{}", east.name)],
        &["patch", &target, "--subresource=status"],
        &["patch", &lease, "-n", fleet::HOME],
    ] {
        let answer = run(east
            .hub_identity
            .tool("kubectl")
            .args(["auth", "can-i"])
            .args(request));
        assert_eq!(answer.stdout.trim(), "no", "{answer}");
    }
}

#[test]
fn an_object_too_deep_to_read_fails_alone_and_does_not_count_as_gone() {
    let f = Fleet::shared();
    let (east, definition) = (f.east(), crd(&f.group(), "Widget"));
    for cluster in [&f.hub, &east.plane.cluster] {
        cluster.install_crd(definition.clone());
    }
    let widget =
        |name: &str| object(&format!("{}/v1", f.group()), "Widget", name).with("/spec/size", 1);
    let (deep, abyss) = (
        widget("deep").key(),
        (0..200).fold(json!(1), |inner, _| json!({"a": inner})),
    );
    f.hub.create(widget("deep"));
    f.hub.create(widget("listed").with("/spec", &abyss));
    east.push(sending(&[definition.name()]))
        .wait_for_state(&deep, "Progressing");
    let copy = east.copies().get(&deep);

    f.hub.patch(&deep, json!({"spec": abyss}));
    f.hub.create(widget("plain"));

    for key in [&deep, &widget("listed").key()] {
        assert!(
            east.wait_for_state(key, "Failed")
                .text("/message")
                .contains("levels deep")
        );
    }
    east.wait_until_ready()
        .wait_for_state(&widget("plain").key(), "Progressing");
    east.wait_for_problem("the hub still selects its source");
    assert_eq!(east.copies().get(&deep), copy);

    f.hub.delete(&deep);
    east.copies().wait_until_gone(&deep);
    f.hub.wait_until_gone(&deep);
}

#[test]
fn a_sets_history_crosses_in_neither_direction() {
    let f = Fleet::shared();
    let east = f.east();
    let history = |name| secret(name, "1").with("/type", "syncpod.dev/revision");
    f.hub.create(history("of-hub"));
    east.push(sending(&["secrets"]).with("/upsync", json!([{"resource": "secrets"}])));
    let copies = east.wait_until_ready().copies();

    copies.create(history("of-member"));
    copies.create(secret("later", "1"));

    east.wait_for_state("Secret/of-hub", "Denied");
    f.hub.wait_for("Secret/later");
    assert!(!copies.exists("Secret/of-hub") && !f.hub.exists("Secret/of-member"));
}
