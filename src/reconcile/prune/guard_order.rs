//! Asks in turn the guards that look beyond the object itself. A read that fails holds the delete.

use serde_json::Value;

use super::{
    data_guard,
    guard::{Guard, GuardResult},
    own_pod_guard, usage_guard, webhook_guard,
};
use crate::{
    cluster::Cause,
    object::Live,
    plan::{Hold, prune},
};

impl Guard<'_> {
    pub async fn before_deletion(&self, live: &Live, object: &Value) -> Option<Hold> {
        if !self.context.config.policy.kind.checks_dependents() {
            return None;
        }
        let live = &live.as_stored();
        let allow_data = self.allows_data_loss(live);
        if let Some(hold) = hold_if_unchecked(own_pod_guard::check(self, live, object).await) {
            return Some(hold);
        }
        if let Some(hold) = hold_if_unchecked(webhook_guard::check(self, live, object).await) {
            return Some(hold);
        }
        if !allow_data
            && let Some(hold) = hold_if_unreadable(data_guard::check(self, live, object).await)
        {
            return Some(hold);
        }
        match usage_guard::check_pods(self, &live.key).await {
            Ok(None) => {}
            // `--allow-prune data` makes up for a missing right, but not for a read that may succeed next time.
            Err(error) if error.cause != Cause::Forbidden => {
                return Some(Hold::Unchecked(error.into()));
            }
            Err(_) if allow_data => {}
            verdict => return hold_if_unreadable(verdict),
        }
        hold_if_unchecked(usage_guard::check_workloads(self, &live.key).await)
    }

    /// With `keeps_dependents`, what the object owns is orphaned rather than deleted.
    pub async fn before_recreation(
        &self,
        live: &Live,
        object: &Value,
        keeps_dependents: bool,
    ) -> Option<Hold> {
        if let Some(verifier) = &self.context.config.verifier
            && let Some(hold) = verifier.before_recreation().await
        {
            return Some(hold);
        }
        let stored = live.as_stored();
        if let Some(hold) = hold_if_unchecked(own_pod_guard::check(self, &stored, object).await)
            .filter(|_| !keeps_dependents)
        {
            return Some(hold);
        }
        if self.allows_data_loss(live) {
            return None;
        }
        let live = Live {
            adopted: live.adopted || !self.context.config.owner.owns(live),
            ..live.clone()
        };
        match keeps_dependents {
            true => prune::foreign_content(&live, object),
            false => hold_if_unreadable(data_guard::check(self, &live, object).await),
        }
    }
}

/// No flag lifts this hold.
fn hold_if_unchecked(verdict: GuardResult) -> Option<Hold> {
    verdict.unwrap_or_else(|error| Some(Hold::Unchecked(error.into())))
}

/// `--allow-prune data` lifts this hold.
fn hold_if_unreadable(verdict: GuardResult) -> Option<Hold> {
    verdict.unwrap_or_else(|error| Some(Hold::Unreadable(error.into())))
}
