//! HTTP/2 where the server offers it, and what happens when connections fill up, close or go silent.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{harness::*, pod::watching::idle_pod};

/// Gives the set a ConfigMap and the `others` in each of so many Namespaces, and no right to list across them.
fn spread_over_namespaces(s: &mut Scenario, count: usize, others: &[Value]) -> Vec<String> {
    let keys = (0..count).map(|number| {
        let home = s.unique(&format!("team{number}"));
        s.cluster.create(namespace(&home));
        let manifest = config_map("settings", "1").in_namespace(&home);
        s.add(manifest.clone());
        s.add_all(others.iter().map(|other| other.clone().in_namespace(&home)));
        manifest.key()
    });
    let keys = keys.collect();
    s.sync();
    crate::install::rbac::run_with_printed_roles(s);
    keys
}

#[track_caller]
fn await_repair(s: &Scenario, key: &str) {
    eventually_eq(
        "the edit is undone",
        || s.cluster.get(key)["data"]["key"].take(),
        "1",
    );
}

fn edit(s: &Scenario, key: &str) {
    s.cluster.patch(key, json!({"data": {"key": "edited"}}));
}

#[test]
fn a_run_needs_one_connection_however_many_requests_are_in_flight() {
    let mut s = Scenario::shared();
    let relay = Relay::start(&s.identity, Duration::from_millis(5));
    s.identity = relay.identity();
    s.add_all((0..40).map(|number| config_map(&format!("small{number}"), "1")));
    // Larger than the server's window for one upload.
    s.add(config_map("large", &"x".repeat(900_000)));

    assert_eq!(s.sync().keys("created").len(), 41);

    assert_eq!(relay.connections(), 1);
    s.assert_settled();
}

#[test]
fn long_watches_fill_connections_one_by_one_and_outlast_a_goaway() {
    const STREAMS: usize = 4;
    let mut s = Scenario::shared();
    let keys = spread_over_namespaces(&mut s, 12, &[]);
    let proxy = Proxy::http2(&s.identity);
    proxy.limit_streams(STREAMS as u32);
    let relay = Relay::start(&proxy.identity(), Duration::ZERO);
    s.identity = relay.identity();
    let pod = s.daemon(&["--interval", "1h", "--concurrency", "4"]);
    pod.wait_until_idle();
    let watches = || Vec::from_iter(proxy.requests().into_iter().filter(|r| r.is_watch()));
    let repair_all = || {
        keys.iter().for_each(|key| edit(&s, key));
        keys.iter().for_each(|key| await_repair(&s, key));
    };

    repair_all();

    let watched = |is_wanted: fn(u32) -> bool| {
        let wanted = watches()
            .into_iter()
            .filter(|watch| is_wanted(watch.query("timeoutSeconds").unwrap().parse().unwrap()));
        BTreeSet::from_iter(wanted.map(|watch| watch.path().to_owned())).len()
    };
    assert!(watched(|seconds| seconds <= 20) >= 1);
    assert!(watched(|seconds| seconds >= 5400) >= keys.len() - 1);
    let most = watched(|_| true).div_ceil(STREAMS) + 3;
    let connections = relay.connections();
    assert!((4..=most).contains(&connections), "{connections} of {most}");

    proxy.limit_streams(100);
    repair_all();

    assert!(relay.connections() > connections);
    let stopped = pod.stop();
    assert!(!stopped.mentions("cannot reach"), "{stopped}");
}

#[test]
fn more_watches_than_a_connection_or_the_limit_on_files_holds_all_work() {
    let mut s = Scenario::shared();
    let others = [service_account("a"), secret("a", "1"), role("a")];
    let keys = spread_over_namespaces(&mut s, 30, &others);
    let repairs_under = |s: &Scenario, ulimit: &str| {
        let sync = s.command(&["--interval", "1h"]);
        let mut limited = process::isolated("sh");
        limited
            .args(["-c", &format!(r#"ulimit {ulimit} && exec "$@""#), "sh"])
            .arg(sync.get_program())
            .args(sync.get_args());
        let pod = Daemon::start(&mut limited);
        pod.wait_until_idle();
        keys.iter().for_each(|key| edit(s, key));
        keys.iter().for_each(|key| await_repair(s, key));
        let stopped = pod.stop();
        assert!(!stopped.mentions("open files"), "{stopped}");
    };

    // Over HTTP/2 even a hard limit is enough. Over HTTP/1.1 the soft one is raised.
    repairs_under(&s, "-n 32");
    let _proxy = s.proxy();
    repairs_under(&s, "-S -n 32");
}

/// The three ways run side by side, because each takes up to 25 s.
#[test]
fn when_open_connections_go_silent_edits_are_still_repaired_and_the_lease_is_kept() {
    #[derive(Debug)]
    enum Way {
        Http2,
        Http1,
        BehindProxyThatAnswersPings,
    }
    let ways = [Way::Http2, Way::Http1, Way::BehindProxyThatAnswersPings];
    let sets = ways.map(|way| {
        let mut s = Scenario::shared();
        let proxy = matches!(way, Way::Http1).then(|| s.proxy());
        let relay = Relay::start(&s.identity, Duration::ZERO);
        s.identity = relay.identity();
        let proxy = proxy.or_else(|| {
            let is_behind = matches!(way, Way::BehindProxyThatAnswersPings);
            let proxy = is_behind.then(|| Proxy::http2(&s.identity))?;
            s.identity = proxy.identity();
            Some(proxy)
        });
        s.add_all([config_map("settings", "1"), service_account("a"), role("a")]);
        let pod = s.daemon(&["--interval", "1h", "--leader-elect"]);
        pod.wait_until_idle();
        (way, s, pod, relay, proxy)
    });
    let mut logged = Vec::new();
    for (_, s, pod, relay, _) in &sets {
        logged.push(pod.log().len());
        relay.silence();
        edit(s, "ConfigMap/settings");
        s.cluster.delete("ServiceAccount/a");
    }

    for ((way, s, pod, ..), logged) in sets.iter().zip(logged) {
        await_repair(s, "ConfigMap/settings");
        s.cluster.wait_for("ServiceAccount/a");
        pod.wait_until_idle();
        let log = pod.log();
        assert!(!log[logged..].contains("standing by"), "{way:?}: {log}");
    }
}

#[test]
fn over_http2_a_reset_stream_is_tried_again_and_a_closed_connection_is_replaced() {
    let mut s = Scenario::shared();
    let proxy = Proxy::http2(&s.identity);
    s.identity = proxy.identity();
    let seen = parking_lot::Mutex::new(BTreeSet::new());
    proxy.rule(move |request| {
        match request.is_write() && seen.lock().insert(request.path().to_owned()) {
            true => Fault::DropRequest,
            false => Fault::Pass,
        }
    });
    let _pod = idle_pod(s.add(config_map("settings", "1")));

    proxy.drop_connections();
    edit(&s, "ConfigMap/settings");

    await_repair(&s, "ConfigMap/settings");
}
