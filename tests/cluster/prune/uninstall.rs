//! `--uninstall`

use std::time::Duration;

use crate::{
    harness::*,
    release::hooks::{hook, started},
};

#[track_caller]
fn uninstall(s: &Scenario, flags: &[&str], code: i32) -> Report {
    s.run(&[&["--uninstall", "-o", "json"], flags].concat())
        .exits(code)
        .report()
}

#[test]
fn the_record_goes_last_and_only_once_nothing_is_held() {
    let s = Scenario::shared();
    s.add_all((0..6).map(|number| secret(&format!("s{number}"), "1")))
        .add(claim("data"))
        .sync();

    assert_eq!(
        uninstall(&s, &[], 0)
            .shows("held", "PersistentVolumeClaim/data")
            .keys("deleted")
            .len(),
        6
    );
    let audit = s.audit();
    uninstall(&s, &["--allow-prune", "data"], 0);

    let targets: Vec<_> = audit.writes().iter().map(|write| write.target()).collect();
    assert_eq!(
        targets,
        [
            "persistentvolumeclaims/data".into(),
            format!("secrets/sync-{}.history.0", s.name),
            format!("configmaps/sync-{}", s.name)
        ]
    );
}

#[test]
fn keep_objects_removes_only_our_marks_and_honours_protection() {
    let s = Scenario::shared();
    s.add_all([config_map("plain", "1"), secret("guarded", "1")])
        .sync();
    s.cluster
        .annotate("Secret/guarded", "syncpod.dev/protect", "true");

    uninstall(&s, &["--keep-objects"], 0)
        .shows("released", "ConfigMap/plain")
        .shows("protected", "Secret/guarded");
    s.cluster
        .annotate("Secret/guarded", "syncpod.dev/protect", Value::Null);
    uninstall(&s, &["--keep-objects"], 0).shows("released", "Secret/guarded");

    let plain = s.cluster.get("ConfigMap/plain");
    assert_eq!(
        [
            plain.text("/data/key"),
            plain.annotation("syncpod.dev/owner")
        ],
        ["1", ""]
    );
    assert!(!s.cluster.exists(&s.record()));
    s.run(&["--uninstall"]).exits(0).says("there is no set");
}

#[test]
fn the_records_namespace_goes_with_it_and_a_refused_delete_can_be_repeated() {
    let mut s = Scenario::shared();
    let (proxy, home) = (s.proxy(), namespace(&s.namespace));
    s.add(home.clone()).sync();

    proxy.rule(|request| {
        if request.method == "DELETE" {
            Fault::Status(403)
        } else {
            Fault::Pass
        }
    });
    uninstall(&s, &[], 1).shows("failed", &home.key());
    proxy.pass_all();
    uninstall(&s, &[], 0).shows("deleted", &home.key());
    assert!(!s.cluster.exists(&s.record()));
}

#[test]
fn the_records_namespace_stays_unmarked_if_it_holds_anything_else() {
    let s = Scenario::shared();
    s.add(namespace(&s.namespace)).sync();
    s.cluster.create(secret("theirs", "1"));

    uninstall(&s, &[], 0).shows("released", &namespace(&s.namespace).key());
    assert!(s.cluster.exists("Secret/theirs") && !s.cluster.exists(&s.record()));
}

#[test]
fn a_set_that_is_in_another_namespace_is_pointed_to_and_left_alone() {
    let s = Scenario::shared();
    s.add(secret("ours", "1")).sync();
    let uninstall = |flags: &[&str]| {
        let mut command = sync(&["--uninstall", "--name", &s.name, "--kubeconfig"]);
        run(command.arg(s.identity.kubeconfig()).args(flags))
    };
    let advice = format!("give -n {}", s.namespace);

    uninstall(&[]).exits(1).says(&advice);
    uninstall(&["-f", s.folder().to_str().unwrap()])
        .exits(1)
        .says(&advice);
    uninstall(&["-n", "default"]).exits(0).says(&advice);
    assert!(s.cluster.exists("Secret/ours"));

    uninstall(&["-n", &s.namespace]).exits(0);
    assert!(!s.cluster.exists("Secret/ours"));
    uninstall(&[]).exits(0).says("there is no set");
}

#[test]
fn an_uninstall_that_stopped_before_its_last_delete_is_finished_by_the_next() {
    for with_hook in [false, true] {
        let mut s = Scenario::shared();
        s.add(secret("app", "1"))
            .add_all(with_hook.then(|| hook("backup", "pre-delete")))
            .sync();
        let proxy = s.proxy();
        proxy.rule(|request| {
            match request.method == "DELETE" && request.path().contains("/configmaps/") {
                true => Fault::Status(403),
                false => Fault::Pass,
            }
        });
        s.ask(&["--uninstall"]).exits(1);
        assert!(s.cluster.exists(&s.record()) && s.cluster.list("Secret").is_empty());

        proxy.pass_all();
        let audit = s.audit();
        s.ask(&["--uninstall"]).exits(0);

        assert!(!s.cluster.exists(&s.record()) && started(&audit).is_empty());
    }
}

#[test]
fn an_uninstall_that_deletes_a_crd_deletes_the_record_too() {
    let mut s = Scenario::shared();
    let thing = object(&format!("{}/v1", s.group()), "Thing", "thing");
    s.add_all([
        crd(&s.group(), "Thing"),
        thing.annotated("syncpod.dev/wave", "1"),
    ])
    .add(secret("app", "1"))
    .sync();
    // This gives the watch of the kind time to fail before the run looks at what it could not list.
    let proxy = s.proxy();
    proxy.rule(|request| {
        match request.method == "DELETE" && request.path().contains("/customresourcedefinitions/") {
            true => Fault::DelayResponse(Duration::from_secs(3)),
            false => Fault::Pass,
        }
    });

    s.run(&["--uninstall"]).exits(0);

    assert!(!s.cluster.exists(&s.record()));
}

#[test]
fn nothing_is_deleted_while_the_sets_delete_hooks_are_not_at_hand() {
    let s = Scenario::shared();
    s.add_all([secret("app", "1"), hook("backup", "pre-delete")])
        .sync_with(&["--history", "0"]);

    s.ask(&["--uninstall"])
        .exits(1)
        .says("give the bundle with -f");

    assert!(s.cluster.exists("Secret/app"));
    let audit = s.audit();
    uninstall(&s, &[], 0);
    assert_eq!(started(&audit), ["backup"]);
}

#[test]
fn an_uninstall_that_cannot_list_one_of_the_sets_kinds_fails() {
    let mut s = Scenario::shared();
    s.add_all([secret("app", "1"), service("web")]).sync();
    let proxy = s.proxy();
    proxy.rule(|request| match request.path().ends_with("/services") {
        true => Fault::Status(403),
        false => Fault::Pass,
    });
    s.run(&["--uninstall"])
        .exits(1)
        .says("Service cannot be listed");
    assert!(s.cluster.exists("Service/web") && s.cluster.exists(&s.record()));

    proxy.pass_all();
    uninstall(&s, &[], 0).shows("deleted", "Service/web");
}
