//! What a link has found out, and its part of the target's status.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::Link;
use crate::hub::api::{Check, ResourceState, ResourceStatus, Status, Verdict};

/// How soon a failed write, or someone's edit of the status, is made good.
const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// Findings come in bursts.
const GATHER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Board {
    findings: Mutex<Findings>,
    changed: Notify,
}

/// What is not known yet stays as the last link left it, so that a restart writes nothing.
#[derive(Clone, Default, PartialEq)]
struct Findings {
    member_id: Option<String>,
    verdicts: BTreeMap<Check, Verdict>,
    resources: Option<(Vec<ResourceStatus>, Vec<ResourceStatus>)>,
    problems: Option<Vec<String>>,
}

impl Board {
    pub fn set(&self, check: Check, verdict: Verdict) {
        let old = self.findings.lock().verdicts.get(&check).cloned();
        if !verdict.holds && old.is_none_or(|old| old.reason != verdict.reason) {
            tracing::warn!(condition = ?check, reason = verdict.reason, "{}", verdict.message);
        }
        self.edit(|findings| drop(findings.verdicts.insert(check, verdict)));
    }

    pub fn pin(&self, member_id: String) {
        self.edit(|findings| findings.member_id = Some(member_id));
    }

    pub fn set_resources(&self, down: Vec<ResourceStatus>, up: Vec<ResourceStatus>) {
        self.edit(|findings| findings.resources = Some((down, up)));
    }

    pub fn set_problems(&self, problems: Vec<String>) {
        self.edit(|findings| findings.problems = Some(problems));
    }

    pub fn has_failed(&self, check: Check) -> bool {
        self.findings
            .lock()
            .verdicts
            .get(&check)
            .is_some_and(|verdict| !verdict.holds)
    }

    pub fn has_pending_resource(&self) -> bool {
        let findings = self.findings.lock();
        let mut all = findings
            .resources
            .iter()
            .flat_map(|(down, up)| down.iter().chain(up));
        all.any(|resource| resource.state == ResourceState::Pending)
    }

    /// The lines of an agent's `/ready`.
    pub fn problems(&self) -> Vec<String> {
        let findings = self.findings.lock();
        let failed = findings
            .verdicts
            .iter()
            .filter(|(_, verdict)| !verdict.holds);
        let lines: Vec<_> = failed
            .map(|(check, verdict)| format!("{check:?} is False: {}", verdict.message))
            .collect();
        if lines.is_empty() && findings.verdicts.len() < Check::OF_LINK.len() {
            vec!["the link is starting".into()]
        } else {
            lines
        }
    }

    fn edit(&self, edit: impl FnOnce(&mut Findings)) {
        let mut findings = self.findings.lock();
        let before = findings.clone();
        edit(&mut findings);
        if *findings != before {
            self.changed.notify_one();
        }
    }
}

impl Link {
    pub(super) async fn publish(&self) -> ! {
        let mut last_error = None;
        loop {
            let _ = timeout(LOOK_AGAIN, self.board.changed.notified()).await;
            sleep(GATHER).await;
            let Some(target) = self
                .hub
                .target(self.target.name())
                .filter(|target| self.may_report(target))
            else {
                continue;
            };
            let before = Status {
                finalized: Vec::new(),
                conditions: target.status.conditions.only(&Check::OF_LINK),
                ..target.status.clone()
            };
            let (findings, mut after) = (self.board.findings.lock().clone(), before.clone());
            after.member_id = after.member_id.or(findings.member_id);
            findings.verdicts.iter().for_each(|(check, verdict)| {
                after.conditions.set(*check, verdict, target.generation)
            });
            if let Some(resources) = findings.resources {
                (after.resources, after.upsync) = resources;
            }
            after.problems = findings.problems.unwrap_or(after.problems);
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
