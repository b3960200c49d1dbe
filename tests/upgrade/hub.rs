//! The current build takes over the hub and the member that each release linked.

use base64::prelude::*;

use crate::harness::audit::Audit;
use crate::harness::fleet::HOME;
use crate::harness::*;
use crate::recording::clusters::{ACCOUNTS, API_SERVICE, Clusters, KUBECONFIG_SECRETS, roles_file};
use crate::recording::objects::{self, items};
use crate::recording::release::Release;
use crate::recording::snapshot::{Snapshot, restore};
use crate::recording::{interface, roles};

/// Restored clusters without controllers, on which each process has only the roles that the release printed.
struct Restored {
    clusters: Clusters,
    /// In the order of [`ACCOUNTS`].
    accounts: [Identity; 4],
}

impl Restored {
    fn from(release: &Release) -> Self {
        let mut on_hub = release.objects("hub/hub.yaml");
        let api_service = on_hub.iter_mut().find(|it| it.key() == API_SERVICE);
        let clusters = Clusters::with_member(ControlPlane::bare(), api_service.is_some());
        if let (Some(api_service), Some(port)) = (api_service, &clusters.pod_access) {
            api_service["spec"]["service"]["port"] = port.number.into();
        }
        restore(&clusters.hub, &on_hub);
        restore(&clusters.member, &release.objects("hub/member.yaml"));
        let accounts = ACCOUNTS.map(|(command, side)| {
            let printed = release.objects(&roles_file(command, side));
            roles::install(clusters.side(side), &printed)
        });
        let [_, hub_on_member, ..] = &accounts;
        let kubeconfig = BASE64_STANDARD.encode(hub_on_member.kubeconfig_json().to_string());
        for name in KUBECONFIG_SECRETS {
            let key = format!("Secret/{HOME}/{name}");
            let patch = json!({"data": {"value": kubeconfig}});
            clusters.hub.cluster.patch(&key, patch);
        }
        Self { clusters, accounts }
    }

    /// Starts `sync hub` and `sync agent`, and waits until their links work and `east` holds the claim's copy again.
    fn start(&self) -> [Daemon; 2] {
        let [hub_on_hub, _, agent_on_hub, agent_on_member] = &self.accounts;
        let clusters = &self.clusters;
        let west = clusters.target("west");
        // Without the recorded line, one in `problems` shows that this build has judged the held deletion.
        let no_problems = json!({"problems": null});
        let east = clusters.target("east").key();
        clusters.hub.cluster.patch_status(&east, no_problems);
        let hub = clusters.start_hub(hub_on_hub);
        let agent = clusters.start_agent(agent_on_hub, agent_on_member, west.uid());
        clusters.wait_until_ready();
        clusters.wait_until_claim_is_held();
        [hub, agent]
    }

    /// A client on the member, at home in the Namespace that stands for one of the hub's.
    fn copies(&self, target: &str, namespace: &str) -> Client {
        let member = &self.clusters.member.cluster;
        let locator = format!("/{target}/{namespace}");
        let is_it = |it: &Value| it.annotation("syncpod.dev/locator").ends_with(&locator);
        let found = member.list("Namespace").into_iter().find(is_it);
        member.in_namespace(found.expect("the Namespace was recorded").name())
    }

    /// Sends an object each way through each link and removes it again.
    ///
    /// The restored status already says Ready. Only a creation and a deletion show that a link has listed both sides
    /// and prunes.
    fn probe_links(&self) {
        let shop = self.clusters.hub.cluster.in_namespace("shop");
        let tenant = shop.in_namespace("tenant");
        let east = self.copies("east", "shop");
        let west = self.copies("west", "shop");
        let acme = self.copies("acme", "tenant");
        let exported = |object: Value| object.labelled("export", "true");
        let database = Operator::database("acme.example.test", "probe", 1);
        let probes = [
            (&shop, config_map("probe", "1"), vec![&east, &west]),
            (&tenant, database, vec![&acme]),
            (&east, exported(secret("probe-east", "1")), vec![&shop]),
            (&west, exported(secret("probe-west", "1")), vec![&shop]),
            (&acme, exported(secret("probe-acme", "1")), vec![&tenant]),
        ];
        for (from, probe, _) in &probes {
            from.create(probe.clone());
        }
        for (from, probe, destinations) in &probes {
            for destination in destinations {
                destination.wait_for(&probe.key());
            }
            from.delete(&probe.key());
        }
        for (from, probe, destinations) in &probes {
            for side in destinations.iter().chain([from]) {
                side.wait_until_gone(&probe.key());
            }
        }
    }
}

fn is_record(name: &str) -> bool {
    name.starts_with("sync-link.") || name.starts_with("sync-mirror.")
}

/// The part of an object that an upgrade must leave alone: for most, all of it.
fn lasting_part(object: &Value) -> Option<Value> {
    let identity = json!({"key": object.key(), "uid": object.uid()});
    match object.text("/kind") {
        _ if object.name().contains("probe") => None,
        // A build may add to the schemas of the hub's own CRDs.
        _ if interface::is_hub_crd(object) => Some(identity),
        // A build may keep Leases that the release did not.
        "Lease" if object.name().ends_with(".sequence") => None,
        "Lease" => Some(identity),
        // Each leader registers a certificate of its own.
        "APIService" => Some(identity.with("/spec", object["spec"].clone().without("/caBundle"))),
        // A build may add conditions to a target's status, and reword its messages.
        "SyncTarget" => {
            let status = &object["status"];
            let states = items(&status["resources"])
                .iter()
                .chain(items(&status["upsync"]));
            Some(
                identity
                    .with("/spec", &object["spec"])
                    .with("/finalizers", &object["metadata"]["finalizers"])
                    .with("/memberID", &status["memberID"])
                    .with("/resources", Vec::from_iter(states)),
            )
        }
        // A build may add to an entry.
        "SyncStatus" => {
            let mut members = object["members"].clone();
            for entry in members
                .as_object_mut()
                .into_iter()
                .flat_map(|it| it.values_mut())
            {
                *entry = entry.take().with("/appliedVersion", Value::Null);
            }
            Some(
                identity
                    .with("/members", members)
                    .with("/summary", &object["summary"]),
            )
        }
        // A record counts the deletion of the probe, and nothing else in it changes.
        "ConfigMap" if is_record(object.name()) => {
            let metadata = object["metadata"]
                .clone()
                .without("/managedFields")
                .without("/resourceVersion");
            let data = object["data"].as_object().into_iter().flatten();
            Some(identity.with("/metadata", metadata).with(
                "/data",
                Vec::from_iter(data.filter(|(name, _)| *name != "deletions")),
            ))
        }
        _ => Some(object.clone()),
    }
}

#[test]
fn no_source_copy_or_mirror_is_written_and_no_record_changes() {
    for release in Release::all() {
        let restored = Restored::from(&release);
        let Clusters { hub, member, .. } = &restored.clusters;
        let before = [hub, member].map(|plane| (plane, Snapshot::take(&plane.cluster)));
        let accounts = ACCOUNTS.iter().zip(&restored.accounts);
        let audits: Vec<_> = accounts
            .map(|((_, side), account)| restored.clusters.side(side).audit(account))
            .collect();

        let _processes = restored.start();
        restored.probe_links();
        restored.clusters.wait_until_ready();

        for (plane, snapshot) in before {
            snapshot.assert_unchanged(&plane.cluster, lasting_part);
        }
        let mut writes: Vec<_> = audits.iter().flat_map(Audit::writes).collect();
        assert!(writes.iter().any(|write| write.name == "probe"));
        writes.retain(|write| {
            let is_report = write.resource == "synctargets" && write.subresource == "status";
            let is_hub_api = write.name.ends_with(".syncpod.dev") || write.resource == "tunnels";
            let is_probe = write.name.contains("probe");
            // What these writes leave has been compared above.
            let is_compared = write.resource == "syncstatuses" || is_record(&write.name);
            !(is_report || is_hub_api || is_probe || is_compared || write.resource == "leases")
        });
        assert!(writes.is_empty(), "the upgrade wrote {writes:#?}");
    }
}

#[test]
fn old_copies_and_mirrors_still_follow_their_sources() {
    for release in Release::all() {
        let restored = Restored::from(&release);
        let shop = restored.clusters.hub.cluster.in_namespace("shop");
        let east = restored.copies("east", "shop");
        let west = restored.copies("west", "shop");
        let _processes = restored.start();

        shop.patch("ConfigMap/settings", json!({"data": {"key": "2"}}));
        shop.delete("Deployment.apps/web");
        east.delete("Secret/from-east");
        west.patch("Secret/from-west", json!({"data": {"key": "Mg=="}}));

        for copies in [&east, &west] {
            let value = || copies.get("ConfigMap/settings")["data"]["key"].take();
            eventually_eq("the copy follows its source", value, "2");
            copies.wait_until_gone("Deployment.apps/web");
        }
        shop.wait_until_gone("Deployment.apps/web");
        shop.wait_until_gone("Secret/from-east");
        let value = || shop.get("Secret/from-west")["data"]["key"].take();
        eventually_eq("the mirror follows its source", value, "Mg==");
    }
}

#[test]
fn every_role_report_field_route_and_metric_is_still_there() {
    for release in Release::all() {
        let restored = Restored::from(&release);
        let clusters = &restored.clusters;
        let [hub, agent] = restored.start();

        release.assert_kept("hub/interface.txt", &clusters.interface(&hub, &agent));
        for (command, side) in ACCOUNTS {
            let file = roles_file(command, side);
            let printed = objects::parse(&clusters.print_rbac(command, side));
            let [recorded, current] = [release.objects(&file), printed].map(|objects| {
                // An agent's rights on the hub have moved from a ClusterRole into its selected Namespaces.
                let place = |fact: String| match (command, side, fact.split_once(" allows ")) {
                    ("agent", "hub", Some((_, right))) => right.into(),
                    _ => fact,
                };
                roles::grants(&objects).into_iter().map(place).collect()
            });
            release.assert_subset(&file, &recorded, &current);
        }
    }
}

#[test]
fn calls_for_logs_still_reach_a_pushed_and_a_pulling_member() {
    let mut hubs = 0;
    for release in Release::all() {
        let on_hub = release.objects("hub/hub.yaml");
        if !on_hub.iter().any(|object| object.key() == API_SERVICE) {
            continue;
        }
        let restored = Restored::from(&release);
        let _processes = restored.start();

        // Only a link that has found the copy and listed its pods gives this answer.
        let answers = || {
            let logs = restored.clusters.logs("deployment/web");
            logs.stderr.matches("has no pods on this member").count()
        };
        eventually_eq("both links answer", answers, 2);
        hubs += 1;
    }
    assert!(hubs > 0, "no release was recorded with pod access");
}

/// The hub is new, because a restored one has the old schemas whatever the build installs.
#[test]
fn every_field_of_the_crds_is_still_there() {
    let fleet = Fleet::private();
    let _hub = fleet.start_hub(&[]);
    let current = interface::crds(Snapshot::take(&fleet.hub).0.values());
    for release in Release::all() {
        let recorded = interface::crds(&release.objects("hub/hub.yaml"));
        release.assert_subset("hub/hub.yaml", &recorded, &current);
    }
}
