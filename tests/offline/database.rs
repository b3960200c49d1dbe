use crate::{
    folder::{Folder, THING, documents, hash_of_piped, named, names},
    harness::{self, json},
};

const GOLDEN: &str = "
apiVersion: v1
kind: Secret
metadata: {name: s, namespace: web}
stringData: {password: é}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: d, namespace: web}
spec:
  other: [null, true, false, -7, 0.5]
  template: {spec: {volumes: [{secret: {secretName: s}}]}}
";

/// Clusters and pipelines store the hash. If this fails, the change is wrong, not the figure.
#[test]
fn the_hash_is_frozen() {
    assert_eq!(
        Folder::of(GOLDEN).hash(),
        "75094ac09496616c3a3dbbfe9240772678042244bcb07faa645e8d3631bb7b7d\n"
    );
}

#[test]
fn the_hash_leaves_out_the_name_and_namespace_of_the_set() {
    let named_set = Folder::of(GOLDEN).with("sync.yaml", "name: one\nnamespace: two\n");
    assert_eq!(named_set.hash(), Folder::of(GOLDEN).hash());
}

#[test]
fn objects_print_in_the_order_of_their_keys() {
    let folder = Folder::of(format!("{}---\n{}", named("c"), named("a")))
        .with("0.yaml", named("b"))
        .with("z.yml", GOLDEN);
    assert_eq!(names(&folder.objects()), ["d", "s", "a", "b", "c"]);
}

#[test]
fn secrets_print_folded_and_only_on_request() {
    let folder = Folder::of(
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n\
         data: {a: b2xk, b: \"aHVu\\ndGVy\\n\"}\nstringData: {a: new}\n",
    );
    let secret = &folder.objects()[0];
    assert_eq!(
        (&secret["data"], secret.get("stringData")),
        (&json!({"a": "bmV3", "b": "aHVudGVy"}), None)
    );

    let redacted = folder.sync(&["-f", ".", "--print-db"]).exits(0).stdout;
    assert_eq!(
        documents(&redacted)[0]["data"],
        json!({"a": "*** REDACTED ***", "b": "*** REDACTED ***"})
    );
    Folder::of(redacted)
        .print(&[])
        .exits(0)
        .says("a.yaml:1: Secret/s: data.a holds a placeholder");
}

#[test]
fn an_export_is_the_same_as_the_manifest_that_it_came_from() {
    let exported = json!({
        "apiVersion": "example.test/v1",
        "kind": "Thing",
        "metadata": {
            "name": "a", "namespace": "", "uid": "1", "resourceVersion": "2", "generation": 3, "selfLink": "/a",
            "creationTimestamp": null, "deletionTimestamp": "2020-01-01T00:00:00Z", "managedFields": [{}],
            "labels": {"azure.openshift.io/owned-by-sync-pod": "true", "applyset.kubernetes.io/part-of": "x"},
            "annotations": {
                "kubectl.kubernetes.io/last-applied-configuration": "{}", "deployment.kubernetes.io/revision": "4",
                "syncpod.dev/owner": "x", "syncpod.dev/digest": "x", "syncpod.dev/adopted": "true",
            },
        },
        "status": {"ready": true},
    });
    assert_eq!(
        Folder::of_objects(&[exported]).hash(),
        Folder::of(THING).hash()
    );
}

#[test]
fn helm_test_hooks_are_named_and_left_out() {
    let hook = |name, event| named(&format!("{name}, annotations: {{helm.sh/hook: '{event}'}}"));
    let run = Folder::of(hook("migrate", "pre-install,test"))
        .with("b.yaml", hook("smoke", "test"))
        .print(&[])
        .exits(0);
    assert_eq!(names(&documents(&run.stdout)), ["migrate"]);
    let [warning] = run.stderr.lines().collect::<Vec<_>>()[..] else {
        panic!("expected one warning\n{run}")
    };
    assert!(
        warning.contains("Helm test hooks are left out: Thing.example.test/smoke"),
        "{warning}"
    );
}

#[test]
fn the_embedded_bundle_is_complete_and_prints_to_its_own_hash() {
    let sync = |args: &[&str]| harness::run(&mut harness::sync(args)).exits(0);
    let printed = sync(&["--print-db", "--show-secrets"]);
    assert_eq!(printed.stderr, "");
    assert_eq!(hash_of_piped(&printed.stdout), sync(&["--hash"]).stdout);
    let data = concat!(env!("CARGO_MANIFEST_DIR"), "/data");
    assert_eq!(
        sync(&["-f", data, "--hash"]).stdout,
        sync(&["--hash"]).stdout
    );
    sync(&["--print-db", "--set", "domain=other.test"]).says("host: example.other.test");
}
