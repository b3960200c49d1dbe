//! Decides when the engine works: passes, repairs on what the watches report, and retries.

use std::{cell::RefCell, collections::HashMap, future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Context, Notice, PassError,
    apply::applier,
    deadlines::Wait,
    executor::pass,
    health_checks,
    object_state::{LiveFingerprint, Trigger},
    readiness, stuck_pods,
};
use crate::{
    cluster::{Backoff, Change, Seen},
    inventory::Record,
    object::{Key, Live},
    plan::{State, Wording},
};

const SERVER_RETRY: Backoff = Backoff::millis(250, 5000);
const PASS_RETRY: Backoff = Backoff::millis(1000, 30_000);
/// Lets a burst of requests for a pass end in one pass.
const DEBOUNCE: Duration = Duration::from_millis(50);
const READY_POLL: Duration = Duration::from_millis(100);
const DISCOVERY_POLL: Duration = Duration::from_secs(3);
const CHECK_WHEN_READY: Duration = Duration::from_secs(5);
const CHECK_WHEN_NOT_READY: Duration = Duration::from_secs(1);

/// Runs a pass, and repeats it up to the timeout for as long as the server gets in its way.
pub async fn retry_while_server_fails(
    context: &Context,
    pass: impl AsyncFn() -> Result<(), PassError>,
) -> Result<(), PassError> {
    let timeout = context.config.timeout;
    let mut deadline = None;
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let result = pass().await;
        let error = match &result {
            Err(error) => error.is_transient().then(|| error.to_string()),
            Ok(()) => transient_error(context),
        };
        let Some(error) = error else { return result };
        // Count the timeout from the start of the pass only if no object was tried.
        let has_tried = context.outcomes.count(|_| true) > 0;
        let since = if has_tried { Instant::now() } else { began };
        let delay = SERVER_RETRY.after(failures);
        if Instant::now() + delay > *deadline.get_or_insert(since + timeout) {
            return result;
        }
        if failures == 0 {
            tracing::warn!(
                "{error}; trying again for up to {}",
                humantime::format_duration(timeout)
            );
        }
        sleep(delay).await;
        failures += 1;
    }
}

/// A failure in the last pass whose cause lay with the server.
fn transient_error(context: &Context) -> Option<String> {
    if let Some(error) = context.records().error().filter(PassError::is_transient) {
        return Some(error.to_string());
    }
    let failed = context
        .outcomes
        .select(|_, outcome| outcome.state == State::Failed && outcome.is_transient());
    if let Some((_, outcome)) = failed.first() {
        return outcome.explanation(Wording::Flags);
    }
    let mut lists = context.cache.failed_lists().into_iter();
    lists.find_map(|(.., error)| error.is_transient().then(|| error.to_string()))
}

/// Runs `work` beside the repairs and checks that its gates rely on.
pub async fn while_watching<T>(context: &Context, work: impl Future<Output = T>) -> T {
    tokio::select! {
        never = watch(context), if context.config.watches() => never,
        done = work => done,
    }
}

/// After a first pass: retries and waits until all is applied and ready, or cannot be, or the
/// time is up. It has to run within `while_watching`.
pub async fn run_until_ready(context: &Context) -> Result<(), PassError> {
    let is_stopped = context.gates.failure().is_some() || context.gates.has_refusal();
    if is_stopped || !context.passes.history().stuck.is_empty() {
        return Ok(());
    }
    tokio::select! {
        never = run_passes(context) => never,
        () = sleep_until(context.deadlines.of(Wait::Ready)) => return Ok(()),
        () = wait_until_ready(context) => {}
    }
    // The old pods have ended, so the orphans that only they were using can be deleted now.
    match needs_another_pass(context) {
        true => pass::sync(context).await,
        false => Ok(()),
    }
}

async fn wait_until_ready(context: &Context) {
    let mut reported = 0;
    loop {
        let problems = readiness::problems(context);
        let is_applied = context
            .passes
            .history()
            .last
            .is_some_and(|pass| pass.succeeded);
        let is_ready = is_applied && problems.is_empty();
        if is_ready || readiness::has_terminal_failure(context) {
            // A pass that is cut short may have made a write that it never reports.
            return drop(context.in_pass.lock().await);
        }
        if problems.len() != reported {
            reported = problems.len();
            context.notify(Notice::NotReady(&problems));
        }
        sleep(READY_POLL).await;
    }
}

/// Keeps the cluster matching the desired set for as long as this runs.
pub async fn run(context: &Context) -> ! {
    tokio::select! {
        never = run_passes(context) => never,
        never = apply_changes(context) => never,
        never = watch(context) => never,
    }
}

async fn watch(context: &Context) -> ! {
    tokio::select! {
        never = Box::pin(stuck_pods::run(context)) => never,
        never = run_repairs(context) => never,
        never = run_checks(context) => never,
        never = end_status_waits(context) => never,
    }
}

async fn run_passes(context: &Context) -> ! {
    let mut unfinished_passes = 0;
    loop {
        let superseded = context.triggers.pass_superseded();
        let pass_and_pause = async {
            let mut pause = context.config.interval;
            let result = context.passes.catching_up(pass::sync(context)).await;
            if result.is_err() || needs_another_pass(context) {
                pause = pause.min(PASS_RETRY.after(unfinished_passes));
                unfinished_passes += 1;
            } else {
                unfinished_passes = 0;
            }
            tokio::select! {
                () = sleep(pause) => {}
                () = context.triggers.pass_requested() => sleep(DEBOUNCE).await,
                () = catalog_changed(context) => {}
            }
        };
        tokio::select! {
            // One more step of the old pass could record the new bundle's hash as applied.
            biased;
            () = superseded => {}
            () = pass_and_pause => {}
        }
    }
}

/// Whether work is left that only a pass can do. Objects that failed have retries of their own.
fn needs_another_pass(context: &Context) -> bool {
    let mut orphans = context.outcomes.orphans().into_values();
    context.records().error().is_some()
        || context.gates.has_refusal()
        || context
            .gates
            .failure()
            .is_some_and(|blockage| blockage.needs_retry)
        || context.passes.history().has_unplanned_orphans
        || orphans.any(|outcome| outcome.is_transient() || outcome.state == State::Failed)
}

/// Ends when the cluster serves something new, provided that a desired kind is not served.
async fn catalog_changed(context: &Context) {
    let known = context.desired().catalog().clone();
    if context.desired().is_fully_served() {
        return pending().await;
    }
    loop {
        sleep(DISCOVERY_POLL).await;
        if context
            .catalog(DISCOVERY_POLL)
            .await
            .is_ok_and(|it| it != known)
        {
            return;
        }
    }
}

/// Groups of changes run side by side, so that a write that hangs delays only its own group.
async fn apply_changes(context: &Context) -> ! {
    let groups = stream::repeat(()).then(|()| context.triggers.requested_applies());
    let apply = async |keys| {
        if pass::apply_changes(context, &keys).await.is_err() {
            context.triggers.request_pass();
        }
    };
    groups
        .for_each_concurrent(context.cluster.concurrency(), apply)
        .await;
    pending().await
}

async fn run_repairs(context: &Context) -> ! {
    // The last state of a deleted Job may be all that we ever see of its end.
    let last_seen = RefCell::new(HashMap::<Key, Arc<Live>>::new());
    let listen = async {
        let mut changes = context.changes.lock().await;
        while let Some(change) = changes.recv().await {
            let Some(key) = key_to_repair(context, &change) else {
                continue;
            };
            if let Change::Gone(last) = &change {
                last_seen.borrow_mut().insert(key.clone(), last.clone());
            }
            context.triggers.repairs.push(key.clone());
        }
        pending().await
    };
    let repair = async |key: &Key| {
        let last = last_seen.borrow_mut().remove(key);
        repair(context, key, last).await;
    };
    tokio::select! {
        never = listen => never,
        never = context.triggers.repairs.work(context.cluster.concurrency(), repair) => never,
    }
}

/// The object to look at after this change, if any. Other changes may ask for a pass.
fn key_to_repair<'a>(context: &Context, change: &'a Change) -> Option<&'a Key> {
    context.triggers.note_change();
    let Some(key) = change.key() else {
        context.notify(Notice::CacheState);
        if context.passes.history().last.is_some() {
            context.passes.note_cache_change();
            context.triggers.request_pass();
        }
        return None;
    };
    context.notify(Notice::Touched(key));
    resume_release_for(context, key);
    if context.desired().wants(key) || *key == context.config.owner.record_key() {
        return Some(key);
    }
    if is_orphan_changed(context, key) {
        context.triggers.request_pass();
    }
    None
}

/// A pass that has stopped at a gate is not waiting any more, so a change behind it needs a new one.
fn resume_release_for(context: &Context, key: &Key) {
    if context
        .gates
        .failure()
        .is_some_and(|blockage| blockage.depends_on(key))
    {
        context.triggers.request_pass();
    }
}

/// Whether this unwanted object is not as the last pass left it.
fn is_orphan_changed(context: &Context, key: &Key) -> bool {
    let known = context.outcomes.of_orphan(key);
    match context.cache.get(key) {
        Seen::Present(live) => {
            let is_new_state = known.is_none_or(|(_, known)| known != LiveFingerprint::of(&live));
            let has_run = |record: &Record| record.revision.iter().any(|it| it.has_run_as(key));
            let is_hook_run = context.records().read(has_run) == Some(true);
            is_new_state
                && context.config.owner.includes(&live)
                && !live.terminating
                && !is_hook_run
        }
        Seen::Absent => known.is_some_and(|(outcome, _)| !outcome.state.is_write()),
        Seen::Unknown(_) => false,
    }
}

async fn repair(context: &Context, key: &Key, last_seen: Option<Arc<Live>>) {
    if *key == context.config.owner.record_key() {
        if context.records().refresh().await {
            context.triggers.request_pass();
            context.triggers.note_change();
        }
        return;
    }
    if let Some(last) = last_seen {
        // If the record cannot be written now, the run is remembered and written later.
        let _ = context.jobs().note(key, &last).await;
    }
    applier::apply(context, key, Trigger::Repair).await;
}

async fn end_status_waits(context: &Context) -> ! {
    loop {
        for key in context.status_waits.next_over().await {
            context.triggers.note_change();
            context.notify(Notice::Touched(&key));
            resume_release_for(context, &key);
        }
    }
}

async fn run_checks(context: &Context) -> ! {
    let Some(prober) = &context.config.prober else {
        pending().await
    };
    loop {
        if context.is_pod() {
            // Until this succeeds, our own workload counts for readiness like any other.
            let is_new = context.known_identity().is_none();
            if matches!(context.fetch_identity().await, Ok(Some(_))) && is_new {
                context.triggers.note_change();
            }
        }
        let on_change = |key: &Key| {
            context.triggers.note_change();
            resume_release_for(context, key);
        };
        context.checks().refresh(prober, on_change).await;
        // Health checks wait for a pass, because an earlier read may show the health of the bundle before.
        let history = context.passes.history();
        if history.has_tried_bundle && history.aborted.is_none() {
            Box::pin(health_checks::refresh(context, prober)).await;
        }
        let awaits_others = !health_checks::unready(context).is_empty();
        let is_ready = readiness::problems(context).is_empty();
        let pause = if is_ready {
            CHECK_WHEN_READY
        } else {
            CHECK_WHEN_NOT_READY
        };
        tokio::select! {
            // No watch reports what a probe would find.
            () = sleep(pause), if context.checks().has_results() => {}
            () = sleep(CHECK_WHEN_READY), if awaits_others => {}
            () = context.rest(pause) => {}
            () = context.triggers.checks_requested() => {}
        }
    }
}
