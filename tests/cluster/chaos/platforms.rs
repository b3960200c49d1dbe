//! Platforms in Git through a faulty network, with runs and leading pods killed at random writes.
//!
//! Nothing may be deleted that some set still wants, no set may start ahead of what it follows, and each round has to
//! end with a cluster that equals the last commit. The rounds are dealt out to platforms that run side by side.

use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;

use crate::chaos::platform_commits::{Commit, samples};
use crate::chaos::platform_judge::Judge;
use crate::chaos::tripwire::{Tripwire, kill};
use crate::chaos::{random_fault, random_fault_but_refusal, rounds, seed};
use crate::harness::audit::Audit;
use crate::harness::history::position;
use crate::harness::*;

const PLATFORMS: u64 = 4;
/// About as many as a commit takes.
const WRITES: usize = 20;
/// The other platforms slow a process down.
const PATIENCE: u32 = 3;
/// Each look at the history takes a write of each kind.
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[test]
fn crashes_of_a_platform_delete_nothing_wanted_and_keep_the_order() {
    std::thread::scope(|scope| {
        for first in 1..=PLATFORMS.min(rounds()) {
            scope.spawn(move || {
                let mut world = World::new(seed() * PLATFORMS + first);
                world.commit(false);
                world.clean_run();
                let own = (first..=rounds()).step_by(PLATFORMS as usize);
                match first % 2 {
                    0 => with_runs(&mut world, own),
                    _ => with_pods(&mut world, own),
                }
                world.finish();
            });
        }
    });
}

fn with_runs(world: &mut World, rounds: impl Iterator<Item = u64>) {
    for round in rounds {
        let commits = world.begin(round);
        for number in 1..=commits {
            world.commit(number < commits);
            world.judge.forget_earlier_commits();
            world.disturbed_run();
        }
        world.clean_run();
    }
}

fn with_pods(world: &mut World, rounds: impl Iterator<Item = u64>) {
    let mut leader = world.start_pod();
    for round in rounds {
        let commits = world.begin(round);
        for number in 1..=commits {
            leader = world.disturbed_term(leader, number < commits);
        }
        world.converge(&mut leader.process);
    }
    world.stop(leader, Signal::TERM);
    world.clean_run();
}

/// A process behind a proxy of its own.
struct Writer {
    process: Process,
    proxy: Proxy,
    audit: Audit,
    /// Its name in the Lease starts with this.
    host: String,
}

struct World {
    s: Scenario,
    repository: GitRepository,
    /// A process that is killed leaves its temporary files.
    scratch: TempDir,
    history: History,
    /// Those that have yet to be replayed.
    events: Vec<(String, Value)>,
    judge: Judge,
    rng: Rng,
    round: u64,
    /// The output of this round's processes.
    transcript: String,
    kills: usize,
    started: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut s, repository) = (Scenario::shared(), GitRepository::new());
        s.bundle = repository.url().into();
        s.cluster.wait_for("ServiceAccount/default");
        Self {
            history: History::of(&s.cluster, samples()),
            events: Vec::new(),
            judge: Judge::of(&s.name),
            s,
            repository,
            scratch: temp_dir(),
            rng: Rng::with_seed(seed),
            round: 0,
            transcript: String::new(),
            kills: 0,
            started: 0,
        }
    }

    /// Returns the number of its commits.
    fn begin(&mut self, round: u64) -> usize {
        println!("seed {}, round {round}, {}", seed(), self.s.name);
        self.round = round;
        self.transcript.clear();
        self.rng.usize(1..=2)
    }

    fn commit(&mut self, may_break: bool) {
        self.replay();
        let commit = match self.judge.newest() {
            Some(commit) => commit.next(&mut self.rng, may_break),
            None => Commit::first(&mut self.rng),
        };
        commit.publish(&self.repository);
        self.judge.note_commit(commit);
    }

    /// Up to now. Of later writes, the watch of one kind may have shown more than that of another.
    fn replay(&mut self) {
        let path = format!("/api/v1/namespaces/{}/serviceaccounts", self.s.namespace);
        let now = position(&self.s.cluster.request("GET", &path, &Value::Null).unwrap());
        self.events.extend(self.history.take_events());
        self.events.sort_by_key(|(_, object)| position(object));
        let complete = self.events.partition_point(|(_, it)| position(it) <= now);
        for (event, object) in Vec::from_iter(self.events.drain(..complete)) {
            if let Err(violation) = self.judge.replay(&event, &object) {
                panic!("{}", self.explain(&violation));
            }
        }
    }

    fn explain(&self, problem: &str) -> String {
        let (round, story) = (self.round, self.judge.story());
        format!("round {round}: {problem}\n{story}{}", self.transcript)
    }

    /// Small platforms often lose most of what they have.
    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.s.command(args);
        command.args(["--allow-prune", "many", "--history", "2"]);
        command.env("TMPDIR", self.scratch.path());
        command
    }

    /// `prepare` gets the proxy before the process has made a request.
    fn start<T>(
        &mut self,
        args: &[&str],
        prepare: impl FnOnce(&Proxy, &mut Rng) -> T,
    ) -> (Writer, T) {
        let user = self.s.identity.clone();
        let proxy = Proxy::http(&user);
        let prepared = prepare(&proxy, &mut self.rng);
        self.started += 1;
        let host = format!("writer-{}", self.started);
        self.s.identity = proxy.identity();
        let mut command = self.command(args);
        self.s.identity = user;
        let writer = Writer {
            audit: self.s.audit(),
            process: Process::spawn(command.env("HOSTNAME", &host)),
            proxy,
            host,
        };
        (writer, prepared)
    }

    /// Returns once the server has finished what the writer had begun, and the Lease is to be had.
    fn stop(&mut self, writer: Writer, signal: Signal) {
        let log = if signal == Signal::KILL {
            let (was_running, log) = kill(writer.process, &writer.proxy);
            self.kills += usize::from(was_running);
            writer.audit.requests();
            self.s.free_lease();
            log
        } else {
            writer.proxy.pass_all();
            let ended = writer.process.stop(signal).exits(0);
            assert!(!ended.mentions("panicked"), "{ended}");
            ended.stderr
        };
        self.transcript += &format!("--- {} until {signal:?}\n{log}", writer.host);
        self.replay();
    }

    fn disturbed_run(&mut self) {
        let args = &["--run-once", "--wait"][..self.rng.usize(1..=2)];
        let (mut run, wire) = self.start(args, |proxy, rng| {
            Tripwire::lay(proxy, rng, WRITES, random_fault).with_patience(PATIENCE)
        });
        wire.wait(&mut run.process);
        self.stop(run, Signal::KILL);
    }

    fn clean_run(&mut self) {
        let run = run(&mut self.command(&["--run-once", "--wait", "--timeout", "60s"]));
        self.transcript += &run.to_string();
        self.replay();
        assert!(run.status.success(), "{}", self.explain("the run failed"));
        // A Deployment may outlast the request that deletes it.
        eventually("the cluster equals the last commit", || self.settle());
    }

    fn settle(&mut self) -> Result<(), String> {
        self.replay();
        self.judge.settle().map_err(|problem| {
            std::thread::sleep(LOOK_EVERY);
            self.explain(&problem)
        })
    }

    fn start_pod(&mut self) -> Writer {
        let args = ["--leader-elect", "--poll", "300ms", "--http-port", "0"];
        self.start(&args, |_, _| ()).0
    }

    /// The leader works on a new commit until it is killed or stopped. Returns the pod that stood by.
    fn disturbed_term(&mut self, mut leader: Writer, may_break: bool) -> Writer {
        eventually("the pod leads", || {
            leader.process.assert_running();
            let lease = self.s.cluster.find(&self.s.lease()).unwrap_or_default();
            lease.text("/spec/holderIdentity").split('_').next() == Some(&leader.host)
        });
        let standby = self.start_pod();
        let wire = Tripwire::lay(
            &leader.proxy,
            &mut self.rng,
            WRITES,
            random_fault_but_refusal,
        );
        self.commit(may_break);
        wire.with_patience(PATIENCE).wait(&mut leader.process);
        leader.process.assert_running();
        let signal = self.rng.choice([Signal::KILL, Signal::KILL, Signal::TERM]);
        self.stop(leader, signal.unwrap());
        standby
    }

    fn converge(&mut self, pod: &mut Process) {
        eventually("the cluster equals the last commit", || {
            pod.assert_running();
            let problem = self.settle();
            problem.map_err(|it| format!("{it}--- the leader\n{}", pod.stderr()))
        });
    }

    fn finish(mut self) {
        let audit = self.s.audit();
        self.clean_run();
        audit.assert_no_writes();
        let judge = &self.judge;
        println!(
            "{}: {} kills, {} moves, {} deletions, {} starts behind another set",
            self.s.name, self.kills, judge.moves, judge.deletions, judge.ordered_starts
        );
    }
}
