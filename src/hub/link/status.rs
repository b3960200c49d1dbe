//! What a link has observed, and the part of the target's status that follows from it.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::hub::api::{
    ConditionReason, ConditionState, ConditionType, ResourceState, ResourceStatus, SyncTarget,
    SyncTargetStatus,
};

/// How soon a failed write is retried, or someone's edit of the status is undone.
const RESYNC: Duration = Duration::from_secs(2);
/// Observations come in bursts, and one write is enough for a burst.
const DEBOUNCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct LinkStatus {
    observations: Mutex<Observations>,
    changed: Notify,
}

/// A field that has not been observed yet keeps its stored value, so that a restart writes nothing.
#[derive(Clone, Default, PartialEq)]
struct Observations {
    member_id: Option<String>,
    conditions: HashMap<ConditionType, ConditionState>,
    resources: Option<Vec<ResourceStatus>>,
    upsync: Option<Vec<ResourceStatus>>,
    problems: Option<Vec<String>>,
}

impl Observations {
    fn conditions(&self) -> impl Iterator<Item = (ConditionType, &ConditionState)> {
        ConditionType::OF_LINK
            .into_iter()
            .filter_map(|condition| Some((condition, self.conditions.get(&condition)?)))
    }
}

impl LinkStatus {
    pub fn set(&self, condition: ConditionType, state: ConditionState) {
        let old = self.observations.lock().conditions.get(&condition).cloned();
        if !state.holds && old.is_none_or(|old| old.reason != state.reason) {
            tracing::warn!(condition = ?condition, reason = state.reason, "{}", state.message);
        }
        self.edit(|observed| drop(observed.conditions.insert(condition, state)));
    }

    pub fn fail(&self, condition: ConditionType, reason: ConditionReason, message: &str) {
        self.set(condition, ConditionState::no(reason, message));
    }

    pub fn set_member_id(&self, member_id: String) {
        self.edit(|observed| observed.member_id = Some(member_id));
    }

    pub fn set_resources(&self, down: Vec<ResourceStatus>, up: Vec<ResourceStatus>) {
        self.edit(|observed| {
            observed.resources = Some(down);
            observed.upsync = Some(up);
        });
    }

    pub fn set_problems(&self, problems: Vec<String>) {
        self.edit(|observed| observed.problems = Some(problems));
    }

    pub fn has_failed(&self, condition: ConditionType) -> bool {
        let observed = self.observations.lock();
        observed
            .conditions
            .get(&condition)
            .is_some_and(|state| !state.holds)
    }

    pub fn has_pending_resource(&self) -> bool {
        let observed = self.observations.lock();
        let mut all = observed.resources.iter().chain(&observed.upsync).flatten();
        all.any(|resource| resource.state == ResourceState::Pending)
    }

    /// One line for each condition that is false.
    pub fn problems(&self) -> Vec<String> {
        let observed = self.observations.lock();
        let lines: Vec<_> = observed
            .conditions()
            .filter(|(_, state)| !state.holds)
            .map(|(condition, state)| format!("{condition:?} is False: {}", state.message))
            .collect();
        if lines.is_empty() && observed.conditions.len() < ConditionType::OF_LINK.len() {
            vec!["the link is starting".into()]
        } else {
            lines
        }
    }

    /// Waits until it is time to compare the observations with the stored status.
    pub async fn publication_due(&self) {
        let _ = timeout(RESYNC, self.changed.notified()).await;
        sleep(DEBOUNCE).await;
    }

    /// The link's fields of the target's status, unless they are stored already.
    pub fn update_for(&self, target: &SyncTarget) -> Option<SyncTargetStatus> {
        let stored = SyncTargetStatus {
            finalized: Vec::new(),
            pin: None,
            conditions: target.status.conditions.only(&ConditionType::OF_LINK),
            ..target.status.clone()
        };
        let observed = self.observations.lock().clone();
        let mut update = stored.clone();
        for (condition, state) in observed.conditions() {
            update.conditions.set(condition, state, target.generation);
        }
        update.member_id = update.member_id.or(observed.member_id);
        update.resources = observed.resources.unwrap_or(update.resources);
        update.upsync = observed.upsync.unwrap_or(update.upsync);
        update.problems = observed.problems.unwrap_or(update.problems);
        (update != stored).then_some(update)
    }

    fn edit(&self, edit: impl FnOnce(&mut Observations)) {
        let mut observed = self.observations.lock();
        let before = observed.clone();
        edit(&mut observed);
        if *observed != before {
            self.changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn stored_fields_stay_until_observed_and_the_member_id_for_good() {
        let mut target = SyncTarget::for_test("east", &json!({}));
        target.status.member_id = Some("first".into());
        target.status.problems = vec!["held".into()];
        let status = LinkStatus::default();
        status.set_member_id("second".into());
        assert_eq!(status.update_for(&target), None);

        status.set_problems(Vec::new());
        let update = status.update_for(&target).unwrap();
        assert_eq!(json!(update), json!({"memberID": "first"}));
    }
}
