//! Other projects' kustomizations.

use std::{fs, path::Path};

use super::project::{KUSTOMIZATION, Project, UNRESTRICTED, config, database};
use crate::harness::{corpus, run};

const REMOTE: &str = "https://github.com/argoproj/argo-workflows/releases/download/v3.4.0/";

fn add_kustomizations(folder: &Path, found: &mut Vec<String>) {
    if folder.join(KUSTOMIZATION).is_file() {
        found.push(folder.display().to_string());
    }
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    for path in paths.filter(|it| it.is_dir()) {
        add_kustomizations(&path, found);
    }
}

#[test]
#[cfg_attr(not(corpus), ignore = "SYNC_CORPUS is not set")]
fn each_gives_what_kustomize_gives_or_fails_as_it_does() {
    let project = Project::of(&[("mirror/namespace-install.yaml", &config("stand-in"))]);
    let map = format!("{REMOTE}={}/", project.path("mirror").display());
    let (mut folders, mut built) = (Vec::new(), 0);
    add_kustomizations(&corpus(), &mut folders);
    for folder in &folders {
        let text = fs::read_to_string(Path::new(folder).join(KUSTOMIZATION)).unwrap();
        if text.contains(REMOTE) {
            assert!(
                project
                    .print(folder, &["--source-map", &map])
                    .contains("stand-in")
            );
            continue;
        }
        let real = run(&mut project.kustomize(folder, &[UNRESTRICTED]));
        if !real.status.success() {
            project.refused(folder, &[]).says("kustomize failed");
        } else if real.stdout.is_empty() {
            assert_eq!(run(&mut project.command(folder, &[])).stdout, "");
        } else {
            assert_eq!(
                project.print(folder, &[]),
                database(&real.stdout),
                "{folder}"
            );
            built += 1;
        }
    }
    assert!(built >= 12, "only {built} of {} were built", folders.len());
}
