//! What `sync status` shows.

use std::sync::Arc;

use k8s_openapi::{api::coordination::v1::LeaseSpec, jiff::Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    RequestError,
    api::{
        self, ConditionType, MemberEntry, MemberState, ResourceState, Summary, SyncStatus,
        SyncTarget,
    },
    pod_access::registration,
    read_targets,
    rules::copy,
};
use crate::{
    cluster::{ApiError, Cause, Cluster, Detail, Query},
    object::{Key, Live, apis},
    report::{TargetRow, table},
};

#[derive(Serialize)]
pub struct HubStatus {
    pub ready: bool,
    targets: Vec<TargetRow>,
    /// What is wrong with the hub itself.
    problems: Vec<String>,
}

impl HubStatus {
    pub async fn read(hub: &Cluster, home: &str) -> Result<Self, RequestError> {
        let (targets, outage) = tokio::join!(targets(hub, home), registration::outage(hub));
        let targets = targets?;
        let mut problems = match outage {
            Err(error) if error.cause == Cause::Forbidden => Vec::new(),
            outage => Vec::from_iter(outage?),
        };
        if targets.is_empty() {
            problems.push(
                "the hub has no SyncTarget; create one, or name a set with --name or -f".into(),
            );
        }
        Ok(Self {
            ready: problems.is_empty() && targets.iter().all(|row| row.ready),
            targets,
            problems,
        })
    }

    pub fn table(&self) -> String {
        let problems = self.problems.iter().map(|it| format!("not ready: {it}\n"));
        TargetRow::table(&self.targets) + &String::from_iter(problems)
    }
}

/// Only a running `sync hub` marks a heartbeat as missed, so this also checks the Leases in `home`, if it may list them.
pub async fn targets(hub: &Cluster, home: &str) -> Result<Vec<TargetRow>, RequestError> {
    let query = Query::all(&apis::leases(), Some(home), Detail::Whole);
    let (targets, leases) = tokio::join!(read_targets(hub), hub.list(&query));
    let leases = leases.unwrap_or_default();
    let checked = |target: &Arc<SyncTarget>| {
        let mut row = row(target);
        let lease = leases
            .iter()
            .find(|lease| lease.key.name() == target.lease_name());
        if row.ready && lease.and_then(has_expired) == Some(true) {
            (row.ready, row.stale) = (false, true);
            row.message =
                "its heartbeat has stopped, by this machine's clock; is `sync hub` running?".into();
        }
        row
    };
    Ok(targets?.iter().map(checked).collect())
}

/// By this machine's clock. `None` for a Lease that was never renewed.
pub fn has_expired(lease: &Live) -> Option<bool> {
    let spec = LeaseSpec::deserialize(&lease.value()["spec"]).ok()?;
    let age = Timestamp::now().as_second() - spec.renew_time?.0.as_second();
    Some(age > spec.lease_duration_seconds?.into())
}

/// A target is ready only for its present spec.
pub(super) fn row(target: &SyncTarget) -> TargetRow {
    let status = &target.status;
    let stored = status.conditions.get(ConditionType::Ready);
    let was_ready = status.conditions.holds(ConditionType::Ready) == Some(true);
    let now = status.conditions.readiness(target.generation);
    let resources = status.resources.iter().chain(&status.upsync);
    TargetRow {
        name: target.name().into(),
        mode: if target.is_push() { "push" } else { "pull" },
        ready: was_ready && now.holds,
        paused: target.spec.paused,
        stale: target.is_stale(),
        syncing: resources
            .filter(|resource| resource.state == ResourceState::Syncing)
            .count(),
        resources: target.spec.resources.len() + target.spec.upsync.len(),
        message: match stored {
            Some(_) if was_ready => now.message,
            Some(ready) => ready.message.clone(),
            None => "`sync hub` has not seen it yet".into(),
        },
        problems: status.problems.clone(),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the hub serves no kind called {0}")]
    UnknownKind(String),
    #[error("{0} does not exist; check -n")]
    NoSource(Key),
    #[error(
        "no member has reported on {0}; no target selects it, its members are down, or none has collectStatus and nothing has failed"
    )]
    NoStatus(Key),
    #[error("{0} cannot be read")]
    Unreadable(Key),
}

/// `kind` is a kind, a plural or a short name, with or without its group, in any letter case.
pub async fn object(
    hub: &Cluster,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<SyncStatus, LookupError> {
    let catalog = hub.catalog().await?;
    let api = catalog
        .search(kind)
        .ok_or_else(|| LookupError::UnknownKind(kind.into()))?;
    let source = api.key(Some(namespace), name);
    let Some(found) = hub
        .get(&api::statuses(), &SyncStatus::key_for(&source))
        .await?
    else {
        return Err(match hub.get(api, &source).await {
            Ok(None) => LookupError::NoSource(source),
            _ => LookupError::NoStatus(source),
        });
    };
    let live = Detail::Whole.summarize(&api::statuses(), found);
    let mut status = SyncStatus::read(&live).ok_or(LookupError::Unreadable(live.key))?;
    let source = match hub.get(api, &source).await {
        Ok(None) => return Err(LookupError::NoSource(source)),
        Ok(found) => found.map(|found| Detail::Whole.summarize(api, found)),
        Err(error) if error.cause == Cause::Forbidden => None,
        Err(error) => return Err(error.into()),
    };
    recount(&mut status, source.as_ref());
    Ok(status)
}

/// Corrects the stored summary by the source and the entries. It lags behind them, and is not updated while
/// `sync hub` is down.
fn recount(status: &mut SyncStatus, source: Option<&Live>) {
    let Some(mut summary) = status.summary.take() else {
        return;
    };
    let is_ready = |(name, entry): &(&String, &MemberEntry)| {
        entry.state == MemberState::Ready && !summary.stale.contains(name)
    };
    let (current, outdated): (Vec<_>, Vec<_>) =
        status
            .members
            .iter()
            .filter(is_ready)
            .partition(|(_, entry)| {
                source.is_none_or(|source| copy::is_current(status, entry, source))
            });
    summary.ready = summary
        .ready
        .min(current.len().try_into().unwrap_or(summary.ready));
    if source.is_some() {
        summary.outdated = outdated.into_iter().map(|(name, _)| name.clone()).collect();
    }
    status.summary = Some(summary);
}

pub fn members_table(status: &SyncStatus) -> String {
    let Summary {
        selected,
        ready,
        stale,
        outdated,
    } = status.summary.clone().unwrap_or_default();
    let mut members = status.members.clone();
    for name in &stale {
        members
            .entry(name.clone())
            .or_insert_with(|| MemberState::Pending.because(""));
    }
    let cells = |(name, member): (&String, &MemberEntry)| {
        let remark = match (stale.contains(name), outdated.contains(name)) {
            (true, _) => " (stale)",
            (_, true) => " (outdated)",
            _ => "",
        };
        let state = format!("{:?}{remark}", member.state);
        let generation = member
            .applied_generation
            .map_or("-".into(), |generation| generation.to_string());
        [
            name.clone(),
            state,
            member.namespace.clone().unwrap_or_else(|| "-".into()),
            generation,
            member.message.clone(),
        ]
    };
    let table = table(
        ["MEMBER", "STATE", "NAMESPACE", "GENERATION", "MESSAGE"],
        members.iter().map(cells),
    );
    format!(
        "{table}\n{}/{}: ready on {ready} of {selected}\n",
        status.source.kind, status.source.name
    )
}
