//! `sync bind`: a provider's API is used from the hub.

use serde::Deserialize;

use crate::{
    harness::{fleet::HOME, *},
    hub::{importing::importing, upsync::exporting_secrets},
};

fn bind_with(f: &Fleet, provider: &Member, arguments: &[&str]) -> Run {
    let mut command = sync(&["bind", "--target", &provider.name]);
    command.arg("--kubeconfig").arg(f.plane.admin.kubeconfig());
    run(command
        .arg("--provider-kubeconfig")
        .arg(provider.identity.kubeconfig())
        .args(arguments))
}

fn bind(f: &Fleet, provider: &Member, resource: &str) -> Run {
    bind_with(
        f,
        provider,
        &[
            "--namespace-selector",
            &format!("fleet={}", f.name),
            resource,
        ],
    )
    .says(&format!("writing to the hub at {}", f.plane.admin.server))
}

fn databases(f: &Fleet) -> String {
    format!("databases.{}", f.group())
}

/// Orders a Database, and returns its key once its status and Secret are on the hub.
#[track_caller]
fn order(f: &Fleet, size: u32) -> String {
    let key = f
        .hub
        .apply(Operator::database(&f.group(), "orders", size))
        .key();
    eventually("the status comes back", || {
        f.hub.get(&key)["status"]["size"] == size
    });
    f.hub.wait_for("Secret/orders-connection");
    key
}

/// A new user with just the rights in the output of `--print-rbac`.
fn user_with(plane: &ControlPlane, name: &str, printed: Run) -> Identity {
    let (user, text) = (
        plane.service_account("default", name),
        printed.exits(0).stdout,
    );
    plane.cluster.apply(namespace(HOME));
    let objects = serde_yaml::Deserializer::from_str(&text)
        .map(|document| Value::deserialize(document).unwrap());
    for role in objects.filter(|object| object["rules"].is_array()) {
        plane.grant(
            &user,
            role["metadata"]["namespace"].as_str(),
            role["rules"].as_array().unwrap(),
        );
    }
    user
}

#[test]
fn a_database_is_fulfilled_by_the_provider_and_its_status_and_secret_come_back() {
    let f = Fleet::shared();
    let (provider, unused) = (f.east(), f.add_namespace("unused"));
    let operator = Operator::start(&provider.plane.cluster, &f.group());

    bind(&f, &provider, &databases(&f))
        .exits(0)
        .says("is ready");

    let key = order(&f, 1);
    assert_eq!(
        f.hub.get("Secret/orders-connection")["data"],
        provider.copies().get("Secret/orders-connection")["data"]
    );
    assert!(
        !provider
            .plane
            .cluster
            .list("Namespace")
            .iter()
            .any(|namespace| namespace.name().starts_with(&unused))
    );

    drop(operator);
    f.hub.patch(&key, json!({"spec": {"size": 2}}));
    let copy = || {
        provider
            .copies()
            .get(&format!("Database.{}/orders", f.group()))
    };
    eventually("the change goes down", || copy()["spec"]["size"] == 2);
    f.assert_at_rest(&[&provider]);
    assert_eq!(f.hub.get(&key)["status"]["observedGeneration"], 1);
    let _operator = Operator::start(&provider.plane.cluster, &f.group());
    eventually("the hub's generation is observed", || {
        f.hub.get(&key)["status"]["observedGeneration"] == 2
    });

    f.hub.delete(&key);
    f.hub.wait_until_gone(&key);
    assert!(
        provider
            .copies()
            .list(&format!("Database.{}", f.group()))
            .is_empty()
    );
    // The provider's garbage collector may take half a minute to learn of a new kind.
    let _ = provider.copies().request(
        "DELETE",
        &provider.copies().path("Secret/orders-connection").unwrap(),
        &Value::Null,
    );
    f.hub.wait_until_gone("Secret/orders-connection");
}

#[test]
fn removing_the_target_deletes_nothing_and_binding_again_takes_it_all_up() {
    let f = Fleet::shared();
    let provider = f.east();
    let _operator = Operator::start(&provider.plane.cluster, &f.group());
    bind(&f, &provider, &databases(&f)).exits(0);
    let (key, copy) = (order(&f, 1), format!("Database.{}/orders", f.group()));
    let all = || {
        [
            f.hub.get(&key),
            f.hub.get("Secret/orders-connection"),
            provider.copies().get(&copy),
        ]
    };
    let uids = || all().map(|object| object.uid().to_owned());
    let before = uids();

    f.hub.delete(&provider.key());

    f.hub.wait_until_gone(&provider.key());
    assert!(f.hub.get(&key)["metadata"]["finalizers"].is_null());
    bind(&f, &provider, &databases(&f)).exits(0);
    order(&f, 2);
    assert_eq!(uids(), before);
}

#[test]
fn binding_again_only_adds() {
    let f = Fleet::shared();
    let (provider, caches) = (f.east(), format!("caches.{}", f.group()));
    provider
        .plane
        .cluster
        .install_crd(Operator::crd(&f.group()));
    provider.plane.cluster.install_crd(crd(&f.group(), "Cache"));
    bind(&f, &provider, &databases(&f)).exits(0);

    bind(&f, &provider, &caches)
        .exits(0)
        .says(&format!("{caches}, {}", databases(&f)));

    let (spec, ours) = (
        provider.target()["spec"].take(),
        format!("--namespace-selector=fleet={}", f.name),
    );
    bind_with(&f, &provider, &[&caches])
        .exits(2)
        .says("another --namespace-selector");
    bind_with(&f, &provider, &[&ours, "--secret-selector=a=b", &caches])
        .exits(2)
        .says("another --secret-selector");
    let mut other = f.west();
    other.name.clone_from(&provider.name);
    other.plane.cluster.install_crd(crd(&f.group(), "Cache"));
    bind(&f, &other, &caches)
        .exits(2)
        .says("no binding to this provider");
    assert_eq!(provider.target()["spec"], spec);
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_written() {
    let f = Fleet::shared();
    let (mut provider, group) = (f.east(), f.group());
    let refused = |provider: &Member, resource: &str, why: &[&str]| {
        let run = why
            .iter()
            .fold(bind(&f, provider, resource).exits(2), |run, why| {
                run.says(why)
            });
        assert!(!run.mentions(&provider.identity.token));
        assert!(
            !f.hub.exists(&provider.key())
                && !f
                    .hub
                    .exists(&format!("Secret/{HOME}/{}-kubeconfig", provider.name))
        );
    };
    for definition in [
        Operator::crd(&group),
        crd(&group, "Region").with("/spec/scope", "Cluster"),
        crd(&group, "Cache"),
    ] {
        provider.plane.cluster.install_crd(definition);
    }
    f.hub.install_crd(crd(&group, "Cache"));

    refused(
        &provider,
        "nothings.example.test",
        &["does not serve nothings.example.test"],
    );
    refused(&provider, "configmaps", &["has no CRD"]);
    refused(&provider, &format!("regions.{group}"), &["cluster-scoped"]);
    refused(&provider, &format!("caches.{group}"), &["was not imported"]);

    provider.identity = provider.plane.service_account("default", &provider.name);
    provider.plane.grant(
        &provider.identity,
        None,
        &[rule(
            "apiextensions.k8s.io",
            "customresourcedefinitions",
            "get",
        )],
    );
    let lacking = [
        &databases(&f),
        "namespaces",
        "secrets",
        "leases",
        "configmaps in sync-system",
        "list, watch customres",
    ];
    refused(&provider, &databases(&f), &lacking);

    let unverified = provider
        .identity
        .kubeconfig_json()
        .with("/clusters/0/cluster/insecure-skip-tls-verify", true);
    std::fs::write(provider.identity.kubeconfig(), unverified.to_string()).unwrap();
    refused(&provider, &databases(&f), &["insecure-skip-tls-verify"]);
}

#[test]
fn a_secret_or_target_of_somebody_else_is_not_taken_over() {
    let f = Fleet::shared();
    let provider = f.east();
    provider
        .plane
        .cluster
        .install_crd(Operator::crd(&f.group()));
    let theirs = f
        .hub
        .create(secret(&format!("{}-kubeconfig", provider.name), "theirs").in_namespace(HOME));

    bind(&f, &provider, &databases(&f))
        .exits(2)
        .says("did not write it");
    let spec = provider.pull(exporting_secrets()).target()["spec"].take();
    bind(&f, &provider, &databases(&f))
        .exits(2)
        .says("no binding to this provider");

    assert_eq!(
        (f.hub.get(&theirs.key()), provider.target()["spec"].take()),
        (theirs, spec)
    );
}

#[test]
fn the_printed_rights_suffice_for_a_hub_that_binds() {
    let mut f = Fleet::private();
    let mut provider = f.east();
    let _operator = Operator::start(&provider.plane.cluster, &f.group());
    bind(&f, &provider, &databases(&f))
        .exits(1)
        .says("start `sync hub`");
    f.start_hub(&[]).stop();
    let ours = format!("--namespace-selector=fleet={}", f.name);
    bind_with(&f, &provider, &[&ours, "--timeout=2s", &databases(&f)])
        .exits(1)
        .says("is one running?");
    provider.identity = user_with(
        &provider.plane,
        &provider.name,
        f.run(&["hub", "--print-rbac", "member"]),
    );
    f.identity = user_with(&f.plane, "hub", f.run(&["hub", "--print-rbac", "hub"]));
    let _ = bind_with(&f, &provider, &[&ours, "--timeout=2s", &databases(&f)]).exits(1);
    let audits = [
        f.plane.audit(&f.identity),
        provider.plane.audit(&provider.identity),
    ];

    let hub = f.start_hub(&[]);

    bind(&f, &provider, &databases(&f)).exits(0);
    let key = order(&f, 1);
    f.assert_at_rest(&[&provider]);
    hub.stop();
    let restart = f.plane.audit(&f.identity);
    let _hub = f.start_hub(&[]);
    f.assert_at_rest(&[&provider]);
    restart.assert_only_lease_writes();
    f.hub.delete(&key);
    f.hub.wait_until_gone(&key);
    let refused: Vec<_> = audits
        .iter()
        .flat_map(|audit| audit.requests())
        .filter(|entry| entry.code == 403)
        .collect();
    assert!(refused.is_empty(), "{refused:#?}");
}

#[test]
fn the_printed_rights_suffice_for_an_agent_that_imports_and_mirrors() {
    let f = Fleet::shared();
    let mut provider = f.east();
    let _operator = Operator::start(&provider.plane.cluster, &f.group());
    provider.pull(importing(&f.group()).with("/upsync", &exporting_secrets()["upsync"]));
    let [hub, member] =
        ["hub", "member"].map(|side| run(provider.agent_command().args(["--print-rbac", side])));
    provider.hub_identity = user_with(&f.plane, &provider.name, hub.says("cannot confine"));
    provider.identity = user_with(&provider.plane, &provider.name, member);

    let _agent = provider.agent(&[]);

    provider.wait_until_ready();
    order(&f, 1);
    provider.copies().delete("Secret/orders-connection");
    f.hub.wait_until_gone("Secret/orders-connection");
}
