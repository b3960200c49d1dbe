//! OpenShift's APIs, and what it puts into each project.

use crate::{
    harness::{
        openshift::{PROJECT_UID, fill_project, restricted_v2},
        *,
    },
    install::rbac::run_with_printed_roles,
};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy");

fn template(name: &str) -> Value {
    object("template.openshift.io/v1", "Template", name).with("/objects", json!([]))
}

fn openshift_role(name: &str) -> Value {
    role(name).with("/apiVersion", "authorization.openshift.io/v1")
}

/// Binds the Role `reader` of that Namespace.
fn openshift_binding(namespace: &str, subject: Value) -> Value {
    object("authorization.openshift.io/v1", "RoleBinding", "reader")
        .with(
            "/roleRef",
            json!({"name": "reader", "namespace": namespace}),
        )
        .with("/subjects", [subject])
}

#[test]
fn a_template_is_synced_watched_and_pruned_through_the_resource_that_stores_it() {
    const KEY: &str = "Template.template.openshift.io/web";
    let mut s = Scenario::shared();
    let proxy = s.openshift();
    s.add_all([template("web"), template("stays")]);

    s.sync().shows("created", KEY);
    s.assert_settled();
    let daemon = s.daemon(&["--interval", "1h"]);
    daemon.wait_until_idle();
    s.cluster.delete(KEY);
    s.cluster.wait_for(KEY);
    daemon.stop();

    s.remove(KEY).sync().shows("deleted", KEY);
    let requests = proxy.requests();
    assert!(
        requests
            .iter()
            .all(|request| !request.uri.contains("processedtemplates"))
    );
}

#[test]
fn a_projects_defaults_do_not_hold_it_but_anyones_own_objects_do() {
    let mut s = Scenario::shared();
    let _proxy = s.openshift();
    let (plain, project) = (s.unique("plain"), s.unique("project"));
    let keys = [
        format!("Namespace/{plain}"),
        format!("Project.project.openshift.io/{project}"),
    ];
    s.add_all([
        config_map("stays", "1"),
        namespace(&plain),
        object("project.openshift.io/v1", "Project", &project),
        config_map("inside", "1").in_namespace(&project),
    ]);
    s.sync().shows("created", &keys[1]);
    s.assert_settled();
    s.remove(&format!("ConfigMap/{project}/inside"));
    let places = [&plain, &project].map(|name| s.cluster.in_namespace(name));
    for (place, key) in places.iter().zip(&keys) {
        fill_project(place);
        place.create(config_map("istio-ca-root-cert", "1").labelled("istio.io/config", "true"));
        place.create(template("theirs"));
        s.remove(key);
    }
    let both_are_held_by = |text: &str| {
        let report = s.sync();
        for key in &keys {
            report.explains("held", key, text);
        }
    };

    both_are_held_by("Template.template.openshift.io/");

    let binding = "RoleBinding.rbac.authorization.k8s.io/system:image-pullers";
    for place in &places {
        place.delete("Template.template.openshift.io/theirs");
        let subjects = json!({"subjects": [{"kind": "User", "name": "a colleague"}]});
        place.patch_as("kubectl-edit", binding, subjects);
    }
    both_are_held_by("/system:image-pullers");

    for place in &places {
        place.delete(binding);
        place.annotate("ServiceAccount/builder", "example.test/cloud-role", "ci");
    }
    both_are_held_by("/builder");

    for place in &places {
        place.annotate(
            "ServiceAccount/builder",
            "example.test/cloud-role",
            Value::Null,
        );
    }
    let report = s.sync();
    for name in [&plain, &project] {
        let namespace = s.cluster.find(&format!("Namespace/{name}"));
        let is_deleted = |namespace: Value| namespace["status"]["phase"] == "Terminating";
        assert!(namespace.is_none_or(is_deleted), "{report}");
    }
}

#[test]
fn roles_that_an_apply_cannot_create_are_posted_updated_and_pruned_with_the_printed_roles() {
    const ROLE: &str = "Role.authorization.openshift.io/reader";
    const BINDING: &str = "RoleBinding.authorization.openshift.io/reader";
    const STORED: &str = "RoleBinding.rbac.authorization.k8s.io/reader";
    let mut s = Scenario::shared();
    let home = s.namespace.clone();
    let bind = |user: &str| openshift_binding(&home, json!({"kind": "User", "name": user}));
    let gives_more_than_sync_has =
        openshift_role("reader").with("/rules", [rule("", "pods/exec", "create")]);
    s.add_all([
        config_map("stays", "1"),
        gives_more_than_sync_has,
        bind("ann"),
    ]);
    run_with_printed_roles(&mut s);
    let _proxy = s.openshift();
    let user = || s.cluster.get(STORED).text("/subjects/0/name").to_owned();

    let preview = s.run(&["--diff", "-o", "json"]).report();
    preview.shows("created", ROLE).shows("created", BINDING);
    assert!(!s.cluster.exists("Role.rbac.authorization.k8s.io/reader"));

    s.sync().shows("created", ROLE).shows("created", BINDING);
    assert_eq!(user(), "ann");
    s.assert_settled();

    s.add(bind("bob")).sync().shows("changed", BINDING);
    assert_eq!(user(), "bob");
    s.assert_settled();

    s.cluster.patch(
        STORED,
        json!({"subjects": [{"kind": "User", "name": "eve"}]}),
    );
    s.sync().shows("changed", BINDING);
    assert_eq!(user(), "bob");

    s.add(bind("bob").without("/subjects")).sync();
    assert!(s.cluster.get(STORED)["subjects"].is_null());

    let ours = json!({"kind": "ServiceAccount", "name": "sync", "namespace": home});
    s.add(openshift_binding(&home, ours)).sync();
    let report = s.remove(BINDING).remove(ROLE).sync();
    report.shows("held", BINDING).shows("held", ROLE);

    s.cluster.patch(
        STORED,
        json!({"subjects": [{"kind": "User", "name": "ann"}]}),
    );
    s.sync().shows("deleted", BINDING).shows("deleted", ROLE);
    assert!(!s.cluster.exists(STORED));
    s.assert_settled();
}

#[test]
fn an_object_is_posted_however_its_server_refuses_the_apply() {
    let mut s = Scenario::shared();
    let group = s.group();
    s.cluster.install_crd(crd(&group, "Widget"));
    let proxy = s.proxy();
    proxy.rule(|request| match request.path().rsplit_once("/widgets/") {
        Some((_, code)) if request.method == "PATCH" => Fault::Status(code.parse().unwrap()),
        _ => Fault::Pass,
    });
    let widget = |name| object(&format!("{group}/v1"), "Widget", name);

    let report = s.add_all(["404", "405", "415"].map(widget)).sync();

    assert_eq!(report.keys("created").len(), 3, "{report}");
    s.assert_settled();
}

#[test]
fn an_object_keeps_its_uid_when_its_manifest_changes_to_the_kind_that_stores_it() {
    let mut s = Scenario::shared();
    let _proxy = s.openshift();
    let project = s.unique("project");
    let views = [
        object("project.openshift.io/v1", "Project", &project),
        openshift_role("reader"),
    ];
    let stored = [namespace(&project), role("reader")];
    s.add_all(views.clone()).sync();
    let uids = || {
        let live = stored.iter().map(|object| s.cluster.get(&object.key()));
        Vec::from_iter(live.map(|object| object.uid().to_owned()))
    };
    let before = uids();

    for view in &views {
        s.remove(&view.key());
    }
    let report = s.add_all(stored.clone()).sync();

    assert_eq!(report.keys("changed").len(), 2, "{report}");
    assert!(report.keys("deleted").is_empty(), "{report}");
    assert_eq!(uids(), before);
    s.assert_settled();
}

#[test]
fn a_preview_sends_no_dry_run_that_openshift_would_carry_out() {
    let s = Scenario::shared();
    s.cluster
        .install_crd(crd("image.openshift.io", "ImageStreamTag"));
    let audit = s.audit();

    s.add(object("image.openshift.io/v1", "ImageStreamTag", "web"))
        .run(&["--diff"])
        .says("spec.tags");

    let mut requests = audit.requests();
    requests.retain(|request| request.resource == "imagestreamtags");
    assert!(!requests.is_empty() && requests.iter().all(|request| !request.is_dry_run()));
}

#[test]
fn the_shipped_pod_is_admitted_with_the_user_that_openshift_assigns() {
    let (s, constraints) = (Scenario::shared(), Mock::https(&[]));
    constraints.admit(restricted_v2);
    let webhook = constraints.webhook("Mutating", &s.namespace, "pods");
    let webhook = s
        .cluster
        .create(webhook.with("/webhooks/0/rules/0/operations", ["CREATE"]));
    let with_own_user = pod("own").with("/spec/securityContext/runAsUser", 65532);
    eventually("the constraints are enforced", || {
        let created = s.cluster.try_create(&with_own_user);
        let created = created.map(|_| s.cluster.delete("Pod/own"));
        created.is_err_and(|refusal| refusal.message.contains("restricted-v2"))
    });

    s.kubectl(&["apply", "-f", DEPLOY]);

    let pod = eventually("the pod is admitted", || {
        let mut pods = s.cluster.list("Pod").into_iter();
        pods.find(|pod| pod.name().starts_with("sync-"))
    });
    assert_eq!(pod["spec"]["securityContext"]["runAsUser"], PROJECT_UID);
    s.cluster.delete(&webhook.key());
}
