//! The current build reads the revisions that each release stored, and keeps its rollback in force.

use base64::prelude::*;

use crate::harness::*;
use crate::recording::objects::items;
use crate::recording::release::{Release, Set};
use crate::recording::revisions::{LEDGER, LEDGER_REVISIONS, on_ledger};
use crate::recording::roles;
use crate::recording::snapshot::{Snapshot, restore};

fn restored(release: &Release, set: &Set) -> ControlPlane {
    let plane = ControlPlane::bare();
    restore(&plane, &release.objects(&set.file("objects.yaml")));
    plane
}

/// Asserts which revision the live objects are of, and which password the Secret outside the record's Namespace has.
#[track_caller]
fn assert_live(plane: &ControlPlane, version: u32, password: u32) {
    let text = |key: &str, pointer: &str| plane.cluster.get(key).text(pointer).to_owned();
    let decoded = |key, pointer| {
        String::from_utf8(BASE64_STANDARD.decode(text(key, pointer)).unwrap()).unwrap()
    };
    let image = "/spec/template/spec/containers/0/image";
    assert_eq!(
        [
            text("ConfigMap/ledger/settings", "/data/version"),
            text("Deployment.apps/ledger/app", image),
            decoded("Secret/ledger-records/token", "/data/token"),
            decoded("Secret/ledger/login", "/data/password"),
        ],
        [
            format!("v{version}"),
            format!("registry.example.test/app:{version}"),
            format!("not-a-real-token-{version}"),
            format!("not-a-real-password-{password}"),
        ]
    );
    assert_eq!(plane.cluster.exists("ConfigMap/ledger/early"), version == 3);
}

#[test]
fn the_history_and_the_status_read_the_same() {
    for (release, set) in Release::all_with(LEDGER) {
        let plane = restored(&release, &set);
        let user = plane.new_user();
        let audit = plane.audit(&user);

        let history = run(&mut on_ledger(&user, &["history", "-o", "json"])).exits(0);
        let current = yaml(&history.stdout);
        let recorded = yaml(&release.read(&set.file("history.json")));
        assert_eq!(items(&current).len(), LEDGER_REVISIONS.len());
        for (index, entry) in items(&recorded).iter().enumerate() {
            for (field, value) in entry.as_object().unwrap() {
                assert_eq!(&current[index][field], value, "{field} of {entry}");
            }
        }
        let status = run(&mut on_ledger(&user, &["status"]));
        status.exits(0).says("revision 4");
        audit.assert_no_writes();
    }
}

#[test]
fn a_pod_with_the_old_roles_keeps_the_rollback_in_force_and_writes_only_its_lease() {
    for (release, set) in Release::all_with(LEDGER) {
        let plane = restored(&release, &set);
        let account = roles::install(&plane, &release.objects(&set.file("rbac.yaml")));
        let before = Snapshot::take(&plane.cluster);
        let audit = plane.audit(&account);
        let [.., rejected] = LEDGER_REVISIONS;

        let pod = set.start_pod_with(&account, rejected);
        pod.wait_until_idle();
        pod.stop();

        assert_live(&plane, 4, 3);
        before.assert_unchanged(&plane.cluster, |object| {
            (object["kind"] != "Lease").then(|| object.clone())
        });
        let mut writes = audit.writes();
        writes.retain(|write| !matches!(&*write.resource, "leases" | "events"));
        assert!(writes.is_empty(), "the pod wrote {writes:#?}");
    }
}

#[test]
fn a_retry_and_a_rollback_apply_what_the_release_stored() {
    for (release, set) in Release::all_with(LEDGER) {
        let plane = restored(&release, &set);
        let user = plane.new_user();
        let ledger = |args: &[&str]| run(&mut on_ledger(&user, args));
        let checksum = || {
            let app = plane.cluster.get("Deployment.apps/ledger/app");
            let template = &app["spec"]["template"];
            template.annotation("checksum/secret-login").to_owned()
        };
        let before = checksum();
        assert_ne!(before, "");

        ledger(&["retry"]).exits(0);
        assert_live(&plane, 5, 3);

        ledger(&["rollback", "3"]).exits(0);
        assert_live(&plane, 3, 3);
        assert_eq!(checksum(), before);

        // That revision has another password, of which the release stored only a digest.
        ledger(&["rollback", "2", "--allow-prune", "failed"])
            .exits(1)
            .says("Secret/ledger/login");
        assert_live(&plane, 2, 3);
        assert_eq!(checksum(), before);

        ledger(&["rollback", "1"]).exits(0);
        assert_live(&plane, 1, 1);
        assert_ne!(checksum(), before);
    }
}

#[test]
fn a_pod_with_the_old_roles_releases_a_new_revision_and_follows_a_rollback_to_an_old_one() {
    for (release, set) in Release::all_with(LEDGER) {
        let plane = restored(&release, &set);
        let account = roles::install(&plane, &release.objects(&set.file("rbac.yaml")));
        let args = ["--set=version=6", "--set=password=3", "--leader-elect"];
        let pod = Daemon::start(&mut set.command_as(&account, &args));
        let wait_for_revision = |number: u32| {
            eventually(&format!("revision {number} is applied"), || {
                let app = plane.cluster.get("Deployment.apps/ledger/app");
                let image = app.text("/spec/template/spec/containers/0/image");
                image.ends_with(&format!(":{number}"))
            });
            // No controller runs here.
            let app = plane.cluster.get("Deployment.apps/ledger/app");
            let seen = json!({"observedGeneration": app["metadata"]["generation"]});
            plane.cluster.patch_status(&app.key(), seen);
            pod.wait_until_idle();
        };

        wait_for_revision(6);
        assert_live(&plane, 6, 3);

        run(&mut on_ledger(&plane.admin, &["rollback", "4"])).exits(0);
        wait_for_revision(4);
        assert_live(&plane, 4, 3);
    }
}

#[test]
fn a_password_that_the_release_stored_only_as_a_digest_comes_back_after_the_next_change() {
    for (release, set) in Release::all_with(LEDGER) {
        let plane = restored(&release, &set);
        let account = roles::install(&plane, &release.objects(&set.file("rbac.yaml")));
        let args = ["--set=version=6", "--set=password=6", "--run-once"];
        run(&mut set.command_as(&account, &args)).exits(0);
        assert_live(&plane, 6, 6);

        run(&mut on_ledger(&account, &["rollback", "4"])).exits(0);

        assert_live(&plane, 4, 3);
    }
}
