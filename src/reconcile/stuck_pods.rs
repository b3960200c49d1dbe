//! Deletes the pod that keeps one of the set's StatefulSets from reaching its template.

use std::{
    collections::{HashMap, HashSet},
    future::pending,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{Context, Mode, verdicts};
use crate::{
    cluster::{ApiError, Backoff, Detail, Propagation, Query},
    object::{Api, Health, Key, Live, apis, selector},
    plan::{State, apply::stuck_pod},
};

const TICK: Duration = Duration::from_millis(500);
/// Between looks at the pods, from the last change of their StatefulSet on.
const LOOKS: Backoff = Backoff::millis(3000, 10_000);

/// One generation of a StatefulSet that is not ready.
#[derive(Default)]
struct UnreadyGeneration {
    version: Box<str>,
    looks: u32,
    next_look: Option<Instant>,
    /// A pod that comes back stuck is not deleted again.
    deleted: HashSet<Key>,
    was_refused: bool,
}

pub async fn run(context: &Context) -> ! {
    let config = &context.config;
    // A hub's link leaves a member cluster's pods to whoever operates that cluster.
    if config.mode == Mode::Preview || config.policy.kind.is_replica() {
        pending::<()>().await;
    }
    let mut rollouts = HashMap::<_, UnreadyGeneration>::new();
    loop {
        context.rest(TICK).await;
        let mut earlier = std::mem::take(&mut rollouts);
        for (api, live) in unready(context) {
            let id = (live.uid.clone(), live.generation);
            let mut rollout = earlier.remove(&id).unwrap_or_default();
            if rollout.version != live.resource_version {
                rollout.version.clone_from(&live.resource_version);
                rollout.looks = 0;
                rollout.next_look = Some(Instant::now() + LOOKS.after(0));
            } else if rollout.next_look <= Some(Instant::now()) {
                if let Err(error) = look(context, &api, &live, &mut rollout).await {
                    tracing::debug!("cannot look after the pods of {}: {error}", live.key);
                }
                rollout.looks += 1;
                rollout.next_look = Some(Instant::now() + LOOKS.after(rollout.looks));
            }
            rollouts.insert(id, rollout);
        }
    }
}

/// Our StatefulSets that have their desired content, are not ready, and may have had another template.
fn unready(context: &Context) -> Vec<(Arc<Api>, Arc<Live>)> {
    let desired = context.desired();
    let kind = "StatefulSet.apps".into();
    let wanted = desired.wanted_of(&kind, None);
    let unready = wanted.filter_map(|(key, object)| {
        let live = context.cached(key)?;
        let state = context
            .outcomes
            .state(key)
            .filter(|state| state.is_applied())?;
        let is_first = state == State::Created && live.generation == Some(1);
        let is_ours = context.config.owner.owns(&live) && !live.protected;
        let is_ready = matches!(live.health, None | Some(Health::Ready));
        // Our own pod is unready whenever the set is.
        if is_first || !is_ours || is_ready || verdicts::is_own_workload(context, key, object) {
            return None;
        }
        Some((desired.api(object)?.clone(), live))
    });
    unready.collect()
}

async fn look(
    context: &Context,
    api: &Api,
    live: &Live,
    rollout: &mut UnreadyGeneration,
) -> Result<(), ApiError> {
    if !context.records().writes_take_effect() {
        return Ok(());
    }
    let set = context
        .cluster
        .get(api, &live.key)
        .await?
        .unwrap_or_default();
    let Some(selector) = set["spec"].get("selector").and_then(selector::to_query) else {
        return Ok(());
    };
    let (pods_api, mut pods) = (apis::pods(), Vec::new());
    let query = Query::all(&pods_api, live.key.namespace(), Detail::Whole).labelled(selector);
    context
        .cluster
        .list_each(&query, |pod| pods.push(pod))
        .await?;
    let Some(pod) = stuck_pod::find(&set, &pods).map(|it| Live::new(&pods_api.kind, it)) else {
        return Ok(());
    };
    // The bundle, the StatefulSet or the writer may have changed during the reads.
    let is_as_read =
        |(_, now): &(_, Arc<Live>)| set["metadata"]["resourceVersion"] == *now.resource_version;
    let mut unready = unready(context).into_iter();
    let is_unchanged = unready.any(|it| it.1.uid == live.uid && is_as_read(&it));
    if !is_unchanged
        || !context.records().writes_take_effect()
        || rollout.deleted.contains(&pod.key)
    {
        return Ok(());
    }
    let why = format!(
        "it is not ready, and {} no longer wants its template",
        live.key
    );
    let deleted = context
        .cluster
        .delete(&pods_api, &pod, Propagation::Background);
    match deleted.await {
        Ok(_) => {
            tracing::info!("deleted {}: {why}", pod.key);
            rollout.deleted.insert(pod.key);
        }
        Err(error) if error.is_transient() || rollout.was_refused => return Err(error),
        Err(error) => {
            let command = stuck_pod::command(&pod.key);
            tracing::warn!("{} has to go: {why}; run {command}. {error}", pod.key);
            rollout.was_refused = true;
        }
    }
    Ok(())
}
