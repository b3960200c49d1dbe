//! One report of a set. The terminal, JSON, readiness, metrics and the status page are views of it.

mod line;
mod metrics;
mod model;
mod page;
mod plan;
mod problem;
mod stall;
mod text;

pub use line::one_line;
pub use metrics::Metrics;
pub use model::{Entry, PassSummary, Repair, Report, Role};
pub use plan::PlanView;
pub use problem::{Problem, Unready};
pub use stall::{Halt, Stall, StuckDeletion};
