//! `/status`, the page, and clients that hold their connections.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::*;

#[test]
fn the_page_puts_problems_first_and_keeps_the_clusters_text_as_text() {
    const MARKUP: &str = "<b id='x'>bold</b>";
    let s = Scenario::shared();
    s.cluster.install_crd(crd(&s.group(), "Widget"));
    let widget =
        object(&format!("{}/v1", s.group()), "Widget", "one").annotated("syncpod.dev/wait", "true");
    let daemon = s
        .add_all([
            config_map("settings", "1"),
            secret("token", "hunter2"),
            widget.clone(),
        ])
        .daemon(&[]);
    daemon.wait_for_problem("no status yet");
    daemon.wait_until_recorded();
    s.cluster.patch_status(
        &widget.key(),
        json!({"conditions": [{"type": "Ready", "status": "False", "message": MARKUP}]}),
    );
    s.cluster
        .patch_as("%3Cb", "ConfigMap/settings", json!({"data": {"key": "2"}}));

    let status = eventually("/status has the problem and the repair", || {
        let status = daemon.status().0;
        (status.text("/problems/0").ends_with(MARKUP) && status["repairs"][0].is_object())
            .then_some(status)
    });
    let (code, page) = daemon.get("/");

    assert_eq!(status["repairs"][0]["managers"], json!(["<b"]));
    assert_eq!(
        (code, &status["lastPass"]["succeeded"]),
        (200, &json!(true))
    );
    let order = [
        "revision 1",
        "Problems",
        "&lt;b id=",
        status.text("/hash"),
        "Recent repairs",
        "by &lt;b",
        "Phases",
        "token",
        "History",
    ];
    let mut rest = &*page;
    for text in order {
        rest = rest
            .split_once(text)
            .unwrap_or_else(|| panic!("{text} is missing or out of order in {page}"))
            .1;
    }
    for unwanted in ["<b ", "<b<", "<script", "src=", "hunter2", "aHVudGVyMg"] {
        assert!(!page.contains(unwanted), "{unwanted} in {page}");
    }
}

#[test]
fn the_documented_report_has_every_field() {
    const REFERENCE: &str = include_str!("../../../docs/reference/output.md");
    let s = Scenario::shared();

    let report = s
        .add(config_map("bad-label", "1").labelled("team", "not valid"))
        .try_sync(&[])
        .exits(1)
        .report()
        .0;

    for name in [&report, &report["objects"][0], &report["lastPass"]]
        .iter()
        .flat_map(|map| map.as_object().unwrap().keys())
    {
        assert!(
            REFERENCE.contains(&format!("`{name}`")),
            "docs/reference/output.md lacks {name}"
        );
    }
}

#[test]
fn idle_and_slow_clients_do_not_starve_ready() {
    let s = Scenario::shared();
    let daemon = s.add(config_map("settings", "1")).daemon(&[]);
    daemon.wait_until_idle();
    let never_reads = "GET / HTTP/1.1\r\nHost: sync\r\n\r\n".repeat(20);

    let mut clients = Vec::new();
    for sent in ["", "GET /ready HTTP/1.1\r\nHo", &never_reads] {
        for _ in 0..150 {
            let mut client = TcpStream::connect(&daemon.address).unwrap();
            client.write_all(sent.as_bytes()).unwrap();
            clients.push(client);
        }
        // Like the kubelet's probe, on a new connection.
        let (mut probe, mut answer) = (TcpStream::connect(&daemon.address).unwrap(), String::new());
        probe
            .write_all(b"GET /ready HTTP/1.0\r\n\r\n")
            .and_then(|()| probe.read_to_string(&mut answer))
            .unwrap();
        assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
    }

    s.cluster.delete("ConfigMap/settings");
    s.cluster.wait_for("ConfigMap/settings");
    daemon.stop();
}
