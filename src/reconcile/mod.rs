//! Makes one cluster match one set of desired objects.
//!
//! [`Engine`] is the only way in. It connects parts that each own their state, listed here so that
//! a part uses only those above it. `docs/architecture.md` states the rules for their locks.

mod config;
mod error;

mod deadlines;
mod gates;
mod identity;
mod object_state;
mod status_waits;
mod triggers;

mod observer;
mod outcomes;
mod pass_state;
mod record_store;

mod jobs;

mod apply;
mod checks;
mod prune;

mod verdicts;

mod readiness;

mod executor;

mod causes;
mod inspector;
mod stuck_pods;

mod scheduler;

mod engine;

pub use config::{Config, Mode, Notice, PruneCandidate, PruneVerifier};
pub use engine::{DesiredChange, Engine};
pub use error::PassError;
pub use readiness::Condition;
pub use status_waits::QUIET;
