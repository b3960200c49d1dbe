//! What a hub or an agent serves over HTTP: one entry for each target.

use super::{
    ProcessRole, Supervisor,
    api::{ConditionReason, ConditionType, SyncTarget},
    overview,
};
use crate::{
    plan::{Reason, State},
    report::{Entry, Problem, Report, Role},
    runtime::server::View,
};

impl View for Supervisor {
    fn report(&self) -> Report {
        let mut targets = self.hub.targets();
        let set = match &self.role {
            ProcessRole::Hub => "hub",
            ProcessRole::Agent { target: name, .. } => {
                targets.retain(|target| target.name() == name);
                "agent"
            }
        };
        let mut report = Report {
            set: set.into(),
            namespace: self.hub.options.namespace.clone(),
            role: if self.hub.cluster.may_write() {
                Role::Writer
            } else {
                Role::Standby
            },
            problems: self.problems(),
            targets: Some(targets.iter().map(|target| overview::row(target)).collect()),
            ..Report::default()
        };
        report.set_objects(targets.iter().map(|target| entry(target)).collect());
        report.explain(&Default::default());
        report
    }

    fn problems(&self) -> Vec<Problem> {
        self.readiness_problems()
            .into_iter()
            .map(Problem::Process)
            .collect()
    }
}

fn entry(target: &SyncTarget) -> Entry {
    let status = &target.status;
    let ready = status.conditions.readiness(target.generation);
    let is_pending = status.conditions.get(ConditionType::Ready).is_none()
        || ready.has_reason(ConditionReason::Pending);
    let outcome = match ready.holds {
        true if status.problems.is_empty() => State::Unchanged.into(),
        true => State::Held.because(Reason::Reported(status.problems.join("; "))),
        false if is_pending => State::Pending.because(Reason::Reported(ready.message)),
        false => State::Failed.because(Reason::Reported(format!(
            "{}: {}",
            ready.reason, ready.message
        ))),
    };
    Entry::new(target.key.clone(), outcome)
}
