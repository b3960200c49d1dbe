//! Writers that overlap, and pods that hand the Lease on, through a faulty network and with kills.
//!
//! Each bundle has a version of its own. From every version of every object that the server stored, the
//! tests show that only the revision that was recorded last was ever written.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::chaos::{random_fault_but_refusal, rounds, seed};
use crate::harness::*;

const VERSION: &str = "example.test/version";
const FLAGS: [&str; 4] = ["--allow-prune", "many", "--history", "2"];

/// One of the set's writers, behind a proxy of its own.
struct Writer {
    s: Scenario,
    proxy: Proxy,
}

struct World {
    s: Scenario,
    rng: Rng,
    history: History,
    /// The objects of each version, and the version of each hash.
    bundles: BTreeMap<String, BTreeSet<String>>,
    versions: BTreeMap<String, String>,
    /// The version that the record asks for, as of the last write that was checked.
    recorded: String,
    migrations: BTreeMap<String, BTreeSet<String>>,
}

impl World {
    fn new(seed: u64) -> Self {
        let s = Scenario::shared();
        let samples = [config_map("sample", "1"), idle_job("sample")];
        Self {
            history: History::of(&s.cluster, samples),
            s,
            rng: Rng::with_seed(seed),
            bundles: BTreeMap::new(),
            versions: BTreeMap::new(),
            recorded: String::new(),
            migrations: BTreeMap::new(),
        }
    }

    fn writer(&self) -> Writer {
        let mut s = self.s.rival();
        let proxy = super::http_proxy(&mut s);
        Writer { s, proxy }
    }

    /// Gives the writer a new version, and faults. Versions share some objects and lack others.
    fn prepare(&mut self, writer: &Writer) -> String {
        let version = (self.bundles.len() + 1).to_string();
        let shared = ["a", "b", "c", "d"].into_iter().filter(|_| self.rng.bool());
        let mut manifests = Vec::from_iter(shared.map(|name| config_map(name, "same")));
        let migrate = idle_job("migrate").annotated("helm.sh/hook", "pre-install,pre-upgrade");
        let own = [
            config_map("settings", &version),
            config_map(&format!("only-{version}"), "1"),
        ];
        let own = own.into_iter().chain(self.rng.bool().then_some(migrate));
        manifests.extend(own.map(|it| it.labelled(VERSION, &version)));
        let config_maps = manifests.iter().filter(|it| it["kind"] == "ConfigMap");
        let names = config_maps.map(|it| it.name().to_owned()).collect();
        self.bundles.insert(version.clone(), names);
        let hash = writer.s.release(manifests).hash();
        self.versions.insert(hash, version.clone());

        let rng = Mutex::new(self.rng.fork());
        writer
            .proxy
            .rule(move |_| random_fault_but_refusal(&mut rng.lock()));
        version
    }

    fn start_run(&mut self, writer: &Writer) -> Process {
        let mut command = writer.s.command(&["--run-once"]);
        Process::spawn(
            command
                .args(FLAGS)
                .args(self.rng.bool().then_some("--wait")),
        )
    }

    /// Waits until the writer has made a random number of requests since `before`, or is done.
    fn let_work(&mut self, writer: &Writer, before: usize, mut is_done: impl FnMut() -> bool) {
        let last = before + self.rng.usize(..25);
        eventually("the writer gets that far", || {
            writer.proxy.requests().len() >= last || is_done()
        });
    }

    /// Replays all that the server has stored since the last call.
    fn check_writes(&mut self) {
        let record = format!("sync-{}", self.s.name);
        for (event, object) in self.history.take_events() {
            let (name, version) = (object.name(), object.label(VERSION));
            if name == record {
                let history = yaml(object.text("/data/history"));
                let newest = history["revisions"].as_array().unwrap().last().unwrap();
                self.recorded = self.versions[newest.text("/hash")].clone();
            } else if object["kind"] == "Job" {
                if event == "ADDED" {
                    assert_eq!(version, self.recorded, "a replaced revision ran its hook");
                    let runs = self.migrations.entry(version.into()).or_default();
                    runs.insert(object.uid().into());
                    assert_eq!(runs.len(), 1, "the migration of {version} ran again");
                }
            } else if event == "DELETED" {
                let is_wanted = self.bundles[&self.recorded].contains(name);
                assert!(!is_wanted, "{name} of {} was deleted", self.recorded);
            } else if name != "kube-root-ca.crt" {
                let is_wanted = self.bundles[&self.recorded].contains(name);
                assert!(
                    is_wanted && ["", &self.recorded].contains(&version),
                    "{name} of version {version:?} was written under {}",
                    self.recorded
                );
            }
        }
    }

    fn live(&self) -> (String, BTreeSet<String>) {
        let all = self.s.cluster.list("ConfigMap");
        let owned = all
            .iter()
            .filter(|it| !it.annotation("syncpod.dev/owner").is_empty());
        let settings = self
            .s
            .cluster
            .find("ConfigMap/settings")
            .unwrap_or_default();
        let names = owned.map(|it| it.name().to_owned()).collect();
        (settings.label(VERSION).into(), names)
    }

    #[track_caller]
    fn assert_is_on(&self, version: &str) {
        assert_eq!(self.live(), (version.into(), self.bundles[version].clone()));
    }
}

/// It succeeds without a pod.
fn idle_job(name: &str) -> Value {
    job(name).with("/spec/completions", 0)
}

#[test]
fn of_two_runs_that_overlap_only_the_one_recorded_last_writes() {
    let seed = seed();
    let mut world = World::new(seed);
    let writers = [world.writer(), world.writer()];
    let (mut replaced, mut kills) = (0, 0);

    for round in 1..=rounds() {
        println!("seed {seed}, round {round}");
        let versions = writers.each_ref().map(|writer| world.prepare(writer));
        let before = writers.each_ref().map(|it| it.proxy.requests().len());
        let mut first = world.start_run(&writers[0]);
        world.let_work(&writers[0], before[0], || !first.is_running());
        let mut runs = [Some(first), Some(world.start_run(&writers[1]))];
        if world.rng.u8(..4) == 0 {
            let victim = world.rng.usize(..2);
            let mut run = runs[victim].take().unwrap();
            world.let_work(&writers[victim], before[victim], || !run.is_running());
            kills += usize::from(run.is_running());
        }

        let ended = runs.map(|run| run.map(Process::wait));
        world.check_writes();
        for (run, version) in ended.iter().zip(&versions) {
            let Some(run) = run else { continue };
            println!("{run}");
            replaced += usize::from(run.mentions("replaced by"));
            // A list that the proxy failed holds the orphans of its kind.
            if *version == world.recorded && run.status.success() && !run.mentions("held") {
                world.assert_is_on(version);
            }
            assert!(matches!(run.status.code(), Some(0 | 1)), "{run}");
            assert!(
                !(run.mentions("replaced by") && *version == world.recorded),
                "{run}"
            );
        }
        if let Some(winner) = versions.iter().position(|it| *it == world.recorded) {
            writers[winner].proxy.pass_all();
            writers[winner].s.sync_with(&FLAGS);
            world.assert_is_on(&versions[winner]);
        }
    }

    world.check_writes();
    println!("{replaced} runs were replaced, and {kills} killed");
}

#[test]
fn across_a_change_of_leader_only_the_revision_recorded_last_is_written() {
    let seed = seed();
    let mut world = World::new(seed);
    // A pod that follows a pipe prunes at once.
    let start = |writer: &Writer| {
        let mut command = writer.s.subcommand(&["-f", "-", "--leader-elect"]);
        let bundle = std::fs::read(writer.s.folder().join("release.json")).unwrap();
        Process::spawn_with_input(command.args(FLAGS).args(["--http-port", "0"]), &bundle)
    };
    let writers = [world.writer(), world.writer()];
    world.prepare(&writers[0]);
    let mut leader = start(&writers[0]);

    for round in 1..=rounds() as usize {
        println!("seed {seed}, round {round}");
        let (old, new) = (&writers[(round + 1) % 2], &writers[round % 2]);
        eventually("the leader leads", || {
            leader.stderr().contains("INFO leading")
        });
        let before = old.proxy.requests().len();
        let version = world.prepare(new);
        let standby = start(new);
        let enough = std::time::Instant::now() + Duration::from_millis(500);
        world.let_work(old, before, || std::time::Instant::now() > enough);

        // A kill or a freeze costs the Lease's whole term.
        let signal = match world.rng.u8(..16) {
            0 => Signal::KILL,
            1 => Signal::STOP,
            _ => Signal::TERM,
        };
        leader.signal(signal);
        if signal == Signal::STOP || world.rng.bool() {
            let expected = (version.clone(), world.bundles[&version].clone());
            eventually_eq("the new leader has released", || world.live(), expected);
        }
        if signal == Signal::STOP {
            leader.signal(Signal::CONT);
            eventually("the old leader stands by", || {
                let log = leader.stderr();
                log.rfind("standing by") > log.rfind("INFO leading")
            });
            leader.signal(Signal::TERM);
        }
        let ended = std::mem::replace(&mut leader, standby).wait();
        assert!(!ended.mentions("panicked"), "{ended}");
        world.check_writes();
    }

    let version = world.bundles.len().to_string();
    let expected = (version.clone(), world.bundles[&version].clone());
    eventually_eq("the last leader has released", || world.live(), expected);
    world.check_writes();
}
