//! Applies the objects of one step side by side, each as soon as its kind is served and its webhook answers.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    cluster::{Backoff, Seen},
    object::Key,
    plan::{Outcome, State, Step, Unserved, webhooks},
    reconcile::{
        Context, Notice, PassError, apply::applier, deadlines::Wait, object_state::Trigger,
        observer,
    },
};

const DISCOVERY_POLL: Backoff = Backoff::millis(50, 2000);
/// A new CRD takes a moment to be served, so only a wait of this many polls is reported.
const POLLS_BEFORE_NOTICE: u32 = 5;
const WEBHOOK_RETRY: Backoff = Backoff::millis(100, 1000);
/// API servers learn of a webhook configuration through a watch, and give no sign when they have.
const WEBHOOK_PROPAGATION: Duration = Duration::from_millis(500);

/// Opens the gates of these objects, and applies them.
pub async fn run(context: &Context, keys: &[Key]) -> Result<(), PassError> {
    context.gates.open(keys);
    let (waiting, ready) = keys.iter().partition(|key| must_wait(context, key));
    let when_served = async {
        let mut waiting = waiting;
        while let Some(ready) = next_served(context, &mut waiting).await? {
            apply_each(context, ready, Trigger::Step).await?;
        }
        Ok(())
    };
    tokio::try_join!(apply_each(context, ready, Trigger::Step), when_served)?;
    Ok(())
}

/// Runs the `Apply` steps among these, and no others.
pub async fn run_all(context: &Context, steps: &[Step]) -> Result<(), PassError> {
    for step in steps {
        if let Step::Apply(keys) = step {
            run(context, keys).await?;
        }
    }
    Ok(())
}

/// Looks at these objects in their stages, without opening their gates.
pub async fn check_all(context: &Context, keys: &BTreeSet<Key>) -> Result<(), PassError> {
    let plan = context.desired().plan_changes(keys);
    for step in &plan.steps {
        apply_each(context, step.applied_keys(), Trigger::Step).await?;
    }
    Ok(())
}

/// Applies a hook, or an object ahead of its turn.
pub async fn run_ahead(context: &Context, key: &Key) -> Result<Option<Outcome>, PassError> {
    wait_until_served(context, key).await?;
    Ok(apply(context, key, Trigger::Forced).await)
}

/// Ends at once unless the object's kind is expected to be served soon.
pub async fn wait_until_served(context: &Context, key: &Key) -> Result<(), PassError> {
    if must_wait(context, key) {
        next_served(context, &mut vec![key]).await?;
    }
    Ok(())
}

pub async fn create_missing(context: &Context, keys: &[Key]) -> Result<(), PassError> {
    let mut missing = Vec::new();
    for key in keys
        .iter()
        .filter(|key| !matches!(context.cache.get(key), Seen::Present(_)))
    {
        let Some((api, _)) = context.desired().with_api(key) else {
            continue;
        };
        let found = context.cluster.get(&api, key).await;
        let found = found.map_err(PassError::during("read what an object needs"))?;
        missing.extend(found.is_none().then_some(key));
    }
    apply_each(context, missing, Trigger::Forced).await
}

/// Discovers the APIs again, and lists the kinds that are new.
pub async fn rediscover(context: &Context) -> Result<(), PassError> {
    observer::discover(context).await?;
    context.outcomes.retain_desired(&context.desired());
    observer::track_new_kinds(context, &context.records().record().unwrap_or_default()).await;
    Ok(())
}

async fn apply_each(context: &Context, keys: Vec<&Key>, trigger: Trigger) -> Result<(), PassError> {
    let is_checking_server = &Cell::new(false);
    let apply_one = |key| async move {
        let outcome = apply(context, key, trigger).await;
        context.notify(Notice::Tried);
        // If the server is down, each further object would only wait for its own timeout.
        let may_be_down = outcome.is_some_and(|outcome| outcome.is_transient());
        if may_be_down && !is_checking_server.replace(true) {
            let check = context.cluster.check_ready().await;
            check.map_err(PassError::during("finish the pass"))?;
            is_checking_server.set(false);
        }
        Ok(())
    };
    stream::iter(keys)
        .map(Ok)
        .try_for_each_concurrent(context.cluster.concurrency(), apply_one)
        .await
}

async fn apply(context: &Context, key: &Key, trigger: Trigger) -> Option<Outcome> {
    let key = &context.desired().current_key(key);
    let has_webhook = !context
        .desired()
        .providers()
        .webhooks_for(&key.kind())
        .is_empty();
    let outcome = match has_webhook
        && context.records().writes_take_effect()
        && !context.gates.is_closed(key)
    {
        true => apply_past_webhook(context, key, trigger).await,
        false => applier::apply(context, key, trigger).await,
    };
    if webhooks::is_configuration(key) && outcome.as_ref().is_some_and(|it| it.state.is_write()) {
        *context.webhook_written.lock() = Some(Instant::now());
    }
    outcome
}

/// The webhook's server is part of the bundle, and may still be starting.
async fn apply_past_webhook(context: &Context, key: &Key, trigger: Trigger) -> Option<Outcome> {
    let written = *context.webhook_written.lock();
    if let Some(written) = written {
        sleep_until(written + WEBHOOK_PROPAGATION).await;
    }
    let mut failures = 0;
    loop {
        let outcome = applier::apply(context, key, trigger).await?;
        if !outcome.awaits_webhook()
            || Instant::now() >= context.deadlines.of(Wait::Webhook(key.kind()))
        {
            return Some(outcome);
        }
        if failures == 0 {
            context.notify(Notice::WaitingForWebhook(&key.kind()));
        }
        sleep(WEBHOOK_RETRY.after(failures)).await;
        failures += 1;
    }
}

/// Waits until some of the objects need wait no longer, and takes them out. `None` if there are none.
async fn next_served<'k>(
    context: &Context,
    waiting: &mut Vec<&'k Key>,
) -> Result<Option<Vec<&'k Key>>, PassError> {
    let mut polls = 0;
    while !waiting.is_empty() {
        rediscover(context).await?;
        let ready = Vec::from_iter(waiting.extract_if(.., |key| !must_wait(context, key)));
        if !ready.is_empty() {
            return Ok(Some(ready));
        }
        if polls == POLLS_BEFORE_NOTICE {
            for kind in BTreeSet::from_iter(waiting.iter().map(|key| key.kind())) {
                context.notify(Notice::Waiting(&kind));
            }
        }
        sleep(DISCOVERY_POLL.after(polls)).await;
        polls += 1;
    }
    Ok(None)
}

/// Whether the object's kind is not served yet, but is expected to be.
fn must_wait(context: &Context, key: &Key) -> bool {
    let desired = context.desired();
    let object = desired.get(key).filter(|object| object.directives.apply);
    let Some(Unserved::Await(provider)) = object.and_then(|object| desired.unserved(object)) else {
        return false;
    };
    let provider_state = provider.and_then(|provider| context.outcomes.state(&provider));
    if provider_state.is_some_and(State::is_failure) || !context.records().writes_take_effect() {
        return false;
    }
    Instant::now() < context.deadlines.of(Wait::Kind(key.kind()))
}
