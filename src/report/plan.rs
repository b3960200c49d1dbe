//! A plan as `--print-plan` shows it. Steps that only keep the record are left out.

use std::io::{self, Write};

use serde::Serialize;

use crate::{
    object::{HookEvent, Key},
    plan::{Gate, Plan, Step},
};

#[derive(Serialize)]
pub struct PlanView(Vec<StepView>);

#[derive(Serialize)]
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

    fn add(&mut self, steps: &[Step], prunes: bool) {
        let mut wave = None;
        let mut title = "";
        for step in steps {
            let in_wave = wave
                .map(|wave| format!("wave {wave}: "))
                .unwrap_or_default();
            let view = |step, description: String, objects: &[Key]| StepView {
                step,
                description,
                wave: None,
                event: None,
                objects: objects.to_vec(),
                depends_on: Vec::new(),
            };
            match step {
                Step::BeginWave(number) => wave = Some(*number),
                Step::BeginPhase { phase, .. } => title = phase.title(),
                Step::Apply(keys) => self.0.push(StepView {
                    wave,
                    ..view("apply", format!("{in_wave}apply ({title})"), keys)
                }),
                Step::CreateMissing(keys) => self.0.push(view(
                    "create-missing",
                    "create early, if missing".into(),
                    keys,
                )),
                Step::WaitUntilReady { gate, keys } => {
                    let wave = if let Gate::Wave(wave) = gate {
                        Some(*wave)
                    } else {
                        None
                    };
                    self.0.push(StepView {
                        wave,
                        ..view("wait", format!("before {gate}, wait until ready"), keys)
                    });
                }
                Step::ApplyWhenReady { dependents, .. } => {
                    let (keys, depends_on): (Vec<_>, _) = dependents
                        .iter()
                        .map(|(_, dependent)| (dependent.key.clone(), dependent.needs.clone()))
                        .unzip();
                    let description =
                        format!("{in_wave}apply each when its dependencies are ready");
                    self.0.push(StepView {
                        wave,
                        depends_on,
                        ..view("apply", description, &keys)
                    });
                }
                Step::RunHooks { event, keys } => {
                    let description = format!("run the {event} hooks, one at a time");
                    self.0.push(StepView {
                        event: Some(*event),
                        ..view("hooks", description, keys)
                    });
                }
                Step::OnFailure(steps) => self.add(steps, false),
                Step::CheckOrphans if prunes => {
                    self.0
                        .push(view("prune", "delete what has left the bundle".into(), &[]))
                }
                Step::CheckGuards => self.0.push(view(
                    "check-guards",
                    "stop if a guard would hold anything".into(),
                    &[],
                )),
                Step::Prune(orphans) => {
                    let keys = Vec::from_iter(orphans.iter().map(|orphan| orphan.live.key.clone()));
                    self.0.push(view("prune", "delete".into(), &keys));
                }
                Step::PruneRecordNamespace(orphan) => {
                    self.0.push(view(
                        "prune",
                        "delete".into(),
                        std::slice::from_ref(&orphan.live.key),
                    ));
                }
                Step::WaitUntilGone | Step::ConfirmDeletions
                    if self.0.last().is_some_and(|last| last.step == "prune") =>
                {
                    self.0
                        .push(view("wait-gone", "wait until these are gone".into(), &[]));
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
                let needs = step
                    .depends_on
                    .get(index)
                    .map(|needs| Vec::from_iter(needs.iter().map(Key::as_str)).join(", "));
                writeln!(
                    out,
                    "        {key}{}",
                    needs
                        .map(|needs| format!(", after {needs}"))
                        .unwrap_or_default()
                )?;
            }
        }
        Ok(())
    }
}
