//! A server, a network or a terminal that misbehaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::harness::*;

#[test]
fn the_pod_sits_out_a_frozen_and_a_restarted_server() {
    let s = Scenario::on(&ControlPlane::bare());
    let pod = s
        .add_all([config_map("edited", "1"), secret("kept", "1")])
        .daemon(&[]);
    pod.wait_until_idle();
    let before = s.cluster.get("Secret/kept");

    s.plane.pause_api_server();
    within(Duration::from_secs(30), "/ready turns 500", || {
        !pod.problems().is_empty()
    });
    assert_eq!(pod.get("/healthz").0, 200);
    s.plane.restart_api_server();
    s.cluster.delete("ConfigMap/edited");

    s.cluster.wait_for("ConfigMap/edited");
    pod.wait_until_ready();
    assert_eq!(s.cluster.get("Secret/kept"), before);
}

#[test]
fn a_pass_outlasts_server_errors_and_honours_retry_after() {
    let mut s = Scenario::shared();
    let (proxy, lists, tries) = (
        s.proxy(),
        AtomicUsize::new(0),
        Arc::new(Mutex::new(Vec::new())),
    );
    s.add_all([config_map("stays", "1"), secret("old", "1")])
        .sync();
    let times = tries.clone();
    proxy.rule(move |request| match request.path() {
        "/api/v1/secrets" if lists.fetch_add(1, Ordering::SeqCst) < 6 => Fault::Status(503),
        path if path.ends_with("/configmaps/new") => {
            times.lock().push(Instant::now());
            if times.lock().len() == 1 {
                Fault::Throttle(2)
            } else {
                Fault::Pass
            }
        }
        _ => Fault::Pass,
    });

    let report = s.remove("Secret/old").add(config_map("new", "1")).sync();
    assert_eq!(
        report.shows("created", "ConfigMap/new").keys("deleted"),
        ["Secret/old"]
    );
    let tries = tries.lock().clone();
    assert!(tries[1] - tries[0] >= Duration::from_secs(2));
}

#[test]
fn every_page_of_a_list_is_read_even_when_one_expires() {
    let mut s = Scenario::shared();
    let (proxy, expired) = (s.proxy(), AtomicBool::new(false));
    s.add_all(["a", "b", "c", "y", "z"].map(|name| secret(name, "1")))
        .sync();
    proxy.rule(move |request| match request.query("continue") {
        Some(_) if !expired.swap(true, Ordering::SeqCst) => Fault::Expired,
        _ if request.path() == "/api/v1/secrets" => {
            Fault::Rewrite(request.uri.replace("limit=500", "limit=2"))
        }
        _ => Fault::Pass,
    });

    assert_eq!(
        s.remove("Secret/a")
            .remove("Secret/z")
            .sync()
            .keys("deleted"),
        ["Secret/a", "Secret/z"]
    );
    assert!(
        proxy
            .requests()
            .iter()
            .filter(|request| request.query("continue").is_some())
            .count()
            > 2
    );
}

#[test]
fn no_change_is_missed_when_a_watch_expires_or_the_token_rotates() {
    let mut s = Scenario::shared();
    let (proxy, files, next) = (s.proxy(), temp_dir(), s.plane.new_user());
    let token = files.path().join("token");
    std::fs::write(&token, &s.identity.token).unwrap();
    let kubeconfig = s
        .identity
        .kubeconfig_json()
        .with("/users/0/user", json!({"tokenFile": token}));
    std::fs::write(s.identity.kubeconfig(), kubeconfig.to_string()).unwrap();
    let pod = s
        .add_all([secret("a", "1"), secret("b", "1")])
        .daemon(&["--interval", "1h"]);
    pod.wait_until_idle();

    proxy.rule(|request| {
        if request.is_watch() {
            Fault::Expired
        } else {
            Fault::Pass
        }
    });
    proxy.drop_connections();
    s.cluster.delete("Secret/a");
    s.cluster.wait_for("Secret/a");

    std::fs::write(&token, &next.token).unwrap();
    let valid = format!("Bearer {}", next.token);
    proxy.rule(move |request| {
        if request.header("authorization") == Some(&valid) {
            Fault::Pass
        } else {
            Fault::Status(401)
        }
    });
    proxy.drop_connections();
    s.cluster.delete("Secret/b");
    s.cluster.wait_for("Secret/b");
    pod.wait_until_ready();
}

#[test]
fn closed_output_neither_panics_nor_stops_the_pass() {
    let s = Scenario::shared();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = s.add(config_map("a", "1")).command(&["--run-once"]);

    let status = process::supervised(&mut command)
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .status();

    assert_eq!(status.unwrap().code(), Some(0));
    s.assert_settled();
}

fn peak_mebibytes(process: &Process) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find(|it| it.starts_with("VmHWM")).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}

#[test]
fn a_member_that_never_ends_its_answers_fails_only_its_own_link() {
    let f = Fleet::private();
    let hub = f.start_hub(&[]);
    let (mut east, west) = (f.east(), f.west());
    let proxy = east.proxy();
    proxy.rule(|_| Fault::Endless(200));

    east.push(sending(&["configmaps"]));
    west.push(sending(&["configmaps"]));
    f.hub.create(config_map("down", "1"));

    west.wait_until_ready().wait_for_value("down", "1");
    eventually("the target says why", || {
        east.target()["status"]
            .to_string()
            .contains("larger than the limit")
    });
    assert!(peak_mebibytes(&hub.process) < 200);
    proxy.pass_all();
    east.wait_until_ready().wait_for_value("down", "1");
}

#[test]
fn an_endless_watch_event_list_or_error_is_cut_off() {
    for (verb, code, words) in [
        ("watch", 200, "a watch event that is larger"),
        ("list", 200, "a list that is larger"),
        ("list", 403, "HTTP 403"),
    ] {
        let mut s = Scenario::shared();
        let proxy = s.proxy();
        proxy.rule(move |request| {
            match request.path().ends_with("/services") && request.is_watch() == (verb == "watch") {
                true => Fault::Endless(code),
                false => Fault::Pass,
            }
        });
        let pod = s.add(service("web")).daemon(&[]);

        eventually(&format!("the pod says {words:?}"), || {
            (pod.log() + &pod.get("/status").1).contains(words)
        });
        assert!(peak_mebibytes(&pod.process) < 200, "{words}");
    }
}

#[test]
fn a_list_whose_pages_are_too_large_is_read_in_smaller_ones() {
    let mut s = Scenario::shared();
    s.add_all((0..3).map(|number| service(&format!("s{number}"))))
        .sync();
    let proxy = s.proxy();
    proxy.rule(|request| {
        let is_large = request.query("limit").is_some_and(|it| it.len() > 1);
        match request.path().ends_with("/services") && is_large {
            true => Fault::Endless(200),
            false => Fault::Pass,
        }
    });

    s.remove("Service/s2").sync().shows("deleted", "Service/s2");

    s.assert_settled();
}

#[test]
fn a_members_list_of_more_objects_than_the_hub_may_hold_is_cut_off() {
    let f = Fleet::private();
    let _hub = f.start_hub(&[]);
    let mut east = f.east();
    let page = json!({"metadata": {"continue": "more"}, "items": vec![0; 600_000]});
    let proxy = east.proxy();
    proxy.rule(move |request| match request.path() {
        "/api/v1/configmaps" => Fault::Answer(200, page.clone()),
        _ => Fault::Pass,
    });
    f.hub.create(config_map("down", "1"));

    east.push(sending(&["configmaps"]));

    eventually("the target says why", || {
        east.target()["status"]
            .to_string()
            .contains("sent a list that is larger")
    });
}
