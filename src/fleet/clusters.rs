//! How a rollout reaches its clusters: through a kubeconfig's contexts, or through a hub.

use std::collections::BTreeMap;

use crate::inventory::{ClusterPin, PinRequest};

/// A kubeconfig's context, or a SyncTarget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub name: String,
    /// A context has none.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NotWritten {
    /// The cluster has a later rollout's request.
    Superseded(PinRequest),
    /// Another try may succeed.
    Unreachable(String),
    Refused(String),
}

/// The methods are called side by side, on one thread.
pub trait Clusters {
    /// All that a stage may name, as they were at the start, sorted by name.
    fn candidates(&self) -> Vec<Candidate>;

    /// Reports each of these once it has been read or has proved unreachable, and again after each change.
    async fn follow(
        &self,
        names: &[String],
        report: &dyn Fn(&str, ClusterPin),
    ) -> std::convert::Infallible;

    /// It never replaces the request of a later rollout.
    async fn write(&self, name: &str, request: &PinRequest) -> Result<(), NotWritten>;
}
