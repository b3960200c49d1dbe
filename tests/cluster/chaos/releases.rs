//! Revisions with waves and hooks through a faulty network, with the process killed at random points.
//!
//! Each revision is a chain of steps, and each object is labelled with its step and revision. The verdict rests on what
//! the server stored, and not on what `sync` reports.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::chaos::tripwire::run_and_kill;
use crate::chaos::{rounds, seed};
use crate::harness::history::position;
use crate::harness::*;

const STEP: &str = "example.test/step";
const REVISION: &str = "example.test/revision";
const HELM: &str = "helm.sh/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const HELM_POLICY: &str = "helm.sh/hook-delete-policy";
const ARGO: &str = "argocd.argoproj.io/hook";
const ARGO_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";
const WAVE: &str = "syncpod.dev/wave";
const TTL: &str = "/spec/ttlSecondsAfterFinished";

/// The steps that have a pod, and so can be kept from finishing.
const WITH_PODS: [&str; 4] = ["migrate", "seed", "db", "web"];
/// The hooks that their TTL or their delete policy removes.
const SHORT_LIVED: [&str; 5] = ["backup", "check", "migrate", "notify", "smoke"];

#[test]
fn crashes_and_faults_repeat_no_hook_skip_none_and_jump_no_gate() {
    let seed = seed();
    let mut world = World::new(seed);
    for round in 1..=rounds() {
        println!("seed {seed}, round {round}");
        if round > 1 && world.rng.u8(..5) == 0 {
            world.new_revision(false);
            world.disturbed_runs();
        }
        let fails = round > 1 && round < rounds() && world.rng.u8(..8) == 0;
        world.new_revision(fails);
        world.disturbed_runs();
        world.clean_pass();
    }
    println!("{} runs were killed", world.kills);
    world.s.assert_settled();
}

/// The steps of a revision, in the order in which they must run.
fn chain(migration: Value) -> Vec<Value> {
    let before = |hook: Value, weight| {
        hook.annotated(HELM, "pre-install,pre-upgrade")
            .annotated(HELM_WEIGHT, weight)
    };
    vec![
        instant_job("init")
            .annotated(HELM, "pre-install")
            .annotated(HELM_WEIGHT, "-2"),
        before(instant_job("backup"), "-1").with(TTL, 0),
        generated(instant_job("check"))
            .annotated(ARGO, "PreSync")
            .annotated(ARGO_POLICY, "HookSucceeded"),
        before(migration, "1").annotated(HELM_POLICY, "before-hook-creation,hook-succeeded"),
        pod("seed")
            .with("/spec/restartPolicy", "Never")
            .annotated(HELM, "pre-upgrade")
            .annotated(HELM_WEIGHT, "2"),
        deployment("db").annotated("argocd.argoproj.io/sync-wave", "-1"),
        config_map("settings", "1"),
        deployment("web").annotated(WAVE, "1"),
        config_map("routes", "1")
            .annotated(WAVE, "1")
            .annotated("syncpod.dev/depends-on", "Deployment.apps/web"),
        instant_job("notify")
            .annotated(ARGO, "PostSync")
            .annotated(ARGO_POLICY, "BeforeHookCreation")
            .with(TTL, 0),
        generated(instant_job("smoke"))
            .annotated(HELM, "post-install,post-upgrade")
            .annotated(HELM_WEIGHT, "1")
            .with(TTL, 0),
    ]
}

/// It completes at once, whereas the Job controller takes a second to notice a finished pod.
fn instant_job(name: &str) -> Value {
    job(name).with("/spec/completions", 0)
}

fn generated(hook: Value) -> Value {
    let prefix = format!("{}-", hook.name());
    hook.without("/metadata/name")
        .with("/metadata/generateName", prefix)
}

fn step_name(manifest: &Value) -> String {
    let prefix = manifest.text("/metadata/generateName");
    prefix.strip_suffix('-').unwrap_or(manifest.name()).into()
}

pub fn is_done(object: &Value) -> bool {
    let status = &object["status"];
    match object.text("/kind") {
        "Job" => has_condition(object, "Complete"),
        "Pod" => status["phase"] == "Succeeded",
        "Deployment" => {
            let counts = ["replicas", "updatedReplicas", "availableReplicas"];
            status["observedGeneration"] == object["metadata"]["generation"]
                && counts.iter().all(|count| status[count] == 1)
        }
        _ => true,
    }
}

fn has_condition(object: &Value, name: &str) -> bool {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions.any(|entry| entry["type"] == name && entry["status"] == "True")
}

/// What the server stored of one step of one revision. The numbers are positions in its history.
#[derive(Debug, Default)]
struct Trace {
    began: u64,
    done: Option<u64>,
    uids: BTreeSet<String>,
    failed_uids: BTreeSet<String>,
}

struct Revision {
    steps: Vec<String>,
    /// Whether its migration fails.
    fails: bool,
    /// The step whose pod stays pending over the first kills.
    held: Option<&'static str>,
    traces: BTreeMap<String, Trace>,
}

impl Revision {
    fn note(&mut self, version: &Value) {
        let trace = self.traces.entry(version.label(STEP).into());
        let trace = trace.or_insert_with(|| Trace {
            began: position(version),
            ..Trace::default()
        });
        trace.uids.insert(version.uid().into());
        if has_condition(version, "Failed") {
            trace.failed_uids.insert(version.uid().into());
        }
        if is_done(version) {
            trace.done.get_or_insert(position(version));
        }
    }

    /// What must hold at any moment, also of a revision that failed or was replaced.
    fn violation(&self) -> Option<String> {
        self.traces.iter().find_map(|(step, trace)| {
            let Some(place) = self.steps.iter().position(|known| known == step) else {
                return Some(format!("{step} ran, though its event did not happen"));
            };
            if trace.uids.len() > trace.failed_uids.len() + 1 {
                return Some(format!("{step} ran twice"));
            }
            let ahead = self.steps[..place].last()?;
            let done = self.traces.get(ahead).and_then(|trace| trace.done);
            done.is_none_or(|done| done > trace.began)
                .then(|| format!("{step} began before {ahead} was ready"))
        })
    }
}

struct World {
    s: Scenario,
    proxy: Proxy,
    history: History,
    rng: Rng,
    revisions: Vec<Revision>,
    /// The output of this round's runs.
    transcript: String,
    kills: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut s = Scenario::shared();
        let proxy = super::http_proxy(&mut s);
        s.cluster.wait_for("ServiceAccount/default");
        let samples = [
            instant_job("sample"),
            pod("sample"),
            deployment("sample").with("/spec/replicas", 0),
            config_map("sample", "1"),
        ];
        Self {
            history: History::of(&s.cluster, samples),
            s,
            proxy,
            rng: Rng::with_seed(seed),
            revisions: Vec::new(),
            transcript: String::new(),
            kills: 0,
        }
    }

    fn new_revision(&mut self, fails: bool) {
        let number = (self.revisions.len() + 1).to_string();
        let other_event = if self.revisions.is_empty() {
            "pre-upgrade"
        } else {
            "pre-install"
        };
        let held = self.rng.choice(WITH_PODS).filter(|_| self.rng.bool());
        let migration = if fails || held == Some("migrate") {
            job("migrate").with("/spec/backoffLimit", 0)
        } else {
            instant_job("migrate")
        };
        let mut steps = Vec::new();
        for mut manifest in chain(migration) {
            let step = step_name(&manifest);
            if manifest["kind"] == "Deployment" {
                manifest = manifest.with("/spec/template/metadata/annotations/revision", &number);
            }
            let manifest = manifest.labelled(STEP, &step).labelled(REVISION, &number);
            let text = manifest.to_string().replace(
                "Deployment.apps/",
                &format!("Deployment.apps/{}/", self.s.namespace),
            );
            self.s.write(&format!("{step}.json"), text);
            if manifest.annotation(HELM) != other_event {
                steps.push(step);
            }
        }
        self.revisions.push(Revision {
            steps,
            fails,
            held,
            traces: BTreeMap::new(),
        });
        self.let_finish("migrate");
        self.let_finish("seed");
    }

    fn current(&self) -> &Revision {
        self.revisions.last().unwrap()
    }

    fn let_finish(&self, step: &str) {
        let fate = match step {
            "migrate" if self.current().fails => Pods::failed(),
            "seed" => Pods::Report(json!({"phase": "Succeeded"})),
            _ => Pods::Run,
        };
        self.s.treat_pods(step, fate);
    }

    fn disturbed_runs(&mut self) {
        if let Some(step) = self.current().held {
            self.s.treat_pods(step, Pods::Ignore);
            for _ in 0..3 {
                self.disturbed_run();
            }
            self.let_finish(step);
        }
        for _ in 0..self.rng.usize(1..=4) {
            self.disturbed_run();
        }
    }

    fn disturbed_run(&mut self) {
        let modes: [&[&str]; 3] = [
            &["--run-once"],
            &["--run-once", "--wait"],
            &["--http-port", "0"],
        ];
        let mode = self.rng.choice(modes).unwrap();
        let audit = self.s.audit();
        let (was_killed, log) = run_and_kill(self.s.command(mode), &self.proxy, &mut self.rng, 16);
        self.kills += usize::from(was_killed);
        // Waits until the server has finished what it had begun.
        let writes = audit.writes();
        self.s.free_lease();
        self.transcript += &format!(
            "--- revision {}, {mode:?}\n{log}{writes:#?}\n",
            self.revisions.len()
        );
    }

    fn clean_pass(&mut self) {
        self.proxy.pass_all();
        let audit = self.s.audit();
        let run = self.s.try_sync(&["--timeout", "60s"]);
        let transcript = format!(
            "{}--- the clean pass\n{}{:#?}",
            std::mem::take(&mut self.transcript),
            run.stderr,
            audit.writes()
        );

        for version in self.history.take() {
            if let Ok(number) = version.label(REVISION).parse::<usize>() {
                self.revisions[number - 1].note(&version);
            }
        }
        for (number, revision) in (1..).zip(&self.revisions) {
            if let Some(violation) = revision.violation() {
                panic!(
                    "{transcript}\n{:#?}\nin revision {number}, {violation}",
                    revision.traces
                );
            }
        }
        let current = self.current();
        assert_eq!(
            run.status.code(),
            Some(current.fails.into()),
            "{transcript}\n{}",
            run.stdout
        );
        if current.fails {
            run.report().shows("failed", "Job.batch/migrate");
            return;
        }
        for step in &current.steps {
            let done = current.traces.get(step).and_then(|trace| trace.done);
            assert!(done.is_some(), "{transcript}\n{step} was skipped");
        }
        let number = self.revisions.len().to_string();
        eventually("the short-lived hooks are gone", || {
            let mut jobs = self.s.cluster.list("Job.batch").into_iter();
            let left = jobs.find(|job| {
                job.label(REVISION) == number && SHORT_LIVED.contains(&job.label(STEP))
            });
            left.map_or(Ok(()), |job| Err(format!("{}\n{transcript}", job.key())))
        });
    }
}
