//! What the running pod tells: metrics, the log, Events and the record.

use crate::harness::*;

const REFERENCE: &str = include_str!("../../../docs/reference/output.md");

fn edit(s: &Scenario, name: &str) {
    let key = format!("ConfigMap/{name}");
    s.cluster
        .patch_as("night-shift", &key, json!({"data": {"key": "edited"}}));
    eventually("the edit is undone", || {
        s.cluster.get(&key)["data"]["key"] != "edited"
    });
}

fn events(s: &Scenario) -> Vec<Value> {
    s.cluster
        .list("Event")
        .into_iter()
        .filter(|event| event["source"]["component"] == "sync")
        .collect()
}

#[test]
fn the_metrics_count_what_happened_and_name_no_object() {
    let s = Scenario::shared();
    s.add_all([config_map("settings", "1"), config_map("goes", "1")])
        .sync();
    let daemon = s.remove("ConfigMap/goes").daemon(&[]);
    let reaches =
        |series: &str, value| eventually_eq(series, || daemon.metric(series), Some(value));
    reaches("sync_deletions_total", 1.0);
    reaches("sync_executions_inflight", 0.0);
    edit(&s, "settings");
    reaches("sync_drift_repairs_total", 1.0);
    reaches("sync_api_requests_total{verb=\"delete\"", 1.0);
    reaches("sync_ready", 1.0);
    reaches("sync_errors_total", 0.0);

    s.add(config_map("bad-label", "1").labelled("team", "not valid"));
    reaches("sync_objects{state=\"failed\"", 1.0);
    reaches("sync_ready", 0.0);
    eventually("the failed pass is counted", || {
        daemon.metric("sync_errors_total") > Some(0.0)
    });

    assert!(
        daemon.metric("sync_last_executed") > Some(1e9)
            && daemon.metric("sync_duration_seconds_sum") > Some(0.0)
    );
    // The pod goes back and forth between the refused bundle and the one in force.
    eventually("the metrics have the hash of /status", || {
        let hash = format!("hash=\"{}\"", daemon.status().0.text("/hash"));
        daemon.get("/metrics").1.contains(&hash)
    });
    let (_, text) = daemon.get("/metrics");
    assert!(
        !text.contains("settings") && !text.contains("bad-label"),
        "{text}"
    );
    for name in text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(
            REFERENCE.contains(&format!("`{name}")),
            "docs/reference/output.md lacks {name}"
        );
    }
}

#[test]
fn the_log_is_silent_when_idle_and_names_who_caused_a_repair() {
    let s = Scenario::shared();
    let daemon =
        s.add(config_map("settings", "1"))
            .daemon(&["--interval", "100ms", "--log-format", "json"]);
    let passes = || daemon.metric("sync_duration_seconds_count").unwrap();
    daemon.wait_for_log("revision 1 is ready");
    let (log, before) = (daemon.log(), passes());
    eventually("five more have", || passes() > before + 5.0);
    assert_eq!(daemon.log(), log);

    edit(&s, "settings");

    daemon.wait_for_log("repaired");
    let lines: Vec<Value> = daemon
        .stop()
        .stderr
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let repair = lines
        .iter()
        .find(|line| line["message"] == "repaired")
        .unwrap();
    assert_eq!(
        repair["object"],
        format!("ConfigMap/{}/settings", s.namespace)
    );
    assert_eq!(
        [
            repair.text("/fields"),
            repair.text("/manager"),
            repair.text("/level")
        ],
        ["data.key", "night-shift", "INFO"]
    );
}

#[test]
fn failures_holds_and_repairs_become_events_on_the_record_once_each() {
    let s = Scenario::shared();
    s.add_all([config_map("settings", "1"), claim("data")])
        .sync();
    s.remove("PersistentVolumeClaim/data")
        .add(config_map("bad-label", "1").labelled("team", "not valid"));
    let daemon = s.daemon(&["--interval", "100ms", "--partial"]);
    eventually("several passes have failed", || {
        daemon.metric("sync_errors_total") > Some(5.0)
    });

    edit(&s, "settings");

    eventually("the repair has its Event", || {
        events(&s).iter().any(|event| event["reason"] == "Repaired")
    });
    let mut seen: Vec<_> = events(&s)
        .iter()
        .map(|event| format!("{} {}", event.text("/type"), event.text("/reason")))
        .collect();
    seen.sort();
    assert_eq!(seen, ["Normal Repaired", "Warning Failed", "Warning Held"]);
    s.kubectl(&["describe", &format!("configmap/sync-{}", s.name)])
        .says("night-shift")
        .says("bad-label");
}

#[test]
fn a_flood_of_failures_makes_few_events() {
    let s = Scenario::shared();
    let daemon = s
        .add_all(
            (0..100).map(|n| config_map(&format!("bad-{n}"), "1").labelled("team", "not valid")),
        )
        .daemon(&[]);

    eventually("every failure is in the log", || {
        daemon.log().matches("failed object=").count() >= 100
    });
    eventually("the burst is published", || events(&s).len() >= 20);
    daemon.stop();

    assert!(events(&s).len() < 40);
}

#[test]
fn a_pipeline_can_wait_for_its_hash_which_a_pause_or_a_failure_keeps_back() {
    let s = Scenario::shared();
    let (record, hash) = (format!("configmap/sync-{}", s.name), || {
        s.run(&["--hash"]).exits(0).stdout.trim().to_owned()
    });
    let applied = || {
        s.cluster
            .get(&s.record())
            .annotation("syncpod.dev/applied-hash")
            .to_owned()
    };
    s.add(config_map("settings", "1")).sync();
    let (first, daemon) = (hash(), s.daemon(&[]));

    s.kubectl(&["annotate", &record, "syncpod.dev/paused=true"]);
    eventually_eq(
        "the pod pauses",
        || daemon.status().0["role"].take(),
        "paused",
    );
    s.add_all([
        config_map("bad-label", "1").labelled("team", "not valid"),
        config_map("settings", "2"),
    ]);
    eventually_eq(
        "it has the new bundle",
        || daemon.status().0["hash"].take(),
        hash(),
    );
    assert_eq!(applied(), first);
    s.kubectl(&["annotate", &record, "syncpod.dev/paused-"]);
    eventually("a pass has failed", || {
        daemon.metric("sync_errors_total") > Some(0.0)
    });
    assert_eq!(applied(), first);

    s.remove("ConfigMap/bad-label");
    let condition = format!(
        r"--for=jsonpath={{.metadata.annotations.syncpod\.dev/applied-hash}}={}",
        hash()
    );
    s.kubectl(&["wait", &record, &condition, "--timeout=90s"]);
    assert_eq!(s.cluster.get("ConfigMap/settings").text("/data/key"), "2");
}
