//! What the hub does for every target, push or pull, alive or dead: it judges heartbeats by its own
//! clock, sets Ready, and sees to it that no finalizer outlives its purpose.

use std::{cell::RefCell, collections::HashMap, time::Duration};

use tokio::{
    sync::mpsc::unbounded_channel,
    time::{Instant, interval, sleep},
};

use super::{
    Hub,
    api::{self, ConditionState, ConditionType, SyncTarget, SyncTargetStatus},
    finalizers::keep_finalizers,
};
use crate::{
    cluster::{ApiError, Cause, Change, Detail, Lease, Query},
    queue::Queue,
};

const TICK: Duration = Duration::from_millis(500);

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
    let (health, finalizers, heartbeats) = (
        Queue::default(),
        Queue::default(),
        RefCell::new(Heartbeats::default()),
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
                heartbeats.borrow_mut().listening.clear();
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
                    heartbeats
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
        let heartbeat = heartbeats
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
struct Heartbeats {
    /// When we last saw each target's Lease change.
    last: HashMap<Box<str>, Instant>,
    /// Since when we could have seen that.
    listening: HashMap<Box<str>, Instant>,
}

impl Heartbeats {
    /// `None` while it is too early to say.
    fn judge(&mut self, target: &SyncTarget, timeout: Duration) -> Option<ConditionState> {
        let since = *self
            .listening
            .entry(target.uid.clone())
            .or_insert_with(Instant::now);
        if self
            .last
            .get(&target.uid)
            .is_some_and(|last| last.elapsed() <= timeout)
        {
            return Some(ConditionState::yes());
        }
        let silence = format!(
            "its link has not renewed its Lease for {}",
            humantime::format_duration(timeout)
        );
        (since.elapsed() > timeout).then(|| ConditionState::no("HeartbeatMissed", silence))
    }
}

async fn report_health(
    hub: &Hub,
    target: &SyncTarget,
    heartbeat: Option<ConditionState>,
) -> Result<(), ApiError> {
    let mut conditions = target.status.conditions.clone();
    if let Some(heartbeat) = &heartbeat {
        conditions.set(
            ConditionType::HeartbeatHealthy,
            heartbeat,
            target.generation,
        );
    }
    let ready = match &target.spec_error {
        _ if target.deleting => ConditionState::no("Deleting", "it is being deleted"),
        // There may be no link to say so.
        Some(spec_error) => ConditionState::no("Malformed", spec_error),
        None => conditions.readiness(target.generation),
    };
    conditions.set(ConditionType::Ready, &ready, target.generation);
    if conditions == target.status.conditions {
        return Ok(());
    }
    let conditions = conditions.only(&[ConditionType::HeartbeatHealthy, ConditionType::Ready]);
    hub.report(
        "sync-hub",
        target,
        &SyncTargetStatus {
            conditions,
            ..SyncTargetStatus::default()
        },
    )
    .await?;
    match (
        target.status.conditions.holds(ConditionType::Ready),
        ready.holds,
    ) {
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
