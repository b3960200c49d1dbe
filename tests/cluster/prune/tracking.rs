//! What a set has made is not forgotten, whatever gets in the way of deleting it.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::*;

#[test]
fn what_a_killed_pass_made_is_deleted_when_the_next_bundle_drops_it() {
    let mut s = Scenario::shared();
    let (proxy, away) = (s.proxy(), s.cluster.create(namespace(&s.unique("away"))));
    let made = secret("made", "1").in_namespace(away.name());
    proxy.rule(|request| {
        if request.path().ends_with("/services/last") {
            Fault::Hang
        } else {
            Fault::Pass
        }
    });
    let process = Process::spawn(
        &mut s
            .add_all([made.clone(), service("last")])
            .command(&["--run-once"]),
    );
    s.cluster.wait_for(&made.key());
    process.stop(Signal::KILL);

    s.remove(&made.key())
        .remove("Service/last")
        .add(config_map("other", "1"))
        .sync()
        .shows("deleted", &made.key());
    s.assert_settled();
}

#[test]
fn a_refused_delete_is_reported_stays_tracked_and_is_retried() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    s.add_all([config_map("stays", "1"), secret("old", "1")])
        .sync();
    proxy.rule(|request| {
        if request.method == "DELETE" {
            Fault::Status(403)
        } else {
            Fault::Pass
        }
    });

    s.remove("Secret/old")
        .try_sync(&[])
        .exits(1)
        .report()
        .explains("failed", "Secret/old", "Forbidden");
    let pod = s.daemon(&[]);
    pod.wait_for_state("failed", "Secret/old");

    proxy.pass_all();
    s.cluster.wait_until_gone("Secret/old");
}

#[test]
fn a_kind_that_may_not_be_listed_is_neither_pruned_nor_forgotten() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    s.add_all([config_map("stays", "1"), secret("old", "1"), role("old")])
        .sync();
    proxy.rule(|request| {
        if request.path().ends_with("/secrets") {
            Fault::Status(403)
        } else {
            Fault::Pass
        }
    });

    let report = s.remove("Secret/old").remove(&role("old").key()).sync();
    assert!(
        report
            .shows("deleted", &role("old").key())
            .to_string()
            .contains("Secret cannot be listed"),
        "{report}"
    );

    proxy.pass_all();
    s.sync().shows("deleted", "Secret/old");
}

#[test]
fn a_kind_whose_api_is_down_is_remembered_until_it_is_confirmed_gone() {
    let s = Scenario::on(&ControlPlane::bare());
    let (group, definition) = (s.group(), crd(&s.group(), "Widget"));
    let widget = object(&format!("{group}/v1"), "Widget", "old");
    let remembers = || {
        s.cluster
            .get(&s.record())
            .annotation("applyset.kubernetes.io/contains-group-kinds")
            .contains("Widget")
    };
    s.cluster.install_crd(definition.clone());
    s.add(widget.clone()).sync();

    // The group passes from the CRD to an aggregated API without a backend.
    let api = format!("APIService.apiregistration.k8s.io/v1.{group}");
    s.cluster.patch(
        &api,
        json!({
            "metadata": {"labels": null},
            "spec": {"service": {"namespace": s.namespace, "name": "absent"}, "insecureSkipTLSVerify": true},
        }),
    );
    s.cluster.delete(&definition.key());
    eventually("the API is down", || {
        s.cluster
            .request("GET", &format!("/apis/{group}/v1"), &Value::Null)
            .is_err_and(|refusal| refusal.code == 503)
    });
    s.remove(&widget.key()).add(config_map("new", "1"));
    eventually("a pass notes the outage", || {
        s.sync().to_string().contains("is unavailable")
    });
    assert!(remembers() && s.cluster.exists("ConfigMap/new"));

    // Nobody can tell whether an orphan owns this claim's owner.
    let owner = json!({"apiVersion": widget["apiVersion"], "kind": widget["kind"], "name": "any", "uid": "any"});
    s.cluster
        .create(claim("data").with("/metadata/ownerReferences", [owner]));
    s.remove("ConfigMap/new")
        .add(config_map("newer", "1"))
        .sync()
        .explains("held", "ConfigMap/new", "is unavailable");

    s.cluster.delete(&api);
    eventually("the kind is forgotten", || {
        s.try_sync(&[]).status.success() && !remembers()
    });
}

#[test]
fn a_kind_that_discovery_loses_in_the_middle_of_a_pass_is_not_pruned() {
    let mut s = Scenario::shared();
    let (proxy, class) = (s.proxy(), storage_class(&s.unique("fast")));
    s.add(class.clone()).sync();
    let group = |name: &str, kind: &str| {
        let resource = json!({"resource": format!("{}s", kind.to_lowercase()), "responseKind": {"kind": kind}, "scope": "Namespaced"});
        json!({"metadata": {"name": name}, "versions": [{"version": "v1", "resources": [resource]}]})
    };
    let (partial, asked) = (
        json!({"items": [group("apps", "Deployment"), group(&s.group(), "Widget")]}),
        AtomicUsize::new(0),
    );
    proxy.rule(move |request| match request.path() {
        "/apis" if asked.fetch_add(1, Ordering::SeqCst) > 0 => Fault::Answer(200, partial.clone()),
        _ => Fault::Pass,
    });

    // Waiting for the new kind makes the pass discover again.
    s.add_all([
        crd(&s.group(), "Widget"),
        object(&format!("{}/v1", s.group()), "Widget", "new"),
    ]);
    let run = s.try_sync(&["--allow-prune", "failed"]);

    assert!(
        proxy
            .requests()
            .iter()
            .all(|request| request.method != "DELETE"),
        "{run}"
    );
    assert!(s.cluster.exists(&class.key()));
}

#[test]
fn a_terminating_namespace_is_reported_keeps_its_finalizers_and_is_rebuilt() {
    let s = Scenario::shared();
    let home = namespace(&s.unique("app"));
    let inside = secret("inside", "1").in_namespace(home.name());
    s.add_all([home.clone(), inside.clone()]).sync();
    let before = s.cluster.patch(
        &inside.key(),
        json!({"metadata": {"finalizers": ["example.test/wait"]}}),
    );
    s.cluster.delete(&home.key());

    let report = s
        .add(config_map("other", "1"))
        .try_sync(&[])
        .exits(1)
        .report();
    report
        .explains("failed", &home.key(), "terminating")
        .shows("created", "ConfigMap/other");
    let pod = s.daemon(&[]);
    pod.wait_for_state("failed", &inside.key());
    assert_eq!(
        s.cluster.get(&inside.key())["metadata"]["finalizers"],
        before["metadata"]["finalizers"]
    );

    s.cluster
        .patch(&inside.key(), json!({"metadata": {"finalizers": null}}));
    eventually("it is rebuilt", || {
        s.cluster
            .find(&inside.key())
            .is_some_and(|now| now.uid() != before.uid())
    });
}
