//! The current build takes over the sets that each release synced.
//!
//! The API servers run without controllers, so only `sync` can change an object.

use crate::harness::*;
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

#[test]
fn a_preview_and_a_pass_write_nothing() {
    for release in Release::all() {
        let plane = restored(&release);
        let before = Snapshot::take(&plane.cluster);
        let user = plane.new_user();
        let audit = plane.audit(&user);

        for set in release.sets() {
            run(&mut set.command_as(&user, &["--diff"])).exits(0);
            assert_same_report(&release, &set, &set.sync(&user, &["--wait"]));
        }

        before.assert_unchanged(&plane.cluster, |object| Some(object.clone()));
        assert!(!audit.requests().is_empty());
        audit.assert_no_writes();
    }
}

#[test]
fn a_pod_with_the_old_roles_becomes_ready_and_writes_only_its_lease() {
    for release in Release::all() {
        let plane = restored(&release);
        for set in release.sets() {
            let account = roles::install(&plane, &release.objects(&set.file("rbac.yaml")));
            let before = Snapshot::take(&plane.cluster);
            let audit = plane.audit(&account);

            let pod = set.start_pod(&account);
            assert_same_report(&release, &set, &pod.status());
            pod.stop();

            // A Lease of another name would let an old and a new pod write at once.
            before.assert_unchanged(&plane.cluster, |object| match object.text("/kind") {
                "Lease" => Some(json!({"lease": object.key()})),
                _ => Some(object.clone()),
            });
            let (leases, mut others): (Vec<_>, Vec<_>) = audit
                .all_writes()
                .into_iter()
                .partition(|write| write.resource == "leases");
            others.retain(|write| write.resource != "events");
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
