//! A repository in the style of large home clusters.

use std::fs;

use super::*;
use crate::harness::flux::{FluxHome, SECRET_START};

const UNITS: [&str; 8] = [
    "HelmRelease/shop/db",
    "HelmRelease/shop/web",
    "Kustomization/crew/site",
    "Kustomization/flux-system/apps",
    "Kustomization/flux-system/flux-system",
    "Kustomization/shop/db",
    "Kustomization/shop/legacy",
    "Kustomization/shop/web",
];

fn home() -> (Repository, FluxHome) {
    let r = Repository::new();
    let home = FluxHome::write(&r.git, "");
    (r, home)
}

#[test]
fn every_unit_is_found_with_its_objects_and_no_secret_value_is_shown() {
    let (r, _home) = home();
    r.programs.take_starts();

    let sets = r.sets();

    assert_eq!(keys(&sets), UNITS);
    assert!(sets.values().all(|it| it["error"].is_null()), "{sets:#?}");
    assert_eq!(
        sets["Kustomization/shop/web"]["dependsOn"],
        json!(["ks-shop-db"])
    );
    assert!(
        !r.programs
            .take_starts()
            .iter()
            .any(|it| it.starts_with("helm"))
    );

    let apps = r.objects("Kustomization/flux-system/apps");
    assert_eq!(
        keys(&apps),
        [
            "ConfigMap/shop/cluster-settings",
            "Namespace/shop",
            "Secret/shop/cluster-secrets"
        ]
    );
    let backup = &r.objects("Kustomization/shop/db")["ConfigMap/shop/db-backup"];
    assert_eq!(
        backup.text("/data/key"),
        "5Gi to backup.home.example.test, by ${HOSTNAME}"
    );
    assert_eq!(
        keys(&r.objects("Kustomization/crew/site")),
        ["ConfigMap/crew/page"]
    );
    let web = r.objects("HelmRelease/shop/web").pop_first().unwrap().1;
    assert_eq!(web.text("/data/key"), "www.home.example.test patched");
    assert_eq!(web.text("/data/rendered"), "twice");
    for mode in [&["--print-db"][..], &["--print-plan"], &["--print-sets"]] {
        let run = r.run(mode).exits(0);
        assert!(!run.mentions(SECRET_START), "{run}");
    }
}

#[test]
fn without_a_key_all_is_listed_and_only_what_needs_an_encrypted_value_fails() {
    let ((r, _home), key) = (home(), AgeKey::new());
    let path = "components/common/secrets.yaml";
    let plain = fs::read_to_string(r.git.path().join(path)).unwrap();
    r.git.write(
        path,
        key.encrypt(
            "secrets.yaml",
            plain,
            &["--encrypted-regex", "^stringData$"],
        ),
    );

    assert_eq!(keys(&r.sets()), UNITS);
    assert_eq!(
        keys(&r.objects("Kustomization/shop/legacy")),
        ["ConfigMap/shop/legacy"]
    );
    r.print("Kustomization/shop/web")
        .exits(2)
        .says("may come from the Secret cluster-secrets");
    r.print("HelmRelease/shop/web").exits(2);

    let run = r.run(&[
        "--print-db",
        "--only",
        "HelmRelease/shop/web",
        "--age-key-file",
        &key.path,
    ]);
    assert!(
        !run.exits(0)
            .says("www.home.example.test patched")
            .mentions(SECRET_START)
    );
}
