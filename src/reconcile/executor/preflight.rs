//! The one check of an upgrade before its first write: a dry run of each object that changes, and of
//! each hook that may run.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::apply_step;
use crate::{
    cluster::Seen,
    inventory::HistoryEntry,
    object::Key,
    plan::{
        Outcome, Plan, Reason, RefusedBy, State,
        apply::preflight::{self, PlannedWrites},
    },
    reconcile::{Context, Mode, PassError, apply::check},
};

/// A kind whose dry run takes longer than this goes unchecked, so that it holds up no other.
const PATIENCE: Duration = Duration::from_secs(10);

/// Returns whether the revision may start. If not, the outcomes say why, and nothing that changes is written.
pub async fn passes(context: &Context, plan: &Plan) -> Result<bool, PassError> {
    let (mut changing, mut unchanged) = (preflight::hooks(&plan.steps), BTreeSet::new());
    let ordinary = {
        let desired = context.desired();
        let keys = desired.all().map(|(key, _)| key);
        Vec::from_iter(keys.filter(|key| desired.hook(key).is_none()).cloned())
    };
    for key in ordinary {
        match check::is_changing(context, &key) || !context.desired().wants(&key) {
            true => changing.insert(key),
            false => unchanged.insert(key),
        };
    }
    let mut checked = check_each(context, &changing).await?;

    let is_denied = |it: &Outcome| preflight::refused_by(it) == Some(RefusedBy::Rbac);
    let user = match checked.values().any(is_denied) {
        true => context.cluster.user().await.ok().flatten(),
        false => None,
    };
    let refused = {
        let desired = context.desired();
        // What waits for its Namespace or its kind is written too, once those are there.
        let is_accepted = |it: &Outcome| {
            let refusal = preflight::refused_by(it).filter(|it| *it != RefusedBy::MissingNamespace);
            it.state.is_write() || (it.state == State::Failed && refusal.is_none())
        };
        let accepted = checked.iter().filter(|(_, it)| is_accepted(it));
        let accepted = BTreeSet::from_iter(accepted.map(|(key, _)| key));
        let is_new = |key: &&Key| {
            let is_served = desired.with_api(key).is_some();
            let is_live = matches!(context.cache.get(key), Seen::Present(_));
            is_served && !is_live && desired.hook(key).is_none()
        };
        let changes = PlannedWrites {
            desired: &desired,
            created: accepted.iter().copied().filter(is_new).collect(),
            accepted,
            user,
        };
        let refused = checked
            .iter()
            .filter(|(key, it)| changes.is_certain(key, it));
        BTreeSet::from_iter(refused.map(|(key, _)| key.clone()))
    };
    if refused.is_empty() {
        return Ok(true);
    }

    // The pod checks a refused revision again and again, and announces only a failure that is new.
    let hash = context.hash_text().unwrap_or_default();
    let earlier = context
        .records()
        .read(|it| it.history.current_with(&hash).cloned());
    let earlier = earlier
        .flatten()
        .filter(|_| context.config.mode == Mode::Forever);
    let store = |key: &Key, outcome: Outcome| {
        let Some(digest) = context.desired().get(key).map(|object| object.digest) else {
            return;
        };
        let is_known = |it: &HistoryEntry| it.failures.contains_key(key) || !refused.contains(key);
        match earlier.as_ref().is_some_and(is_known) {
            true => context.outcomes.store_again(key, digest, outcome),
            false => _ = context.store(key, digest, outcome.into()),
        }
    };
    for key in &changing {
        let is_left = |it: &Outcome| !it.state.is_write() && !it.state.is_failure();
        let outcome = checked
            .remove(key)
            .filter(|it| refused.contains(key) || is_left(it));
        store(
            key,
            outcome.unwrap_or(State::Pending.because(Reason::RevisionRefused)),
        );
    }
    context.gates.refuse(changing);
    if context.config.mode == Mode::Forever {
        apply_step::check_all(context, &unchanged).await?;
    } else {
        unchanged
            .iter()
            .for_each(|key| store(key, State::Unchanged.into()));
    }
    Ok(false)
}

/// Leaves out the objects of kinds that do not answer.
async fn check_each(
    context: &Context,
    keys: &BTreeSet<Key>,
) -> Result<BTreeMap<Key, Outcome>, PassError> {
    let (cluster, silent_kinds) = (&context.cluster, &RefCell::new(BTreeSet::new()));
    let check = |key: Key| async move {
        let seen = context.cache.get(&key);
        let is_down = matches!(seen, Seen::Unknown(error) if error.is_outage());
        if is_down || silent_kinds.borrow().contains(&key.kind()) {
            return Ok(None);
        }
        let checked = timeout(PATIENCE, Box::pin(check::dry_run(context, &key))).await;
        if let Some(mut outcome) = checked.ok().filter(|it| !it.is_transient()) {
            outcome.diff = None;
            return Ok(Some((key, outcome)));
        }
        if silent_kinds.borrow_mut().insert(key.kind()) {
            let is_up = cluster.check_ready().await;
            is_up.map_err(PassError::during("check the revision"))?;
        }
        Ok::<_, PassError>(None)
    };
    let checks = stream::iter(keys.iter().cloned()).map(check);
    let checked = checks.buffer_unordered(cluster.concurrency());
    checked
        .try_filter_map(async |it| Ok(it))
        .try_collect()
        .await
}
