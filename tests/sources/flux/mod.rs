//! `--expand flux`, in the modes that need no cluster.

mod building;
mod charts;
mod home;
mod refusals;

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::harness::*;

/// A work tree whose folder `cluster` Flux was bootstrapped with.
struct Repository {
    git: GitRepository,
    programs: Programs,
}

impl Repository {
    fn new() -> Self {
        Self {
            git: GitRepository::new(),
            programs: Programs::new(),
        }
    }

    fn put(&self, path: &str, manifests: impl IntoIterator<Item = Value>) -> &Self {
        let texts = Vec::from_iter(
            manifests
                .into_iter()
                .map(|it| serde_yaml::to_string(&it).unwrap()),
        );
        self.git.write(path, texts.join("---\n"));
        self
    }

    #[track_caller]
    fn run(&self, args: &[&str]) -> Run {
        let mut command = sync(&[
            "-f",
            ".//cluster",
            "--expand",
            "flux",
            "--name",
            "prod",
            "-n",
            "home",
        ]);
        run(self
            .programs
            .give(command.args(args).current_dir(self.git.path())))
    }

    /// By their objects.
    #[track_caller]
    fn sets(&self) -> BTreeMap<String, Value> {
        let run = self.run(&["--print-sets", "-o", "json"]);
        let sets: Vec<Value> =
            serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run}"));
        sets.into_iter()
            .map(|it| (it.text("/object").into(), it))
            .collect()
    }

    #[track_caller]
    fn print(&self, object: &str) -> Run {
        self.run(&["--print-db", "--only", object])
    }

    /// By their keys.
    #[track_caller]
    fn objects(&self, object: &str) -> BTreeMap<String, Value> {
        objects_in(self.print(object))
    }
}

#[track_caller]
fn objects_in(run: Run) -> BTreeMap<String, Value> {
    let text = run.exits(0).stdout;
    let documents =
        serde_yaml::Deserializer::from_str(&text).map(|it| Value::deserialize(it).unwrap());
    documents
        .filter(Value::is_object)
        .map(|it| (it.key(), it))
        .collect()
}

fn keys(objects: &BTreeMap<String, Value>) -> Vec<&str> {
    objects.keys().map(String::as_str).collect()
}

/// An object in `flux-system`.
fn declared(api_version: &str, kind: &str, name: &str, spec: &str) -> Value {
    object(api_version, kind, name)
        .in_namespace("flux-system")
        .with("/spec", yaml(&format!("{{{spec}}}")))
}

/// It builds the folder of its name into the Namespace `apps`.
fn kustomization(name: &str, more: &str) -> Value {
    let spec = format!(
        "path: ./{name}, prune: true, targetNamespace: apps, sourceRef: {{kind: GitRepository, name: flux-system}}, {more}"
    );
    declared(
        "kustomize.toolkit.fluxcd.io/v1",
        "Kustomization",
        name,
        &spec,
    )
}

fn source(kind: &str, name: &str, spec: &str) -> Value {
    declared("source.toolkit.fluxcd.io/v1", kind, name, spec)
}
