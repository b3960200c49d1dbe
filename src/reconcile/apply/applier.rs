//! Decides whether a desired object is due for a try, makes the try, and stores its outcome.

use std::sync::Arc;

use super::{
    attempt::ApplyAttempt,
    configs,
    preview::{PreviewWriter, not_previewed},
    writer::{ClusterWriter, Destination, Writer},
};
use crate::{
    cluster::{ApiError, Seen},
    object::{Api, Key, Live, Object, is_built_in},
    plan::{
        self, Admission, AdmissionFacts, NotPreviewed, Outcome, Reason, State,
        apply::checksums::Configs, update::ApplyInput,
    },
    reconcile::{
        Context,
        object_state::{LastWrite, LiveFingerprint, Tried, Trigger},
        takeover,
    },
};

/// Returns the outcome, or `None` if the object was not due.
pub async fn apply(context: &Context, key: &Key, trigger: Trigger) -> Option<Outcome> {
    let _in_progress = context.applying.in_progress.lock(key).await;
    let object = context.desired().get(key)?.clone();
    let is_left = context.desired().hook(key).is_some() || context.gates.is_refused(key);
    if trigger != Trigger::Forced && is_left {
        return None;
    }
    let seen = context.cache.get(key);
    let is_running_job = context.jobs().is_running(key);
    let is_due = context
        .outcomes
        .read(key, |state| state.is_due(trigger, &seen, is_running_job));
    // A repair must not write a version that has never been tried ahead of its step.
    let may_try_first = || trigger != Trigger::Repair || context.passes.has_reached(key);
    if !is_due.unwrap_or_else(may_try_first) {
        return None;
    }
    // Flux or Argo CD may have resumed reconciling the object, which only a pass checks.
    if trigger == Trigger::Repair
        && matches!(&seen, Seen::Present(live) if takeover::needs_check(context, live))
    {
        context.triggers.request_pass();
        return None;
    }
    context
        .applying
        .originals
        .retain_desired(&context.desired());
    let configs = configs::of(context, key, &object);
    let input = input_for(context, key, &object, &configs);
    let tried = match held_back(context, input, &seen).filter(|_| trigger != Trigger::Forced) {
        Some(outcome) => Tried {
            fingerprint: LiveFingerprint::of_seen(&seen),
            ..outcome.into()
        },
        None => admit_and_try(context, input, seen, trigger).await?,
    };
    let outcome = tried.outcome.clone();
    // The desired version may have changed during the try.
    if context.desired().has_version(key, object.digest) {
        let follow_up = context.store(key, object.digest, tried);
        if let Some(time) = follow_up.retry {
            context.triggers.repairs.push_at(key.clone(), time);
        }
        // Checksums, held orphans and the applied hash may all have been waiting for this object.
        if follow_up.has_recovered && trigger != Trigger::Step {
            context.triggers.request_pass();
        }
        context.triggers.note_change();
    }
    Some(outcome)
}

pub(super) fn input_for<'a>(
    context: &'a Context,
    key: &'a Key,
    object: &'a Object,
    configs: &'a Configs,
) -> ApplyInput<'a> {
    ApplyInput {
        key,
        object,
        owner: &context.config.owner,
        policy: &context.config.policy,
        configs,
    }
}

/// The outcome for new content whose turn has not come. Content that the cluster already has,
/// or had until someone deleted it, may be repaired behind any gate.
fn held_back(context: &Context, input: ApplyInput, seen: &Seen) -> Option<Outcome> {
    // A checksum that is withheld is new content that the workload is still to get.
    let is_live = || match seen {
        Seen::Present(live) if input.configs.withheld().next().is_some() => {
            live.digest == Some(input.object.digest) && input.owner.owns(live)
        }
        Seen::Present(live) => input.is_applied(live),
        _ => false,
    };
    let was_live =
        |state: State| state.is_applied() || matches!(state, State::Finished | State::Contested);
    if context.outcomes.state(input.key).is_some_and(was_live) || !input.object.directives.apply {
        return None;
    }
    let outcome = if context.gates.is_closed(input.key) {
        State::Pending.because(Reason::Gated)
    } else {
        let desired = context.desired();
        let mut configurations = desired.providers().webhooks_for(&input.key.kind()).iter();
        let failed = configurations.find(|key| context.outcomes.has_failed(key))?;
        State::Failed.because(Reason::WebhookNotApplied(failed.clone()))
    };
    (!is_live()).then_some(outcome)
}

/// The object, if the cluster has it as ours. A `None` comes from a read of the server, made
/// after any write of the object that was under way.
pub async fn find_ours(
    context: &Context,
    api: &Api,
    key: &Key,
) -> Result<Option<Arc<Live>>, ApiError> {
    let _in_progress = context.applying.in_progress.lock(key).await;
    let owner = &context.config.owner;
    if let Some(live) = context.cached(key).filter(|live| owner.owns(live)) {
        return Ok(Some(live));
    }
    let found = context.cluster.get(api, key).await?;
    let live = found.map(|object| Arc::new(Live::new(&api.kind, &object)));
    Ok(live.filter(|live| owner.owns(live)))
}

/// `None` if the object is left for the next pass.
async fn admit_and_try(
    context: &Context,
    input: ApplyInput<'_>,
    seen: Seen,
    trigger: Trigger,
) -> Option<Tried> {
    let is_preview = context.is_preview();
    let facts = AdmissionFacts {
        in_record: context.records().covers(input.key) || !context.records().writes_take_effect(),
        // A definition that the bundle lacks is another set's.
        would_write: &|key| {
            is_preview && (context.outcomes.is_written(key) || context.desired().get(key).is_none())
        },
    };
    let admission = plan::admit(
        input.key,
        input.object,
        &context.desired(),
        input.owner,
        facts,
    );
    let outcome = match admission {
        Admission::Send(api) => {
            if let Err(error) = check_kind(context, &api, input.key, &seen, trigger).await {
                return Some(Outcome::from(error).into());
            }
            if let Some(outcome) = webhook_objection(context, input, &seen).await {
                return Some(outcome.into());
            }
            let to = Destination {
                cluster: context.cluster.clone(),
                api: &api,
                input,
            };
            return Some(match is_preview {
                true => try_with(context, PreviewWriter(context), to, seen, trigger).await,
                false => {
                    let writer = ClusterWriter::new(context, input.object.digest);
                    try_with(context, writer, to, seen, trigger).await
                }
            });
        }
        Admission::NotInRecord if can_wait_for_record(context, input.key) => {
            context.triggers.request_pass();
            return None;
        }
        Admission::NotInRecord => State::Failed.because(Reason::NotInRecord),
        Admission::ServedLater => not_previewed(input, None, NotPreviewed::KindNotServedYet),
        Admission::NoCopy(api) => without_copy(context, &api, input).await,
        Admission::Refuse(outcome) => outcome,
    };
    Some(Tried {
        outcome,
        fingerprint: LiveFingerprint::of_seen(&seen),
        depends_on_others: true,
        last_write: None,
    })
}

/// For an object whose Secret values the history lacks. Unless this counts as applied, the
/// workloads that use it keep their live checksums.
async fn without_copy(context: &Context, api: &Api, input: ApplyInput<'_>) -> Outcome {
    let is_rollback = context.desired().is_rollback();
    let live = match context.cached(input.key) {
        None => match context.cluster.get(api, input.key).await {
            Ok(found) => found.map(|found| Arc::new(Live::new(&api.kind, &found))),
            Err(error) => return error.into(),
        },
        cached => cached,
    };
    // A kubectl edit leaves the digest annotation as it is. If the live values still matched the digest, the
    // history would have read them back.
    let may_differ = |live: &Live| live.hand_edited && input.object.directives.ignore.is_empty();
    // The digest of a workload with its own checksums cannot be told without its manifest.
    let has_version = |live: &Live| {
        live.digest == Some(input.object.digest)
            || (live.checksums.is_some() && context.is_bundle_applied())
    };
    match live {
        Some(live) if has_version(&live) && !may_differ(&live) => State::Unchanged.into(),
        _ if !is_rollback => State::Failed.because(Reason::NoCopyToApply),
        Some(_) => State::Failed.because(Reason::NoCopy),
        None => State::Failed.because(Reason::NoCopyToRestore),
    }
}

/// Only new content has to wait for a webhook that the server would skip.
async fn webhook_objection(
    context: &Context,
    input: ApplyInput<'_>,
    seen: &Seen,
) -> Option<Outcome> {
    let services = context
        .desired()
        .providers()
        .optional_services(&input.key.kind())
        .to_vec();
    let is_live = || matches!(seen, Seen::Present(live) if live.has_applied(input.object));
    if services.is_empty() || is_live() || !context.records().writes_take_effect() {
        return None;
    }
    let servers = &context.applying.webhook_servers;
    let (desired, cache, cluster) = (&context.desired, &context.cache, &context.cluster);
    Box::pin(servers.objection(desired, cache, cluster, services)).await
}

/// A kind that cannot be listed may not answer at all. Its objects then fail at once, because
/// each would keep a worker and a slot of the throttle from other kinds until its timeout.
async fn check_kind(
    context: &Context,
    api: &Api,
    key: &Key,
    seen: &Seen,
    trigger: Trigger,
) -> Result<(), ApiError> {
    match seen {
        Seen::Unknown(error) if error.is_outage() && trigger != Trigger::Forced => {
            context.cluster.check_kind(api, key).await
        }
        _ => Ok(()),
    }
}

/// An object that became desired after the record was widened is not in it yet. The next pass
/// adds it, so it is skipped rather than failed.
fn can_wait_for_record(context: &Context, key: &Key) -> bool {
    let is_new = context.outcomes.state(key).is_none();
    is_new && context.config.mode.judges_readiness() && context.records().error().is_none()
}

async fn try_with(
    context: &Context,
    writer: impl Writer,
    to: Destination<'_>,
    seen: Seen,
    trigger: Trigger,
) -> Tried {
    let input = to.input;
    let mut attempt = ApplyAttempt::new(context, to, writer);
    let known = match &seen {
        // A hook may have been deleted a moment ago, after the event before this one.
        Seen::Present(cached) if trigger != Trigger::Forced => attempt.by_cache(cached).await,
        _ => None,
    };
    let mut outcome = match known {
        Some(outcome) => outcome,
        None => {
            let _room = context.applying.size_limit.enter(input.object.size()).await;
            let is_new = matches!(seen, Seen::Absent) && is_likely_new(context, input.key);
            // Boxed, so that an unchanged object does not pay for the size of this future.
            Box::pin(attempt.run(is_new)).await
        }
    };
    let configs = &context.applying.configs;
    if context.is_preview() && outcome.state.is_write() {
        configs.note(input.key, attempt.content.take().map(Arc::new));
    } else if let Some(live) = &attempt.live {
        configs.note(input.key, live.content.clone());
    }
    let mut fingerprint = LiveFingerprint::of_seen(&seen);
    if let Some(live) = &attempt.live {
        fingerprint = LiveFingerprint::of(live);
        if let Err(error) = context.jobs().note(input.key, live).await
            && !outcome.state.is_failure()
        {
            outcome = error.into();
        }
    }
    let written = attempt.live.as_ref().filter(|_| outcome.state.is_write());
    Tried {
        last_write: written.map(|live| LastWrite::of(&seen, live)),
        outcome,
        fingerprint,
        depends_on_others: attempt.autoscaled || input.configs.withheld().next().is_some(),
    }
}

/// Whether to create the object without reading first. That relies on a precondition which an
/// aggregated API may ignore, and saves a request only if the object does not exist.
fn is_likely_new(context: &Context, key: &Key) -> bool {
    let was_applied = context.is_bundle_applied();
    let desired = context.desired();
    let kind = key.kind();
    let honours_precondition =
        is_built_in(kind.group()) || desired.providers().definition(&kind).is_some();
    context.outcomes.is_pending(key)
        && !was_applied
        && honours_precondition
        && context.records().write_blocked().is_none()
}
