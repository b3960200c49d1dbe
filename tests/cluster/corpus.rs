//! Other projects' manifests, unchanged, on empty clusters.

use crate::harness::*;

/// Syncs a part of the corpus as a user would, and checks with kubectl that all of it arrived.
fn installs_in_one_pass(name: &str, folder: &str, objects: usize) {
    let mut s = Scenario::on(&ControlPlane::bare());
    (s.name, s.namespace, s.bundle) = (name.into(), "default".into(), corpus().join(folder));

    let report = s.sync();

    assert_eq!(
        (report.keys("created").len(), report.objects().len()),
        (objects, objects),
        "{report}"
    );
    let found = s.plane.admin.kubectl(&[
        "get",
        "-o",
        "name",
        "--recursive",
        "-f",
        s.bundle.to_str().unwrap(),
    ]);
    assert_eq!(found.stdout.lines().count(), objects);
    s.assert_settled();
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn kube_prometheus_installs_in_one_pass() {
    installs_in_one_pass("monitoring", "kube-prometheus/manifests", 131);
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn ingress_nginx_installs_in_one_pass() {
    installs_in_one_pass("ingress", "ingress-nginx", 19);
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn the_original_sync_pods_objects_print_and_hash() {
    let offline = |args| {
        run(sync(args)
            .arg("-f")
            .arg(corpus().join("openshift-azure/data")))
        .exits(0)
        .stdout
    };

    let (printed, hash) = (
        offline(&["--print-db", "--show-secrets"]),
        offline(&["--hash"]),
    );

    assert_eq!(
        printed
            .lines()
            .filter(|line| line.starts_with("kind: "))
            .count(),
        726
    );
    assert_eq!(
        hex::decode(hash.strip_suffix('\n').unwrap()).unwrap().len(),
        32
    );
    assert_eq!(
        run_with_input(&mut sync(&["--hash", "-f", "-"]), printed)
            .exits(0)
            .stdout,
        hash
    );
}
