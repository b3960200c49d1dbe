//! How the harness comes by its programs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::harness::tools::Toolbox;
use crate::harness::*;

const PROGRAM: &str = "#!/bin/sh\necho it runs\n";

/// Finds nothing on this machine, and downloads only from the mirror.
fn toolbox(cache: &Path, mirror: &Mock) -> Toolbox {
    Toolbox {
        search: Vec::new(),
        cache: cache.into(),
        kubernetes: None,
        mirror: Some(mirror.url()),
    }
}

fn sha256(content: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(content))
}

fn kubectl_mirror(published_checksum: String) -> Mock {
    let mirror = Mock::http();
    mirror.answer(move |request| match request.path().rsplit('/').next() {
        Some("kubectl") => (200, PROGRAM.to_owned()),
        Some("kubectl.sha256") => (200, published_checksum.clone()),
        _ => (404, String::new()),
    });
    mirror
}

fn assert_is_the_program(path: &Path) {
    assert_eq!(fs::read_to_string(path).unwrap(), PROGRAM);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o755);
}

#[test]
fn a_missing_program_is_downloaded_once_in_the_chosen_version() {
    let (cache, mirror) = (temp_dir(), kubectl_mirror(sha256(PROGRAM)));
    let toolbox = Toolbox {
        kubernetes: Some("1.29".into()),
        ..toolbox(cache.path(), &mirror)
    };

    assert_is_the_program(&toolbox.find("kubectl").unwrap());
    assert_is_the_program(&toolbox.find("kubectl").unwrap());

    let requests = mirror.requests();
    assert_eq!(requests.len(), 2);
    assert!(
        requests[1]
            .path()
            .starts_with("/dl.k8s.io/release/v1.29.4/bin/"),
        "{requests:?}"
    );
}

#[test]
fn a_download_that_fails_its_checksum_is_not_kept() {
    let (cache, mirror) = (temp_dir(), kubectl_mirror(sha256("another program")));
    for _ in 0..2 {
        let problem = toolbox(cache.path(), &mirror).find("kubectl").unwrap_err();
        assert!(problem.contains("does not match its checksum"), "{problem}");
    }
    assert!(!cache.path().join("kubectl-1.34.3/bin/kubectl").exists());
}

#[test]
fn a_program_is_taken_out_of_its_release_archive() {
    let (cache, source, mirror) = (temp_dir(), temp_dir(), Mock::http());
    fs::write(source.path().join("kustomize"), PROGRAM).unwrap();
    run(Command::new("tar")
        .args(["-czf", "archive", "kustomize"])
        .current_dir(&source))
    .exits(0);
    let archive = fs::read(source.path().join("archive")).unwrap();
    let mut checksums = format!(
        "{}  kustomize_v5.8.1_windows_amd64.zip\n",
        sha256("another archive")
    );
    for platform in ["linux_amd64", "linux_arm64", "darwin_amd64", "darwin_arm64"] {
        checksums += &format!("{}  kustomize_v5.8.1_{platform}.tar.gz\n", sha256(&archive));
    }
    mirror.answer(move |request| {
        (
            200,
            if request.path().ends_with("checksums.txt") {
                checksums.clone().into()
            } else {
                archive.clone()
            },
        )
    });

    assert_is_the_program(&toolbox(cache.path(), &mirror).find("kustomize").unwrap());
}

#[test]
fn a_program_on_the_search_path_is_used_as_it_is() {
    let (cache, assets, mirror) = (temp_dir(), temp_dir(), Mock::http());
    fs::write(assets.path().join("etcd"), PROGRAM).unwrap();
    let toolbox = Toolbox {
        search: vec![assets.path().into()],
        ..toolbox(cache.path(), &mirror)
    };

    assert_eq!(toolbox.find("etcd"), Ok(assets.path().join("etcd")));
    assert!(mirror.requests().is_empty());
}

#[test]
fn a_program_that_cannot_be_had_is_named_with_the_remedy() {
    let (cache, mirror) = (temp_dir(), kubectl_mirror(String::new()));
    let problem = toolbox(cache.path(), &mirror)
        .find("kube-apiserver")
        .unwrap_err();
    for part in [
        "kube-apiserver 1.34.3 is missing",
        "no micromamba",
        "404",
        "KUBEBUILDER_ASSETS",
    ] {
        assert!(problem.contains(part), "{problem}");
    }
}
