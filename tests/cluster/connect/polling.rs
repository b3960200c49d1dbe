//! What a watch does not report, the lists on `--interval` do.

use crate::harness::*;

#[test]
fn changes_behind_a_silent_watch_are_found_on_the_interval() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    proxy.rule(|request| match request.query("resourceVersion") {
        Some(version) if request.is_watch() => Fault::Rewrite(format!(
            "{}?watch=true&labelSelector=nothing&resourceVersion={version}",
            request.path()
        )),
        _ => Fault::Pass,
    });
    s.add_all([config_map("edited", "1"), secret("deleted", "1")]);
    let pod = s.daemon(&["--interval", "1s"]);
    pod.wait_until_idle();

    s.cluster
        .patch("ConfigMap/edited", json!({"data": {"key": "2"}}));
    s.cluster.delete("Secret/deleted");

    s.cluster.wait_for("Secret/deleted");
    let value = || s.cluster.get("ConfigMap/edited")["data"]["key"].take();
    eventually_eq("the edit is undone", value, "1");
    s.cluster
        .annotate(&s.record(), "syncpod.dev/paused", "true");
    eventually_eq("it pauses", || pod.status().0["role"].take(), "paused");
}

#[test]
fn a_kind_without_a_watch_is_repaired_and_pruned_by_the_pod() {
    let mut s = Scenario::shared();
    let (proxy, group) = (s.proxy(), s.group());
    let resource = |kind: &str, verbs: &[&str]| {
        let verbs = [&["get", "list", "create", "patch", "delete"], verbs].concat();
        let plural = format!("{}s", kind.to_lowercase());
        json!({"resource": plural, "responseKind": {"kind": kind}, "scope": "Namespaced", "verbs": verbs})
    };
    let served = |group: &str, resources: &[Value]| json!({"metadata": {"name": group}, "versions": [{"version": "v1", "resources": resources}]});
    // Discovery says that Widgets have no watch. Of Gadgets, only the answer to a watch says so.
    let discovery = json!({"items": [
        served("apps", &[resource("Deployment", &["watch"])]),
        served(&group, &[resource("Widget", &[]), resource("Gadget", &["watch"])]),
    ]});
    proxy.rule(move |request| match request.path() {
        "/apis" => Fault::Answer(200, discovery.clone()),
        path if path.ends_with("dgets") && request.is_watch() => Fault::Status(405),
        _ => Fault::Pass,
    });
    let kinds = ["Widget", "Gadget"];
    let custom = |kind, name| object(&format!("{group}/v1"), kind, name).with("/spec/size", 1);
    for kind in kinds {
        s.cluster.install_crd(crd(&group, kind));
        s.add_all(["edited", "deleted", "dropped"].map(|name| custom(kind, name)));
    }
    s.sync();
    for kind in kinds {
        s.remove(&custom(kind, "dropped").key());
    }

    let pod = s.daemon(&["--interval", "1s"]);
    pod.wait_until_idle();

    for kind in kinds {
        s.cluster.wait_until_gone(&custom(kind, "dropped").key());
        let (edited, deleted) = (custom(kind, "edited").key(), custom(kind, "deleted").key());
        s.cluster.patch(&edited, json!({"spec": {"size": 2}}));
        s.cluster.delete(&deleted);
        s.cluster.wait_for(&deleted);
        let size = || s.cluster.get(&edited)["spec"]["size"].take();
        eventually_eq("the edit is undone", size, 1);
    }
    let watches = |plural| {
        let requests = proxy.requests().into_iter();
        let watches = requests.filter(|r| r.is_watch() && r.path().ends_with(plural));
        watches.count()
    };
    assert_eq!((watches("/widgets"), watches("/gadgets")), (0, 1));
    s.assert_settled_after(pod);
}
