//! Several sets that declare one Namespace or CRD.

use std::sync::Mutex;

use crate::{harness::*, install::rbac::run_with_printed_roles};

/// Two sets, each with this manifest and an object of its own. The first owns it.
fn two_sets(manifest: impl Fn(&Scenario) -> Value) -> (Scenario, Scenario, Value) {
    let first = Scenario::shared();
    let second = first.sibling();
    let manifest = manifest(&first);
    for s in [&first, &second] {
        s.add_all([manifest.clone(), secret(&s.name, "1")]);
    }
    first.sync();
    second
        .sync()
        .explains("adopted", &manifest.key(), "shared with");
    (first, second, manifest)
}

fn team(s: &Scenario) -> Value {
    namespace(&s.unique("team")).labelled("team", "a")
}

fn is_there(s: &Scenario, key: &str) -> bool {
    let found = s.cluster.find(key);
    found.is_some_and(|object| object["metadata"]["deletionTimestamp"].is_null())
}

#[test]
fn it_is_deleted_only_by_the_last_set_to_leave_whichever_that_is() {
    let widgets = |s: &Scenario| crd(&s.group(), "Widget");
    for (manifest, owner_leaves_first, uninstalls) in [
        (team as fn(&Scenario) -> Value, true, false),
        (team, false, true),
        (widgets, true, true),
        (widgets, false, false),
    ] {
        let (owner, sharer, manifest) = two_sets(manifest);
        let key = manifest.key();
        owner.assert_settled();
        sharer.assert_settled();
        let leave = |s: &Scenario| {
            let mode = if uninstalls {
                "--uninstall"
            } else {
                "--run-once"
            };
            let flags = [mode, "-o", "json", "--allow-prune", "data"];
            s.remove(&key).run(&flags).exits(0).report()
        };
        let (first, last) = match owner_leaves_first {
            true => (&owner, &sharer),
            false => (&sharer, &owner),
        };

        leave(first).explains("released", &key, &last.name);
        assert!(is_there(first, &key));
        assert_eq!(first.cluster.exists(&first.record()), !uninstalls);
        leave(last).shows("deleted", &key);
    }
}

#[test]
fn each_set_keeps_its_own_labels_and_one_that_disagrees_overwrites_nothing() {
    let (owner, mut sharer, manifest) = two_sets(team);
    let key = manifest.key();
    let labels =
        || ["team", "mesh", "tier"].map(|name| owner.cluster.get(&key).label(name).to_owned());
    owner.add(manifest.clone().labelled("tier", "1")).sync();
    sharer.add(manifest.clone().labelled("mesh", "on"));
    run_with_printed_roles(&mut sharer);
    sharer.run(&["--diff"]).exits(1).says("mesh");
    assert_eq!(labels(), ["a", "", "1"]);
    sharer.sync().shows("changed", &key);
    assert_eq!(labels(), ["a", "on", "1"]);

    sharer.add(manifest.clone().labelled("team", "b"));
    let report = sharer.try_sync(&[]).exits(1).report();
    report
        .explains("conflict", &key, "metadata.labels.team")
        .explains(
            "conflict",
            &key,
            &format!("--take-ownership {}", owner.name),
        );
    assert_eq!(labels(), ["a", "on", "1"]);
    owner.assert_settled();

    owner.remove(&key).sync().shows("released", &key);
    sharer.sync().shows("changed", &key);
    assert_eq!(labels(), ["b", "", ""]);
    owner.assert_settled();
    sharer.assert_settled();
}

#[test]
fn a_set_that_has_disagreed_from_the_start_keeps_it_alive() {
    let owner = Scenario::shared();
    let (other, key) = (owner.sibling(), team(&owner).key());
    owner.add_all([team(&owner), secret("own", "1")]).sync();
    other.add(team(&owner).labelled("team", "b"));
    other
        .try_sync(&[])
        .exits(1)
        .report()
        .shows("conflict", &key);
    assert_eq!(owner.cluster.get(&key).label("team"), "a");

    owner
        .remove(&key)
        .sync()
        .explains("released", &key, &other.name);

    other.sync().shows("changed", &key);
    assert_eq!(owner.cluster.get(&key).label("team"), "b");
}

#[test]
fn a_set_whose_record_has_vanished_keeps_nothing_alive() {
    let (owner, sharer, manifest) = two_sets(team);
    sharer.cluster.delete(&sharer.record());

    owner
        .remove(&manifest.key())
        .sync()
        .shows("deleted", &manifest.key());
}

#[test]
fn sets_whose_records_are_in_the_shared_namespace_uninstall_one_after_the_other() {
    let (owner, sharer, home) = two_sets(|s| namespace(&s.namespace));
    let uninstall = |s: &Scenario| s.run(&["--uninstall", "-o", "json"]).exits(0).report();

    uninstall(&owner).shows("released", &home.key());
    sharer
        .sync()
        .shows("unchanged", &secret(&sharer.name, "1").key());
    uninstall(&sharer).shows("deleted", &home.key());
}

#[test]
fn two_pods_that_start_together_repair_it_and_do_not_fight() {
    let first = Scenario::shared();
    let second = first.sibling();
    let key = team(&first).key();
    first.add(team(&first).labelled("one", "1"));
    second.add(team(&first).labelled("two", "2"));
    let pods = [&first, &second].map(|s| s.daemon(&["--interval", "1h"]));
    let has_both = || {
        let live = first.cluster.find(&key);
        live.is_some_and(|live| live.label("one") == "1" && live.label("two") == "2")
    };
    eventually("both sets have written", has_both);

    first.cluster.patch(
        &key,
        json!({"metadata": {"labels": {"one": null, "two": null}}}),
    );
    eventually("both labels are back", has_both);

    for pod in pods {
        pod.wait_until_idle();
        let repairs = pod.status().0["repairs"].as_array().unwrap().len();
        assert!(repairs <= 1, "{}", pod.log());
        pod.stop();
    }
    for mut s in [first, second] {
        s.identity = s.plane.new_user();
        s.assert_settled();
    }
}

#[test]
fn the_owners_keep_mark_outlasts_it_but_its_allow_delete_does_not() {
    for (name, value, last_state) in [
        ("syncpod.dev/prune", "false", "released"),
        ("argocd.argoproj.io/sync-options", "Prune=false", "released"),
        ("syncpod.dev/allow-delete", "true", "held"),
    ] {
        let (owner, heir, manifest) = two_sets(team);
        let key = manifest.key();
        owner
            .cluster
            .create(secret("theirs", "1").in_namespace(manifest.name()));
        owner.add(manifest.clone().annotated(name, value)).sync();

        owner.remove(&key).sync().shows("released", &key);
        if last_state == "released" {
            heir.sync().shows("changed", &key);
        }

        heir.remove(&key).sync().shows(last_state, &key);
        assert!(is_there(&heir, &key));
    }
}

#[test]
fn a_set_that_joins_between_the_owners_read_and_its_delete_keeps_the_object() {
    let mut owner = Scenario::shared();
    let joiner = owner.sibling();
    let key = team(&owner).key();
    for s in [&owner, &joiner] {
        s.add_all([team(&owner), secret(&s.name, "1")]);
    }
    owner.sync();
    let proxy = owner.proxy();
    let join = Mutex::new(joiner.command(&["--run-once"]));
    proxy.rule(move |request| {
        if request.method == "DELETE" {
            run(&mut join.lock().unwrap()).exits(0);
        }
        Fault::Pass
    });

    let report = owner.remove(&key).sync();

    report.explains("released", &key, &joiner.name);
    assert!(is_there(&owner, &key));
    joiner.sync();
    joiner.assert_settled();
}

#[test]
fn a_sharer_that_leaves_does_not_bring_back_what_was_deleted_meanwhile() {
    let (owner, mut sharer, manifest) = two_sets(|s| crd(&s.group(), "Widget"));
    let key = manifest.key();
    let proxy = sharer.proxy();
    let (cluster, doomed) = (owner.cluster.clone(), key.clone());
    proxy.rule(move |request| {
        if request.is_write() && request.path().contains("customresourcedefinitions") {
            cluster.delete(&doomed);
            cluster.wait_until_gone(&doomed);
        }
        Fault::Pass
    });

    sharer.remove(&key).sync();

    assert!(!owner.cluster.exists(&key));
}
