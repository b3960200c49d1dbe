//! Decides whether a link's watches and writers work, for its `InformersSynced` condition.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    cluster::{ApiError, Cause},
    hub::api::{ConditionReason, ConditionState},
    object::Kind,
};

/// The state of a link's watches and writers. Each `Instant` is when they stopped being synced.
#[derive(Debug, PartialEq)]
pub enum Informers {
    /// The stored condition stays, so that a restart or a short outage writes nothing.
    Waiting(Instant),
    Failing(Instant, ConditionState),
    Synced,
}

#[derive(Default)]
pub struct InformerFacts {
    /// A kind that cannot be watched on one of the two sides, and why.
    pub failed_list: Option<(Kind, ApiError)>,
    pub is_agent: bool,
    pub is_first_run_done: bool,
    pub is_stuck: bool,
    pub has_pending_resource: bool,
    pub sequence_refusal: Option<String>,
    pub resolver_problem: Option<String>,
    pub is_resolver_down: bool,
}

impl InformerFacts {
    /// Whether a lost right or a removed kind would explain the failed list.
    pub fn is_list_refused(&self) -> bool {
        let cause = self.failed_list.as_ref().map(|(_, error)| error.cause);
        matches!(cause, Some(Cause::Forbidden | Cause::NotServed))
    }

    fn obstacle(&self) -> Option<String> {
        match &self.failed_list {
            Some((kind, error)) if error.is_rbac_denial() => Some(format!(
                "{kind} cannot be watched: {error}; see --print-rbac"
            )),
            Some((kind, error)) => Some(format!("{kind} cannot be watched: {error}")),
            None if self.has_pending_resource || (self.is_stuck && !self.is_first_run_done) => {
                Some("see status.resources and status.problems".into())
            }
            None => self
                .sequence_refusal
                .clone()
                .or(self.resolver_problem.clone()),
        }
    }

    /// No access review checks an agent's rights on the hub, so a denied list is the first sign that one is missing.
    fn lacks_right(&self) -> bool {
        let is_denied = matches!(&self.failed_list, Some((_, error)) if error.is_rbac_denial());
        (self.is_agent && is_denied) || self.sequence_refusal.is_some()
    }
}

impl Informers {
    /// A missing right and a resolver without pods are reported at once, any other obstacle after `timeout`.
    pub fn step(&self, facts: &InformerFacts, now: Instant, timeout: Duration) -> Self {
        let since = match self {
            Self::Waiting(since) | Self::Failing(since, _) => *since,
            Self::Synced => now,
        };
        let failing = |reason, why| Self::Failing(since, ConditionState::no(reason, why));
        match facts.obstacle() {
            None if facts.is_first_run_done => Self::Synced,
            Some(why) if facts.lacks_right() => failing(ConditionReason::Forbidden, why),
            Some(why) if facts.is_resolver_down || now - since > timeout => {
                failing(ConditionReason::CacheSyncTimeout, why)
            }
            _ => Self::Waiting(since),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    /// The facts of a link that works, but for these.
    fn facts(words: &str) -> InformerFacts {
        let has = |word| words.split(' ').any(|it| it == word);
        let error = |cause, message: &str| {
            let mut error = ApiError::restored();
            (error.cause, error.message) = (cause, message.into());
            error
        };
        let denied = has("denied").then(|| error(Cause::Forbidden, "it is forbidden: User a"));
        let error = denied.or(has("unreachable").then(|| error(Cause::Unreachable, "")));
        InformerFacts {
            failed_list: error.map(|error| ("Secret".into(), error)),
            is_agent: has("agent"),
            is_first_run_done: !has("starting"),
            is_stuck: has("stuck"),
            has_pending_resource: has("pending"),
            sequence_refusal: has("lease").then(String::new),
            resolver_problem: has("rolling").then(String::new),
            is_resolver_down: has("down"),
        }
    }

    fn name(state: &Informers) -> &str {
        match state {
            Informers::Waiting(_) => "waiting",
            Informers::Failing(_, condition) => &condition.reason,
            Informers::Synced => "synced",
        }
    }

    #[test]
    fn an_obstacle_is_reported_after_the_timeout_unless_waiting_cannot_help() {
        for (words, at_once, later) in [
            ("", "synced", "synced"),
            ("stuck", "synced", "synced"),
            ("starting", "waiting", "waiting"),
            ("starting stuck", "waiting", "CacheSyncTimeout"),
            ("pending", "waiting", "CacheSyncTimeout"),
            ("unreachable agent", "waiting", "CacheSyncTimeout"),
            ("denied", "waiting", "CacheSyncTimeout"),
            ("denied agent", "Forbidden", "Forbidden"),
            ("lease", "Forbidden", "Forbidden"),
            ("rolling", "waiting", "CacheSyncTimeout"),
            ("rolling down", "CacheSyncTimeout", "CacheSyncTimeout"),
        ] {
            let (began, facts) = (Instant::now(), facts(words));
            let first = Informers::Synced.step(&facts, began, TIMEOUT);
            let second = first.step(&facts, began + 2 * TIMEOUT, TIMEOUT);
            assert_eq!((name(&first), name(&second)), (at_once, later), "{words}");
            let mended = second.step(&self::facts(""), began + 3 * TIMEOUT, TIMEOUT);
            assert_eq!(mended, Informers::Synced, "{words}");
        }
    }
}
