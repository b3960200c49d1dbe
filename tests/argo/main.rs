//! `--expand argocd` beside the real Argo CD. Starting that is slow, so one test compares the two and then takes over.

#[path = "../harness/mod.rs"]
mod harness;

mod examples;
mod repository;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use harness::argo_cd::{self, ArgoCd, NAMESPACE, PART_OF, has_synced};
use harness::charts::ChartRepository;
use harness::manual::{assert_only_marks, commands};
use harness::*;

const APPLICATIONS: &str = "Application.argoproj.io";
const CONTROLLER: &str = "argocd-application-controller";
const SET_CONTROLLER: &str = "argocd-applicationset-controller";
const HOOK: &str = "ConfigMap/shop/shop-installed";

#[test]
#[cfg_attr(
    not(all(node, corpus)),
    ignore = "needs root, SYNC_TEST_NODE and SYNC_CORPUS"
)]
fn sync_gives_the_objects_of_argo_cd_and_takes_them_over_in_place() {
    for name in argo_cd::PROGRAMS {
        tools::path(name);
    }
    node::namespaces::enter();
    let (repository, charts) = (GitRepository::new(), ChartRepository::open());
    let (root, applications) = repository::fill(&repository, &charts);
    let theirs = checked_out(&ControlPlane::with_controllers(), &repository);
    let mut argo_cd = ArgoCd::start(&theirs.plane, &theirs.plane.new_user(), true);
    let set_controller = argo_cd.start_application_set_controller();
    // These stand for the two processes.
    for workload in [stateful_set(CONTROLLER), deployment(SET_CONTROLLER)] {
        let name = workload.name().to_owned();
        let workload = workload.with(
            "/spec/template/metadata/labels/app.kubernetes.io~1name",
            name,
        );
        theirs
            .cluster
            .create(workload.labelled(PART_OF, "argocd").in_namespace(NAMESPACE));
    }
    theirs.cluster.create(root);
    within(Duration::from_secs(300), "Argo CD has synced all", || {
        let found = theirs.cluster.list_everywhere(APPLICATIONS);
        found.iter().try_for_each(has_synced)?;
        (found.len() == applications)
            .then_some(())
            .ok_or(format!("{} of {applications}", found.len()))
    });

    let ours = checked_out(&ControlPlane::bare(), &repository);
    ours.shell(
        "kubectl sync -f .//clusters/prod --expand argocd --name prod -n sync-system --run-once",
    )
    .exits(0);
    let (expected, found) = (contents(&theirs), contents(&ours));
    let keys = BTreeSet::from_iter(expected.keys().chain(found.keys()));
    let differing = Vec::from_iter(
        keys.into_iter()
            .filter(|it| expected.get(*it) != found.get(*it)),
    );
    // They fail the test only at its end, so that one start of Argo CD shows all that is wrong.
    for key in &differing {
        eprintln!(
            "{key}\n  Argo CD: {}\n  sync:    {}",
            json!(expected.get(*key)),
            json!(found.get(*key))
        );
    }
    assert!(expected.len() > 2 * applications, "{}", expected.len());
    drop(ours);

    let mut set_controller = Some(set_controller);
    take_over(&theirs, |name| match name {
        CONTROLLER => argo_cd.stop_application_controller(),
        _ => drop(set_controller.take()),
    });
    assert!(differing.is_empty(), "these differ: {differing:?}");
}

/// Follows the page line by line. `stop` ends the process of a controller whose pod is gone.
fn take_over(s: &Scenario, mut stop: impl FnMut(&str)) {
    let [trial, stopping, taking, removing] = &commands("tasks/flux-and-argo-cd.md", "Argo CD");
    let follow = |step: &str| s.shell(&format!("set -eo pipefail\n{step}"));
    eventually("each Deployment has its pods", || {
        let deployments = s.cluster.list_everywhere("Deployment.apps");
        deployments
            .iter()
            .all(|it| it["status"]["readyReplicas"] == it["spec"]["replicas"])
    });
    let before = running(s);
    assert!(before.contains_key(HOOK));

    let audit = s.audit();
    assert_only_marks(&follow(trial).exits(1), &["argocd.argoproj.io/"]);
    audit.assert_no_writes();
    follow(taking).exits(1).says("Argo CD still reconciles");
    let is_record = |it: &audit::Entry| it.namespace == "sync-system" || it.name == "sync-system";
    let writes = Vec::from_iter(audit.writes().into_iter().filter(|it| !is_record(it)));
    assert!(writes.is_empty(), "{writes:#?}");

    for line in stopping.lines() {
        follow(line).exits(0);
        let pods = s.cluster.in_namespace(NAMESPACE).list("Pod");
        let is_gone = |name: &&str| {
            !pods
                .iter()
                .any(|it| it.label("app.kubernetes.io/name") == *name)
        };
        [CONTROLLER, SET_CONTROLLER]
            .into_iter()
            .filter(is_gone)
            .for_each(&mut stop);
    }
    follow(taking).exits(0);
    assert_eq!(running(s), before);
    follow(removing).exits(0);
    follow(trial).exits(0);
    assert_eq!(running(s), before);

    for object in objects(s)
        .iter()
        .filter(|it| it.kind() != "Namespace" && it.key() != HOOK)
    {
        let metadata = object["metadata"].to_string();
        assert!(
            metadata.contains("syncpod.dev/owner") && !metadata.contains("tracking-id"),
            "{object:#}"
        );
    }
    let left = s
        .cluster
        .list_everywhere("CustomResourceDefinition.apiextensions.k8s.io");
    let of_argo_cd = s.cluster.in_namespace(NAMESPACE);
    let left = [
        left,
        of_argo_cd.list("Deployment.apps"),
        of_argo_cd.list("StatefulSet.apps"),
    ];
    assert_eq!(left.concat(), [] as [Value; 0]);
}

fn checked_out(plane: &ControlPlane, repository: &GitRepository) -> Scenario {
    let s = Scenario::on(plane);
    s.shell(&format!(
        "git clone --quiet {} .",
        repository::url(repository)
    ))
    .exits(0);
    s
}

/// Whether it is in a Namespace of the repository's, or is one.
fn is_delivered(s: &Scenario, object: &Value) -> bool {
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .unwrap_or(object.name());
    !namespace.starts_with("kube-")
        && ![NAMESPACE, "default", "sync-system", &s.namespace].contains(&namespace)
}

/// Of every kind that the repository has.
fn objects(s: &Scenario) -> Vec<Value> {
    let kinds = [
        "Namespace",
        "ConfigMap",
        "Secret",
        "Service",
        "Deployment.apps",
    ];
    let all = kinds
        .into_iter()
        .flat_map(|kind| s.cluster.list_everywhere(kind));
    all.filter(|it| is_delivered(s, it) && it.name() != "kube-root-ca.crt")
        .collect()
}

/// Without each tool's own marks, and what the server has chosen.
fn contents(s: &Scenario) -> BTreeMap<String, Value> {
    let marks = [
        "syncpod.dev/",
        "applyset.kubernetes.io/",
        "owned-by-sync-pod",
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/sync-options",
        "last-applied-configuration",
        "deployment.kubernetes.io/revision",
    ];
    let content = |mut object: Value| {
        let [labels, annotations] = ["labels", "annotations"].map(|field| {
            let mut map = object["metadata"][field]
                .as_object()
                .cloned()
                .unwrap_or_default();
            map.retain(|key, _| !marks.iter().any(|it| key.contains(it)));
            map
        });
        for field in ["clusterIP", "clusterIPs"] {
            object["spec"].as_object_mut().map(|it| it.remove(field));
        }
        (
            object.key(),
            json!([labels, annotations, object["spec"], object["data"]]),
        )
    };
    objects(s).into_iter().map(content).collect()
}

/// All that a deletion, a restart or a hook that ran again would change.
fn running(s: &Scenario) -> BTreeMap<String, Value> {
    let made = ["Pod", "ReplicaSet.apps"]
        .into_iter()
        .flat_map(|kind| s.cluster.list_everywhere(kind));
    let essence = |it: Value| {
        // A Deployment's generation also counts the changes of its annotations.
        let generation = it["metadata"]
            .get("generation")
            .filter(|_| it["kind"] != "Deployment");
        (
            it.key(),
            json!([it.uid(), generation, it["spec"], it["data"]]),
        )
    };
    made.filter(|it| is_delivered(s, it))
        .chain(objects(s))
        .map(essence)
        .collect()
}
