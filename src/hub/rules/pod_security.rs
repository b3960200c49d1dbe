//! The Pod Security level of a member's Namespace, which is only ever tightened.

use serde_json::Value;

pub const LABEL: &str = "pod-security.kubernetes.io/enforce";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Level {
    Privileged,
    Baseline,
    Restricted,
}

impl Level {
    pub fn of(namespace: &Value) -> Self {
        match namespace["metadata"]["labels"][LABEL].as_str() {
            Some("restricted") => Self::Restricted,
            Some("baseline") => Self::Baseline,
            _ => Self::Privileged,
        }
    }

    /// The lowest level for the member's Namespace: the hub Namespace's own, but at least `baseline`.
    pub fn for_copies_of(hub_namespace: &Value) -> Self {
        Self::of(hub_namespace).max(Self::Baseline)
    }
}
