//! A name that is repeated in a container's `env`.

use crate::folder::Folder;
use crate::harness::*;

fn env(entries: &[(&str, &str)]) -> Value {
    let entry = |(name, value): &(&str, &str)| json!({"name": name, "value": value});
    entries.iter().map(entry).collect()
}

#[test]
fn the_last_entry_wins_with_a_warning_in_every_kind_of_pod() {
    let cron_job =
        object("batch/v1", "CronJob", "a").with("/spec/jobTemplate/spec", &job("a")["spec"]);
    let with_init = deployment("a").with(
        "/spec/template/spec/initContainers",
        [json!({"name": "init"})],
    );
    for (manifest, container) in [
        (deployment("a"), CONTAINER),
        (stateful_set("a"), CONTAINER),
        (job("a"), CONTAINER),
        (pod("a"), "/spec/containers/0"),
        (with_init, "/spec/template/spec/initContainers/0"),
        (
            cron_job,
            "/spec/jobTemplate/spec/template/spec/containers/0",
        ),
    ] {
        let with = |entries| {
            Folder::of_objects(&[manifest
                .clone()
                .with(&format!("{container}/env"), env(entries))])
        };
        let repeated = with(&[("A", "default"), ("B", "1"), ("A", "mine"), ("C", "$(A)")]);

        repeated
            .print(&[])
            .exits(0)
            .says("a.yaml:1")
            .says("env repeats A; the last one counts");
        assert_eq!(
            repeated.hash(),
            with(&[("B", "1"), ("A", "mine"), ("C", "$(A)")]).hash()
        );
    }
}

#[test]
fn a_repeat_in_a_kind_that_has_always_loaded_stays_in_the_database() {
    for (api_version, kind) in [
        ("argoproj.io/v1alpha1", "Rollout"),
        ("apps.openshift.io/v1", "DeploymentConfig"),
    ] {
        let manifests = [object(api_version, kind, "a")
            .with("/spec", &deployment("a")["spec"])
            .with(&format!("{CONTAINER}/env"), env(&[("A", "1"), ("A", "2")]))];
        assert_eq!(Folder::of_objects(&manifests).objects(), manifests);
    }
}

#[test]
fn a_default_is_not_dropped_for_an_optional_reference() {
    let reference = json!({"name": "a", "key": "b", "optional": true});
    let optional = json!({"name": "A", "valueFrom": {"configMapKeyRef": reference}});
    let default = json!({"name": "A", "value": "default"});
    let with = |entries: [&Value; 2]| {
        Folder::of_objects(&[deployment("a").with(&format!("{CONTAINER}/env"), entries)])
    };

    with([&default, &optional])
        .refused()
        .says("an optional reference");
    with([&optional, &default]).print(&[]).exits(0);
    with([&optional, &optional]).print(&[]).exits(0);
}
