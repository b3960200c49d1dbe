//! The rules that judge an object's status, as a value that a query can carry.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::{Health, Kind, UndatedStatus};

/// Lets the cache judge objects without importing the `health` module.
pub trait HealthRules: Send + Sync {
    fn judge(&self, kind: &Kind, object: &Value) -> Health;

    fn undated_status(&self, _: &Kind, _: &Value) -> Option<UndatedStatus> {
        None
    }

    /// Whether the user gave a rule for this kind.
    fn has_rule(&self, kind: &Kind) -> bool;

    /// The user's rules, as `health:` lists them.
    fn specs(&self) -> &Value;
}

/// Two checks are equal if their rules are the same. A cache lists a kind again when its query
/// changes, so changed rules replace every verdict of the old ones.
#[derive(Clone, derive_more::Deref)]
pub struct HealthCheck(Arc<dyn HealthRules>);

impl HealthCheck {
    pub fn new(rules: impl HealthRules + 'static) -> Self {
        Self(Arc::new(rules))
    }
}

impl PartialEq for HealthCheck {
    fn eq(&self, other: &Self) -> bool {
        self.specs() == other.specs()
    }
}

impl Eq for HealthCheck {}

impl fmt::Debug for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HealthCheck")
    }
}
