//! Decides what to do. Everything here is a function of values: no client, clock or `async`.

mod admission;
mod body;
mod cascade;
mod coverage;
mod desired;
mod drift;
mod failure;
mod hold;
mod orphans;
mod outcome;
mod phase;
mod placement;
mod planner;
mod policy;
mod pre_apply;
pub mod prune;
pub mod rbac;
mod reason;
mod remedy;
mod step;
#[cfg(test)]
mod testing;
pub mod update;

pub use admission::{Admission, AdmissionFacts, admit};
pub use cascade::Cascade;
pub use coverage::{Narrowing, Widening};
pub use desired::DesiredSet;
pub use drift::Drift;
pub use failure::RequestFailure;
pub use hold::{DataAtRisk, Hold, Vital};
pub use orphans::{Orphan, orphans, owned};
pub use outcome::{Outcome, State};
pub use phase::{Phase, Stage};
pub use placement::{Duplicate, Unserved};
pub use planner::{Observed, PlanInput};
pub use policy::{Allow, Policy, PruneGuard};
pub use reason::{NotPreviewed, Reason};
pub use remedy::Wording;
pub use step::{Plan, Step};
