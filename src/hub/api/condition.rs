//! A target's conditions.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConditionType {
    SpecValid,
    SecretValid,
    ControlPlaneHealthy,
    HeartbeatHealthy,
    Authorized,
    SchemaInSync,
    InformersSynced,
    Ready,
}

impl ConditionType {
    /// What a link writes. The hub writes the other two.
    pub const OF_LINK: [Self; 6] = [
        Self::SpecValid,
        Self::SecretValid,
        Self::ControlPlaneHealthy,
        Self::Authorized,
        Self::SchemaInSync,
        Self::InformersSynced,
    ];

    fn name(self) -> String {
        format!("{self:?}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionState {
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl ConditionState {
    pub fn yes() -> Self {
        Self {
            holds: true,
            reason: "AsExpected".into(),
            message: String::new(),
        }
    }

    pub fn no(reason: &str, message: impl ToString) -> Self {
        Self {
            holds: false,
            reason: reason.into(),
            message: message.to_string(),
        }
    }

    /// Holds if there are no complaints.
    pub fn unless(reason: &str, complaints: &[String]) -> Self {
        if complaints.is_empty() {
            Self::yes()
        } else {
            Self::no(reason, complaints.join("; "))
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, check: ConditionType) -> Option<&Condition> {
        let name = check.name();
        self.0.iter().find(|condition| condition.type_ == name)
    }

    pub fn holds(&self, check: ConditionType) -> Option<bool> {
        self.get(check).map(|condition| condition.status == "True")
    }

    /// The part that one writer applies.
    pub fn only(&self, checks: &[ConditionType]) -> Self {
        Self(
            checks
                .iter()
                .filter_map(|check| self.get(*check).cloned())
                .collect(),
        )
    }

    pub fn set(&mut self, check: ConditionType, verdict: &ConditionState, generation: i64) {
        let status = if verdict.holds { "True" } else { "False" };
        let unchanged = self.get(check).filter(|old| old.status == status);
        let condition = Condition {
            type_: check.name(),
            status: status.into(),
            reason: verdict.reason.clone(),
            message: verdict.message.clone(),
            observed_generation: Some(generation),
            last_transition_time: unchanged.map_or_else(
                || Time(Timestamp::now()),
                |old| old.last_transition_time.clone(),
            ),
        };
        match self.0.iter_mut().find(|old| old.type_ == condition.type_) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    /// Ready takes every other condition, each about this generation of the spec. It carries the
    /// first cause, in the order in which one failure brings on the next.
    pub fn readiness(&self, generation: i64) -> ConditionState {
        let mut checks = [
            &ConditionType::OF_LINK[..],
            &[ConditionType::HeartbeatHealthy],
        ]
        .concat();
        checks.sort();
        let is_current = |condition: &&Condition| condition.observed_generation == Some(generation);
        if let Some(failed) = checks
            .iter()
            .filter_map(|check| self.get(*check).filter(is_current))
            .find(|found| found.status != "True")
        {
            return ConditionState::no(&failed.reason, &failed.message);
        }
        match checks
            .iter()
            .find(|check| self.get(**check).filter(is_current).is_none())
        {
            Some(missing) => ConditionState::no(
                "Pending",
                format!("the link has not reported {missing:?} yet"),
            ),
            None => ConditionState::yes(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_needs_every_condition_at_the_current_generation() {
        let mut conditions = Conditions::default();
        ConditionType::OF_LINK
            .into_iter()
            .for_each(|check| conditions.set(check, &ConditionState::yes(), 1));
        assert_eq!(conditions.readiness(1).reason, "Pending");
        conditions.set(ConditionType::HeartbeatHealthy, &ConditionState::yes(), 1);
        assert!(conditions.readiness(1).holds);
        assert!(!conditions.readiness(2).holds);

        conditions.set(
            ConditionType::HeartbeatHealthy,
            &ConditionState::no("Silent", ""),
            1,
        );
        conditions.set(
            ConditionType::SecretValid,
            &ConditionState::no("SecretMissing", ""),
            1,
        );
        assert_eq!(conditions.readiness(1).reason, "SecretMissing");
    }
}
