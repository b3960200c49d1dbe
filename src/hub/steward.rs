//! What the hub does for every target, push or pull, alive or dead: it judges heartbeats by its own
//! clock, sets Ready, and sees to it that no finalizer outlives its purpose.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::{
    sync::mpsc::unbounded_channel,
    time::{Instant, interval, sleep},
};

use super::{
    Hub,
    api::{self, Check, DeletionPolicy, Status, Target, Verdict},
    has_finalizer, set_finalizer,
};
use crate::{
    cluster::{ApiError, Cause, Change, Detail, Lease, Query},
    object::Live,
    queue::Queue,
};

const TICK: Duration = Duration::from_millis(500);
/// Time for a link to see that it must stop adding finalizers.
const GRACE: Duration = Duration::from_secs(1);
const TARGET_FINALIZER: &str = "syncpod.dev/free-finalizers";

pub(super) async fn run(hub: &Hub) -> ! {
    let (sender, mut changes) = unbounded_channel();
    let targets = hub.watches.of(&api::targets(), &sender);
    let leases = hub.watches.join(
        Query::all(
            &Lease::api(),
            Some(&hub.options.namespace),
            Detail::Metadata,
        ),
        &sender,
    );
    let (health, finalizers, pulses) = (
        Queue::default(),
        Queue::default(),
        RefCell::new(Pulses::default()),
    );
    let dispatch = async {
        let mut tick = interval(TICK);
        loop {
            let change = tokio::select! {
                change = changes.recv() => change,
                _ = tick.tick() => None,
            };
            // While we cannot see the Leases, their silence says nothing about the members.
            if targets.check().is_err() || leases.check().is_err() {
                pulses.borrow_mut().listening.clear();
                continue;
            }
            hub.read_targets(&targets);
            let names = match change {
                Some(Change::Object(key)) if key.namespace().is_some() => {
                    let Some(target) = key
                        .name()
                        .strip_prefix("sync-target-")
                        .and_then(|name| hub.target(name))
                    else {
                        continue;
                    };
                    pulses
                        .borrow_mut()
                        .last
                        .insert(target.uid.clone(), Instant::now());
                    vec![target.name().into()]
                }
                Some(Change::Object(key)) => vec![key.name().into()],
                _ => hub.targets.lock().keys().cloned().collect(),
            };
            for name in names {
                health.push(name.clone());
                finalizers.push(name);
            }
        }
    };
    // A failure is tried again on the next tick.
    let judge = async |name: &String| {
        let Some(target) = hub.target(name) else {
            return;
        };
        let heartbeat = pulses
            .borrow_mut()
            .judge(&target, hub.options.heartbeat_timeout);
        if let Err(error) = report_health(hub, &target, heartbeat).await {
            tracing::debug!(target = name, "cannot write the status: {error}");
        }
    };
    let free = async |name: &String| {
        let Some(target) = hub.target(name) else {
            return;
        };
        if let Err(error) = keep_finalizers(hub, &target).await
            && !matches!(error.cause, Cause::Conflict | Cause::NotFound)
        {
            tracing::warn!(target = name, "cannot look after its finalizers: {error}");
            sleep(super::RETRY.cap).await;
        }
    };
    tokio::select! {
        never = dispatch => never,
        never = health.work(16, judge) => never,
        never = finalizers.work(16, free) => never,
    }
}

/// By UID, so that a new target inherits nothing from an old one of its name.
#[derive(Default)]
struct Pulses {
    /// When we last saw each target's Lease change.
    last: HashMap<Box<str>, Instant>,
    /// Since when we could have seen that.
    listening: HashMap<Box<str>, Instant>,
}

impl Pulses {
    /// `None` while it is too early to say.
    fn judge(&mut self, target: &Target, timeout: Duration) -> Option<Verdict> {
        let since = *self
            .listening
            .entry(target.uid.clone())
            .or_insert_with(Instant::now);
        if self
            .last
            .get(&target.uid)
            .is_some_and(|last| last.elapsed() <= timeout)
        {
            return Some(Verdict::yes());
        }
        let silence = format!(
            "its link has not renewed its Lease for {}",
            humantime::format_duration(timeout)
        );
        (since.elapsed() > timeout).then(|| Verdict::no("HeartbeatMissed", silence))
    }
}

async fn report_health(
    hub: &Hub,
    target: &Target,
    heartbeat: Option<Verdict>,
) -> Result<(), ApiError> {
    let mut conditions = target.status.conditions.clone();
    if let Some(heartbeat) = &heartbeat {
        conditions.set(Check::HeartbeatHealthy, heartbeat, target.generation);
    }
    let ready = match &target.flaw {
        _ if target.deleting => Verdict::no("Deleting", "it is being deleted"),
        // There may be no link to say so.
        Some(flaw) => Verdict::no("Malformed", flaw),
        None => conditions.readiness(target.generation),
    };
    conditions.set(Check::Ready, &ready, target.generation);
    if conditions == target.status.conditions {
        return Ok(());
    }
    let conditions = conditions.only(&[Check::HeartbeatHealthy, Check::Ready]);
    hub.report(
        "sync-hub",
        target,
        &Status {
            conditions,
            ..Status::default()
        },
    )
    .await?;
    match (target.status.conditions.holds(Check::Ready), ready.holds) {
        (Some(false) | None, true) => tracing::info!(target = target.name(), "ready"),
        (Some(true), false) => {
            tracing::warn!(
                target = target.name(),
                reason = ready.reason,
                "not ready: {}",
                ready.message
            )
        }
        _ => {}
    }
    Ok(())
}

/// `status.finalized` is widened before a link may add a finalizer, and narrowed only after a sweep.
async fn keep_finalizers(hub: &Hub, target: &Target) -> Result<(), ApiError> {
    let waits = target.deletion_policy() == DeletionPolicy::Wait && !target.deleting;
    let wanted: Vec<_> = target
        .spec
        .resources
        .iter()
        .filter(|_| waits)
        .map(|rule| rule.resource.clone())
        .collect();
    let is_held = target
        .finalizers
        .iter()
        .any(|name| name == TARGET_FINALIZER);
    if target.flaw.is_some() && !target.deleting
        || wanted == target.status.finalized && is_held != wanted.is_empty()
    {
        return Ok(());
    }
    let hold = async |held| {
        let object = hub
            .cluster
            .get(&api::targets(), &target.key)
            .await?
            .filter(|object| object["metadata"]["uid"] == *target.uid);
        let Some(object) = object.filter(|object| has_finalizer(object, TARGET_FINALIZER) != held)
        else {
            return Ok(());
        };
        set_finalizer(
            &hub.cluster,
            &api::targets(),
            &target.key,
            &object,
            TARGET_FINALIZER,
            held,
        )
        .await
        .map(drop)
    };
    if !wanted.is_empty() {
        hold(true).await?;
    }
    let dropped: Vec<_> = target
        .status
        .finalized
        .iter()
        .filter(|resource| !wanted.contains(resource))
        .collect();
    if !dropped.is_empty() {
        sleep(GRACE).await;
    }
    // After another edit the link may be adding them again. The next tick starts over.
    let is_edited = || {
        hub.target(target.name())
            .is_none_or(|now| now.generation != target.generation)
    };
    for resource in dropped {
        while !is_edited() && sweep(hub, resource, &target.finalizer()).await? {}
    }
    if is_edited() {
        return Ok(());
    }
    if wanted != target.status.finalized {
        hub.report(
            "sync-finalizers",
            target,
            &Status {
                finalized: wanted.clone(),
                ..Status::default()
            },
        )
        .await?;
    }
    if wanted.is_empty() {
        hold(false).await
    } else {
        Ok(())
    }
}

/// Takes the finalizer off every object of a resource. Returns whether it found any.
async fn sweep(hub: &Hub, resource: &str, finalizer: &str) -> Result<bool, ApiError> {
    hub.cluster.check_ready().await?;
    let catalog = hub.cluster.catalog().await?;
    let Some(api) = catalog.resource(resource).first() else {
        let is_down = catalog
            .down()
            .iter()
            .any(|group| resource.ends_with(group.as_str()));
        return if is_down {
            Err(ApiError::new(
                Cause::Busy,
                format!("the API of {resource} is unavailable"),
            ))
        } else {
            Ok(false)
        };
    };
    let mut held = Vec::new();
    let each = |object: Value| held.extend(has_finalizer(&object, finalizer).then_some(object));
    hub.cluster
        .list_each(&Query::all(api, None, Detail::Metadata), each)
        .await?;
    let free = async |object: &Value| match set_finalizer(
        &hub.cluster,
        api,
        &Live::new(&api.kind, object).key,
        object,
        finalizer,
        false,
    )
    .await
    {
        Err(error) if !matches!(error.cause, Cause::NotFound | Cause::Conflict) => Err(error),
        _ => Ok(()),
    };
    stream::iter(&held)
        .map(Ok)
        .try_for_each_concurrent(8, free)
        .await?;
    Ok(!held.is_empty())
}
