//! Judges each link's heartbeat by the hub's own clock, and sets `HeartbeatHealthy` and `Ready`.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{
    api::{ConditionReason, ConditionState, ConditionType, SyncTarget, SyncTargetStatus},
    state::Hub,
};
use crate::cluster::ApiError;

/// Keyed by UID, so that a new target inherits nothing from an old one of its name.
#[derive(Default)]
pub struct Heartbeats {
    /// When we last saw each target's Lease change.
    last_renewal: HashMap<Box<str>, Instant>,
    /// Since when we have watched each target's Lease without a gap.
    watched_since: HashMap<Box<str>, Instant>,
}

impl Heartbeats {
    pub fn record(&mut self, target: &SyncTarget) {
        self.last_renewal.insert(target.uid.clone(), Instant::now());
    }

    /// Call this while the Leases cannot be watched: a renewal that we could not see must not count as missed.
    pub fn restart_timeouts(&mut self) {
        self.watched_since.clear();
    }

    /// `None` until there has been a renewal, or we have watched for a whole timeout.
    pub fn judge(&mut self, target: &SyncTarget, timeout: Duration) -> Option<ConditionState> {
        let since = *self
            .watched_since
            .entry(target.uid.clone())
            .or_insert_with(Instant::now);
        let last_renewal = self.last_renewal.get(&target.uid);
        if last_renewal.is_some_and(|last| last.elapsed() <= timeout) {
            return Some(ConditionState::yes());
        }
        let message = format!(
            "its link has not renewed its Lease for {}",
            humantime::format_duration(timeout)
        );
        (since.elapsed() > timeout)
            .then(|| ConditionState::no(ConditionReason::HeartbeatMissed, message))
    }
}

pub async fn report_health(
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
        _ if target.deleting => {
            ConditionState::no(ConditionReason::Deleting, "it is being deleted")
        }
        // `SpecValid` says the same, but only if a link is running.
        Some(error) => ConditionState::no(ConditionReason::Malformed, error),
        None => conditions.readiness(target.generation),
    };
    conditions.set(ConditionType::Ready, &ready, target.generation);
    if conditions == target.status.conditions {
        return Ok(());
    }
    let status = SyncTargetStatus {
        conditions: conditions.only(&[ConditionType::HeartbeatHealthy, ConditionType::Ready]),
        ..SyncTargetStatus::default()
    };
    hub.apply_status("sync-hub", target, &status).await?;
    let was_ready = target.status.conditions.holds(ConditionType::Ready) == Some(true);
    if ready.holds && !was_ready {
        tracing::info!(target = target.name(), "ready");
    } else if was_ready && !ready.holds {
        tracing::warn!(
            target = target.name(),
            reason = ready.reason,
            "not ready: {}",
            ready.message
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_heartbeat_is_missed_only_after_a_whole_timeout_of_watching() {
        type Action = fn(&mut Heartbeats, &SyncTarget);
        let wait: Action = |_, _| {};
        let lose_watch: Action = |heartbeats, _| heartbeats.restart_timeouts();
        let target = SyncTarget::for_test("east", &json!({}));
        let mut heartbeats = Heartbeats::default();
        for (step, action, seconds, expected) in [
            ("just started", wait, 0, None),
            ("never renewed", wait, 11, Some(false)),
            ("renewed", Heartbeats::record, 10, Some(true)),
            ("watch lost", lose_watch, 60, None),
            ("watching again", wait, 10, None),
            ("still silent", wait, 1, Some(false)),
        ] {
            action(&mut heartbeats, &target);
            tokio::time::advance(Duration::from_secs(seconds)).await;
            let state = heartbeats.judge(&target, Duration::from_secs(10));
            assert_eq!(state.map(|state| state.holds), expected, "{step}");
        }
    }
}
