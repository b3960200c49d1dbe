//! Four ways for a release to be bad: `sync status` names each, and the old version serves throughout.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::harness::*;

const PASSWORD: &str = "correct-horse";
const CRASH: &str = "echo cannot log in with $key; exit 3";

fn using_login(workload: Value) -> Value {
    workload.with(
        &format!("{CONTAINER}/envFrom"),
        [json!({"secretRef": {"name": "login"}})],
    )
}

fn web(version: &str) -> Value {
    let script = format!("echo -n {version} >/tmp/index.html; httpd -f -p 8080 -h /tmp");
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    using_login(deployment("web"))
        .running(&script)
        .with(&format!("{CONTAINER}/readinessProbe"), probe)
}

fn release<'a>(s: &'a Scenario, manifests: &[Value]) -> &'a Scenario {
    s.release([&[secret("login", PASSWORD)], manifests].concat())
}

/// Fails if the pod gives any other answer than `1` while `work` runs.
fn while_serving(pod: &LivePod, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (client, is_over) = (pod.http(8080), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                assert_eq!(client.get("/"), (200, "1".into()));
                // This is the pace of a client, and waits for nothing.
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        let _stop = Stop(&is_over);
        work();
    });
}

fn is_caught_and_undone(bad: &[Value], words: &[&str]) {
    let s = Scenario::with_real_pods();
    let start = |flags: &[&str]| s.daemon(&[&["--leader-elect"], flags].concat());
    let wait_for =
        |revisions: &str| eventually_eq("the history follows", || s.revisions(), revisions);
    release(&s, &[web("1"), config_map("extra", "1")]);
    let first = start(&["--timeout", "1h"]);
    first.wait_until_idle();
    let [old] = s.ready_pods("app=web");
    let second = start(&["--timeout", "10s", "--rollback-on-failure"]);

    while_serving(&old, || {
        release(&s, bad);
        let status = eventually(&format!("sync status says {words:?}"), || {
            let run = s.ask(&["status", "--logs"]);
            let says_all = words.iter().all(|it| run.stdout.contains(it));
            if says_all { Ok(run) } else { Err(run) }
        })
        .exits(1);
        let page = first.get("/").1 + &first.get("/status").1 + &first.log();
        assert!(
            !status.mentions(PASSWORD) && !page.contains("cannot log in"),
            "{status}{page}"
        );
        // A failed hook holds the orphans.
        if bad.iter().all(|manifest| manifest["kind"] != "Job") {
            s.cluster.wait_until_gone("ConfigMap/extra");
        }

        s.ask(&["rollback", "--wait"]).exits(0);
        assert!(s.cluster.exists("ConfigMap/extra"));
        wait_for("1 ready*, 2 failed");

        first.stop();
        eventually("the standby leads", || {
            second.status().0["role"] == "writer"
        });
        second.wait_until_idle();
        assert_eq!(s.revisions(), "1 ready*, 2 failed");

        s.ask(&["retry"]).exits(0);
        second.wait_for_log("revision 2 has failed");
        wait_for("1 ready*, 2 failed");
        second.stop();
    });

    let restarted = start(&["--rollback-on-failure"]);
    restarted.wait_until_ready();
    assert_eq!(s.ready_pods::<1>("app=web")[0].name(), old.name());
    let hash = release(&s, &[web("3")]).hash();
    s.ask(&["status", "--wait", "--expect-hash", &hash])
        .exits(0);
    assert_eq!(s.ready_pods::<1>("app=web")[0].http(8080).get("/").1, "3");
    s.cluster.wait_until_gone("ConfigMap/extra");
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn an_image_that_cannot_be_pulled() {
    let bad = web("2").with(&format!("{CONTAINER}/image"), "127.0.0.1:1/absent:2");
    is_caught_and_undone(
        &[bad],
        &[
            "new pod web-",
            "cannot pull image 127.0.0.1:1/absent:2",
            "1 old pod still serves",
        ],
    );
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_crash_loop() {
    let words = [
        "keeps crashing with exit code 3",
        "| cannot log in with *** REDACTED ***",
    ];
    is_caught_and_undone(&[web("2").running(CRASH)], &words);
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_failed_hook() {
    let hook = using_login(job("migrate"))
        .running(CRASH)
        .with("/spec/backoffLimit", 0)
        .with(
            &format!("{CONTAINER}/terminationMessagePolicy"),
            "FallbackToLogsOnError",
        )
        .annotated("helm.sh/hook", "pre-upgrade");
    let words = [
        "pre-upgrade hook failed",
        "failed with exit code 3",
        "| cannot log in with *** REDACTED ***",
    ];
    is_caught_and_undone(&[web("2"), hook], &words);
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_pod_that_cannot_be_scheduled() {
    let bad = web("2").with(&format!("{CONTAINER}/resources/requests/cpu"), "1000");
    is_caught_and_undone(
        &[bad],
        &[
            "cannot be scheduled",
            "Insufficient cpu",
            "1 old pod still serves",
        ],
    );
}
