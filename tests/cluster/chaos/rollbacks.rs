//! Releases, rollbacks and retries through a faulty network, with the process killed at random points.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use fastrand::Rng;

use crate::{
    chaos::{rounds, seed, tripwire::run_and_kill},
    harness::*,
};

const VERSION: &str = "example.test/version";

/// Each version has two objects of its own, so that both directions prune.
fn manifests(version: u32) -> Vec<Value> {
    let text = version.to_string();
    let hook = |name, event| {
        job(name)
            .with("/spec/completions", 0)
            .annotated("helm.sh/hook", event)
    };
    let all = [
        config_map("settings", &text),
        secret("login", &text).annotated("syncpod.dev/wave", "1"),
        config_map(&format!("only-{version}"), "1"),
        secret(&format!("only-{version}"), "1"),
        hook("migrate", "pre-install,pre-upgrade"),
        hook("undo", "pre-rollback"),
    ];
    all.map(|manifest| manifest.labelled(VERSION, &text)).into()
}

struct World {
    s: Scenario,
    proxy: Proxy,
    rng: Rng,
}

impl World {
    /// Runs the command up to three times with kills. What was stored must be readable after each.
    fn disturb(&mut self, command: impl Fn(&Scenario) -> Command) {
        for _ in 0..self.rng.usize(1..=3) {
            let audit = self.s.audit();
            let (_, log) = run_and_kill(command(&self.s), &self.proxy, &mut self.rng, 10);
            println!("{log}{:#?}", audit.writes());
            self.s.free_lease();
            self.proxy.pass_all();
            let status = self.s.ask(&["status"]);
            assert!(!status.mentions("cannot be read"), "{status}");
            if status.status.success() {
                let revision =
                    self.s.ask(&["status", "-o", "json"]).report().0["revision"].as_u64();
                self.assert_is_on(revision.unwrap() as u32);
            }
        }
    }

    #[track_caller]
    fn assert_is_on(&self, version: u32) {
        for manifest in manifests(version).iter().filter(|it| it["kind"] != "Job") {
            assert_eq!(
                self.s.cluster.get(&manifest.key()).label(VERSION),
                version.to_string()
            );
        }
    }

    #[track_caller]
    fn assert_has_only(&self, version: u32) {
        self.assert_is_on(version);
        let live = ["ConfigMap", "Secret"]
            .map(|kind| self.s.cluster.list(kind))
            .concat();
        let versions = BTreeSet::from_iter(live.iter().map(|it| it.label(VERSION)));
        assert_eq!(versions, BTreeSet::from(["", &*version.to_string()]));
    }
}

#[test]
fn a_kill_at_any_point_loses_no_revision_and_repeats_no_migration() {
    let seed = seed();
    let mut s = Scenario::shared();
    let proxy = super::http_proxy(&mut s);
    let jobs = History::of(&s.cluster, [job("sample").with("/spec/completions", 0)]);
    let mut world = World {
        s,
        proxy,
        rng: Rng::with_seed(seed),
    };
    let once = ["--run-once", "--wait", "--history", "3"];
    world.s.release(manifests(1)).run(&once).exits(0);
    let mut last_good = 1;

    for version in 2..2 + rounds().div_ceil(2) as u32 {
        println!("seed {seed}, version {version}");
        world.s.release(manifests(version));
        world.disturb(|s| s.command(&once));
        world.s.run(&once).exits(0);
        world.assert_has_only(version);

        let target = last_good.to_string();
        world.disturb(|s| s.subcommand(&["rollback", &target, "--wait"]));
        if world.s.revisions().ends_with('*') {
            world.s.ask(&["rollback"]).exits(0);
        }
        // The pod's source is the rejected bundle.
        world.disturb(|s| s.command(&["--http-port", "0"]));
        world.s.ask(&["rollback", &target, "--wait"]).exits(0);
        world.assert_has_only(last_good);

        if world.rng.bool() {
            world.disturb(|s| s.subcommand(&["retry", "--wait"]));
            world.s.run(&once).exits(0);
            world.assert_has_only(version);
            last_good = version;
        }
    }

    let mut migrations = BTreeMap::<_, BTreeSet<_>>::new();
    for job in jobs
        .take()
        .into_iter()
        .filter(|job| job.name() == "migrate")
    {
        migrations
            .entry(job.label(VERSION).to_owned())
            .or_default()
            .insert(job.uid().to_owned());
    }
    assert!(
        migrations.len() > 1 && migrations.values().all(|runs| runs.len() == 1),
        "{migrations:?}"
    );
    let is_chunk = |secret: &&Value| secret["type"] == "syncpod.dev/revision";
    assert!(
        world
            .s
            .cluster
            .list("Secret")
            .iter()
            .filter(is_chunk)
            .count()
            <= 5
    );
}
