//! What only a hub without controllers may mirror: Pods, volumes and endpoints.

use std::sync::LazyLock;

use crate::harness::*;

fn inert() -> Fleet {
    static SHARED: LazyLock<(Fleet, Daemon)> = LazyLock::new(|| {
        let first = Fleet::private();
        let process = first.start_hub(&["--inert-hub"]);
        (first, process)
    });
    Fleet::on(&SHARED.0.plane)
}

/// A member that an agent serves, so that a test can stop it.
fn mirroring(f: &Fleet, resources: &[&str]) -> (Member, Daemon) {
    let east = f.east();
    east.pull(json!({"upsync": resources.iter().map(|resource| json!({"resource": resource})).collect::<Value>()}));
    let agent = east.agent(&["--inert-hub"]);
    (east, agent)
}

fn volume(name: &str, claim_namespace: &str, path: &str) -> Value {
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "persistentVolumeReclaimPolicy": "Delete",
        "csi": {"driver": "example.test", "volumeHandle": path}, "claimRef": {"namespace": claim_namespace, "name": name},
    });
    object("v1", "PersistentVolume", name).with("/spec", spec)
}

#[test]
fn a_pod_is_mirrored_with_its_status_and_needs_no_kubelet_on_the_hub() {
    let f = inert();
    f.hub.create(service_account("default"));
    let (east, _agent) = mirroring(&f, &["pods"]);
    let there = east.copies();
    there.wait_for("ServiceAccount/default");
    let on_hub = |pointer: &str| {
        f.hub
            .find("Pod/web")
            .unwrap_or_default()
            .text(pointer)
            .to_owned()
    };

    there.create(pod("web"));

    eventually_eq("the mirror runs", || on_hub("/status/phase"), "Running");
    eventually_eq(
        "it follows the scheduler",
        || {
            let binding = object("v1", "Binding", "web").with("/target/name", "stand-in");
            let _ = there.request(
                "POST",
                &(there.path("Pod/web").unwrap() + "/binding"),
                &binding,
            );
            (on_hub("/spec/nodeName"), on_hub("/status/phase"))
        },
        ("stand-in".to_owned(), "Running".to_owned()),
    );
    there.patch_status("Pod/web", json!({"message": "warm"}));
    eventually_eq(
        "a change of status alone arrives",
        || on_hub("/status/message"),
        "warm",
    );
    f.assert_at_rest(&[&east]);

    let first = on_hub("/metadata/uid");
    f.hub.delete("Pod/web");
    eventually("a deleted mirror is made again", || {
        ![first.as_str(), ""].contains(&on_hub("/metadata/uid").as_str())
    });
    there.delete("Pod/web");
    f.hub.wait_until_gone("Pod/web");
}

#[test]
fn a_volume_is_mapped_by_its_claim_retained_and_goes_even_while_we_are_down() {
    let f = inert();
    let (east, agent) = mirroring(&f, &["persistentvolumes"]);
    let (there, home) = (east.copies(), east.namespace_for(&f.name));
    let [stray, live, down, replaced] =
        ["stray", "live", "down", "replaced"].map(|name| f.unique(name));
    let key = |name: &str| format!("PersistentVolume/{name}");
    there.create(volume(&stray, "default", "a"));
    for name in [&live, &down, &replaced] {
        there.create(volume(name, &home, "a"));
        eventually("its status arrives", || {
            f.hub.wait_for(&key(name))["status"]["phase"] == "Available"
        });
    }
    let spec = f.hub.get(&key(&live))["spec"].take();
    assert_eq!(
        (
            spec.text("/persistentVolumeReclaimPolicy"),
            spec.text("/claimRef/namespace")
        ),
        ("Retain", &*f.name)
    );
    f.assert_at_rest(&[&east]);
    assert!(!f.hub.exists(&key(&stray)));

    there.delete(&key(&live));
    f.hub.wait_until_gone(&key(&live));

    agent.stop();
    for name in [&down, &replaced] {
        there.delete(&key(name));
        there.wait_until_gone(&key(name));
    }
    there.create(volume(&replaced, &home, "b"));
    let _agent = east.agent(&["--inert-hub"]);
    f.hub.wait_until_gone(&key(&down));
    let handle =
        || f.hub.find(&key(&replaced)).unwrap_or_default()["spec"]["csi"]["volumeHandle"].clone();
    eventually_eq("the mirror is replaced too", handle, "b");

    there.patch(
        &format!("Namespace/{home}"),
        json!({"metadata": {"finalizers": ["example.test/hold"]}}),
    );
    there.delete(&format!("Namespace/{home}"));
    f.hub.wait_until_gone(&key(&replaced));
    assert!(there.exists(&key(&replaced)));
}

#[test]
fn endpoints_and_their_slices_point_at_the_hubs_namespace() {
    let f = inert();
    let (east, _agent) = mirroring(&f, &["endpoints", "endpointslices.discovery.k8s.io"]);
    let there = east.copies();
    let target = json!({"kind": "Pod", "name": "web", "namespace": east.namespace_for(&f.name), "uid": "theirs"});
    // An address that is reserved for documentation. Nothing dials it.
    let address = "192.0.2.1";
    let endpoints = object("v1", "Endpoints", "web").with(
        "/subsets",
        json!([{"addresses": [{"ip": address, "targetRef": target}], "ports": [{"port": 80}]}]),
    );
    let slice = object("discovery.k8s.io/v1", "EndpointSlice", "web")
        .with("/addressType", "IPv4")
        .with(
            "/endpoints",
            json!([{"addresses": [address], "targetRef": target}]),
        );

    for (source, pointer) in [
        (&endpoints, "/subsets/0/addresses/0/targetRef"),
        (&slice, "/endpoints/0/targetRef"),
    ] {
        there.create(source.clone());
        let expected = json!({"kind": "Pod", "name": "web", "namespace": f.name});
        assert_eq!(
            f.hub.wait_for(&source.key()).pointer(pointer),
            Some(&expected)
        );
    }

    f.assert_at_rest(&[&east]);
    there.patch(&slice.key(), json!({"endpoints": []}));
    eventually("the slice is emptied", || {
        f.hub.get(&slice.key())["endpoints"][0].is_null()
    });
    f.assert_at_rest(&[&east]);
    for source in [endpoints, slice] {
        there.delete(&source.key());
        f.hub.wait_until_gone(&source.key());
    }
}
