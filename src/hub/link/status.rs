//! What a link has found out, and its part of the target's status.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::Link;
use crate::hub::api::{
    ConditionState, ConditionType, ResourceState, ResourceStatus, SyncTargetStatus,
};

/// How soon a failed write, or someone's edit of the status, is made good.
const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// Findings come in bursts.
const GATHER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct LinkStatus {
    observations: Mutex<Observations>,
    changed: Notify,
}

/// What is not known yet stays as the last link left it, so that a restart writes nothing.
#[derive(Clone, Default, PartialEq)]
struct Observations {
    member_id: Option<String>,
    verdicts: BTreeMap<ConditionType, ConditionState>,
    resources: Option<(Vec<ResourceStatus>, Vec<ResourceStatus>)>,
    problems: Option<Vec<String>>,
}

impl LinkStatus {
    pub fn set(&self, check: ConditionType, verdict: ConditionState) {
        let old = self.observations.lock().verdicts.get(&check).cloned();
        if !verdict.holds && old.is_none_or(|old| old.reason != verdict.reason) {
            tracing::warn!(condition = ?check, reason = verdict.reason, "{}", verdict.message);
        }
        self.edit(|observations| drop(observations.verdicts.insert(check, verdict)));
    }

    pub fn pin(&self, member_id: String) {
        self.edit(|observations| observations.member_id = Some(member_id));
    }

    pub fn set_resources(&self, down: Vec<ResourceStatus>, up: Vec<ResourceStatus>) {
        self.edit(|observations| observations.resources = Some((down, up)));
    }

    pub fn set_problems(&self, problems: Vec<String>) {
        self.edit(|observations| observations.problems = Some(problems));
    }

    pub fn has_failed(&self, check: ConditionType) -> bool {
        self.observations
            .lock()
            .verdicts
            .get(&check)
            .is_some_and(|verdict| !verdict.holds)
    }

    pub fn has_pending_resource(&self) -> bool {
        let observations = self.observations.lock();
        let mut all = observations
            .resources
            .iter()
            .flat_map(|(down, up)| down.iter().chain(up));
        all.any(|resource| resource.state == ResourceState::Pending)
    }

    /// The lines of an agent's `/ready`.
    pub fn problems(&self) -> Vec<String> {
        let observations = self.observations.lock();
        let failed = observations
            .verdicts
            .iter()
            .filter(|(_, verdict)| !verdict.holds);
        let lines: Vec<_> = failed
            .map(|(check, verdict)| format!("{check:?} is False: {}", verdict.message))
            .collect();
        if lines.is_empty() && observations.verdicts.len() < ConditionType::OF_LINK.len() {
            vec!["the link is starting".into()]
        } else {
            lines
        }
    }

    fn edit(&self, edit: impl FnOnce(&mut Observations)) {
        let mut observations = self.observations.lock();
        let before = observations.clone();
        edit(&mut observations);
        if *observations != before {
            self.changed.notify_one();
        }
    }
}

impl Link {
    pub(super) async fn publish(&self) -> ! {
        let mut last_error = None;
        loop {
            let _ = timeout(LOOK_AGAIN, self.status.changed.notified()).await;
            sleep(GATHER).await;
            let Some(target) = self
                .hub
                .target(self.target.name())
                .filter(|target| self.may_report(target))
            else {
                continue;
            };
            let before = SyncTargetStatus {
                finalized: Vec::new(),
                conditions: target.status.conditions.only(&ConditionType::OF_LINK),
                ..target.status.clone()
            };
            let (observations, mut after) =
                (self.status.observations.lock().clone(), before.clone());
            after.member_id = after.member_id.or(observations.member_id);
            observations.verdicts.iter().for_each(|(check, verdict)| {
                after.conditions.set(*check, verdict, target.generation)
            });
            if let Some(resources) = observations.resources {
                (after.resources, after.upsync) = resources;
            }
            after.problems = observations.problems.unwrap_or(after.problems);
            if after != before {
                let error = self.hub.report("sync-link", &target, &after).await.err();
                if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                    tracing::warn!("cannot write the target's status: {error}");
                }
                last_error = error;
            }
        }
    }
}
