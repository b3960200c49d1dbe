//! A Kustomization's `force` and `healthChecks`, which hold for its set without a mark on any object.

use super::fixtures::*;
use crate::{harness::*, install::rbac::run_with_printed_roles};

const SET: &str = "ks-flux-system-app";

/// A repository with the Kustomization `app`, which has these settings and applies the folder `app`.
fn declare(s: &mut Scenario, origin: &Mock, settings: Value) {
    let mut app = kustomization("app", "./app").with("/spec/targetNamespace", &s.namespace);
    for (name, value) in settings.as_object().unwrap() {
        app["spec"][name] = value.clone();
    }
    fill(
        s,
        "clusters/prod",
        bootstrap(origin).into_iter().chain([app]),
    );
    s.write("clusters/prod/sync.yaml", "expand: [flux]");
    s.bundle = format!("{}//clusters/prod", s.folder().display()).into();
}

fn check(s: &Scenario, object: &Value) -> Value {
    let (version, kind) = (&object["apiVersion"], &object["kind"]);
    json!({"apiVersion": version, "kind": kind, "name": object.name(), "namespace": s.namespace})
}

fn set_ready(s: &Scenario, object: &Value, status: &str) {
    let conditions = json!([{"type": "Ready", "status": status, "message": "warming up"}]);
    s.cluster
        .patch_status(&object.key(), json!({"conditions": conditions}));
}

#[test]
fn force_recreates_any_object_but_one_that_forbids_it() {
    let (mut s, origin) = (Scenario::shared(), Mock::http());
    let frozen = |name, value| config_map(name, value).with("/immutable", true);
    let kept = |value| frozen("kept", value).annotated("syncpod.dev/recreate", "false");
    declare(&mut s, &origin, json!({}));
    fill(&s, "app", [frozen("a", "1"), kept("1")]);
    s.sync();
    fill(&s, "app", [frozen("a", "2"), kept("1")]);
    s.try_sync(&[]).exits(1).says("immutable");

    declare(&mut s, &origin, json!({"force": true}));
    s.sync();
    assert_eq!(s.values(["a"]), ["2"]);
    let live = s.cluster.get("ConfigMap/a");
    assert_eq!(live.annotation("syncpod.dev/recreate"), "");

    // A rollback has only the record to go by.
    s.ask(&["rollback", "--only", SET, "1"]).exits(0);
    assert_eq!(s.values(["a"]), ["1"]);

    fill(&s, "app", [frozen("a", "3"), kept("3")]);
    s.try_sync(&[]).exits(1).says("immutable");
    assert_eq!(s.values(["a", "kept"]), ["1", "1"]);
}

#[test]
fn a_set_is_ready_only_with_its_health_checks_whoever_makes_their_objects() {
    let (mut s, origin) = (Scenario::shared(), Mock::http());
    let of_kind = |kind: &str, name: &str| object(&format!("{}/v1", s.group()), kind, name);
    let (own, unchecked) = (of_kind("Widget", "own"), of_kind("Widget", "unchecked"));
    let (made, late) = (of_kind("Widget", "made"), of_kind("Gadget", "late"));
    s.cluster.install_crd(crd(&s.group(), "Widget"));
    let checks = [&own, &made, &late].map(|it| check(&s, it));
    declare(&mut s, &origin, json!({"healthChecks": checks}));
    fill(&s, "app", [own.clone(), unchecked]);

    s.sync();
    let record = s.cluster.get(&s.record_of(SET)).to_string();
    assert!(record.contains("applied-hash"), "{record}");
    let status = s.wait_for_cause(&["/own: it has no status", "/made: it does not exist"]);
    assert!(!status.mentions("unchecked"), "{status}");

    let pod = s.daemon(&[]);
    pod.wait_for_problem("no version of Gadget");
    set_ready(&s, &own, "True");
    s.cluster.create(made.clone());
    set_ready(&s, &made, "False");
    // The check names a Namespace, and the kind turns out to have none.
    s.cluster
        .install_crd(crd(&s.group(), "Gadget").with("/spec/scope", "Cluster"));
    s.cluster.create(late.clone());
    set_ready(&s, &late, "True");
    eventually("only one check is left", || match &pod.problems()[..] {
        [only] if only.contains("made") && only.contains("warming up") => Ok(()),
        problems => Err(format!("{problems:?}")),
    });
    s.wait_for_cause(&["made", "warming up"]);

    set_ready(&s, &made, "True");
    pod.wait_until_ready();
    s.ask(&["status"]).exits(0);
    s.cluster.delete(&made.key());
    s.wait_for_cause(&["made", "does not exist"]);
    pod.wait_for_problem("made is not ready");
    pod.stop();

    run_with_printed_roles(&mut s);
    let audit = s.audit();
    let mut waiting = Process::spawn(&mut s.command(&["--run-once", "--wait"]));
    eventually("it has looked again", || {
        waiting.assert_running();
        let requests = audit.requests().into_iter();
        requests.filter(|it| it.target() == "widgets/made").count() > 1
    });
    s.cluster.create(made.clone());
    set_ready(&s, &made, "True");
    waiting.wait().exits(0);
}
