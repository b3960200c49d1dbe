//! Finds out whether a workload's replica count is an autoscaler's.

use serde_json::Value;

use super::write::Attempt;
use crate::{
    cluster::{ApiError, Cause, Detail, Query},
    object::{Key, apis},
    plan::update,
};

impl Attempt<'_> {
    /// Whether an HPA, live or in the bundle, targets this object.
    pub async fn check_autoscaler(&mut self) -> Result<bool, ApiError> {
        const HPA: &str = "HorizontalPodAutoscaler.autoscaling";
        let key = self.subject.key;
        let targets_us = |hpa: &Value| update::is_scaled_by(key, hpa);
        self.autoscaled = {
            let ledger = self.engine.ledger.lock();
            let first = Key::new(&HPA.into(), key.namespace(), "");
            let beside = ledger
                .slots
                .range(first..)
                .take_while(|(hpa, _)| hpa.kind_str() == HPA && hpa.namespace() == key.namespace());
            beside
                .map(|(_, slot)| &slot.object)
                .any(|hpa| hpa.directives.apply && targets_us(&hpa.value()))
        };
        if !self.autoscaled && key.namespace().is_some() {
            let query = Query::all(
                &apis::horizontal_pod_autoscalers(),
                key.namespace(),
                Detail::Whole,
            );
            self.cluster
                .list_each(&query, |hpa| self.autoscaled |= targets_us(&hpa))
                .await?;
        }
        Ok(self.autoscaled)
    }

    pub async fn check_autoscaler_or_guess(&mut self, live: &Value) -> Result<bool, ApiError> {
        match self.check_autoscaler().await {
            Err(error) if error.cause == Cause::Forbidden => Ok(update::looks_autoscaled(live)),
            result => result,
        }
    }
}
