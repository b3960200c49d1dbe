//! When the engine works, waits and tries again. Time is paused, so a sleep costs nothing and ends only
//! once the engine has done all that was due before.

mod server;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::server::Server;
use super::{Condition, Config, DesiredChange, Engine, Mode, Notice};
use crate::{
    object::Digest,
    plan::{DesiredBundle, Policy, State, testing},
};

const INTERVAL: u64 = 300;
const TIMEOUT: u64 = 60;

struct Set {
    engine: Engine,
    server: Arc<Mutex<Server>>,
    pass_ends: Arc<Mutex<Vec<Instant>>>,
}

impl Set {
    async fn new(mode: Mode, manifests: &[Value]) -> Self {
        let (server, cluster) = Server::start().await;
        let pass_ends = Arc::new(Mutex::new(Vec::new()));
        let ends = pass_ends.clone();
        let config = Config {
            owner: testing::owner(),
            policy: Policy {
                partial: true,
                ..Policy::default()
            },
            mode,
            has_gates: false,
            is_pod: false,
            interval: Duration::from_secs(INTERVAL),
            timeout: Duration::from_secs(TIMEOUT),
            prober: None,
            always_tracked: Vec::new(),
            verifier: None,
            membership: None,
            metrics: Arc::default(),
            listener: Box::new(move |notice| {
                if matches!(notice, Notice::PassEnded { .. }) {
                    ends.lock().push(Instant::now());
                }
            }),
        };
        let engine = Engine::new(cluster, config);
        let set = Self {
            engine,
            server,
            pass_ends,
        };
        set.desire(manifests);
        set
    }

    fn desire(&self, manifests: &[Value]) {
        let bundle = DesiredBundle {
            hash: Digest::of_bytes(Value::from(manifests).to_string()),
            ..testing::desired(manifests.to_vec()).bundle().unwrap()
        };
        self.engine.desire(DesiredChange::Bundle(bundle)).unwrap();
    }

    async fn run_during(&self, script: impl Future<Output = ()>) {
        tokio::select! {
            never = Box::pin(self.engine.run()) => never,
            () = script => {}
        }
    }

    fn has(&self, name: &str) -> bool {
        self.server.lock().has(name)
    }

    fn passes(&self) -> usize {
        self.pass_ends.lock().len()
    }
}

fn config_map(name: &str) -> Value {
    let mut manifest = testing::manifest(&format!("ConfigMap/ops/{name}"));
    manifest["metadata"].as_object_mut().unwrap().remove("uid");
    manifest
}

/// The Deployment `first`, and this ConfigMap in the wave after it.
fn two_waves(second: &str) -> [Value; 2] {
    let mut second = config_map(second);
    second["metadata"]["annotations"]["syncpod.dev/wave"] = "1".into();
    [testing::manifest("Deployment.apps/ops/first"), second]
}

async fn pass_seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Jitter takes up to a quarter off each delay.
#[track_caller]
fn assert_delays(times: &[Instant], seconds: &[f64]) {
    let delays = Vec::from_iter(
        times
            .windows(2)
            .map(|pair| (pair[1] - pair[0]).as_secs_f64()),
    );
    let fits = |(delay, most): (&f64, &f64)| (most * 0.75..=most + 0.01).contains(delay);
    assert!(
        delays.len() >= seconds.len() && delays.iter().zip(seconds).all(fits),
        "{delays:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_set_that_is_in_place_gets_a_pass_at_each_interval_and_no_write() {
    let set = Set::new(Mode::Forever, &[config_map("a")]).await;
    set.run_during(async {
        pass_seconds(1).await;
        assert_eq!(
            set.engine.condition(),
            Condition::Ready,
            "{:?}",
            set.engine.problems()
        );
        let first = set.passes();
        pass_seconds(INTERVAL - 2).await;
        assert_eq!(set.passes(), first);
        pass_seconds(2 * INTERVAL + 2).await;
        assert_eq!(set.passes(), first + 3);
        assert_eq!(set.server.lock().writes_of("a").len(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_requests_ends_in_at_most_two_passes() {
    let set = Set::new(Mode::Forever, &[config_map("a")]).await;
    set.run_during(async {
        pass_seconds(1).await;
        let before = set.passes();
        for _ in 0..20 {
            set.engine.request_pass();
            sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(set.passes(), before);
        pass_seconds(1).await;
        assert!((1..=2).contains(&(set.passes() - before)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pass_that_fails_is_repeated_ever_later_until_it_succeeds() {
    let set = Set::new(Mode::Forever, &[config_map("a")]).await;
    set.server.lock().refusals.insert("apis", 403);
    set.run_during(async {
        pass_seconds(100).await;
        assert_delays(&set.pass_ends.lock(), &[1., 2., 4., 8., 16., 30., 30.]);
        assert_eq!(set.engine.condition(), Condition::Unknown);
        set.server.lock().refusals.clear();
        pass_seconds(31).await;
        assert_eq!(set.engine.condition(), Condition::Ready);
        let passes = set.passes();
        pass_seconds(INTERVAL / 2).await;
        assert_eq!(set.passes(), passes);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_fails_is_retried_by_itself_and_holds_the_orphans_meanwhile() {
    let set = Set::new(Mode::Forever, &[config_map("old")]).await;
    set.server.lock().refusals.insert("new", 400);
    set.run_during(async {
        pass_seconds(1).await;
        let passes = set.passes();
        set.desire(&[config_map("new")]);
        pass_seconds(100).await;
        assert_delays(
            &set.server.lock().writes_of("new"),
            &[1., 2., 4., 8., 16., 30., 30.],
        );
        assert_eq!(set.passes(), passes + 1);
        assert!(set.has("old"));
        set.server.lock().refusals.clear();
        pass_seconds(31).await;
        assert!(set.has("new") && !set.has("old"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_object_is_repaired_at_once_five_times_and_then_ever_later() {
    let set = Set::new(Mode::Forever, &[config_map("a")]).await;
    set.run_during(async {
        for _ in 0..400 {
            sleep(Duration::from_millis(100)).await;
            set.server.lock().delete("a");
        }
        assert_delays(
            &set.server.lock().writes_of("a"),
            &[0.1, 0.1, 0.1, 0.1, 0.1, 2., 4., 8., 16.],
        );
        pass_seconds(1).await;
        let outcome = set.engine.outcome(&testing::key(&config_map("a")));
        assert_eq!(outcome.unwrap().state, State::Contested);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_gate_opens_as_soon_as_its_wave_is_ready() {
    let set = Set::new(Mode::Forever, &two_waves("second")).await;
    set.run_during(async {
        pass_seconds(TIMEOUT - 1).await;
        assert!(set.has("first") && !set.has("second"));
        assert_eq!(set.engine.condition(), Condition::Gated);
        set.server.lock().make_ready("first");
        sleep(Duration::from_millis(1)).await;
        assert!(set.has("second"), "{:?}", set.engine.problems());
        assert_eq!(set.engine.condition(), Condition::Ready);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_gate_fails_at_the_timeout_waits_no_second_time_and_still_opens_later() {
    let set = Set::new(Mode::Forever, &two_waves("second")).await;
    set.run_during(async {
        pass_seconds(TIMEOUT + 1).await;
        assert_eq!(set.engine.condition(), Condition::Failed);
        let passes = set.passes();
        set.engine.request_pass();
        pass_seconds(1).await;
        assert_eq!(set.passes(), passes + 1);
        assert!(!set.has("second"));
        set.server.lock().make_ready("first");
        pass_seconds(1).await;
        assert_eq!(set.engine.condition(), Condition::Ready);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_bundle_ends_the_wait_of_the_old_one_and_gets_a_whole_timeout() {
    let set = Set::new(Mode::Forever, &two_waves("old")).await;
    set.run_during(async {
        pass_seconds(TIMEOUT - 1).await;
        set.desire(&two_waves("new"));
        pass_seconds(TIMEOUT - 1).await;
        assert_eq!(set.engine.condition(), Condition::Gated);
        set.server.lock().make_ready("first");
        pass_seconds(1).await;
        assert!(set.has("new") && set.server.lock().writes_of("old").is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_single_run_tries_a_busy_server_until_the_timeout_and_a_refusing_one_once() {
    for (status, seconds) in [(503, TIMEOUT - 10..=TIMEOUT + 5), (403, 0..=0)] {
        let set = Set::new(Mode::Once, &[config_map("a")]).await;
        set.server.lock().refusals.insert("apis", status);
        let began = Instant::now();
        assert!(Box::pin(set.engine.run_once()).await.is_err());
        assert!(
            seconds.contains(&began.elapsed().as_secs()),
            "{:?}",
            began.elapsed()
        );
    }
}
