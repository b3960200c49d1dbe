use crate::{
    folder::{documents, hash_of_piped},
    harness::{self, Run},
};

fn prints_and_hashes(folder: &str, objects: usize) -> Run {
    let sync = |args: &[&str]| {
        harness::run(
            harness::sync(args)
                .arg("-f")
                .arg(harness::corpus().join(folder)),
        )
        .exits(0)
    };
    let printed = sync(&["--print-db", "--show-secrets"]);
    assert_eq!(documents(&printed.stdout).len(), objects);
    assert_eq!(hash_of_piped(&printed.stdout), sync(&["--hash"]).stdout);
    printed
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn the_original_sync_pods_objects_print_and_hash() {
    let run = prints_and_hashes("openshift-azure/data", 726);
    assert_eq!(run.stderr.matches("holds a placeholder").count(), 57);
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn real_bundles_print_and_hash_without_a_warning() {
    assert_eq!(
        prints_and_hashes("kube-prometheus/manifests", 131).stderr,
        ""
    );
    assert_eq!(prints_and_hashes("ingress-nginx", 19).stderr, "");
}
