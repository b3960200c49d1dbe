//! A target's conditions.

use derive_more::Display;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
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
    /// The conditions that a link writes. The hub writes `HeartbeatHealthy` and `Ready`.
    pub const OF_LINK: [Self; 6] = [
        Self::SpecValid,
        Self::SecretValid,
        Self::ControlPlaneHealthy,
        Self::Authorized,
        Self::SchemaInSync,
        Self::InformersSynced,
    ];

    /// The conditions that make up `Ready`. An earlier failure often causes the later ones, so
    /// `Ready` reports the first.
    const OF_READY: [Self; 7] = [
        Self::SpecValid,
        Self::SecretValid,
        Self::ControlPlaneHealthy,
        Self::HeartbeatHealthy,
        Self::Authorized,
        Self::SchemaInSync,
        Self::InformersSynced,
    ];
}

/// The name of each variant is what a condition stores as its `reason`.
#[derive(Clone, Copy, Debug, Display)]
pub enum ConditionReason {
    AsExpected,
    CacheSyncTimeout,
    Deleting,
    Forbidden,
    HeartbeatMissed,
    Malformed,
    MemberChanged,
    NoCredential,
    NotAllowed,
    Paused,
    Pending,
    RestoreUnconfirmed,
    SchemaMismatch,
    SecretInvalid,
    SecretMissing,
    Unauthorized,
    Unreachable,
}

/// A condition without its type, generation and time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionState {
    pub holds: bool,
    /// Text, because another release may have stored a reason that [`ConditionReason`] lacks.
    pub reason: String,
    pub message: String,
}

impl ConditionState {
    pub fn yes() -> Self {
        Self {
            holds: true,
            reason: ConditionReason::AsExpected.to_string(),
            message: String::new(),
        }
    }

    pub fn no(reason: ConditionReason, message: impl ToString) -> Self {
        Self {
            holds: false,
            reason: reason.to_string(),
            message: message.to_string(),
        }
    }

    pub fn has_reason(&self, reason: ConditionReason) -> bool {
        self.reason == reason.to_string()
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
        let name = check.to_string();
        self.0.iter().find(|condition| condition.type_ == name)
    }

    pub fn holds(&self, check: ConditionType) -> Option<bool> {
        self.get(check).map(|condition| condition.status == "True")
    }

    /// The condition, if it was set for this generation of the spec.
    pub fn current(&self, check: ConditionType, generation: i64) -> Option<&Condition> {
        self.get(check)
            .filter(|condition| condition.observed_generation == Some(generation))
    }

    /// The subset that one field manager applies.
    pub fn only(&self, checks: &[ConditionType]) -> Self {
        Self(
            checks
                .iter()
                .filter_map(|check| self.get(*check).cloned())
                .collect(),
        )
    }

    pub fn set(&mut self, check: ConditionType, state: &ConditionState, generation: i64) {
        let status = if state.holds { "True" } else { "False" };
        let unchanged = self.get(check).filter(|old| old.status == status);
        let condition = Condition {
            type_: check.to_string(),
            status: status.into(),
            reason: state.reason.clone(),
            message: state.message.clone(),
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

    /// `Ready` is true if every other condition is true for this generation of the spec.
    pub fn readiness(&self, generation: i64) -> ConditionState {
        let mut unreported = None;
        for check in ConditionType::OF_READY {
            match self.current(check, generation) {
                Some(failed) if failed.status != "True" => {
                    return ConditionState {
                        holds: false,
                        reason: failed.reason.clone(),
                        message: failed.message.clone(),
                    };
                }
                Some(_) => {}
                None => unreported = unreported.or(Some(check)),
            }
        }
        unreported.map_or_else(ConditionState::yes, |check| {
            let message = match check {
                ConditionType::InformersSynced => {
                    "the link has not made its first copies yet".into()
                }
                _ => format!("the link has not reported {check:?} yet"),
            };
            ConditionState::no(ConditionReason::Pending, message)
        })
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
            &ConditionState::no(ConditionReason::HeartbeatMissed, ""),
            1,
        );
        conditions.set(
            ConditionType::SecretValid,
            &ConditionState::no(ConditionReason::SecretMissing, ""),
            1,
        );
        assert_eq!(conditions.readiness(1).reason, "SecretMissing");
    }
}
