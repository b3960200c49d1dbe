//! What `--print-install` makes of the command line.

use crate::folder::{Folder, documents};
use crate::harness::*;

fn bundle() -> Folder {
    let settings = "name: web\nnamespace: home\ntranslations: {Secret/a: [{path: $.stringData.key, value: password}]}";
    Folder::new()
        .with("b/a.json", secret("a", "").to_string())
        .with("b/sync.yaml", settings)
        .with("my values.yaml", "password: hunter22")
}

const INSTALL: [&str; 5] = [
    "--print-install",
    "--image",
    "example.test/sync:1",
    "-f",
    "b",
];

#[test]
fn the_pod_gets_the_flags_and_each_file_comes_from_a_secret() {
    let flags = [
        "--values",
        "my values.yaml",
        "--set",
        "a=$(HOME)",
        "--rollback-on-failure",
        "--no-hooks",
        "--http-port=81",
        "--context=x",
    ];
    let run = bundle().sync(&[&INSTALL[..], &flags].concat()).exits(0);

    let objects = documents(&run.stdout);
    let kinds = Vec::from_iter(objects.iter().map(|it| it.text("/kind")));
    assert_eq!(
        kinds,
        [
            "Namespace",
            "ServiceAccount",
            "Role",
            "RoleBinding",
            "Deployment",
            "Service"
        ]
    );
    let monitor = &documents(include_str!("../../deploy/monitoring/servicemonitor.yaml"))[0];
    let wanted = monitor["spec"]["selector"]["matchLabels"].as_object();
    for (label, value) in wanted.unwrap() {
        assert_eq!(objects[5]["metadata"]["labels"][label], *value);
        assert_eq!(objects[5]["spec"]["selector"].get(label), None);
    }
    let container = objects[4].pointer(CONTAINER).unwrap();
    assert_eq!(
        container["args"],
        json!([
            "--namespace=home",
            "--filename=/etc/sync/bundle/bundle.tgz",
            "--values=/etc/sync/values/values.yaml",
            "--set=a=$$(HOME)",
            "--no-hooks",
            "--rollback-on-failure=true",
            "--http-port=81",
            "--name=web",
            "--log-format=json",
        ])
    );
    assert_eq!(container["ports"][0]["containerPort"], 81);
    let run = run.says("kubectl create secret generic sync-values -n home --from-file=values.yaml='my values.yaml'");
    assert!(
        !run.says("tar -czhf - -C b . | kubectl create secret generic sync-bundle")
            .mentions("hunter22")
    );
}

#[test]
fn nothing_secret_gets_into_the_deployment() {
    let folder = bundle().with("key.pem", "-----BEGIN PRIVATE KEY-----\nhunter22");
    for (flags, words) in [
        (&["--set", "password=hunter22"][..], "give it with --values"),
        (
            &["--values", "my values.yaml", "--router-ca", "key.pem"],
            "private key",
        ),
    ] {
        assert!(
            !folder
                .sync(&[&INSTALL, flags].concat())
                .exits(2)
                .says(words)
                .mentions("hunter22")
        );
    }
}
