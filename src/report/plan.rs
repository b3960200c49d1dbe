//! A plan as `--print-plan` shows it. Steps that only keep the record are left out.

use std::io::{self, Write};

use itertools::Itertools;
use serde::Serialize;

use crate::{
    object::{HookEvent, Key},
    plan::{Gate, Plan, Step},
};

#[derive(Serialize)]
pub struct PlanView(Vec<StepView>);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct StepView {
    step: &'static str,
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    wave: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<HookEvent>,
    objects: Vec<Key>,
    /// For each of `objects`, what it waits for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    depends_on: Vec<Vec<Key>>,
}

impl PlanView {
    /// `prunes` is for an upgrade, whose orphans only the cluster knows.
    pub fn new(plan: &Plan, prunes: bool) -> Self {
        let mut view = Self(Vec::new());
        view.add(&plan.steps, prunes);
        view
    }

    fn push(&mut self, step: &'static str, description: &str, objects: &[Key]) -> &mut StepView {
        self.0.push_mut(StepView {
            step,
            description: description.into(),
            objects: objects.to_vec(),
            ..StepView::default()
        })
    }

    fn add(&mut self, steps: &[Step], prunes: bool) {
        let mut wave = None;
        let mut title = "";
        for step in steps {
            let in_wave = wave.map_or(String::new(), |wave| format!("wave {wave}: "));
            match step {
                Step::BeginWave(number) => wave = Some(*number),
                Step::BeginPhase { phase, .. } => title = phase.title(),
                Step::Apply(keys) => {
                    let description = format!("{in_wave}apply ({title})");
                    self.push("apply", &description, keys).wave = wave;
                }
                Step::CreateMissing(keys) => {
                    self.push("create-missing", "create early, if missing", keys);
                }
                Step::WaitUntilReady { gate, keys } => {
                    let view = self.push("wait", &format!("before {gate}, wait until ready"), keys);
                    if let Gate::Wave(wave) = gate {
                        view.wave = Some(*wave);
                    }
                }
                Step::ApplyWhenReady { dependents, .. } => {
                    let description =
                        format!("{in_wave}apply each when its dependencies are ready");
                    let view = self.push("apply", &description, &[]);
                    view.wave = wave;
                    for (_, dependent) in dependents {
                        view.objects.push(dependent.key.clone());
                        view.depends_on.push(dependent.needs.clone());
                    }
                }
                Step::RunHooks { event, keys } => {
                    let description = format!("run the {event} hooks, one at a time");
                    self.push("hooks", &description, keys).event = Some(*event);
                }
                Step::OnFailure(steps) => self.add(steps, false),
                Step::CheckOrphans if prunes => {
                    self.push("prune", "delete what has left the bundle", &[]);
                }
                Step::CheckGuards => {
                    self.push("check-guards", "stop if a guard would hold anything", &[]);
                }
                Step::Prune(orphans) => {
                    let keys = Vec::from_iter(orphans.iter().map(|orphan| orphan.live.key.clone()));
                    self.push("prune", "delete", &keys);
                }
                Step::PruneRecordNamespace(orphan) => {
                    self.push("prune", "delete", std::slice::from_ref(&orphan.live.key));
                }
                Step::WaitUntilGone | Step::ConfirmDeletions
                    if self.0.last().is_some_and(|last| last.step == "prune") =>
                {
                    self.push("wait-gone", "wait until these are gone", &[]);
                }
                _ => {}
            }
        }
    }

    pub fn write_text(&self, name: &str, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{name}:")?;
        for (number, step) in (1..).zip(&self.0) {
            writeln!(out, "{number:>4}. {}", step.description)?;
            for (index, key) in step.objects.iter().enumerate() {
                write!(out, "        {key}")?;
                if let Some(needs) = step.depends_on.get(index) {
                    write!(out, ", after {}", needs.iter().join(", "))?;
                }
                writeln!(out)?;
            }
        }
        Ok(())
    }
}
