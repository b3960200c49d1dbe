//! What a tenant's objects can choose on a member.

use crate::harness::*;

const LEVEL: &str = "pod-security.kubernetes.io/enforce";

#[test]
fn pod_security_is_tightened_and_never_loosened() {
    let f = Fleet::shared();
    let east = f.east();
    let (strict, lent) = (f.add_namespace("strict"), f.add_namespace("lent"));
    let hub_id = f.hub.get("Namespace/kube-system")["metadata"]["uid"].take();
    let locator = format!("{}/{}/{lent}", hub_id.as_str().unwrap(), east.name);
    east.plane
        .cluster
        .create(namespace(&lent).annotated("syncpod.dev/locator", &locator));
    east.push(sending(&["configmaps"])).wait_until_ready();
    let set = |cluster: &Client, name: &str, level: Value| {
        cluster.patch_as(
            "kubectl-label",
            &format!("Namespace/{name}"),
            json!({"metadata": {"labels": {LEVEL: level}}}),
        );
    };
    let (member, [ours, stricter]) = (
        &east.plane.cluster,
        [&f.name, &strict].map(|it| east.namespace_for(it)),
    );
    let level =
        |name: &str| member.get(&format!("Namespace/{name}"))["metadata"]["labels"][LEVEL].take();

    set(member, &ours, Value::Null);
    eventually_eq("it is put back", || level(&ours), "baseline");
    set(member, &ours, "restricted".into());
    set(&f.hub, &strict, "restricted".into());
    eventually_eq(
        "the hub's level carries over",
        || level(&stricter),
        "restricted",
    );
    set(&f.hub, &strict, Value::Null);

    east.wait_for_problem(&format!("the lent Namespace {lent}"));
    f.assert_at_rest(&[&east]);
    assert_eq!(
        [level(&ours), level(&stricter), level(&lent)],
        [json!("restricted"), json!("restricted"), Value::Null]
    );
}

#[test]
fn a_claim_with_a_selector_is_denied() {
    let f = Fleet::shared();
    let east = f.east();
    f.hub
        .create(claim("data").with("/spec/selector/matchLabels/owner", "other"));

    east.push(sending(&["persistentvolumeclaims"]));

    assert!(
        east.wait_for_state("PersistentVolumeClaim/data", "Denied")
            .text("/message")
            .contains("selector")
    );
}

#[test]
fn the_members_default_class_applies_and_an_existing_copy_keeps_its_own() {
    let f = Fleet::private();
    let (east, _hub) = (f.member("east", &ControlPlane::bare()), f.start_hub(&[]));
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let ingress = |name| {
        object("networking.k8s.io/v1", "Ingress", name)
            .with("/spec/defaultBackend", backend.clone())
    };
    let classless = |name| claim(name).with("/spec/storageClassName", Value::Null);
    for (cluster, name) in [(&f.hub, "of-hub"), (&east.plane.cluster, "of-member")] {
        cluster.create(
            storage_class(name).annotated("storageclass.kubernetes.io/is-default-class", "true"),
        );
        let class = object("networking.k8s.io/v1", "IngressClass", name)
            .with("/spec/controller", "example.test/any");
        cluster.create(class.annotated("ingressclass.kubernetes.io/is-default-class", "true"));
    }
    east.push(sending(&[
        "persistentvolumeclaims",
        "ingresses.networking.k8s.io",
    ]));
    let copies = east.wait_until_ready().copies();

    for source in [
        classless("new"),
        ingress("new"),
        claim("chosen").with("/spec/storageClassName", "of-hub"),
    ] {
        f.hub.create(source);
    }

    let class = |key: &str, field: &str| copies.wait_for(key)["spec"][field].take();
    assert_eq!(
        f.hub.get("PersistentVolumeClaim/new")["spec"]["storageClassName"],
        "of-hub"
    );
    assert_eq!(
        class("PersistentVolumeClaim/new", "storageClassName"),
        "of-member"
    );
    assert_eq!(
        class("Ingress.networking.k8s.io/new", "ingressClassName"),
        "of-member"
    );
    assert_eq!(
        class("PersistentVolumeClaim/chosen", "storageClassName"),
        "of-hub"
    );

    // Its source now looks as those of the first release's copies do: it has the class, and nobody set that.
    let entry = json!({"manager": "other", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:accessModes": {}}}});
    let audit = east.plane.audit(&east.identity);
    f.hub.patch(
        "PersistentVolumeClaim/chosen",
        json!({"metadata": {"managedFields": [entry]}}),
    );
    f.assert_at_rest(&[&east]);
    audit.assert_only_lease_writes();
    f.hub
        .annotate("PersistentVolumeClaim/chosen", "note", "edited");
    eventually_eq(
        "an edit arrives",
        || {
            copies
                .get("PersistentVolumeClaim/chosen")
                .annotation("note")
                .to_owned()
        },
        "edited",
    );
    assert_eq!(
        class("PersistentVolumeClaim/chosen", "storageClassName"),
        "of-hub"
    );
}

#[test]
fn the_shipped_policy_stops_what_tenants_can_still_choose() {
    let plane = ControlPlane::bare();
    let policy = include_str!("../../../deploy/hub/tenant-policy.yaml").replace(
        "admissionregistration.k8s.io/v1",
        tools::policy_api_version(),
    );
    run_with_input(
        plane.admin.tool("kubectl").args(["apply", "-f", "-"]),
        policy,
    )
    .exits(0);
    plane
        .cluster
        .create(namespace("tenant").annotated("syncpod.dev/locator", "hub/east/shop"));
    let [tenant, own] = ["tenant", "default"].map(|name| plane.cluster.in_namespace(name));
    for cluster in [&tenant, &own] {
        cluster.apply(service_account("default"));
    }

    for (number, (object, words)) in [
        (pod("a").with("/spec/nodeName", "node"), "its node"),
        (
            pod("a").with("/spec/nodeSelector/role", "control"),
            "its node",
        ),
        (
            pod("a").with("/spec/tolerations", json!([{"operator": "Exists"}])),
            "taints",
        ),
        (
            pod("a").with("/spec/priorityClassName", "system-node-critical"),
            "priority",
        ),
        (service("a").with("/spec/type", "NodePort"), "address"),
    ]
    .into_iter()
    .enumerate()
    {
        let named = |name: String| object.clone().with("/metadata/name", name);
        eventually(words, || {
            let refusal = tenant
                .try_create(&named(format!("a{}", fastrand::u32(..))))
                .err();
            refusal.is_some_and(|it| format!("{it:?}").contains(words))
        });
        own.create(named(format!("own-{number}")));
    }
    tenant.create(pod("plain"));
    tenant.create(service("plain"));
}
