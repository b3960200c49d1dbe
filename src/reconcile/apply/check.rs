//! Asks the server, with dry runs, what it would say to the write of one object.

use serde_json::Value;

use super::{
    applier,
    attempt::ApplyAttempt,
    configs,
    preview::{PreviewWriter, not_previewed},
    writer::{Destination, Writer},
};
use crate::{
    cluster::{Cause, Cluster, Seen},
    diff,
    object::{HookEvent, Key, Live, hook::RunMark},
    plan::{
        self, Admission, AdmissionFacts, NotPreviewed, Outcome, State,
        apply::unapplied::IgnoredChange,
        hook::run::{self, NextMove},
        update::ApplyInput,
    },
    reconcile::Context,
};

/// Whether a pass would write new content for this ordinary object, as far as the cache shows.
pub fn is_changing(context: &Context, key: &Key) -> bool {
    let Some(object) = context.desired().get(key).cloned() else {
        return false;
    };
    match context.cache.get(key) {
        Seen::Present(live) => !(context.config.owner.includes(&live) && live.has_applied(&object)),
        _ => context.jobs().run(key).is_none(),
    }
}

/// The outcome that a write would have. It takes one request, unless the server objects or the
/// object exists and is not ours. Nothing is stored.
pub async fn dry_run(context: &Context, key: &Key) -> Outcome {
    let (desired, outcomes) = (&context.desired, &context.outcomes);
    let Some(object) = desired.read().get(key).cloned() else {
        return State::Skipped.into();
    };
    let configs = configs::of(context, key, &object);
    let input = applier::input_for(context, key, &object, &configs);
    let facts = AdmissionFacts {
        in_record: true,
        would_write: &|key| outcomes.is_written(key),
    };
    let admission = plan::admit(key, &object, &desired.read(), input.owner, facts);
    let api = match admission {
        Admission::Send(api) => api,
        Admission::Refuse(outcome) => return outcome,
        Admission::NoCopy(_) => return State::Pending.into(),
        _ => return not_previewed(input, None, NotPreviewed::KindNotServedYet),
    };
    let to = Destination {
        cluster: context.cluster.dry_run().redacting_desired(&object),
        api: &api,
        input,
    };
    let _room = context.applying.size_limit.enter(object.size()).await;
    let is_hook = desired.read().hook(key).is_some();
    let seen = context.cache.get(key);
    let is_ours = matches!(&seen, Seen::Present(live) if input.owner.owns(live));
    let mut outcome = match is_hook && run::is_run(key, &object) {
        true => check_run(context, &to, is_ours).await,
        false => check_apply(context, to, is_ours).await,
    };
    if is_hook && outcome.state.is_write() && outcome.diff.is_none() {
        outcome.diff = diff::unified(key, &Value::Null, &input.creation());
    }
    outcome
}

async fn check_apply(context: &Context, to: Destination<'_>, is_ours: bool) -> Outcome {
    let (key, mut body) = (to.input.key, to.input.creation());
    let mut written = State::Changed;
    if !is_ours {
        written = State::Created;
        body["metadata"]["resourceVersion"] = Cluster::IF_ABSENT.into();
    }
    match to
        .cluster
        .without_warnings()
        .apply(to.api, key, &body)
        .await
    {
        Ok(applied) if !IgnoredChange::may_show_in(key, &body, &applied) => written.into(),
        Err(error) if error.is_outage() && error.cause != Cause::Rejected => error.into(),
        // A plain apply cannot tell here: the real write may leave fields to others, make room for ours, or
        // recreate the object.
        _ => {
            let mut attempt = ApplyAttempt::new(context, to, PreviewWriter(context));
            Box::pin(attempt.run(false)).await
        }
    }
}

/// A hook's run replaces its earlier object, so it is checked as a create. The server reports `AlreadyExists` only
/// after every other check has passed.
async fn check_run(context: &Context, to: &Destination<'_>, is_ours: bool) -> Outcome {
    let ApplyInput { key, object, .. } = to.input;
    let (owner, takes) = (&context.config.owner, |claim: &_| context.takes(key, claim));
    let run = run::new_run(key, object, "00000000".into());
    let mark = RunMark {
        id: run.id.clone(),
        hook: key.clone(),
        event: HookEvent::PreUpgrade,
        bundle: String::new(),
    };
    let body = run::body(&run, &mark, object, owner);
    match to.cluster.create(to.api, key.namespace(), &body).await {
        Err(error) if error.cause == Cause::AlreadyExists && !is_ours => {
            let earlier = to.cluster.get(to.api, &run.object).await.ok().flatten();
            let next =
                |it: Value| run::make_room(&Live::new(&to.api.kind, &it), &it, owner, &takes);
            match earlier.map(next) {
                Some(NextMove::Refuse(outcome)) => outcome,
                _ => State::Created.into(),
            }
        }
        Err(error) if error.is_rbac_denial() && context.is_read_only().await => {
            not_previewed(to.input, None, NotPreviewed::ReadOnly)
        }
        Err(error) if error.cause != Cause::AlreadyExists && !error.is_taken() => {
            PreviewWriter(context).refused(to, error, None)
        }
        _ => State::Created.into(),
    }
}
