//! Takes the sets in a release's folder `revisions` through several revisions.

use crate::files::Files;
use crate::harness::*;
use crate::recording::objects;
use crate::recording::release::{Release, Set};
use crate::recording::revisions::*;
use crate::recording::snapshot::Snapshot;

type Steps = fn(&Set, &ControlPlane, &mut Files);

pub fn record(release: &Release, files: &mut Files) {
    let plane = ControlPlane::with_controllers();
    let with_hooks = WITH_HOOKS.map(|name| (name, stop_during_a_hook as Steps));
    for (name, steps) in with_hooks.into_iter().chain([(LEDGER, roll_back as Steps)]) {
        let Some(set) = release.revised_set(name) else {
            continue;
        };
        let before = Snapshot::take(&plane.cluster);
        steps(&set, &plane, files);
        let left = Snapshot::take(&plane.cluster).added_since(&before);
        files.add(&set.file("objects.yaml"), objects::to_yaml(&left));
    }
}

fn roll_back(set: &Set, plane: &ControlPlane, files: &mut Files) {
    let user = plane.new_user();
    for args in LEDGER_REVISIONS {
        set.sync(&user, &[args, &["--wait"]].concat());
    }
    run(&mut on_ledger(&user, &["rollback", "--wait"])).exits(0);
    let [.., rejected] = LEDGER_REVISIONS;
    let pod = set.start_pod_with(&user, rejected);
    pod.wait_until_idle();
    pod.stop();

    let history = run(&mut on_ledger(&user, &["history", "-o", "json"])).exits(0);
    files.add(&set.file("history.json"), history.stdout);
    let roles = set.print(&[rejected, &["--print-rbac"]].concat());
    files.add(&set.file("rbac.yaml"), roles);
}

/// Stops the pod as an upgrade of `sync` does.
fn stop_during_a_hook(set: &Set, plane: &ControlPlane, files: &mut Files) {
    let user = plane.new_user();
    set.sync(&user, &[INSTALL, &["--wait"]].concat());
    let pods = format!("{}/migrate", set.name());
    plane.kubelet().treat(&pods, Pods::Ignore);
    let pod = Daemon::start(set.command_as(&user, UPGRADE).arg("--leader-elect"));
    eventually("the hook runs", || {
        let jobs = jobs_of(plane, set, "migrate");
        jobs.iter().any(|job| job["status"]["active"] == 1)
    });
    pod.wait_for_problem("migrate");
    pod.stop();

    let roles = set.print(&[UPGRADE, &["--print-rbac"]].concat());
    files.add(&set.file("rbac.yaml"), roles);
}
