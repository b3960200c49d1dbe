//! The pod meets files that are incomplete, large, or too much work to render.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::{harness::*, pod::watching::idle_pod};

fn await_value(s: &Scenario, key: &str, value: &str) {
    eventually(&format!("{key} has its value"), || {
        s.cluster
            .find(key)
            .is_some_and(|live| live.text("/data/key") == value)
    });
}

#[test]
fn a_pod_that_starts_on_half_a_folder_deletes_nothing_for_ten_seconds() {
    let s = Scenario::shared();
    s.add_all(["stays", "late", "goes"].map(|name| config_map(name, "1")))
        .sync();
    s.remove("ConfigMap/late").remove("ConfigMap/goes");
    let late = s.cluster.get("ConfigMap/late");

    let pod = s.daemon(&["--interval", "1h"]);
    pod.wait_for_state("held", "ConfigMap/late");
    pod.wait_for_state("held", "ConfigMap/goes");
    pod.stop();

    s.add(late.clone().without("/metadata/namespace"));
    let (audit, started) = (s.audit(), Timestamp::now());
    let pod = s.daemon(&["--interval", "1h"]);
    s.cluster.wait_until_gone("ConfigMap/goes");

    let delete = eventually("the delete is logged", || {
        audit
            .writes()
            .into_iter()
            .find(|write| write.verb == "delete")
    });
    let waited = delete
        .received
        .parse::<Timestamp>()
        .unwrap()
        .duration_since(started);
    assert!(waited.as_secs() >= 10, "deleted after {waited:?}");
    assert_eq!(s.cluster.get("ConfigMap/late").uid(), late.uid());
    s.assert_settled_after(pod);
}

#[test]
fn a_file_that_is_written_slowly_is_applied_only_when_it_is_whole() {
    let s = Scenario::shared();
    let audit = s.audit();
    // Every prefix of the file is a valid Secret with fewer keys.
    let begin = |name: &str| {
        let mut file = File::create(s.folder().join(format!("{name}.yaml"))).unwrap();
        let head =
            format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData:\n");
        file.write_all(head.as_bytes()).unwrap();
        file
    };
    let finish = |mut file: File, value: &str| {
        for key in ["a", "b", "c", "d", "e", "f", "g", "key"] {
            // This is the pace of the writer, and waits for nothing.
            std::thread::sleep(Duration::from_millis(200));
            file.write_all(format!("  {key}: {value}\n").as_bytes())
                .unwrap();
        }
    };

    let file = begin("first");
    let _pod = std::thread::scope(|scope| {
        scope.spawn(|| finish(file, "old"));
        idle_pod(&s)
    });
    await_value(&s, "Secret/first", "b2xk");
    for name in ["first", "added"] {
        finish(begin(name), "new");
        await_value(&s, &format!("Secret/{name}"), "bmV3");
    }

    let secrets = || {
        let writes = audit
            .writes()
            .into_iter()
            .filter(|write| !write.is_history())
            .map(|write| write.target());
        Vec::from_iter(writes.filter(|target| target.starts_with("secrets/")))
    };
    eventually_eq(
        "each version is written once",
        secrets,
        ["secrets/first", "secrets/first", "secrets/added"],
    );
}

#[test]
fn a_reload_that_replaces_much_content_applies_it_and_a_broken_one_loses_none() {
    let s = Scenario::shared();
    let content = |version: &str| version.repeat(750_000);
    let bundle = |version: &str| {
        let configs = (0..6).map(|n| config_map(&format!("c{n}"), &content(version)));
        let manifests = configs.chain([deployment_using("web", "c5")]);
        String::from_iter(manifests.map(|manifest| format!("{manifest}\n---\n")))
    };
    let pod = idle_pod(s.write("all.yaml", bundle("1")));

    s.write("all.yaml", bundle("2") + "kind: [");
    pod.wait_for_log("the last good bundle stays in use");
    s.cluster.delete("ConfigMap/c5");
    await_value(&s, "ConfigMap/c5", &content("1"));

    s.write("all.yaml", bundle("2"));
    let hash = s.run(&["--hash"]).exits(0).stdout;
    eventually("the record has the bundle's hash", || {
        s.cluster
            .get(&s.record())
            .annotation("syncpod.dev/applied-hash")
            == hash.trim()
    });
    s.cluster.delete("ConfigMap/c5");
    await_value(&s, "ConfigMap/c5", &content("2"));
}

/// The processor time that a process and its living children have used, in clock ticks, and their number.
fn usage(pid: u32) -> (u64, usize) {
    let mut found = (0, 0);
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let stat = fs::read_to_string(process.path().join("stat")).unwrap_or_default();
        let Some((head, fields)) = stat.rsplit_once(") ") else {
            continue;
        };
        let fields = Vec::from_iter(fields.split(' '));
        if head.starts_with(&format!("{pid} ")) || fields[1] == pid.to_string() {
            found.0 += fields[11].parse::<u64>().unwrap();
            found.1 += 1;
        }
    }
    found
}

#[test]
fn a_template_that_runs_too_long_is_stopped() {
    let s = Scenario::shared();
    let settings = |template: &str| {
        let translations =
            json!({"ConfigMap/settings": [{"path": "$.data.key", "template": template}]});
        json!({"values": {"word": "good"}, "translations": translations}).to_string()
    };
    let pod = idle_pod(s.add(config_map("settings", "1")));
    // Comparing the two lists takes 2^60 steps, and MiniJinja counts them as one.
    let doubling = "{% set a = [a, a] %}{% set b = [b, b] %}".repeat(60);

    s.write(
        "sync.yaml",
        settings(&format!(
            "{{% set a = 1 %}}{{% set b = 1 %}}{doubling}{{{{ a == b }}}}"
        )),
    );

    pod.wait_for_log("ran past the limit");
    let mut before = usage(pod.process.id());
    eventually("the pod is one process, at rest", || {
        std::thread::sleep(Duration::from_millis(300));
        let now = usage(pod.process.id());
        std::mem::replace(&mut before, now) == now && now.1 == 1
    });
    s.write("sync.yaml", settings("{{ word }}"));
    await_value(&s, "ConfigMap/settings", "good");
}
