//! What a mistake in a repository must not lead to.

use crate::harness::{platform::*, *};
use crate::platform::by_each_writer;

/// The folder of `-f` expands, and has these objects.
fn declare(p: &Platform, objects: impl IntoIterator<Item = Value>) {
    p.git
        .write("cluster/sync.yaml", "expand: [flux]")
        .write("cluster/all.yaml", list_of(objects));
}

/// For the folder `sets/NAME`, whose one file has these objects.
fn unit(p: &Platform, name: &str, objects: impl IntoIterator<Item = Value>) -> Value {
    p.git
        .write(&format!("sets/{name}/all.yaml"), list_of(objects));
    let source =
        json!({"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
    object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name)
        .in_namespace(&p.namespace)
        .with(
            "/spec",
            json!({"path": format!("sets/{name}"), "prune": true, "sourceRef": source}),
        )
}

fn content(p: &Platform, name: &str, value: &str) -> Value {
    config_map(name, value).in_namespace(&p.namespace)
}

by_each_writer!(a_child_stays_while_its_parent_cannot_apply_the_commit_that_drops_it);
fn a_child_stays_while_its_parent_cannot_apply_the_commit_that_drops_it(writer: Writer) {
    let p = Platform::shared(writer);
    let (web, set) = (
        unit(&p, "web", [content(&p, "web", "1")]),
        format!("ks-{}-web", p.namespace),
    );
    declare(&p, [web.clone(), content(&p, "own", "1")]);
    p.deliver(&format!("{set} ready, root ready"));
    let uid = p.uid("ConfigMap/web");

    let misspelt = web
        .clone()
        .with("/apiVersion", "kustomize.toolkit.fluxcd.oi/v1");
    declare(&p, [misspelt, content(&p, "own", "1")]);
    p.deliver(&format!("{set} leaving, root failed"));

    declare(&p, [web, content(&p, "own", "1")]);
    p.deliver(&format!("{set} ready, root ready"));
    assert_eq!(p.uid("ConfigMap/web"), uid);
}

#[test]
fn a_tenant_keeps_its_account_whatever_it_says_and_while_the_lockdown_cannot_be_loaded() {
    let p = Platform::shared(Writer::OneOff);
    let instance = |args: &str| {
        let patch =
            json!({"patch": format!("[{{op: add, value: --default-service-account={args}}}]")});
        object("fluxcd.controlplane.io/v1", "FluxInstance", "flux")
            .in_namespace("flux-system")
            .with("/spec/kustomize/patches", [patch])
    };
    let as_flux = |unit: Value| {
        unit.in_namespace("flux-system")
            .with("/spec/serviceAccountName", "kustomize-controller")
    };
    let install = as_flux(unit(&p, "install", [instance("powerless")]));
    let team = unit(&p, "team", [instance(""), content(&p, "taken", "1")]);
    declare(&p, [install, team]);
    let team_state = || {
        let report = p.commit_and_run(&["--run-once"]).exits(1).report();
        assert_eq!(p.values(["taken"]), ["-"]);
        report
            .set(&format!("ks-{}-team", p.namespace))
            .0
            .to_string()
    };
    assert!(team_state().contains("powerless"));

    p.git.write("sets/install/all.yaml", "{kind: ");
    assert!(team_state().contains("says what other sets may do"));
}
