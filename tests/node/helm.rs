//! The chart in `chart`, under Helm and under `helm template | sync`.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::harness::*;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/chart");

/// The containers of an install, an upgrade and an uninstall: the name, its version, and that of the Deployment then.
const EXPECTED: [&[&str]; 3] = [
    &[
        "verify/1 -",
        "migrate/1 -",
        "announce/1 -",
        "app/1 1",
        "warm/1 1",
        "smoke/1 1",
    ],
    &[
        "verify/2 1",
        "backup/2 1",
        "migrate/2 1",
        "app/2 2",
        "warm/2 2",
        "smoke/2 2",
    ],
    &["backup/2 2", "announce/2 2", "sweep/2 -", "clean/2 -"],
];

/// A Namespace for the chart, and the recorder that its containers call.
struct Site {
    s: Scenario,
    recorder: Mock,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Site {
    fn new() -> Self {
        let mut s = Scenario::with_real_pods();
        s.bundle = "-".into();
        let recorder = Mock::at(SocketAddr::new(NODE_ADDRESS.parse().unwrap(), 0), None);
        let calls = Arc::new(Mutex::new(Vec::new()));
        let shared = calls.clone();
        let cluster = s.cluster.clone();
        recorder.answer(move |request| {
            let app = cluster.find("Deployment.apps/app");
            let live = app.as_ref().map_or("-", |app| app.label("version"));
            shared.lock().push(format!("{} {live}", request.path()));
            (200, "")
        });
        Self { s, recorder, calls }
    }

    fn helm(&self, verb: &str) -> Command {
        let mut helm = self.s.identity.tool("helm");
        helm.args([verb, &self.s.name, "--namespace", &self.s.namespace]);
        helm
    }

    fn helm_with_chart(&self, verb: &str, version: u32) -> Command {
        let values = format!(
            "image={APP_IMAGE},recorder={},version={version}",
            self.recorder.url()
        );
        let mut helm = self.helm(verb);
        helm.args([CHART, "--set", &values]);
        helm
    }

    fn pipe_to_sync(&self, version: u32, flags: &[&str]) -> Run {
        let rendered = run(&mut self.helm_with_chart("template", version)).exits(0);
        run_with_input(&mut self.s.command(flags), rendered.stdout)
    }

    /// The calls since the last command, once this one has succeeded.
    #[track_caller]
    fn calls_of(&self, command: Run) -> Vec<String> {
        command.exits(0);
        std::mem::take(&mut self.calls.lock())
    }
}

fn under_helm(site: &Site) -> [Vec<String>; 3] {
    [
        site.helm_with_chart("install", 1),
        site.helm_with_chart("upgrade", 2),
        site.helm("uninstall"),
    ]
    .map(|mut helm| site.calls_of(run(helm.arg("--wait"))))
}

fn under_sync(site: &Site) -> [Vec<String>; 3] {
    let [install, upgrade] = [1, 2].map(|version| {
        let calls = site.calls_of(site.pipe_to_sync(version, &["--run-once"]));
        let audit = site.s.audit();
        site.pipe_to_sync(version, &["--run-once"]).exits(0);
        audit.assert_no_writes();
        calls
    });
    let uninstall = site.calls_of(site.pipe_to_sync(2, &["--uninstall"]));
    assert!(!site.s.cluster.exists(&site.s.record()));
    [install, upgrade, uninstall]
}

#[test]
#[cfg_attr(not(node), ignore = "needs root and SYNC_TEST_NODE")]
fn a_chart_runs_the_same_containers_in_the_same_order_as_under_helm() {
    let theirs = Site::new();
    let ours = Site::new();
    let one_at_a_time = EXPECTED.map(|containers| {
        let calls = containers
            .iter()
            .flat_map(|container| ["start", "end"].map(|moment| format!("/{moment}/{container}")));
        Vec::from_iter(calls)
    });

    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(under_helm(&theirs), one_at_a_time, "under Helm"));
        assert_eq!(under_sync(&ours), one_at_a_time, "under sync");
    });
}
