//! `sync` is a good citizen: few requests at a time, and fewer when the server asks.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use crate::{
    harness::{proxy::Request, *},
    pod::watching::idle_pod,
};

/// Plays a slow server, and counts the requests that it works on at once.
#[derive(Default)]
struct Load {
    now: AtomicUsize,
    peaks: Mutex<Vec<usize>>,
}

impl Load {
    fn serve(&self) -> Fault {
        self.peaks.lock().push(self.now.fetch_add(1, SeqCst) + 1);
        std::thread::sleep(Duration::from_millis(50));
        self.now.fetch_sub(1, SeqCst);
        Fault::Pass
    }

    fn peak_of_first(&self, requests: usize) -> Option<usize> {
        self.peaks.lock().iter().take(requests).copied().max()
    }
}

fn secrets(count: usize) -> Vec<Value> {
    (0..count)
        .map(|number| secret(&format!("s{number}"), "1"))
        .collect()
}

fn is_for_a_secret(request: &Request) -> bool {
    request.path().contains("/secrets/") && !request.path().contains(".history.")
}

#[test]
fn a_pass_and_a_storm_of_repairs_keep_to_the_bound_on_concurrency() {
    let (mut s, load) = (Scenario::shared(), Arc::new(Load::default()));
    let (proxy, server) = (s.proxy(), load.clone());
    proxy.rule(move |request| {
        if is_for_a_secret(request) {
            server.serve()
        } else {
            Fault::Pass
        }
    });
    let pod = s
        .add_all(secrets(24))
        .daemon(&["--concurrency", "3", "--interval", "1h"]);
    pod.wait_until_idle();

    s.cluster
        .request(
            "DELETE",
            &format!("/api/v1/namespaces/{}/secrets", s.namespace),
            &Value::Null,
        )
        .unwrap();

    eventually_eq("all are back", || s.cluster.list("Secret").len(), 24);
    assert!(
        load.peak_of_first(usize::MAX) <= Some(3),
        "{:?}",
        load.peaks.lock()
    );
    s.assert_settled_after(pod);
}

#[test]
fn after_429s_fewer_requests_go_at_once_and_all_still_arrive() {
    let (mut s, load) = (Scenario::shared(), Arc::new(Load::default()));
    let (proxy, server, refused) = (s.proxy(), load.clone(), Mutex::new(HashSet::new()));
    proxy.rule(move |request| match is_for_a_secret(request) {
        true if refused.lock().insert(request.path().to_owned()) => Fault::Throttle(2),
        true => server.serve(),
        false => Fault::Pass,
    });

    let report = s.add_all(secrets(16)).sync_with(&["--concurrency", "16"]);

    assert_eq!(report.keys("created").len(), 16);
    assert_eq!(
        proxy
            .requests()
            .iter()
            .filter(|request| is_for_a_secret(request))
            .count(),
        32
    );
    assert!(load.peak_of_first(8) <= Some(4), "{:?}", load.peaks.lock());
    s.assert_settled();
}

#[test]
fn a_repair_that_is_throttled_is_made_later() {
    let mut s = Scenario::shared();
    let (proxy, refusals) = (s.proxy(), AtomicUsize::new(0));
    let _pod = idle_pod(s.add_all(secrets(1)));
    proxy.rule(move |request| {
        match is_for_a_secret(request) && refusals.fetch_add(1, SeqCst) < 2 {
            true => Fault::Throttle(1),
            false => Fault::Pass,
        }
    });

    s.cluster.delete("Secret/s0");

    s.cluster.wait_for("Secret/s0");
}
