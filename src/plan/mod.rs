//! Decides what to do. Everything here is a function of values: no client, clock or `async`.

pub mod apply;
mod coverage;
mod desired;
pub mod hook;
pub mod new_revision;
mod observed;
pub mod offline;
pub mod order;
mod outcome;
mod planner;
pub mod platform;
mod policy;
pub mod prune;
pub mod rbac;
pub mod shared_object;
mod short_list;
mod step;
#[cfg(test)]
pub mod testing;
pub mod webhooks;

pub use apply::update;
pub use apply::{
    additions::Additions,
    admission::{Admission, AdmissionFacts, admit},
    drift::Drift,
};
pub use coverage::{Narrowing, Widening};
pub use desired::{
    DesiredSet,
    bundle::{DesiredBundle, Provenance},
    placement::{Duplicate, Unserved},
    trust::{SourceEvent, Trust},
};
pub use observed::Observed;
pub use order::phase::{Phase, Stage};
pub use order::teardown;
pub use outcome::{
    Outcome, State,
    failure::{RefusedBy, RequestFailure},
    reason::{NotPreviewed, Reason, some_of},
    remedy::Wording,
};
pub use planner::PlanInput;
pub use policy::{Allow, HistoryPolicy, Policy, PruneGuard, SetKind};
pub use prune::{
    cascade::Cascade,
    hold::{DataAtRisk, Hold, Vital},
    orphans::{Orphan, among_sets, orphans, owned},
};
pub use step::{Dependent, Gate, Plan, Step};
