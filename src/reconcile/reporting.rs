//! Builds the set's report from memory. Nothing here sends a request.

use std::{collections::HashMap, sync::Arc};

use super::{
    Context, Mode,
    readiness::{blocker_problems, blockers, problems},
    verdicts,
};
use crate::{
    object::{Key, Live},
    plan::{Additions, Reason, State, prune::refusal},
    report::{Entry, ReleaseView, Report, Unready},
};

const REFUSED: &str = "nothing was written, because a part of this revision would fail; \
                       correct that, or give --partial to apply the rest";

pub fn report(context: &Context) -> Report {
    let history = context.passes.history();
    let problems = match context.config.mode.judges_readiness() {
        true => problems(context),
        false => blocker_problems(context, context.gates.failure().as_deref()),
    };
    let mut report = Report {
        set: context.config.owner.set_name().into(),
        namespace: context.config.owner.namespace.clone(),
        hash: context.hash_text(),
        release: context.records().read(ReleaseView::of).unwrap_or_default(),
        role: context.records().role(),
        dry_run: context.is_preview(),
        last_pass: history.last,
        problems,
        errors: errors(context),
        notes: history.notes,
        repairs: context.outcomes.repairs(),
        ..Report::default()
    };
    report.set_objects(entries(context));
    // A platform has one note for all its sets.
    match context.config.membership {
        Some(_) => report.active_units = history.active_units,
        None => report.notes.extend(history.active_units.note()),
    }
    report.notes.extend(additions(context));
    report.notes.extend(assumptions(context));
    report
}

/// A note for each object that counts as ready without a sign from its controller.
pub fn assumptions(context: &Context) -> Vec<String> {
    let desired = context.desired();
    context.status_waits.notes(|key| desired.wants(key))
}

/// A note for each object that keeps fields which people added with kubectl.
fn additions(context: &Context) -> Vec<String> {
    const SHOWN: usize = 20;
    if context.config.policy.exclusive {
        return Vec::new();
    }
    let desired = context.desired();
    let note = |live: &Arc<Live>| {
        let object = desired.get(&live.key)?;
        let additions = Additions::of(object, live)?;
        let is_applied = context.outcomes.state(&live.key)?.is_applied();
        (is_applied && !object.directives.exclusive).then(|| format!("{}: {additions}", live.key))
    };
    let owned = context.cache.all();
    let edited = owned.iter().filter(|live| live.hand_edited);
    let mut notes = Vec::from_iter(edited.filter_map(note));
    notes.sort();
    let more = notes.len().saturating_sub(SHOWN);
    notes.truncate(SHOWN);
    notes.extend((more > 0).then(|| format!("kubectl added fields to {more} more objects")));
    notes
}

/// What kept the last pass from doing all its work, failures of single objects aside.
pub fn errors(context: &Context) -> Vec<String> {
    let history = context.passes.history();
    let of_pass = history
        .aborted
        .into_iter()
        .chain(context.records().error())
        .map(|error| error.to_string());
    let of_gate = context
        .gates
        .failure()
        .map(|blockage| blockage.stall().to_string());
    // A pod shows a refusal among its problems. As an error it would be reported anew at each check.
    let is_refused = context.gates.has_refusal() && context.config.mode != Mode::Forever;
    let of_check = is_refused.then(|| REFUSED.to_owned());
    of_pass
        .chain(of_check)
        .chain(of_gate)
        .chain(history.stuck.iter().map(ToString::to_string))
        .collect()
}

fn entries(context: &Context) -> Vec<Entry> {
    let desired = context.desired();
    let blockage = context.gates.blockage();
    let blockers = blockers(blockage.as_deref()).iter();
    let blocker_keys: Arc<[Key]> = blockers.clone().map(|(key, _)| key.clone()).collect();
    let why_blocking: HashMap<_, _> = blockers.map(|(key, why)| (key, why)).collect();
    let mut orphans = context.outcomes.orphans();
    orphans.retain(|key, _| !desired.wants(key));
    let causes = refusal::held_causes(&orphans);
    let mut entries = Vec::new();
    // An object marked `apply: "false"` is shown as an orphan for as long as it is one.
    for (key, object) in desired.all().filter(|(key, _)| !orphans.contains_key(key)) {
        let mut outcome = context
            .outcomes
            .of_desired(key)
            .unwrap_or(State::Pending.into());
        outcome = refusal::with_cause(key, outcome, &causes);
        let is_gated = outcome.reason.as_deref() == Some(&Reason::Gated);
        if is_gated && !blocker_keys.is_empty() {
            let needs = blockage
                .as_ref()
                .and_then(|blockage| blockage.needs.get(key));
            outcome = outcome.because(Reason::WaitsFor(needs.unwrap_or(&blocker_keys).clone()));
        }
        let not_ready = match why_blocking.get(key) {
            _ if is_gated || outcome.state.is_failure() => None,
            Some(why) => Some((*why).clone()),
            None if context.config.mode.judges_readiness() => {
                verdicts::for_readiness(context, key, object).why_not_ready()
            }
            None => None,
        };
        let hook = desired.hook(key);
        entries.push(Entry {
            origin: object.origin.clone(),
            not_ready: not_ready.map(Unready::from),
            wave: (desired.is_ordered() && hook.is_none()).then(|| object.directives.wave()),
            hook: hook.map(|hook| hook.events.iter().copied().collect()),
            ..Entry::new(key.clone(), outcome)
        });
    }
    entries.extend(
        orphans
            .into_iter()
            .map(|(key, outcome)| Entry::new(key, outcome)),
    );
    entries
}
