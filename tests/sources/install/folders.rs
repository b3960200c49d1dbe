//! Local charts and kustomizations, which a pod reads from an archive in a Secret.

use std::path::Path;

use super::{CHART, MANIFEST, Printed, print_install, sync_in};
use crate::harness::git::GitRepository;
use crate::harness::*;

fn fleet() -> GitRepository {
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Values.name }} }}";
    let fleet = GitRepository::with(&[
        ("apps/base/kustomization.yaml", "resources: [a.yaml]"),
        ("apps/base/a.yaml", MANIFEST),
        (
            "apps/prod/kustomization.yaml",
            "{resources: [../../apps/base], configMapGenerator: [{name: b, files: [../../shared/b.txt]}]}",
        ),
        ("shared/b.txt", "b"),
        ("shared/values.yaml", "name: shared"),
        ("chart/Chart.yaml", CHART),
        ("chart/values.yaml", "name: own"),
        ("chart/templates/a.yaml", template),
        (
            "release/sync.yaml",
            "{chart: {from: ../chart}, valuesFiles: [../shared/values.yaml]}",
        ),
        ("plain/a.yaml", MANIFEST),
        ("valued/a.yaml", MANIFEST),
        ("valued/sync.yaml", "valuesFiles: [../shared/values.yaml]"),
        ("linked/kustomization.yaml", "resources: [prod]"),
        ("unrelated.env", "PASSWORD=hunter22"),
    ]);
    fleet.link("linked/prod", "../apps/prod");
    fleet
}

/// Runs the printed command with a kubectl that stores the Secret's file in `mount`, and returns the pod's `-f` there.
fn mount_bundle(printed: &Printed, folder: &Path, mount: &Path) -> String {
    let kubectl = r#"kubectl() { for last; do :; done; pair=${last#*=}; cat "${pair#*=}" >"$0/${pair%%=*}"; }"#;
    let script = format!("{kubectl}\n{}", secret_commands(&printed.0).join("\n"));
    let mut shell = process::isolated("sh");
    let made = run(shell.args(["-ec", &script]).arg(mount).current_dir(folder));
    assert_eq!(made.exits(0).stderr, "");
    let path = printed.flag("filename").unwrap();
    path.replace("/etc/sync/bundle", mount.to_str().unwrap())
}

#[test]
fn a_folder_gives_the_same_database_from_its_secret() {
    let (fleet, programs) = (fleet(), Programs::new());
    let mut tar = process::isolated("tar");
    tar.args(["-czf", "all.tgz", "apps", "shared"]);
    run(tar.current_dir(fleet.path())).exits(0);
    let check = |source: &str, needs_programs: bool| {
        let hash = |source: &str| {
            let mut command = sync_in(fleet.path(), &programs, &["--hash", "-f", source]);
            run(&mut command).exits(0).stdout
        };
        let printed = Printed::by(&mut print_install(fleet.path(), &programs, &["-f", source]));
        let mount = temp_dir();
        let mounted = mount_bundle(&printed, fleet.path(), mount.path());
        assert_eq!(hash(&mounted), hash(source), "{source}");
        assert_eq!(printed.has_scratch(), needs_programs, "{source}");
        let archive = mounted.split("//").next().unwrap();
        if archive.ends_with(".tgz") {
            let names = run(process::isolated("tar").args(["-tf", archive])).exits(0);
            assert!(
                !names.mentions(".git") && !names.mentions("unrelated"),
                "{names}"
            );
        }
    };

    for (source, needs_programs) in [
        ("apps/prod", true),
        ("chart", true),
        ("release", true),
        ("valued", true),
        ("all.tgz//apps/prod", true),
        ("plain", false),
        (".//plain", false),
        (".//plain/a.yaml", false),
    ] {
        check(source, needs_programs);
    }
    fleet.remove(".git");
    for source in [".//apps/prod", "apps/base", "chart"] {
        check(source, true);
    }
}

#[test]
fn what_the_secret_would_lack_is_refused() {
    let (fleet, programs) = (fleet(), Programs::new());
    let print = |source| run(&mut print_install(fleet.path(), &programs, &["-f", source])).exits(2);

    print("release/sync.yaml").says("give its folder with -f");
    print("linked").says("a link to a kustomization");
    fleet.remove(".git");
    fleet.write("apps/prod/kustomization.yaml", "resources: [../base]");
    print("apps/prod")
        .says("Secret would lack")
        .says("-f ROOT//PATH");
}

#[test]
fn only_a_file_that_goes_to_sops_needs_the_programs() {
    let (source, programs, age) = (GitRepository::new(), Programs::new(), AgeKey::new());
    source.write("a.yaml", age.encrypt_data(secret("a", "hunter22")));
    let print = || print_install(source.path(), &programs, &["-f", "."]);

    let by_age = Printed::by(print().env("SOPS_AGE_KEY_FILE", &age.path));
    assert!(by_age.flag("age-key-file").is_some() && !by_age.has_scratch());

    // As with a KMS, only sops can get at the key.
    let sops = tools::path("sops");
    let script = format!(
        "SOPS_AGE_KEY_FILE={} exec {} \"$@\"",
        age.path,
        sops.display()
    );
    programs.replace("sops", &script);
    let by_sops = Printed::by(&mut print());
    assert!(by_sops.flag("age-key-file").is_none() && by_sops.has_scratch());
    by_sops.0.says("give the pod access");
}
