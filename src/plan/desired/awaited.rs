//! The objects whose health counts for readiness, or for a gate.

use super::DesiredSet;
use crate::{
    health,
    object::{
        HealthCheck, Hook, Key, Kind, Object,
        hook::{self, HookTool},
    },
};

impl DesiredSet {
    pub fn health(&self) -> &HealthCheck {
        &self.health
    }

    /// Whether `/ready` and `--wait` take this object into account.
    pub fn is_awaited(&self, key: &Key, object: &Object) -> bool {
        let by_default = || self.wait_all || health::is_awaited_kind(&key.kind(), &self.health);
        let is_ordinary = object.directives.apply && object.directives.hook.is_none();
        is_ordinary && (object.directives.wait.unwrap_or_else(by_default) || self.is_checked(key))
    }

    pub fn set_health_checks(&mut self, keys: Vec<Key>) {
        self.health_checks = keys.into_iter().collect();
    }

    pub fn has_health_checks(&self) -> bool {
        !self.health_checks.is_empty()
    }

    fn is_checked(&self, key: &Key) -> bool {
        let mut checks = self.health_checks.iter();
        checks.any(|it| it.name() == key.name() && self.key_on_cluster(it) == *key)
    }

    /// The health checks that name no ordinary object of the set.
    pub fn foreign_health_checks(&self) -> Vec<Key> {
        let keys = self.health_checks.iter().map(|it| self.key_on_cluster(it));
        let foreign = keys.filter(|key| !self.wants(key) || self.hook(key).is_some());
        foreign.collect()
    }

    /// Whether readiness or a gate may ask for this object's health.
    pub fn needs_health(&self, key: &Key, object: &Object) -> bool {
        // A hook that is a Job or Pod needs no watch for its health, because its run reads the object.
        let is_waited_for = |hook: &Hook| {
            hook.tool == HookTool::ArgoCd && !hook::runs_to_completion(key.kind_str())
        };
        let is_gating = object.directives.hook.as_deref().is_none_or(is_waited_for);
        let is_counted = (self.is_ordered && is_gating) || self.is_awaited(key, object);
        is_counted && self.has_health(&key.kind())
    }

    /// False for a kind whose objects are ready once they are applied.
    pub fn has_health(&self, kind: &Kind) -> bool {
        health::has_status(kind) || self.health.has_rule(kind)
    }
}
