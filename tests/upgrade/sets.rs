//! The current build takes over the sets that each release synced.
//!
//! The API servers run without controllers, so only `sync` can change an object.

use crate::harness::audit::Entry;
use crate::harness::*;
use crate::recording::objects::items;
use crate::recording::release::{Release, Set};
use crate::recording::snapshot::{Snapshot, restore};
use crate::recording::{interface, roles};

fn restored(release: &Release) -> ControlPlane {
    let plane = ControlPlane::bare();
    for set in release.sets() {
        restore(&plane, &release.objects(&set.file("objects.yaml")));
    }
    plane
}

/// The recorded `(state, key)` of each object in the release's last report.
fn recorded_states(release: &Release, set: &Set) -> Vec<(String, String)> {
    let lines = release.read(&set.file("states.txt"));
    let pairs = lines.lines().map(|line| line.split_once(' ').unwrap());
    pairs
        .map(|(state, key)| (state.into(), key.into()))
        .collect()
}

#[track_caller]
fn assert_same_report(release: &Release, set: &Set, report: &Report) {
    let hash = release.read(&set.file("hash.txt"));
    assert_eq!(report.0["hash"], hash.trim());
    for (state, key) in recorded_states(release, set) {
        // A release may have applied delete and rollback hooks. They must stay, but may be reported as left alone.
        let is_unapplied_hook = key.contains("/on-delete") || key.contains("/on-rollback");
        if !(is_unapplied_hook && matches!(report.state(&key), "skipped" | "held")) {
            report.shows(&state, &key);
        }
    }
}

/// What a set from before there was a history writes at its first pass: the record, and the first revision.
struct FirstRevisions {
    /// The Namespace and name of each record that has no history.
    records: Vec<(String, String)>,
}

impl FirstRevisions {
    fn due_in(before: &Snapshot) -> Self {
        let records = before.0.values().filter(|object| {
            let is_record = object["metadata"]["labels"]["applyset.kubernetes.io/id"].is_string()
                && !object.annotation("syncpod.dev/format").is_empty();
            is_record && object["data"]["history"].is_null()
        });
        let place = |it: &Value| (it.text("/metadata/namespace").into(), it.name().into());
        Self {
            records: records.map(place).collect(),
        }
    }

    fn has(&self, resource: &str, namespace: &str, name: &str) -> bool {
        self.records.iter().any(|(home, record)| {
            let is_chunk = resource == "secrets" && name == format!("{record}.history.0");
            home == namespace && (is_chunk || (resource == "configmaps" && name == record))
        })
    }

    fn has_object(&self, object: &Value) -> bool {
        let resource = format!("{}s", object.kind().to_lowercase());
        self.has(&resource, object.text("/metadata/namespace"), object.name())
    }

    fn has_write(&self, write: &Entry) -> bool {
        write.verb != "delete" && self.has(&write.resource, &write.namespace, &write.name)
    }

    #[track_caller]
    fn assert_recorded(&self, cluster: &Client) {
        for (namespace, name) in &self.records {
            let record = cluster.get(&format!("ConfigMap/{namespace}/{name}"));
            let history = yaml(record.text("/data/history"));
            assert_eq!(items(&history["revisions"]).len(), 1, "{record}");
        }
    }
}

#[test]
fn a_preview_writes_nothing_and_a_pass_only_a_missing_first_revision() {
    for release in Release::all() {
        let plane = restored(&release);
        let before = Snapshot::take(&plane.cluster);
        let user = plane.new_user();
        let audit = plane.audit(&user);

        for set in release.sets() {
            run(&mut set.command_as(&user, &["--diff"])).exits(0);
        }
        audit.assert_no_writes();
        for set in release.sets() {
            assert_same_report(&release, &set, &set.sync(&user, &["--wait"]));
        }

        let first = FirstRevisions::due_in(&before);
        assert_eq!(first.records.is_empty(), release.name() != "f3748a1");
        first.assert_recorded(&plane.cluster);
        // Whoever writes takes the set's Lease first.
        let is_written = |it: &Value| it["kind"] == "Lease" || first.has_object(it);
        before.assert_unchanged(&plane.cluster, |object| {
            (first.records.is_empty() || !is_written(object)).then(|| object.clone())
        });
        assert!(!audit.requests().is_empty());
        let mut others = audit.writes();
        others.retain(|write| !first.has_write(write));
        assert!(others.is_empty(), "the pass wrote {others:#?}");

        let audit = plane.audit(&user);
        for set in release.sets() {
            set.sync(&user, &["--wait"]);
        }
        audit.assert_no_writes();
    }
}

#[test]
fn a_pod_with_the_old_roles_becomes_ready_and_writes_only_its_lease_and_a_first_revision() {
    for release in Release::all() {
        let plane = restored(&release);
        for set in release.sets() {
            let account = roles::install(&plane, &release.objects(&set.file("rbac.yaml")));
            let before = Snapshot::take(&plane.cluster);
            let audit = plane.audit(&account);

            let pod = set.start_pod(&account);
            assert_same_report(&release, &set, &pod.status());
            pod.stop();

            let first = FirstRevisions::due_in(&before);
            // A Lease of another name would let an old and a new pod write at once.
            before.assert_unchanged(&plane.cluster, |object| match object.text("/kind") {
                "Lease" => Some(json!({"lease": object.key()})),
                _ => (!first.has_object(object)).then(|| object.clone()),
            });
            let (leases, mut others): (Vec<_>, Vec<_>) = audit
                .all_writes()
                .into_iter()
                .partition(|write| write.resource == "leases");
            others.retain(|write| write.resource != "events" && !first.has_write(write));
            assert!(!leases.is_empty(), "{} took no Lease", set.name());
            assert!(others.is_empty(), "{} wrote {others:#?}", set.name());
        }
    }
}

#[test]
fn the_sets_can_still_be_changed_and_pruned() {
    for release in Release::all() {
        let plane = restored(&release);
        let user = plane.new_user();
        let shop = release.set("shop");
        let template = || plane.cluster.get("Deployment.apps/shop/web")["spec"]["template"].take();
        let before = template();

        let report = shop.sync(&user, &["--set=region=west"]);

        assert_eq!(
            report.keys("changed"),
            ["ConfigMap/settings", "Deployment.apps/web"]
        );
        let kept = |name| template().annotation(name) == before.annotation(name);
        assert!(!kept("checksum/configmap-settings"));
        assert!(kept("checksum/secret-login"));

        let mut pruned = 0;
        for set in release.sets() {
            set.sync(&user, &["--allow-prune=many,data"]);
            let recorded = release.objects(&set.file("objects.yaml"));
            for (state, key) in recorded_states(&release, &set) {
                let existed = recorded.iter().any(|object| object.key() == key);
                // Without controllers, a claim keeps its finalizer.
                let stays = |object: Value| object["metadata"]["deletionTimestamp"].is_null();
                let exists = plane.cluster.find(&key).is_some_and(stays);
                assert_eq!(exists, existed && state != "held", "{key} was {state}");
                pruned += usize::from(state == "held");
            }
        }
        assert!(pruned > 0, "{} left no held orphan", release.name());
    }
}

#[test]
fn every_report_field_route_and_metric_is_still_there() {
    for release in Release::all() {
        let current = interface::of_a_set(&release, &restored(&release));
        release.assert_kept("sets/interface.txt", &current);
    }
}
