//! Carries out the action for each orphan, after a fresh read and the guards.

use std::collections::HashMap;

use serde_json::Value;

use super::{Guard, is_protected_by_namespace};
use crate::{
    cluster::{ApiError, Cluster, Propagation, retry_on_conflict},
    diff,
    inventory::{Claim, Owner, Ownership, Record},
    object::{Api, Key, Live, apis, keep::KeepMark, share},
    plan::{
        Hold, NotPreviewed, Orphan, Outcome, Reason, State, among_sets,
        prune::{self, OrphanFacts, PruneAction, fate},
        shared_object,
    },
    reconcile::Context,
};

/// How often to start over when the object changes between our read and our write.
const ATTEMPTS: u32 = 8;

/// Why an object is pruned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Orphan,
    /// At the end of an uninstall, when the record no longer needs its Namespace.
    RecordNamespace,
    /// A hook's delete policy. The hook is still in the bundle.
    Hook,
    /// Only to learn whether a guard would hold it. Nothing is written.
    Trial,
}

/// How to delete an object whose dependents are to be deleted too.
pub fn propagation(context: &Context) -> Propagation {
    match context.config.policy.kind.has_grace_period() {
        true => Propagation::Background,
        false => Propagation::Immediate,
    }
}

/// The action for each orphan, once the verifier, if there is one, has seen those to be deleted or disowned.
pub async fn verify(
    context: &Context,
    orphans: impl Iterator<Item = &Orphan>,
) -> HashMap<Key, PruneAction> {
    let mut actions = HashMap::new();
    let mut candidates = Vec::new();
    for orphan in orphans {
        actions.insert(orphan.live.key.clone(), orphan.action.clone());
        let api = context.cache.api(&orphan.live.key.kind());
        let is_written = matches!(orphan.action, PruneAction::Delete | PruneAction::Disown);
        if let Some(api) = api.filter(|_| is_written) {
            candidates.push((api, orphan.live.clone()));
        }
    }
    if let Some(verifier) = context
        .config
        .verifier
        .as_ref()
        .filter(|_| !candidates.is_empty())
    {
        let keys = candidates.iter().map(|(_, live)| live.key.clone());
        let verified = keys.zip(verifier.verify(&candidates).await);
        // The verifier's consent does not turn the removal of our marks into a delete.
        actions.extend(verified.filter(|(_, action)| *action != PruneAction::Delete));
    }
    actions
}

/// Returns the outcome, or `None` if the object turns out to be no orphan.
pub async fn prune(
    context: &Context,
    listed: &Live,
    decided: &PruneAction,
    guard: &Guard<'_>,
    purpose: Purpose,
) -> Option<Outcome> {
    if listed.terminating {
        guard.mark_deleted(&listed.uid);
    }
    if let PruneAction::Stay(outcome) = decided {
        return Some(outcome.clone());
    }
    if let Some(blocked) = context.records().write_blocked() {
        return Some(blocked);
    }
    // Until the revision is recorded, the objects that replace the orphan have not been written either.
    if purpose == Purpose::Orphan && !context.is_preview() && context.records().awaits_revision() {
        return Some(State::Pending.because(Reason::NotRecorded));
    }
    let api = context.cache.api(&listed.key.kind())?;
    let result = retry_on_conflict(ATTEMPTS, async || {
        try_prune(context, &api, listed, decided, guard, purpose).await
    });
    result.await.unwrap_or_else(|error| Some(error.into()))
}

/// Decides again on a fresh read, and acts on the very version that was read.
async fn try_prune(
    context: &Context,
    api: &Api,
    listed: &Live,
    decided: &PruneAction,
    guard: &Guard<'_>,
    purpose: Purpose,
) -> Result<Option<Outcome>, ApiError> {
    let found = context.cluster.get(api, &listed.key).await?;
    let Some(object) = found.filter(|object| object["metadata"]["uid"] == *listed.uid) else {
        context.cache.forget(listed);
        guard.mark_deleted(&listed.uid);
        return Ok(None);
    };
    let live = Live::new(&api.kind, &object);
    let is_wanted = || purpose != Purpose::Hook && context.desired().may_want(&live.key);
    if is_wanted() || !context.config.owner.includes(&live) {
        return Ok(None);
    }
    let heir = match hook_heir(context, &live).filter(|_| purpose != Purpose::Hook) {
        Some(heir) if !is_in_record(context, &heir, &live.key).await? => {
            let moves = Reason::MovesTo(heir.set_name().into());
            return Ok(Some(State::Skipped.because(moves)));
        }
        None => find_heir(context, &live).await,
        heir => heir,
    };
    let fresh = fresh_action(context, &live, purpose);
    let action = match fate::after_fresh_read(decided, fresh, heir.is_some()) {
        PruneAction::Delete => check_guards(context, &live, &object, guard).await?,
        action => action,
    };
    if action == PruneAction::Delete
        && let Err(error) = guard.window.announce(&context.records(), &live.key).await
    {
        return Ok(Some(error.into()));
    }
    // The guards' reads take time, in which the source may have returned.
    let action = match (&context.config.verifier, action) {
        (Some(verifier), action @ (PruneAction::Delete | PruneAction::Disown)) => {
            match verifier.recheck(api, &live).await {
                PruneAction::Delete => action,
                milder => milder,
            }
        }
        (_, action) => action,
    };
    if is_wanted() {
        return Ok(None);
    }
    // Another set of the platform may also have come to want the object during those reads.
    let action = match action {
        PruneAction::Delete => fresh_action(context, &live, purpose),
        action => action,
    };
    let cluster = context.cluster.redacting(&object);
    let outcome = match (action, context.records().write_blocked()) {
        (PruneAction::Stay(outcome), _) | (_, Some(outcome)) => return Ok(Some(outcome)),
        (PruneAction::Disown | PruneAction::Unshare, None) if purpose == Purpose::Trial => {
            State::Released.into()
        }
        (PruneAction::Disown, None) => disown(context, &cluster, api, &live, &object, heir).await?,
        (PruneAction::Unshare, None) => unshare(context, api, &live, &object).await?,
        (PruneAction::Delete, None) => {
            let outcome = match purpose {
                Purpose::Trial => State::Deleted.into(),
                _ => delete(context, &cluster, api, &live, &object).await?,
            };
            guard.mark_deleted(&live.uid);
            guard.window.note_deleted(&live.key);
            outcome
        }
    };
    if outcome.state == State::Released {
        guard.mark_disowned(&live.key);
    }
    Ok(Some(outcome))
}

/// The set that gets our object because it shares it. A set whose record is gone has vanished and
/// does not count; one whose record cannot be read does.
async fn find_heir(context: &Context, live: &Live) -> Option<Owner> {
    for sharer in context.config.owner.other_sharers(live) {
        let record = context
            .own_cluster
            .get(&apis::config_maps(), &sharer.record_key())
            .await;
        if !matches!(record, Ok(None)) {
            return Some(sharer);
        }
    }
    let owner = &context.config.owner;
    let is_platforms = owner.is_member() && live.key == owner.namespace_key();
    (is_platforms && context.desired().is_uninstalling()).then(|| owner.platform())
}

/// The set that has this object as a hook. It applies a hook only in that hook's events, so the object has to be
/// handed to it.
fn hook_heir(context: &Context, live: &Live) -> Option<Owner> {
    let claims = context.desired().claims.clone()?;
    claims.hook_heir(&live.key, &context.config.owner)
}

async fn is_in_record(context: &Context, set: &Owner, key: &Key) -> Result<bool, ApiError> {
    let (api, record) = (apis::config_maps(), set.record_key());
    let found = context.own_cluster.get(&api, &record).await?;
    let record = found.and_then(|it| Record::read(set, &it).ok());
    Ok(record.is_some_and(|record| record.covers(set, key)))
}

/// Takes only our marks off the object.
async fn disown(
    context: &Context,
    cluster: &Cluster,
    api: &Api,
    live: &Live,
    object: &Value,
    heir: Option<Owner>,
) -> Result<Outcome, ApiError> {
    let owner = &context.config.owner;
    let (disowned, reason) = match (owner.owns(live), heir, live.keep_marks.first().copied()) {
        (false, ..) => (
            shared_object::without_share(object, owner),
            left_to_owner(context, live),
        ),
        (true, Some(heir), _) => (
            shared_object::handed_over(object, &live.key, owner, &heir),
            Reason::LeftTo(Claim::Set(heir.to_string())),
        ),
        (true, None, Some(KeepMark::Keep(mark))) => (prune::disowned(object), Reason::Kept(mark)),
        (true, None, _) => (prune::disowned(object), Reason::Released),
    };
    unless_read_only(
        context,
        cluster.edit(api, &live.key, "", object, &disowned).await,
    )
    .await?;
    context.cache.forget(live);
    Ok(State::Released.because(reason))
}

/// Takes the fields that only we had set off another set's object.
async fn unshare(
    context: &Context,
    api: &Api,
    live: &Live,
    object: &Value,
) -> Result<Outcome, ApiError> {
    let owner = &context.config.owner;
    let cluster = context.cluster.managed_by(&share::manager(&owner.id));
    let body = shared_object::empty_body(object);
    let left = unless_read_only(context, cluster.apply(api, &live.key, &body).await).await?;
    // The share outlives that apply if another manager has it too, as after a restore from a backup.
    if let Some(left) = left {
        let unshared = shared_object::without_share(&left, owner);
        if unshared != left {
            cluster.edit(api, &live.key, "", &left, &unshared).await?;
        }
    }
    context.cache.forget(live);
    Ok(State::Released.because(left_to_owner(context, live)))
}

/// `None` for a dry run that a read-only account may not make.
async fn unless_read_only<T>(
    context: &Context,
    answer: Result<T, ApiError>,
) -> Result<Option<T>, ApiError> {
    match answer {
        Err(error) if error.is_rbac_denial() && Box::pin(context.is_read_only()).await => Ok(None),
        answer => answer.map(Some),
    }
}

fn left_to_owner(context: &Context, live: &Live) -> Reason {
    match context.config.owner.ownership(live) {
        Ownership::Other(claim) => Reason::LeftTo(claim),
        _ => Reason::Released,
    }
}

async fn delete(
    context: &Context,
    cluster: &Cluster,
    api: &Api,
    live: &Live,
    object: &Value,
) -> Result<Outcome, ApiError> {
    let deleted = cluster.delete(api, live, propagation(context)).await;
    let answer = unless_read_only(context, deleted).await?;
    context.config.metrics.count_deletion();
    let cache = &context.cache;
    if context.is_preview() {
        cache.forget(live);
        return Ok(Outcome {
            diff: diff::unified(&live.key, object, &Value::Null),
            reason: answer
                .is_none()
                .then(|| Reason::NotPreviewed(NotPreviewed::ReadOnly).into()),
            ..State::Deleted.into()
        });
    }
    let finalizers = live.blocking_finalizers();
    match answer
        .flatten()
        .filter(|_| context.config.policy.kind.waits_for_finalizers() && !finalizers.is_empty())
    {
        Some(terminating) => {
            cache.note(api, &live.key, terminating);
            Ok(State::Deleting.because(Reason::AwaitsFinalizers(finalizers)))
        }
        None => {
            cache.forget(live);
            Ok(State::Deleted.into())
        }
    }
}

fn fresh_action(context: &Context, live: &Live, purpose: Purpose) -> PruneAction {
    let desired = context.desired();
    let manifest = desired.get(&live.key).map(|object| &object.directives);
    let mut facts = OrphanFacts::new(&context.config.owner, &context.config.policy, manifest);
    facts.has_record = purpose != Purpose::RecordNamespace;
    // The tools that wrote those marks follow a hook's delete policy regardless of them.
    facts.ignore_applied_keep_marks |= purpose == Purpose::Hook;
    match prune::action(live, facts) {
        action if purpose == Purpose::Hook => action,
        action => among_sets(action, live, &desired, &context.config.owner),
    }
}

async fn check_guards(
    context: &Context,
    live: &Live,
    object: &Value,
    guard: &Guard<'_>,
) -> Result<PruneAction, ApiError> {
    if live.protectable && is_protected_by_namespace(&context.cluster, &live.key).await? {
        return Ok(PruneAction::Stay(
            State::Protected.because(Reason::ProtectedByNamespace),
        ));
    }
    Ok(match guard.before_deletion(live, object).await {
        // A later pass would not know of a disowned webhook configuration, and would delete its server. So the
        // server is disowned too.
        Some(Hold::ServesWebhook(configuration)) if guard.is_disowned(&configuration) => {
            PruneAction::Disown
        }
        // This preview's account may only read. The account that applies the set can make the guard's read, so the
        // preview shows the delete.
        Some(hold)
            if hold.failure().is_some_and(|it| it.denied)
                && Box::pin(context.is_read_only()).await =>
        {
            PruneAction::Delete
        }
        Some(hold) => hold.into(),
        None => PruneAction::Delete,
    })
}
