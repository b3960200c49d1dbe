//! Syncs each set in a release's folder `input`.

use crate::files::Files;
use crate::harness::*;
use crate::recording::release::{Release, Set};
use crate::recording::snapshot::{Snapshot, restore};
use crate::recording::{interface, objects};

pub fn record(release: &Release, files: &mut Files) {
    let embedded = run(&mut sync(&["--hash"])).exits(0).stdout;
    assert_eq!(release.set("example").print(&["--hash"]), embedded);

    let plane = ControlPlane::with_controllers();
    // The interface is recorded on a restored cluster without controllers, which is where the tests look at it.
    let restored = ControlPlane::bare();
    for set in release.sets() {
        record_offline_outputs(&set, files);
        let before = Snapshot::take(&plane.cluster);
        let report = install(&set, &plane);
        let left = Snapshot::take(&plane.cluster).added_since(&before);
        files.add(&set.file("objects.yaml"), objects::to_yaml(&left));
        let state = |entry: &Value| format!("{} {}", entry.text("/state"), entry.text("/key"));
        files.add_lines(&set.file("states.txt"), report.objects().iter().map(state));
        restore(&restored, &left);
    }
    let facts = interface::of_a_set(release, &restored);
    files.add_lines("sets/interface.txt", facts);
}

fn record_offline_outputs(set: &Set, files: &mut Files) {
    files.add(&set.file("hash.txt"), set.print(&["--hash"]));
    files.add(&set.file("hash.json"), set.print(&["--hash", "-o", "json"]));
    for (name, mode) in [("db", "--print-db"), ("rbac", "--print-rbac")] {
        files.add(&set.file(&format!("{name}.yaml")), set.print(&[mode]));
        let list = objects::parse(&set.print(&[mode, "-o", "json"]));
        files.add(&set.file(&format!("{name}.json")), objects::to_json(&list));
    }
}

/// Applies `existing.yaml` with kubectl, syncs the bundle with `removed.yaml` and then without it, and runs the pod.
/// Returns the report of one more pass.
fn install(set: &Set, plane: &ControlPlane) -> Report {
    let user = plane.new_user();
    let existing = set.folder.join("existing.yaml");
    if existing.exists() {
        user.kubectl(&["apply", "-f", existing.to_str().unwrap()]);
    }
    if set.folder.join("removed.yaml").exists() {
        set.sync(&user, &["--wait", "-f", "removed.yaml"]);
    }
    set.sync(&user, &["--wait"]);
    eventually(
        "each Job has completed, and is gone if it has a TTL",
        || {
            plane
                .cluster
                .list_everywhere("Job.batch")
                .iter()
                .all(|job| {
                    let has_ttl = job["spec"]["ttlSecondsAfterFinished"].is_number();
                    !has_ttl && job["status"]["completionTime"].is_string()
                })
        },
    );
    set.start_pod(&user).stop();

    let user = plane.new_user();
    let audit = plane.audit(&user);
    let report = set.sync(&user, &["--wait"]);
    audit.assert_no_writes();
    report
}
