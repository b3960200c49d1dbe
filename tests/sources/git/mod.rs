//! Git repositories and downloads as sources.

mod addresses;
mod boundary;
mod credentials;
mod downloads;
mod following;
mod submodules;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::*;

/// The machine's, with kustomize.
static PATH: LazyLock<String> = LazyLock::new(|| {
    let kustomize = tools::path("kustomize");
    format!(
        "{}:{}",
        text(kustomize.parent().unwrap()),
        std::env::var("PATH").unwrap()
    )
});

fn manifest(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

/// A repository with one ConfigMap, in `NAME.yaml`.
fn holding(name: &str) -> GitRepository {
    GitRepository::with(&[(&format!("{name}.yaml"), &manifest(name))])
}

fn load(source: &str, flags: &[&str]) -> Command {
    let mut command = sync(&["--print-db", "-f", source]);
    command.args(flags).env("PATH", &*PATH);
    command
}

/// The names of the objects that it prints, with spaces between them.
#[track_caller]
fn names(command: &mut Command) -> String {
    let printed = run(command).exits(0).stdout;
    Vec::from_iter(printed.lines().filter_map(|it| it.strip_prefix("  name: "))).join(" ")
}

#[track_caller]
fn refused(command: &mut Command, words: &str) -> Run {
    let refusal = run(command).exits(2).says(words);
    assert_eq!(refusal.stdout, "", "{refusal}");
    refusal
}

/// As a Git host offers it for download: in gzip, with one folder around everything.
fn archive_of(repository: &GitRepository) -> Vec<u8> {
    let folder = temp_dir();
    let file = text(&folder.path().join("a.tgz"));
    repository.git(&["archive", "--prefix=fleet-main/", "-o", &file, "HEAD"]);
    std::fs::read(file).unwrap()
}

fn text(path: &Path) -> String {
    path.display().to_string()
}
