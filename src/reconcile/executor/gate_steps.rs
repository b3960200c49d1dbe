//! The steps that wait for objects to be ready.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures::{StreamExt, stream::FuturesUnordered};

use super::{
    apply_step,
    progress::{Flow, Progress},
};
use crate::{
    object::{Key, NotReady},
    plan::{Dependent, Gate, Widening, order::waves::Frontier},
    reconcile::{
        PassError,
        deadlines::Wait,
        gates::{Blockage, Needs},
        verdicts::{self, Verdict},
    },
    report::Halt,
};

pub async fn wait_until_ready(
    progress: &Progress<'_>,
    gate: Gate,
    keys: &[Key],
) -> Result<Flow, PassError> {
    let context = progress.context;
    if context.is_preview() {
        return Ok(Flow::Continue);
    }
    let mut unready = keys.to_vec();
    loop {
        if progress.revision().is_none() {
            return progress.stand_by(gate).await;
        }
        let woken = context.triggers.something_changed();
        let judged = unready
            .iter()
            .map(|key| (key, verdicts::for_gate(context, key, gate)));
        let blockage = blockage(progress, gate, judged);
        if blockage.blockers.is_empty() {
            if unready.len() == keys.len() {
                break;
            }
            // An object that was ready earlier may no longer be, so all are judged again.
            unready = keys.to_vec();
            continue;
        }
        unready = blockage
            .blockers
            .iter()
            .map(|(key, _)| key.clone())
            .collect();
        if progress.pause(blockage, Wait::Gate(gate), woken).await? == Flow::Stop {
            return Ok(Flow::Stop);
        }
    }
    context.gates.set_blockage(None);
    let passed = progress.advance(|revision| match gate {
        Gate::Wave(wave) => revision.pass_wave(wave),
        _ => revision.ready = true,
    });
    passed.await?;
    find_new_kinds(progress).await?;
    Ok(Flow::Continue)
}

/// Applies go on side by side with the wait, so that one that is slow holds up only what needs it.
pub async fn apply_when_ready(
    progress: &Progress<'_>,
    wave: i32,
    dependents: &[(usize, Dependent)],
) -> Result<Flow, PassError> {
    let context = progress.context;
    let gate = Gate::Dependencies(wave);
    let list = Vec::from_iter(dependents.iter().map(|(_, dependent)| dependent));
    let mut frontier = Frontier::new(&list);
    let all_needs = list
        .iter()
        .map(|it| (it.key.clone(), Arc::<[Key]>::from(it.needs.as_slice())));
    let all_needs = Arc::new(HashMap::from_iter(all_needs));
    let depths = HashMap::from_iter(dependents.iter().map(|(index, it)| (*index, it.depth)));
    let mut applying = FuturesUnordered::new();
    while !frontier.is_empty() {
        if !context.is_preview() && progress.revision().is_none() {
            return progress.stand_by(gate).await;
        }
        let woken = context.triggers.something_changed();
        let mut judged = BTreeMap::new();
        let mut is_ready = |need: &Key| {
            let has_ready_verdict = || {
                *judged
                    .entry(need.clone())
                    .or_insert_with(|| verdicts::for_gate(context, need, gate))
                    == Verdict::Ready
            };
            // An object that is unchanged still waits for its own dependencies.
            !context.gates.is_closed(need) && (context.is_preview() || { has_ready_verdict }())
        };
        let ready = frontier.take(|position| list[position].needs.iter().all(&mut is_ready));
        if !ready.is_empty() {
            context.gates.set_blockage(None);
            context.deadlines.restart(&Wait::Gate(gate));
            let ready = Vec::from_iter(ready.into_iter().map(|position| &dependents[position]));
            // Whatever has not been taken is in the frontier, or deeper than something that is.
            let least_left = frontier
                .positions()
                .map(|position| list[position].depth)
                .min();
            let depth = least_left.and_then(|depth| depth.checked_sub(1));
            applying.push(apply_dependents(progress, wave, ready, depth, &depths));
        }
        if !applying.is_empty() {
            tokio::select! {
                Some(applied) = applying.next() => applied?,
                () = woken => {}
            }
            continue;
        }
        let mut needs = HashMap::new();
        for dependent in frontier.positions().map(|position| list[position]) {
            let unready = dependent.needs.iter().filter(|need| !is_ready(need));
            needs.insert(dependent.key.clone(), unready.cloned().collect());
        }
        let judged = judged.iter().map(|(key, verdict)| (key, verdict.clone()));
        let blockage = Blockage {
            needs: Needs {
                unready: needs,
                all: all_needs.clone(),
            },
            ..blockage(progress, gate, judged)
        };
        if progress.pause(blockage, Wait::Gate(gate), woken).await? == Flow::Stop {
            return Ok(Flow::Stop);
        }
    }
    while let Some(applied) = applying.next().await {
        applied?;
    }
    Ok(Flow::Continue)
}

/// All dependents up to `depth` have had their turn. `depths` has each one's depth by its index.
async fn apply_dependents(
    progress: &Progress<'_>,
    wave: i32,
    ready: Vec<&(usize, Dependent)>,
    depth: Option<usize>,
    depths: &HashMap<usize, usize>,
) -> Result<(), PassError> {
    let passed = progress.advance(|revision| {
        revision.pass_wave(wave);
        revision
            .dependents
            .extend(ready.iter().map(|(index, _)| index));
        revision.depth = revision.depth.max(depth);
        let is_deeper = |index: &usize| depths.get(index).is_none_or(|own| Some(*own) > depth);
        revision.dependents.retain(is_deeper);
    });
    passed.await?;
    let context = progress.context;
    find_new_kinds(progress).await?;
    let plan = context
        .desired()
        .plan_changes(ready.iter().map(|(_, dependent)| &dependent.key));
    apply_step::run_all(context, &plan.steps).await
}

fn blockage<'k>(
    progress: &Progress,
    gate: Gate,
    judged: impl Iterator<Item = (&'k Key, Verdict)>,
) -> Blockage {
    let mut failed = Vec::new();
    let mut progressing = Vec::new();
    for (key, verdict) in judged {
        match verdict {
            Verdict::Ready => {}
            Verdict::Progressing(why) => progressing.push((key.clone(), why)),
            Verdict::Failed(why) => failed.push((key.clone(), why)),
        }
    }
    if progressing
        .iter()
        .any(|(_, why)| *why == NotReady::NotChecked)
    {
        progress.context.triggers.request_checks();
    }
    let halt = (!failed.is_empty()).then_some(Halt::Failed);
    Blockage {
        halt,
        ..Blockage::new(gate, [failed, progressing].concat())
    }
}

/// An operator that has just become ready may have defined kinds that the bundle uses.
async fn find_new_kinds(progress: &Progress<'_>) -> Result<(), PassError> {
    let context = progress.context;
    if progress.is_fully_served() {
        return Ok(());
    }
    apply_step::rediscover(context).await?;
    let widening = Widening::new(
        &Default::default(),
        &context.desired(),
        &context.config.owner,
        &[],
    );
    context
        .records()
        .edit(|record| widening.apply_to(record))
        .await
}
