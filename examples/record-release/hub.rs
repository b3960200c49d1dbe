//! Links a hub to a member by push, by pull and by a binding.

use crate::files::Files;
use crate::harness::fleet::HOME;
use crate::harness::*;
use crate::recording::clusters::{ACCOUNTS, API_SERVICE, Clusters, KUBECONFIG_SECRETS, roles_file};
use crate::recording::objects;
use crate::recording::snapshot::Snapshot;

const GROUP: &str = "acme.example.test";

pub fn record(files: &mut Files) {
    let has_pod_access = run(&mut sync(&["hub", "--help"])).mentions("--pod-access");
    let clusters = Clusters::with_member(ControlPlane::with_controllers(), has_pod_access);
    let before = ["hub", "member"].map(|side| {
        let mut snapshot = Snapshot::take(&clusters.side(side).cluster);
        // The UID of kube-system is the cluster's id, so that Namespace is recorded too.
        snapshot.0.remove("Namespace/kube-system");
        (side, snapshot)
    });

    let _operator = Operator::start(&clusters.member.cluster, GROUP);
    let hub = clusters.start_hub(&clusters.hub.admin);
    write_targets_and_sources(&clusters);
    let agent = clusters.start_agent(
        &clusters.hub.admin,
        &clusters.member.admin,
        clusters.target("west").uid(),
    );
    fill_links(&clusters);
    clusters.wait_until_ready();

    files.add_lines("hub/interface.txt", clusters.interface(&hub, &agent));
    for (command, side) in ACCOUNTS {
        let printed = clusters.print_rbac(command, side);
        files.add(&roles_file(command, side), printed);
    }
    clusters.wait_until_ready();
    hub.stop();
    agent.stop();
    for (side, earlier) in before {
        let left = Snapshot::take(&clusters.side(side).cluster).added_since(&earlier);
        let left: Vec<_> = left.into_iter().map(without_addresses).collect();
        files.add(&format!("hub/{side}.yaml"), objects::to_yaml(&left));
    }
}

fn write_targets_and_sources(clusters: &Clusters) {
    let hub = &clusters.hub.cluster;
    hub.wait_for(&format!("Namespace/{HOME}"));
    let kubeconfig = clusters.member.admin.kubeconfig_json().to_string();
    let secret = object("v1", "Secret", "east-kubeconfig").in_namespace(HOME);
    hub.create(secret.with("/stringData/value", kubeconfig));
    for mut object in objects::parse(include_str!("hub.yaml")) {
        if object["kind"] == "SyncTarget" && clusters.pod_access.is_some() {
            object = object.with("/spec/podAccess", ["logs", "exec"]);
        }
        eventually("the hub takes the object", || hub.try_create(&object));
    }
    clusters.bind();
    let database = Operator::database(GROUP, "orders", 1).in_namespace("tenant");
    eventually("the hub takes a Database", || hub.try_create(&database));
}

/// Waits for the copies and their status, makes mirrors, and leaves one deletion held.
fn fill_links(clusters: &Clusters) {
    let shop = clusters.hub.cluster.in_namespace("shop");
    let status = eventually("both copies of the Deployment are ready", || {
        let status = shop.find("SyncStatus.syncpod.dev/deployment.apps-web");
        status.filter(|status| status["summary"]["ready"] == 2)
    });
    let copies = |target: &str| {
        let namespace = status["members"][target].text("/namespace");
        clusters.member.cluster.in_namespace(namespace)
    };
    for target in ["east", "west"] {
        let exported = secret(&format!("from-{target}"), "not-a-real-password");
        copies(target).create(exported.clone().labelled("export", "true"));
        shop.wait_for(&exported.key());
        copies(target).wait_for("ConfigMap/settings");
    }
    shop.wait_for("Secret/tenant/orders-connection");
    eventually("the Database has its copy's status", || {
        shop.get(&format!("Database.{GROUP}/tenant/orders"))["status"]["phase"] == "Ready"
    });

    copies("east").wait_for("Service/web");
    copies("east").wait_for("PersistentVolumeClaim/uploads");
    shop.delete("PersistentVolumeClaim/uploads");
    clusters.wait_until_claim_is_held();
}

/// The tests put in a kubeconfig for their own member, and the port of their own hub.
fn without_addresses(object: Value) -> Value {
    if KUBECONFIG_SECRETS.contains(&object.name()) {
        object.without("/data")
    } else if object.key() == API_SERVICE {
        object.without("/spec/service/port").without("/status")
    } else {
        object
    }
}
