//! A rule that judges an object's status, as a value that a query can carry.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::{Health, Kind};

type JudgeFn = dyn Fn(&Kind, &Value) -> Health + Send + Sync;

/// Only clones are equal. A cache lists a kind again when its query changes, so a new check
/// replaces every verdict of the old one.
#[derive(Clone)]
pub struct HealthCheck(Arc<JudgeFn>);

impl HealthCheck {
    pub fn new(rule: impl Fn(&Kind, &Value) -> Health + Send + Sync + 'static) -> Self {
        Self(Arc::new(rule))
    }

    pub fn judge(&self, kind: &Kind, object: &Value) -> Health {
        (self.0)(kind, object)
    }
}

impl PartialEq for HealthCheck {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for HealthCheck {}

impl fmt::Debug for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HealthCheck")
    }
}
