//! `--take-ownership` waits for Flux or Argo CD to stop.

use std::sync::LazyLock;

use super::fixtures::*;
use crate::{
    harness::{audit::Audit, platform::*, *},
    install::rbac::run_with_printed_roles,
};

const FLUX: [&str; 2] = ["--take-ownership", "flux"];
const ARGO: [&str; 2] = ["--take-ownership", "argocd"];

/// On a server that has both tools' kinds.
fn scenario() -> Scenario {
    static PLANE: LazyLock<ControlPlane> = LazyLock::new(|| {
        let plane = ControlPlane::bare();
        let argo = definition("argoproj.io", "v1alpha1", "Application");
        for definition in flux_definitions().into_iter().chain([argo]) {
            plane.cluster.install_crd(definition);
        }
        plane
    });
    Scenario::on(&PLANE)
}

/// A Kustomization, and the ConfigMaps that it has applied. Returns its key.
fn applied_by_flux(s: &Scenario, unit: &str, names: &[&str]) -> String {
    for name in names {
        let applied = claimed(config_map(name, "theirs"), KUSTOMIZE, &s.namespace, unit);
        s.cluster.apply_as("kustomize-controller", applied);
    }
    let unit = kustomization(unit, ".").in_namespace(&s.namespace);
    s.cluster.create(unit).key()
}

fn suspend(s: &Scenario, unit: &str, is_suspended: bool) {
    s.cluster
        .patch(unit, json!({"spec": {"suspend": is_suspended}}));
}

fn reads_of_units(audit: &Audit) -> Vec<String> {
    let requests = audit.requests().into_iter();
    let of_units = requests.filter(|it| it.group.ends_with("fluxcd.io") && !it.resource.is_empty());
    of_units.map(|it| it.target()).collect()
}

#[test]
fn a_set_writes_nothing_until_the_commands_of_its_refusal_have_been_run() {
    let s = scenario();
    applied_by_flux(&s, "web", &["a", "b"]);
    s.cluster
        .create(object(&format!("{HELM}/v2"), "HelmRelease", "db").with("/spec", json!({})));
    let of_release = claimed(config_map("c", "theirs"), HELM, &s.namespace, "db");
    s.cluster.apply_as("helm-controller", of_release);
    s.add_all(["a", "b", "c", "new"].map(|name| config_map(name, "ours")));
    s.add(config_map("hook", "ours").annotated("helm.sh/hook", "pre-install,pre-upgrade"));
    let with_flag = |mode: &[&str]| s.run(&[mode, &FLUX].concat());

    let audit = s.audit();
    let refused = with_flag(&["--run-once"]).exits(1);
    let refused = refused.says("Flux still reconciles these objects");
    let mut reads = reads_of_units(&audit);
    reads.sort();
    assert_eq!(reads, ["helmreleases/db", "kustomizations/web"]);
    with_flag(&["--run-once", "--wait", "--partial"]).exits(1);
    let trial = with_flag(&["--diff"]).exits(1).says("+  key: ours");
    assert_eq!(
        trial.stdout.matches("still reconciles").count(),
        1,
        "{trial}"
    );
    assert_eq!(audit.all_writes().len(), 0, "{:#?}", audit.all_writes());

    s.shell(commands_in(&refused.stderr)).exits(0);
    assert!(!with_flag(&["--diff"]).exits(1).mentions("reconciles"));
    s.sync_with(&FLUX).shows("adopted", "ConfigMap/c");
    assert_eq!(s.values(["a", "b", "c", "new", "hook"]), ["ours"; 5]);

    let requests = |flags: &[&str]| {
        let audit = s.audit();
        s.sync_with(flags);
        audit.requests().len()
    };
    assert_eq!(requests(&FLUX), requests(&[]));
}

#[test]
fn an_application_counts_in_any_namespace_while_it_syncs_by_itself_or_operates() {
    let (s, argo) = (scenario(), scenario());
    let name = s.unique("web");
    let automated = json!({"syncPolicy": {"automated": {"prune": true}}});
    let application = object("argoproj.io/v1alpha1", "Application", &name);
    let key = argo
        .cluster
        .create(application.with("/spec", automated))
        .key();
    let id = |instance: &str| format!("{instance}:/ConfigMap:{}/a", s.namespace);
    let tracked = |instance: &str| {
        config_map("a", "theirs").annotated("argocd.argoproj.io/tracking-id", &id(instance))
    };
    let refusal = || s.try_sync(&ARGO).exits(1).says("Argo CD still reconciles");
    s.add(config_map("a", "ours"));

    for marked in [
        tracked(&name),
        tracked(&format!("{}_{name}", argo.namespace)),
        config_map("a", "theirs").labelled("app.kubernetes.io/instance", &name),
    ] {
        s.cluster.apply_as("argocd-controller", marked);
        refusal().says(&format!("{}/{name} syncs by itself", argo.namespace));
    }
    s.shell(commands_in(&refusal().stderr)).exits(0);
    let in_phase = |phase: &str| json!({"status": {"operationState": {"phase": phase}}});
    argo.cluster.patch(&key, in_phase("Running"));
    refusal().says("has an operation under way");
    assert_eq!(s.values(["a"]), ["theirs"]);

    argo.cluster.patch(&key, in_phase("Succeeded"));
    s.sync_with(&ARGO).shows("adopted", "ConfigMap/a");
}

#[test]
fn a_unit_that_cannot_be_read_refuses_and_the_printed_roles_grant_the_read() {
    let mut s = scenario();
    let unit = applied_by_flux(&s, "web", &["a"]);
    suspend(&s, &unit, true);
    let of_deleted_unit = claimed(config_map("b", "theirs"), KUSTOMIZE, &s.namespace, "gone");
    s.cluster.apply_as("kustomize-controller", of_deleted_unit);
    s.add_all(["a", "b"].map(|name| config_map(name, "ours")));
    run_with_printed_roles(&mut s);

    s.try_sync(&FLUX).exits(1).says("web cannot be read");
    assert_eq!(s.values(["a", "b"]), ["theirs"; 2]);

    let roles = s.run(&[&["--print-rbac"], &FLUX[..]].concat()).exits(0);
    let mut kubectl = s.plane.admin.tool("kubectl");
    run_with_input(kubectl.args(["apply", "-f", "-"]), roles.stdout).exits(0);
    eventually("the roles allow the take-over", || {
        !s.try_sync(&FLUX).mentions("cannot be read")
    });
    assert_eq!(s.values(["a", "b"]), ["ours"; 2]);
}

#[test]
fn a_pod_goes_on_once_flux_has_stopped_and_yields_when_it_starts_again() {
    let s = scenario();
    let unit = applied_by_flux(&s, "web", &["a"]);
    s.add_all(["a", "new"].map(|name| config_map(name, "ours")));
    let pod = s.daemon(&FLUX);
    pod.wait_for_problem("Flux still reconciles");
    assert_eq!(s.values(["a", "new"]), ["theirs", "-"]);

    suspend(&s, &unit, true);
    pod.wait_until_ready();
    assert_eq!(s.values(["a", "new"]), ["ours"; 2]);

    suspend(&s, &unit, false);
    let applied = claimed(config_map("a", "theirs"), KUSTOMIZE, &s.namespace, "web");
    s.cluster.apply_as("kustomize-controller", applied);
    pod.wait_for_problem("Flux still reconciles");
    assert_eq!(s.values(["a"]), ["theirs"]);
}

#[test]
fn a_platform_takes_only_the_sets_whose_units_have_stopped() {
    let mut s = scenario();
    let names = ["one", "two", "three"];
    let units = names.map(|name| applied_by_flux(&s, name, &[name]));
    for name in names {
        fill(&s, &format!("sets/{name}"), [config_map(name, "ours")]);
    }
    s.write(
        "cluster/sync.yaml",
        json!({"sets": names.map(entry)}).to_string(),
    );
    s.bundle = format!("{}//cluster", s.folder().display()).into();

    let trial = s.run(&[&["--diff"], &FLUX[..]].concat()).exits(1);
    assert_eq!(trial.stdout.matches("+  key: ours").count(), 3, "{trial}");
    assert_eq!(
        trial.stdout.matches("still reconciles").count(),
        1,
        "{trial}"
    );

    suspend(&s, &units[0], true);
    let report = s.try_sync(&FLUX).exits(1).report();
    assert_eq!(report.set_states(), "one done, three failed, two failed");
    assert_eq!(s.values(names), ["ours", "theirs", "theirs"]);
    assert!(!s.cluster.exists(&s.record_of("two")));
    s.shell(commands_in(report.set("two").0.text("/message")))
        .exits(0);

    let pod = s.daemon(&FLUX);
    eventually_eq("two is taken", || s.values(["two"]), ["ours"]);
    pod.wait_for_problem("three is not suspended");
    assert_eq!(s.values(["three"]), ["theirs"]);
    suspend(&s, &units[2], true);
    pod.wait_until_ready();
    assert_eq!(s.values(names), ["ours"; 3]);
}
