//! Argo CD's own examples of ApplicationSets, changed only so that they run side by side, on one cluster and offline.

use std::fs;
use std::process::Command;

use crate::harness::argo_cd::{NAMESPACE, OWN_SERVER};
use crate::harness::*;

pub const FOLDER: &str = "applicationset/examples";

/// With the number of Applications that each gives.
const EXAMPLES: [(&str, usize); 11] = [
    ("list-generator/list-example", 2),
    ("list-generator/list-example-fasttemplate", 2),
    ("git-generator-directory/git-directories-example", 2),
    (
        "git-generator-directory/git-directories-example-fasttemplate",
        2,
    ),
    (
        "git-generator-directory/excludes/git-directories-exclude-example-fasttemplate",
        2,
    ),
    ("git-generator-files-discovery/git-generator-files", 2),
    (
        "git-generator-files-discovery/git-generator-files-fasttemplate",
        2,
    ),
    (
        "git-generator-files-discovery/excludes/git-files-exclude-example",
        1,
    ),
    (
        "git-generator-files-discovery/excludes/git-files-exclude-example-fasttemplate",
        1,
    ),
    ("matrix/list-and-git", 4),
    ("matrix/list-and-git-fasttemplate", 4),
];

/// Copies their files. It returns the ApplicationSets, and the number of their Applications.
pub fn copy_into(repository: &GitRepository, url: &str) -> (Vec<Value>, usize) {
    let from = corpus().join("argo-cd-examples/applicationset");
    run(Command::new("cp")
        .args(["-R", "--no-preserve=mode"])
        .arg(from)
        .arg(repository.path()))
    .exits(0);
    // These add-ons would be downloaded, or would have one CRD in several Applications.
    for parent in [
        "git-generator-directory",
        "git-generator-directory/excludes",
        "matrix",
    ] {
        let addons = format!("{FOLDER}/{parent}/cluster-addons");
        let release = config_map(
            "of-chart",
            "{{ .Release.Name }} in {{ .Release.Namespace }}",
        );
        repository
            .remove(&format!("{addons}/prometheus-operator/requirements.yaml"))
            .write(
                &format!("{addons}/prometheus-operator/templates/a.yaml"),
                release.to_string(),
            )
            .write(
                &format!("{addons}/argo-workflows/kustomization.yaml"),
                "configMapGenerator: [{name: of-overlay, literals: [a=b]}]",
            );
    }
    let sets = EXAMPLES.iter().enumerate().map(|(index, (name, _))| {
        let text =
            fs::read_to_string(repository.path().join(format!("{FOLDER}/{name}.yaml"))).unwrap();
        let text = text.replace("https://github.com/argoproj/argo-cd.git", url);
        let set = yaml(
            &text
                .replace("https://1.2.3.4", OWN_SERVER)
                .replace("https://2.4.6.8", OWN_SERVER),
        );
        let name = format!("e{index}-{}", set.text("/spec/template/metadata/name"));
        let policy = json!({"automated": {"prune": true}, "syncOptions": ["CreateNamespace=true"]});
        set.in_namespace(NAMESPACE)
            .with("/metadata/name", format!("e{index}"))
            .with("/spec/template/metadata/name", &name)
            .with("/spec/template/spec/destination/namespace", &name)
            .with("/spec/template/spec/syncPolicy", policy)
    });
    (
        sets.collect(),
        EXAMPLES.iter().map(|(_, count)| count).sum(),
    )
}
