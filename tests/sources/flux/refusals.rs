//! What fails a set by name, and what is an input error.

use super::*;

#[test]
fn what_is_not_supported_fails_only_its_own_set_and_is_named() {
    let r = Repository::new();
    let of = |name, kind: &str| {
        kustomization(name, "").with("/spec/sourceRef", json!({"kind": kind, "name": "other"}))
    };
    let declarations = [
        kustomization("fine", ""),
        kustomization("remote", "kubeConfig: {secretRef: {name: edge}}"),
        kustomization("newer", "postBuild: {substituteAll: hunter-2}"),
        of("bucket", "Bucket"),
        of("signed", "OCIRepository"),
        source(
            "OCIRepository",
            "other",
            "url: 'oci://127.0.0.1:0/a', verify: {provider: cosign}",
        ),
        declared(
            "fluxcd.controlplane.io/v1",
            "ResourceSet",
            "many",
            "resources: []",
        ),
    ];
    r.put("cluster/all.yaml", declarations)
        .put("fine/a.yaml", [config_map("fine", "1")]);

    let sets = r.sets();

    for (object, expected) in [
        (
            "Kustomization/flux-system/remote",
            "spec.kubeConfig is not supported",
        ),
        (
            "Kustomization/flux-system/newer",
            "spec.postBuild.substituteAll is not supported",
        ),
        (
            "Kustomization/flux-system/bucket",
            "Bucket/flux-system/other is of a kind that is not supported",
        ),
        (
            "Kustomization/flux-system/signed",
            "OCIRepository/flux-system/other: spec.verify is not supported",
        ),
        (
            "ResourceSet/flux-system/many",
            "the kind ResourceSet is not supported",
        ),
    ] {
        let error = sets[object].text("/error");
        assert!(
            error.contains(expected) && !error.contains("hunter"),
            "{error}"
        );
    }
    r.print("Kustomization/flux-system/remote")
        .exits(2)
        .says("spec.kubeConfig");
    assert_eq!(
        keys(&r.objects("Kustomization/flux-system/fine")),
        ["ConfigMap/apps/fine"]
    );
}

#[test]
fn an_object_that_cannot_be_finished_is_named_without_a_secret_value() {
    let (r, key) = (Repository::new(), AgeKey::new());
    let web = kustomization(
        "web",
        "postBuild: {substituteFrom: [{kind: Secret, name: values}]}",
    );
    let values = secret("values", "hunter-2: [").in_namespace("flux-system");
    r.put(
        "cluster/all.yaml",
        [web.without("/spec/targetNamespace"), values],
    );
    let placed = |value| config_map("a", value).in_namespace("apps").to_string();

    for (text, expected) in [
        (
            placed("${DOMAIN}"),
            "ConfigMap/apps/a: the variable DOMAIN is not set",
        ),
        (
            placed("${a.b}"),
            "ConfigMap/apps/a: it has a ${ that starts no valid variable",
        ),
        (
            placed("${key}"),
            "ConfigMap/apps/a: it is not valid YAML once",
        ),
        (
            key.encrypt_data(secret("a", "pass-${hunter}-word").in_namespace("apps")),
            "a variable in an encrypted value is not set",
        ),
        (
            config_map("a", "1").to_string(),
            "ConfigMap/a: it has no Namespace",
        ),
    ] {
        r.git.write("web/a.yaml", text);
        let run = r
            .run(&["--print-db", "--age-key-file", &key.path])
            .exits(2)
            .says(expected);
        assert!(!run.mentions("hunter"), "{run}");
    }
}

#[test]
fn objects_that_declare_or_wait_for_each_other_are_an_input_error() {
    let r = Repository::new();
    let unit = |name, more| kustomization(name, more).without("/spec/targetNamespace");
    r.put("cluster/a.yaml", [unit("a", "")])
        .put("a/b.yaml", [unit("b", "")])
        .put("b/a.yaml", [unit("a", "")]);
    r.run(&["--print-sets"]).exits(2).says("in a loop");

    r.put(
        "cluster/a.yaml",
        [
            unit("a", "dependsOn: [{name: b}]"),
            unit("b", "dependsOn: [{name: a}]"),
        ],
    )
    .put("a/b.yaml", [namespace("a")])
    .put("b/a.yaml", [namespace("b")]);
    r.run(&["--print-sets"])
        .exits(2)
        .says("ks-flux-system-a")
        .says("ks-flux-system-b");
}
