//! Objects born on a member are mirrored to the hub, and nothing else there is ever touched.

use base64::prelude::*;

use crate::harness::*;

pub fn exporting_secrets() -> Value {
    json!({"upsync": [{"resource": "secrets", "selector": {"matchLabels": {"export": "true"}}}]})
}

pub fn exported(name: &str, value: &str) -> Value {
    secret(name, value).labelled("export", "true")
}

#[track_caller]
pub fn wait_for_secret(cluster: &Client, name: &str, value: &str) {
    let look =
        || cluster.find(&format!("Secret/{name}")).unwrap_or_default()["data"]["key"].clone();
    eventually_eq(
        &format!("the Secret {name} holds {value}"),
        look,
        BASE64_STANDARD.encode(value),
    );
}

#[test]
fn a_mirror_follows_its_source_without_the_members_bookkeeping() {
    let f = Fleet::shared();
    let east = f.east();
    let there = east.push(exporting_secrets()).copies();
    let owner = there.create(config_map("owner", "1"));
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner.uid(), "controller": true});
    let source = exported("login", "1")
        .annotated("note", "kept")
        .annotated("meta.helm.sh/release-name", "theirs")
        .with("/metadata/ownerReferences", [owner])
        .with("/metadata/finalizers", ["example.test/hold"]);
    there.create(source);

    let mirror = f.hub.wait_for("Secret/login");
    assert_eq!(mirror.annotation("syncpod.dev/mirror-of"), east.name);
    assert_eq!(
        (
            mirror.annotation("note"),
            mirror.annotation("meta.helm.sh/release-name")
        ),
        ("kept", "")
    );
    assert!(
        mirror["metadata"]["ownerReferences"].is_null()
            && mirror["metadata"]["finalizers"].is_null(),
        "{mirror}"
    );

    there.patch(
        "Secret/login",
        json!({"stringData": {"key": "2"}, "metadata": {"finalizers": null}}),
    );
    wait_for_secret(&f.hub, "login", "2");
    f.assert_at_rest(&[&east]);

    there.delete("Secret/login");
    there.create(exported("login", "3").with("/type", "example.test/other"));
    wait_for_secret(&f.hub, "login", "3");

    there.create(exported("unlabelled", "1"));
    f.hub.wait_for("Secret/unlabelled");
    there.patch("Secret/unlabelled", json!({"metadata": {"labels": null}}));
    there.delete("Secret/login");
    f.hub.wait_until_gone("Secret/unlabelled");
    f.hub.wait_until_gone("Secret/login");
}

#[test]
fn a_status_comes_up_even_after_a_crash_between_the_two_writes() {
    let f = Fleet::shared();
    let (mut east, group) = (f.east(), f.group());
    let proxy = Proxy::https(&east.hub_identity);
    east.hub_identity = proxy.identity();
    proxy.rule(|request| {
        if request.path().ends_with("/reports/daily/status") {
            Fault::Hang
        } else {
            Fault::Pass
        }
    });
    for cluster in [&f.hub, &east.plane.cluster] {
        cluster.install_crd(crd(&group, "Report"));
    }
    let agent = east
        .pull(json!({"upsync": [{"resource": format!("reports.{group}")}]}))
        .agent(&[]);
    let (there, key) = (east.copies(), format!("Report.{group}/daily"));
    there.create(object(&format!("{group}/v1"), "Report", "daily"));
    there.patch_status(&key, json!({"rows": 1, "draft": true}));
    eventually("the status is on its way", || {
        proxy
            .requests()
            .iter()
            .any(|r| r.path().ends_with("/daily/status"))
    });
    agent.kill();
    assert!(f.hub.get(&key)["status"].is_null());

    proxy.pass_all();
    let _agent = east.agent(&[]);
    eventually_eq(
        "the status arrives",
        || f.hub.get(&key)["status"].take(),
        json!({"rows": 1, "draft": true}),
    );

    there.patch_status(&key, json!({"rows": 2, "draft": null}));
    eventually_eq(
        "a change of status alone arrives",
        || f.hub.get(&key)["status"].take(),
        json!({"rows": 2}),
    );
    f.hub.patch_status(&key, json!({"rows": 9, "forged": true}));
    eventually_eq(
        "an edit of the status is undone",
        || f.hub.get(&key)["status"].take(),
        json!({"rows": 2}),
    );
    f.assert_at_rest(&[&east]);
}

#[test]
fn a_status_without_a_subresource_comes_to_rest() {
    let f = Fleet::shared();
    let (east, group) = (f.east(), f.group());
    for cluster in [&f.hub, &east.plane.cluster] {
        cluster.install_crd(crd(&group, "Report").without("/spec/versions/0/subresources"));
    }
    let there = east
        .push(json!({"upsync": [{"resource": format!("reports.{group}")}]}))
        .copies();
    let status = json!({"rows": 1, "observedGeneration": 1});
    there.create(object(&format!("{group}/v1"), "Report", "daily").with("/status", status));

    eventually("the status arrives", || {
        f.hub.wait_for(&format!("Report.{group}/daily"))["status"]["rows"] == 1
    });
    f.assert_at_rest(&[&east]);
}

#[test]
fn what_went_while_we_were_down_goes_and_nothing_else_is_written() {
    let f = Fleet::shared();
    let (east, other) = (f.east(), f.add_namespace("other"));
    let agent = east.pull(exporting_secrets()).agent(&[]);
    let (there, doomed) = (east.copies(), east.namespace_for(&other));
    for source in [
        exported("stays", "1"),
        exported("goes", "1"),
        exported("inside", "1").in_namespace(&doomed),
    ] {
        there.create(source);
    }
    let mirrors = [
        "Secret/goes".into(),
        format!("Secret/{other}/inside"),
        "Secret/stays".into(),
    ];
    mirrors.iter().for_each(|key| drop(f.hub.wait_for(key)));
    east.wait_for_sequence();
    agent.stop();
    there.delete("Secret/goes");
    there.delete(&format!("Namespace/{doomed}"));
    there.wait_until_gone(&format!("Namespace/{doomed}"));
    let audit = f.plane.audit(&east.hub_identity);

    let _agent = east.agent(&[]);

    mirrors[..2]
        .iter()
        .for_each(|key| f.hub.wait_until_gone(key));
    f.assert_at_rest(&[&east]);
    let secrets: Vec<_> = audit
        .written()
        .into_iter()
        .filter(|target| target.starts_with("secrets/"))
        .collect();
    assert_eq!(secrets, ["secrets/goes", "secrets/inside"]);
}

#[test]
fn a_mirror_goes_with_the_namespace_on_either_side() {
    let f = Fleet::shared();
    let (east, other) = (f.east(), f.add_namespace("other"));
    let there = east.push(exporting_secrets()).copies();
    there.create(exported("deleted", "1"));
    there.create(exported("deselected", "1").in_namespace(&east.namespace_for(&other)));
    let mirrors = [
        "Secret/deleted".into(),
        format!("Secret/{other}/deselected"),
    ];
    mirrors.iter().for_each(|key| drop(f.hub.wait_for(key)));

    there.delete(&format!("Namespace/{}", east.namespace_for(&f.name)));
    f.hub.patch(
        &format!("Namespace/{other}"),
        json!({"metadata": {"labels": {"fleet": null}}}),
    );

    mirrors.iter().for_each(|key| f.hub.wait_until_gone(key));
    assert!(there.exists(&format!("Secret/{}/deselected", east.namespace_for(&other))));
}

#[test]
fn an_edit_or_deletion_of_a_mirror_is_undone() {
    let f = Fleet::shared();
    let east = f.east();
    let there = east.push(exporting_secrets()).copies();
    let source = there.create(exported("login", "1"));
    f.hub.wait_for("Secret/login");

    f.hub
        .patch("Secret/login", json!({"stringData": {"key": "edited"}}));
    wait_for_secret(&f.hub, "login", "1");
    f.kubectl(&[
        "patch",
        "secret/login",
        "-p",
        r#"{"stringData": {"added": "1"}}"#,
    ]);
    eventually_eq(
        "the added key goes",
        || f.hub.get("Secret/login")["data"].take(),
        source["data"].clone(),
    );
    f.hub.delete("Secret/login");
    wait_for_secret(&f.hub, "login", "1");

    assert_eq!(there.get("Secret/login"), source);
}

#[test]
fn a_users_object_of_the_same_name_is_neither_overwritten_nor_deleted() {
    let f = Fleet::shared();
    let east = f.east();
    let there = east.push(exporting_secrets()).copies();
    there.create(exported("mirrored", "1"));
    let marks = f.hub.wait_for("Secret/mirrored")["metadata"].take();
    let lookalike = secret("lookalike", "mine").with("/metadata/labels", &marks["labels"]);
    let users = [
        lookalike.with("/metadata/annotations", &marks["annotations"]),
        exported("login", "mine"),
    ];
    let users = users.map(|object| f.hub.create(object));

    there.create(exported("login", "theirs"));
    assert!(east.wait_for_problem("/login").contains("not ours"));
    there.delete("Secret/login");
    there.delete("Secret/mirrored");

    f.hub.wait_until_gone("Secret/mirrored");
    f.assert_at_rest(&[&east]);
    users
        .iter()
        .for_each(|object| assert_eq!(f.hub.get(&object.key()), *object));
}

#[test]
fn of_two_members_that_offer_one_name_the_first_keeps_it_until_it_lets_go() {
    let f = Fleet::shared();
    let (east, west) = (f.east(), f.west());
    east.push(exporting_secrets())
        .copies()
        .create(exported("login", "east"));
    let mirror = f.hub.wait_for("Secret/login");

    west.push(exporting_secrets())
        .copies()
        .create(exported("login", "west"));

    assert!(west.wait_for_problem("/login").contains(&east.name));
    f.assert_at_rest(&[&east, &west]);
    assert_eq!(f.hub.get("Secret/login"), mirror);
    east.copies().delete("Secret/login");
    wait_for_secret(&f.hub, "login", "west");
}

#[test]
fn a_resource_that_flows_both_ways_makes_no_loop() {
    let f = Fleet::shared();
    let (east, west) = (f.east(), f.west());
    let both_ways =
        json!({"resources": [{"resource": "configmaps"}], "upsync": [{"resource": "configmaps"}]});
    east.push(both_ways.clone());
    west.push(both_ways);

    f.hub.create(config_map("down", "1"));
    east.copies().create(config_map("up", "1"));

    f.hub.wait_for("ConfigMap/up");
    [&east, &west]
        .iter()
        .for_each(|member| member.wait_for_value("down", "1"));
    f.assert_at_rest(&[&east, &west]);
    assert!(!west.copies().exists("ConfigMap/up"));
    assert!(
        [&east, &west]
            .iter()
            .all(|member| member.target()["status"]["problems"].is_null())
    );

    f.hub.delete("ConfigMap/down");
    east.copies().delete("ConfigMap/up");
    for cluster in [&f.hub, &east.copies(), &west.copies()] {
        ["ConfigMap/down", "ConfigMap/up"]
            .iter()
            .for_each(|key| cluster.wait_until_gone(key));
    }
}

#[test]
fn rights_tokens_and_what_is_not_selected_never_travel_up() {
    let f = Fleet::shared();
    let east = f.east();
    let refused = [
        "roles.rbac.authorization.k8s.io",
        "nodes",
        "pods",
        "persistentvolumes",
        "endpoints",
        "endpointslices.discovery.k8s.io",
    ];
    let mut rules = refused
        .map(|resource| json!({"resource": resource}))
        .to_vec();
    rules.push(exporting_secrets()["upsync"][0].take());
    let there = east.push(json!({"upsync": rules})).copies();
    let unmapped = there.create(namespace(&f.name));
    there.wait_for("ServiceAccount/default");
    let token = exported("token", "1").annotated("kubernetes.io/service-account.name", "default");
    there.create(token.with("/type", "kubernetes.io/service-account-token"));
    for source in [
        role("reader"),
        secret("private", "1"),
        exported("stray", "1").in_namespace(unmapped.name()),
    ] {
        there.create(source);
    }

    there.create(exported("last", "1"));

    f.hub.wait_for("Secret/last");
    east.wait_for("SpecValid", "False");
    let status = east.target()["status"]["upsync"].take();
    for (index, why) in ["grants rights", "cluster-scoped"]
        .into_iter()
        .chain(["--inert-hub"; 4])
        .enumerate()
    {
        assert!(
            status[index]["state"] == "Forbidden" && status[index].text("/message").contains(why),
            "{status:#}"
        );
    }
    f.assert_at_rest(&[&east]);
    assert_eq!(
        f.hub
            .list("Secret")
            .iter()
            .map(Manifest::name)
            .collect::<Vec<_>>(),
        ["last"]
    );
    assert!(f.hub.list("Role.rbac.authorization.k8s.io").is_empty());
}

#[test]
fn a_member_that_cannot_be_read_or_lists_nothing_costs_no_mirror() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    east.push(exporting_secrets())
        .copies()
        .create(exported("login", "1"));
    let mirror = f.hub.wait_for("Secret/login");
    let restart =
        |round: &str| east.edit(json!({"objectSelector": {"matchLabels": {"round": round}}}));

    proxy.rule(|request| {
        if request.path().contains("/secrets") {
            Fault::Status(403)
        } else {
            Fault::Pass
        }
    });
    restart("forbidden").wait_for("InformersSynced", "False");

    proxy.rule(|request| match request.path() {
        "/api/v1/secrets" if request.is_watch() => Fault::Hang,
        "/api/v1/secrets" => Fault::Answer(
            200,
            json!({"metadata": {"resourceVersion": "1"}, "items": []}),
        ),
        _ => Fault::Pass,
    });
    restart("empty").wait_for_problem("still has its source");

    proxy.pass_all();
    restart("healed").wait_until_ready();
    assert_eq!(f.hub.get("Secret/login"), mirror);
}

#[test]
fn another_cluster_at_the_members_address_costs_no_mirror() {
    let f = Fleet::shared();
    let mut east = f.east();
    let proxy = east.proxy();
    let _agent = east.pull(exporting_secrets()).agent(&[
        "--heartbeat-interval",
        "1h",
        "--heartbeat-timeout",
        "2h",
    ]);
    east.copies().create(exported("login", "1"));
    f.hub.wait_for("Secret/login");

    proxy.rule(|request| match request.path() {
        "/api/v1/namespaces/kube-system" => {
            Fault::Answer(200, namespace("kube-system").with("/metadata/uid", "other"))
        }
        _ => Fault::Pass,
    });
    east.copies().delete("Secret/login");

    east.wait_for_problem("another cluster");
    assert!(f.hub.exists("Secret/login"));
}

#[test]
fn a_hub_with_another_id_deletes_no_mirror() {
    let f = Fleet::shared();
    let east = f.east();
    let agent = east.pull(exporting_secrets()).agent(&[]);
    east.copies().create(exported("login", "1"));
    let mirror = f.hub.wait_for("Secret/login");
    agent.stop();

    let _agent = east.agent(&["--hub-id", "restored"]);

    east.wait_for_problem("another --hub-id");
    assert_eq!(f.hub.get("Secret/login"), mirror);
}

#[test]
fn dropping_the_rule_leaves_the_mirrors() {
    let f = Fleet::shared();
    let east = f.east();
    east.push(exporting_secrets())
        .copies()
        .create(exported("login", "1"));
    let mirror = f.hub.wait_for("Secret/login");

    east.edit(json!({"upsync": null}));

    eventually("our marks go", || {
        f.hub
            .get("Secret/login")
            .annotation("syncpod.dev/owner")
            .is_empty()
    });
    assert_ne!(mirror.annotation("syncpod.dev/owner"), "");
    assert_eq!(f.hub.get("Secret/login")["data"], mirror["data"]);
}
