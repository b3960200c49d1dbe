//! The running pod follows its files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use k8s_openapi::jiff::Timestamp;

use crate::{harness::*, pod::watching::idle_pod};

const SETTLE_SECONDS: i64 = 10;

fn await_value(s: &Scenario, key: &str, value: &str) {
    let read = || {
        s.cluster
            .find(key)
            .unwrap_or_default()
            .text("/data/key")
            .to_owned()
    };
    eventually_eq(&format!("{key} holds {value}"), read, value);
}

fn await_applied(s: &Scenario) {
    let applied = || {
        s.cluster
            .get(&s.record())
            .annotation("syncpod.dev/applied-hash")
            .to_owned()
    };
    eventually_eq(
        "the record has the bundle's hash",
        applied,
        s.run(&["--hash"]).exits(0).stdout.trim(),
    );
}

fn await_rejection(pod: &Daemon, why: &str) {
    eventually("/status says that the last good bundle is in use", || {
        let notes = pod.status().0["notes"].to_string();
        (notes.contains("last good bundle") && notes.contains(why))
            .then_some(())
            .ok_or(notes)
    });
    pod.wait_for_log(why);
    eventually_eq(
        "the metric shows it",
        || pod.metric("sync_bundle_valid"),
        Some(0.0),
    );
}

/// Updates a folder as the kubelet does a mounted ConfigMap: the files are links through `..data`, which is swapped.
fn mount(folder: &Path, version: &str, files: &[(&str, Value)]) {
    let (old, hidden) = (fs::read_link(folder.join("..data")), format!("..{version}"));
    fs::create_dir(folder.join(&hidden)).unwrap();
    for (name, manifest) in files {
        let mut file = fs::File::create(folder.join(&hidden).join(name)).unwrap();
        serde_json::to_writer(&mut file, manifest).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    symlink(&hidden, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    for (name, _) in files
        .iter()
        .filter(|(name, _)| !folder.join(name).is_symlink())
    {
        symlink(Path::new("..data").join(name), folder.join(name)).unwrap();
    }
    old.into_iter()
        .for_each(|old| fs::remove_dir_all(folder.join(old)).unwrap());
}

#[test]
fn a_changed_config_map_is_written_with_its_deployment_and_nothing_else() {
    let s = Scenario::shared();
    s.add_all([
        config_map("a", "1"),
        deployment_using("a", "a"),
        config_map("b", "1"),
        deployment_using("b", "b"),
    ]);
    let pod = idle_pod(&s);
    let audit = s.audit();

    s.add(config_map("a", "2"));

    await_applied(&s);
    assert_eq!(
        audit.written(),
        [
            "configmaps/a",
            &format!("configmaps/sync-{}", s.name),
            "deployments/a",
            &format!("secrets/sync-{}.history.1", s.name),
        ]
    );
    s.assert_settled_after(pod);
}

#[test]
fn a_file_in_a_new_folder_is_picked_up_and_its_kind_is_watched() {
    let s = Scenario::shared();
    let _pod = idle_pod(s.add(config_map("settings", "1")));

    s.write("new/folder/service.json", service("web").to_string());

    s.cluster.wait_for("Service/web");
    s.cluster.delete("Service/web");
    s.cluster.wait_for("Service/web");
}

#[test]
fn changed_values_are_reloaded() {
    let (s, elsewhere) = (Scenario::shared(), temp_dir());
    let values = elsewhere.path().join("values.yaml");
    let settings = |greeting: &str| {
        let translation = json!([{"path": "$.data.key", "template": "{{ greeting }} {{ name }}"}]);
        json!({"values": {"greeting": greeting}, "translations": {"ConfigMap/settings": translation}}).to_string()
    };
    fs::write(&values, "name: one").unwrap();
    s.add(config_map("settings", ""))
        .write("sync.yaml", settings("hello"));
    let _pod = s.daemon(&["--interval", "1h", "--values", values.to_str().unwrap()]);
    await_value(&s, "ConfigMap/settings", "hello one");

    fs::write(&values, "name: two").unwrap();
    await_value(&s, "ConfigMap/settings", "hello two");

    s.write("sync.yaml", settings("bye"));
    await_value(&s, "ConfigMap/settings", "bye two");
}

#[test]
fn the_swap_of_a_mounted_config_map_is_noticed_although_sizes_and_times_stay() {
    let s = Scenario::shared();
    mount(s.folder(), "v1", &[("a.json", config_map("a", "1"))]);
    let pod = idle_pod(&s);

    mount(s.folder(), "v2", &[("a.json", config_map("a", "2"))]);
    await_value(&s, "ConfigMap/a", "2");

    mount(
        s.folder(),
        "v3",
        &[
            ("a.json", config_map("a", "2")),
            ("b.json", config_map("b", "3")),
        ],
    );
    await_value(&s, "ConfigMap/b", "3");
    await_applied(&s);
    s.assert_settled_after(pod);
}

#[test]
fn a_broken_tree_keeps_the_last_good_bundle_in_force_until_it_is_mended() {
    let s = Scenario::shared();
    let pod = idle_pod(s.add(config_map("settings", "1")));

    s.write("broken.yaml", "kind: [")
        .add(config_map("settings", "2"));

    await_rejection(&pod, "broken.yaml");
    s.cluster.delete("ConfigMap/settings");
    assert_eq!(
        s.cluster.wait_for("ConfigMap/settings").text("/data/key"),
        "1"
    );
    pod.wait_until_idle();

    s.write("broken.yaml", "");
    await_value(&s, "ConfigMap/settings", "2");
    eventually_eq(
        "the complaint is gone",
        || pod.status().0["notes"].clone(),
        json!([]),
    );
    eventually_eq(
        "the metric shows it",
        || pod.metric("sync_bundle_valid"),
        Some(1.0),
    );
}

#[test]
fn an_emptied_or_missing_tree_keeps_the_last_good_bundle_in_force() {
    let s = Scenario::shared();
    let pod = idle_pod(s.add(config_map("settings", "1")));

    s.remove("ConfigMap/settings");
    await_rejection(&pod, "the bundle is empty");
    fs::remove_dir(s.folder()).unwrap();
    await_rejection(&pod, s.folder().to_str().unwrap());

    s.cluster.delete("ConfigMap/settings");
    await_value(&s, "ConfigMap/settings", "1");
    s.add(config_map("settings", "2"));
    await_value(&s, "ConfigMap/settings", "2");
}

#[test]
fn nothing_is_deleted_until_the_tree_has_been_still_for_ten_seconds() {
    let s = Scenario::shared();
    let pod = idle_pod(s.add_all(["stays", "returns", "goes"].map(|name| config_map(name, "1"))));
    let audit = s.audit();

    s.remove("ConfigMap/returns").remove("ConfigMap/goes");
    pod.wait_for_state("held", "ConfigMap/returns");
    pod.wait_for_state("held", "ConfigMap/goes");
    let last_change = Timestamp::now();
    s.add(config_map("returns", "1"));

    s.cluster.wait_until_gone("ConfigMap/goes");
    let deletes: Vec<_> = audit
        .writes()
        .into_iter()
        .filter(|write| write.verb == "delete")
        .collect();
    assert_eq!(
        deletes.iter().map(audit::Entry::target).collect::<Vec<_>>(),
        ["configmaps/goes"]
    );
    let stillness = deletes[0]
        .received
        .parse::<Timestamp>()
        .unwrap()
        .duration_since(last_change);
    assert!(
        stillness.as_secs() >= SETTLE_SECONDS,
        "deleted after {stillness:?}"
    );
    await_applied(&s);
    s.assert_settled_after(pod);
}

#[test]
fn a_tree_that_was_caught_on_its_way_to_empty_deletes_nothing() {
    let (s, clock) = (Scenario::shared(), Scenario::shared());
    let pod = idle_pod(s.add_all(["first", "second"].map(|name| config_map(name, "1"))));
    let _other_pod =
        idle_pod(clock.add_all(["stays", "tick", "tock"].map(|name| config_map(name, "1"))));

    s.remove("ConfigMap/first");
    pod.wait_for_state("held", "ConfigMap/first");
    s.remove("ConfigMap/second");
    await_rejection(&pod, "the bundle is empty");

    // Another pod's deletions show that the time to settle has passed, twice over.
    for key in ["ConfigMap/tick", "ConfigMap/tock"] {
        clock.remove(key).cluster.wait_until_gone(key);
    }
    assert!(s.cluster.exists("ConfigMap/first"));

    s.add(config_map("second", "1"))
        .cluster
        .wait_until_gone("ConfigMap/first");
}

#[test]
fn a_new_bundle_supersedes_the_wait_for_a_kind() {
    let s = Scenario::shared();
    let awaited = object("monitoring.coreos.com/v1", "NeverServed", "awaited");
    let pod = s.add_all([config_map("settings", "1"), awaited]).daemon(&[
        "--timeout",
        "1h",
        "--interval",
        "1h",
    ]);
    pod.wait_for_log("waiting for the API");

    s.add(config_map("settings", "2"));

    await_value(&s, "ConfigMap/settings", "2");
}

#[test]
fn a_new_bundle_supersedes_the_wait_for_a_server_that_throttles_one_object() {
    let mut s = Scenario::shared();
    let proxy = s.proxy();
    proxy.rule(|request| {
        if request.json()["data"]["key"] == "1" {
            Fault::Throttle(600)
        } else {
            Fault::Pass
        }
    });
    let _pod = s
        .add(config_map("settings", "1"))
        .daemon(&["--timeout", "1h", "--interval", "1h"]);
    eventually("the write is refused", || {
        proxy
            .requests()
            .iter()
            .any(|request| request.path().ends_with("/settings"))
    });

    s.add(config_map("settings", "2"));

    await_value(&s, "ConfigMap/settings", "2");
}
