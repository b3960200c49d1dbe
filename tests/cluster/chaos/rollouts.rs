//! Rollouts that are killed at random points, and that overlap.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::chaos::{rounds, seed};
use crate::harness::history::position;
use crate::harness::sites::{Site, Sites};
use crate::harness::*;

const MARK: &str = "syncpod.dev/rollout";

#[test]
fn no_stage_starts_early_and_all_end_on_the_later_commit() {
    let f = Sites::new(["dev", "east", "west"].map(Site::shared));
    f.stages(json!([
        {"name": "canary", "clusters": ["dev"], "soak": "100ms"},
        {"name": "rest", "clusters": ["*"]},
    ]));
    f.commit("0", &[]);
    let _pods = f.start_pods(&[]);
    let watch = |site: &Site| History::of(&site.s.cluster, [config_map("sample", "1")]);
    let histories = f.sites.each_ref().map(watch);
    let mut rng = Rng::with_seed(seed());

    // A round has four runs.
    for round in 1..=rounds().div_ceil(4) {
        println!("seed {}, round {round}", seed());
        let earlier = f.commit(&format!("{round}a"), &[]);
        drop(start_and_advance(&f, &earlier, rng.usize(1..=4), &mut rng));
        let overlapping = start_and_advance(&f, &earlier, rng.usize(1..=3), &mut rng);
        let value = format!("{round}b");
        let later = f.commit(&value, &[]);
        drop(start_and_advance(&f, &later, rng.usize(..=4), &mut rng));
        f.run(&["rollout", &later]).exits(0);

        let overtaken = overlapping.wait();
        let has_yielded = overtaken.mentions("a later rollout");
        assert!(overtaken.status.success() || has_yielded, "{overtaken}");
        assert_eq!(f.sites.each_ref().map(Site::pin), [&*later; 3]);
        assert_eq!(f.values(), [&*value; 3]);
    }

    let mut versions = Vec::from_iter(histories.iter().flat_map(History::take));
    versions.retain(|it| it.name() == "sync-web");
    versions.sort_by_key(position);
    assert_in_order(&versions, &f.sites[0].s.namespace);
}

/// Returns the run once it has sent this many writes and a few more requests, or has ended.
fn start_and_advance(f: &Sites<3>, commit: &str, writes: usize, rng: &mut Rng) -> Process {
    let marks = || {
        let record = f.sites[0].s.cluster.get(&f.sites[0].s.record());
        record["metadata"]["annotations"][MARK].clone()
    };
    let all_writes = || f.sites.iter().map(Site::writes).sum::<usize>();
    let requests = || -> usize { f.sites.iter().map(|it| it.proxy.requests().len()).sum() };
    let (mark, goal) = (marks(), all_writes() + writes);
    let mut run = Process::spawn(&mut f.command(&["rollout", commit]));
    eventually("the run reaches its write", || {
        let has_begun = writes == 0 || marks() != mark;
        (has_begun && all_writes() >= goal) || !run.is_running()
    });
    let goal = requests() + rng.usize(..4);
    eventually("the run goes on", || {
        requests() >= goal || !run.is_running()
    });
    run
}

/// From every stored version of the records: a run marks another site only after the canary has
/// answered Ready to the end of that run's soak.
fn assert_in_order(versions: &[Value], canary: &str) {
    let (mut soaked, mut followers) = (BTreeSet::new(), 0);
    for record in versions {
        let annotations = &record["metadata"]["annotations"];
        if record["metadata"]["namespace"] == canary {
            let status = record.annotation("syncpod.dev/pin-status");
            let status: Value = serde_json::from_str(status).unwrap();
            let answered = status["request"]["rollout"].as_str().unwrap_or_default();
            if let Some((run, "1")) = answered.rsplit_once('.')
                && status["state"] == "ready"
            {
                soaked.insert((run.to_owned(), status.text("/source").to_owned()));
            }
        } else if let Some((run, _)) = annotations[MARK]
            .as_str()
            .and_then(|it| it.rsplit_once('.'))
        {
            let pinned = (run.into(), record.annotation("syncpod.dev/pin").into());
            assert!(soaked.contains(&pinned), "{pinned:?} went before its gate");
            followers += 1;
        }
    }
    assert!(followers > 0, "the histories show no rollout");
}
