use crate::{
    folder::Folder,
    harness::{Value, json},
};

fn config(kind: &str, namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "data": data})
}

fn workload(kind: &str, namespace: &str, pod: Value) -> Value {
    let metadata = json!({"name": "w", "namespace": namespace});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": {"template": {"spec": pod}}})
}

fn user(namespace: &str, name: &str) -> Value {
    let volumes = json!([{"configMap": {"name": name}}, {"secret": {"secretName": name}}]);
    workload("Deployment", namespace, json!({"volumes": volumes}))
}

fn annotations(folder: &Folder) -> Value {
    let workload = folder
        .objects()
        .into_iter()
        .find(|object| object["apiVersion"] == "apps/v1")
        .unwrap();
    workload["spec"]["template"]["metadata"]["annotations"].clone()
}

fn checksums(objects: &[Value]) -> Value {
    annotations(&Folder::of_objects(objects))
}

/// A change to either would restart every workload on an upgrade.
#[test]
fn names_and_values_are_frozen() {
    let long = "x".repeat(60);
    assert_eq!(
        checksums(&[
            user("a", "c"),
            config("ConfigMap", "a", "c", json!({"k": "v"}))
        ]),
        json!({"checksum/configmap-c": "506720b2fe912dfe066b4f04f1067dab856e1360f6f46b5593116cc1cc3aba32"})
    );
    assert_eq!(
        checksums(&[
            user("", &long),
            config("Secret", "a", &long, json!({})),
            config("Secret", "b", &long, json!({}))
        ]),
        json!({format!("checksum/secret-{}-42f2d973", &long[..47]): "30fffd9e771824923abe420f608da3435344ff380cdc34d2fa269a3616a71139"})
    );
}

#[test]
fn every_kind_of_use_counts_in_every_kind_of_workload() {
    let pod = json!({
        "volumes": [{"configMap": {"name": "a"}}, {"projected": {"sources": [{"secret": {"name": "b"}}]}}],
        "initContainers": [{"envFrom": [{"configMapRef": {"name": "c"}}, {"secretRef": {"name": "foreign"}}]}],
        "containers": [{"env": [{"name": "D", "valueFrom": {"secretKeyRef": {"name": "d"}}}]}],
    });
    let configs = [
        ("ConfigMap", "a"),
        ("Secret", "b"),
        ("ConfigMap", "c"),
        ("Secret", "d"),
        ("Secret", "unused"),
    ];
    let configs = configs.map(|(kind, name)| config(kind, "n", name, json!({})));
    for kind in ["Deployment", "DaemonSet", "StatefulSet"] {
        let found = checksums(&[&configs[..], &[workload(kind, "n", pod.clone())]].concat());
        let found: Vec<_> = found.as_object().unwrap().keys().collect();
        assert_eq!(
            found,
            [
                "checksum/configmap-a",
                "checksum/configmap-c",
                "checksum/secret-b",
                "checksum/secret-d"
            ]
        );
    }
}

#[test]
fn a_checksum_follows_content_and_nothing_else() {
    let of = |kind, fields: Value| {
        let mut config = config(kind, "n", "c", Value::Null);
        json_patch::merge(&mut config, &fields);
        checksums(&[user("n", "c"), config])
    };
    let different = [
        of("ConfigMap", json!({"data": {"a": "YQ=="}})),
        of("ConfigMap", json!({"binaryData": {"a": "YQ=="}})),
        of("ConfigMap", json!({"data": {"ab": "c"}})),
        of("ConfigMap", json!({"data": {"a": "bc"}})),
        of("ConfigMap", json!({"data": {"a": "", "bc": ""}})),
    ];
    assert!(
        different
            .iter()
            .enumerate()
            .all(|(index, one)| !different[..index].contains(one)),
        "{different:?}"
    );

    let plain = of("Secret", json!({"data": {"a": "YQ=="}}));
    assert_eq!(
        of(
            "Secret",
            json!({"stringData": {"a": "a"}, "metadata": {"labels": {"x": "y"}}})
        ),
        plain
    );
    let ignoring = json!({"annotations": {"syncpod.dev/ignore": "$.data.b"}});
    assert_eq!(
        of(
            "Secret",
            json!({"stringData": {"a": "a", "b": "b"}, "metadata": ignoring})
        ),
        plain
    );
    assert_eq!(
        of(
            "Secret",
            json!({"metadata": {"labels": {"syncpod.dev/apply": "False"}}})
        ),
        Value::Null
    );
}

#[test]
fn a_missing_namespace_may_stand_for_any() {
    let of = |workload, configs: &[&str]| {
        let configs = configs
            .iter()
            .map(|namespace| config("ConfigMap", namespace, "c", json!({"in": namespace})));
        checksums(&configs.chain([user(workload, "c")]).collect::<Vec<_>>())
    };
    assert_eq!(of("a", &["b"]), Value::Null);
    assert_eq!(of("a", &["a", "b", ""]), of("a", &["a"]));
    assert_eq!(of("a", &["b", ""]), of("", &[""]));
    assert_eq!(of("", &["a"]), of("a", &["a"]));
    assert!(![of("", &["a"]), of("", &["b"]), Value::Null].contains(&of("", &["a", "b"])));
}

#[test]
fn a_salt_changes_the_checksum() {
    let salted = |salt| {
        let folder = Folder::of_objects(&[
            user("n", "c"),
            config("Secret", "n", "c", json!({"a": "YQ=="})),
        ]);
        annotations(&folder.with(
            "sync.yaml",
            format!("checksumSalt: '{{{{ salt }}}}'\nvalues: {{salt: {salt}}}"),
        ))
    };
    assert_eq!(salted("one"), salted("one"));
    assert_ne!(salted("one"), salted("two"));
}
