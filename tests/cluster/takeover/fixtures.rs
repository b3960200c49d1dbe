//! Flux's and Argo CD's kinds and objects, with only what these tests read.

use crate::harness::{platform::list_of, *};

pub const KUSTOMIZE: &str = "kustomize.toolkit.fluxcd.io";
pub const HELM: &str = "helm.toolkit.fluxcd.io";
pub const SOURCE: &str = "source.toolkit.fluxcd.io";

/// It has no status subresource, so a test writes a status with its object.
pub fn definition(group: &str, version: &str, kind: &str) -> Value {
    let plural = kind.to_lowercase().replace("tory", "torie") + "s";
    crd(group, kind)
        .with("/metadata/name", format!("{plural}.{group}"))
        .with("/spec/names/plural", plural)
        .with("/spec/versions/0/name", version)
        .without("/spec/versions/0/subresources")
}

pub fn flux_definitions() -> [Value; 4] {
    [
        definition(KUSTOMIZE, "v1", "Kustomization"),
        definition(HELM, "v2", "HelmRelease"),
        definition(SOURCE, "v1", "GitRepository"),
        definition(SOURCE, "v1", "OCIRepository"),
    ]
}

/// In `flux-system`, for a folder of the repository that Flux was bootstrapped from.
pub fn kustomization(name: &str, path: &str) -> Value {
    let source = json!({"kind": "GitRepository", "name": "flux-system"});
    object(&format!("{KUSTOMIZE}/v1"), "Kustomization", name)
        .in_namespace("flux-system")
        .with(
            "/spec",
            json!({"interval": "10m", "path": path, "prune": true, "sourceRef": source}),
        )
}

/// What `flux bootstrap` commits for `clusters/prod`. Nothing is fetched from `origin`.
pub fn bootstrap(origin: &Mock) -> [Value; 2] {
    let url = format!("{}/fleet.git", origin.url());
    let source = object(&format!("{SOURCE}/v1"), "GitRepository", "flux-system")
        .in_namespace("flux-system")
        .with(
            "/spec",
            json!({"interval": "1m", "url": url, "ref": {"branch": "main"}}),
        );
    [source, kustomization("flux-system", "./clusters/prod")]
}

/// With the labels by which one of Flux's controllers claims it.
pub fn claimed(object: Value, group: &str, namespace: &str, name: &str) -> Value {
    object
        .labelled(&format!("{group}/name"), name)
        .labelled(&format!("{group}/namespace"), namespace)
}

pub fn fill(s: &Scenario, folder: &str, manifests: impl IntoIterator<Item = Value>) {
    s.write(&format!("{folder}/all.yaml"), list_of(manifests));
}

/// The commands that a message ends with.
#[track_caller]
pub fn commands_in(message: &str) -> &str {
    let found = message.lines().find_map(|it| it.rsplit_once("run: "));
    found
        .unwrap_or_else(|| panic!("no commands in {message}"))
        .1
}
