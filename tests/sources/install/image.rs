//! The Dockerfile's target `programs`, as far as it can be checked without a container engine.

use std::fs;

use crate::harness::*;

#[test]
fn the_image_has_the_versions_that_are_tested() {
    let dockerfile = include_str!("../../../Dockerfile");
    for name in ["helm", "kustomize", "sops"] {
        let line = format!(
            "ARG {}_VERSION={}\n",
            name.to_uppercase(),
            tools::pinned_version(name)
        );
        assert!(dockerfile.contains(&line), "the Dockerfile lacks {line}");
    }
    let mut stages = dockerfile.lines().filter(|it| it.starts_with("FROM "));
    assert_eq!(stages.next_back(), Some("FROM scratch"));
}

#[test]
fn a_release_is_installed_only_if_it_has_its_published_checksum() {
    const PUBLISH: &str = "mkdir linux-amd64; echo helm >linux-amd64/helm; echo kustomize >kustomize; echo sops >sops-v3.linux.amd64
        tar -czf helm-v1-linux-amd64.tar.gz linux-amd64; tar -czf kustomize_v2_linux_amd64.tar.gz kustomize
        sha256sum *.gz sops-* | tee helm-v1-linux-amd64.tar.gz.sha256sum checksums.txt >sops-v3.checksums.txt";
    let (published, programs) = (temp_dir(), Programs::new());
    let shell = |script: &str| {
        run(process::isolated("sh")
            .args(["-ec", script])
            .current_dir(&published))
        .exits(0)
    };
    shell(PUBLISH);
    let curl = r#"while [ "$1" != --output ]; do shift; done; cp "$PUBLISHED/${3##*/}" "$2""#;
    programs.replace("curl", curl);
    for name in [
        "mkdir",
        "realpath",
        "mktemp",
        "rm",
        "awk",
        "sha256sum",
        "tar",
        "install",
    ] {
        programs.replace(name, &format!("exec {name} \"$@\""));
    }
    let fetch = || {
        let out = temp_dir();
        let mut script = process::isolated(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/scripts/fetch-programs"
        ));
        script.arg(out.path()).args(["amd64", "1", "2", "3"]);
        let ran = run(programs.give(script.env("PUBLISHED", published.path())));
        (ran.status.success(), fs::read_dir(&out).unwrap().count())
    };

    assert_eq!(fetch(), (true, 3));
    shell("echo other >sops-v3.linux.amd64");
    assert_eq!(fetch(), (false, 2));
    shell(": >checksums.txt");
    assert_eq!(fetch(), (false, 1));
}
