//! Makes one cluster match one set of desired objects.
//!
//! [`Engine`] is the only way in. Its `Context` owns the parts that have state, and the other parts
//! borrow it. `docs/architecture.md` states the rules for their locks.

mod apply;
mod causes;
mod checks;
mod config;
mod context;
mod deadlines;
mod engine;
mod error;
mod executor;
mod gates;
mod health_checks;
mod inspector;
mod jobs;
mod object_state;
mod observer;
mod outcomes;
mod pass_state;
mod prune;
mod read_only;
mod readiness;
mod record_store;
mod reporting;
mod scheduler;
mod status_waits;
mod stuck_pods;
mod takeover;
#[cfg(test)]
mod tests;
mod triggers;
mod verdicts;

pub use config::{Config, Membership, Mode, Notice, PruneCandidate, PruneVerifier};
pub use context::Context;
pub use engine::{DesiredChange, Engine};
pub use error::PassError;
pub use observer::usual_query;
pub use readiness::Condition;
pub use record_store::watch_records;
pub use status_waits::QUIET;
