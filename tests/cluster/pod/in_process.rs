//! Sets as values: several run in this very process, on one connection.

use std::sync::Arc;
use std::time::Duration;

use syncpod::set::{self, BundleSpec, Process, ProcessOptions, RunResult, SetSpec, Sources, Task};

use crate::harness::{Manifest, Scenario, config_map, eventually_eq};

fn spec(s: &Scenario, task: Task) -> SetSpec {
    let bundle = BundleSpec {
        sources: Sources::new(vec![s.bundle.clone()], Vec::new(), Vec::new()),
        name: Some(s.name.clone()),
        namespace: Some(s.namespace.clone()),
        ..BundleSpec::default()
    };
    SetSpec {
        bundle,
        task,
        ..SetSpec::default()
    }
}

fn process(s: &Scenario) -> Process {
    Process::new(ProcessOptions {
        kubeconfig: Some(s.identity.kubeconfig()),
        ..ProcessOptions::default()
    })
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let result = runtime.block_on(Box::pin(work));
    runtime.shutdown_background();
    result
}

fn run_both(sets: [(&Scenario, Task); 2]) -> [RunResult; 2] {
    let process = process(sets[0].0);
    let [first, second] = sets.map(|(s, task)| set::run(spec(s, task), &process, Arc::new(())));
    let (first, second) = block_on(async { tokio::join!(first, second) });
    [first.unwrap().result, second.unwrap().result]
}

fn value(s: &Scenario, name: &str) -> String {
    let found = s.cluster.find(&format!("ConfigMap/{name}"));
    found.unwrap_or_default().text("/data/key").into()
}

#[test]
fn two_sets_in_one_process_each_write_and_prune_only_their_own() {
    let web = Scenario::shared();
    let shop = web.sibling();
    web.add(config_map("web", "1")).add(config_map("old", "1"));
    shop.add(config_map("shop", "1"));
    let sync = Task::Sync { waits: false };

    let results = run_both([(&web, sync), (&shop, Task::Diff)]);
    assert_eq!(results, [RunResult::Succeeded, RunResult::WouldWrite]);
    assert_eq!(
        ["web", "old", "shop"].map(|it| value(&web, it)),
        ["1", "1", ""]
    );

    web.remove("ConfigMap/old");
    assert_eq!(
        run_both([(&web, sync), (&shop, sync)]),
        [RunResult::Succeeded; 2]
    );
    assert_eq!(
        ["web", "old", "shop"].map(|it| value(&web, it)),
        ["1", "", "1"]
    );

    let uninstall = Task::Uninstall {
        keeps_objects: false,
    };
    assert_eq!(
        run_both([(&web, uninstall), (&shop, sync)]),
        [RunResult::Succeeded; 2]
    );
    assert_eq!(["web", "shop"].map(|it| value(&web, it)), ["", "1"]);
}

#[test]
fn two_sets_are_followed_and_repaired_side_by_side() {
    let web = Scenario::shared();
    let shop = web.sibling();
    web.add(config_map("web", "1"));
    shop.add(config_map("shop", "1"));
    let (done, is_done) = tokio::sync::oneshot::channel::<()>();
    let (process, poll) = (process(&web), Duration::from_secs(60));
    let follow = |s| set::run(spec(s, Task::Follow { poll }), &process, Arc::new(()));
    let values = || ["web", "shop"].map(|it| value(&web, it)).join(" ");

    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _done = done;
            eventually_eq("both are applied", values, "1 1");
            web.cluster.delete("ConfigMap/web");
            shop.add(config_map("shop", "2"));
            eventually_eq("one is repaired, and the other reloaded", values, "1 2");
        });
        block_on(async {
            tokio::select! {
                _ = is_done => {}
                ended = follow(&web) => panic!("{:?}", ended.err()),
                ended = follow(&shop) => panic!("{:?}", ended.err()),
            }
        });
    });
}
