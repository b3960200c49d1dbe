//! One report of a set. The terminal, JSON, readiness, metrics and the status page are views of it.

mod cause;
mod comparison;
#[cfg(test)]
mod examples;
mod graph;
mod line;
mod markdown;
mod metrics;
mod model;
mod page;
mod plan;
mod platform;
mod platform_page;
mod platform_status;
mod platform_text;
mod problem;
mod release;
mod set_status;
mod stall;
mod table;
mod target;
mod text;

pub use cause::{Cause, Diagnoses};
pub use comparison::{ComparedSet, Comparison, SetChange};
pub use line::one_line;
pub use markdown::Comment;
pub use metrics::Metrics;
pub use model::{Entry, PassSummary, Repair, Report, Role};
pub use plan::PlanView;
pub use platform::{PlatformReport, SetReport, SetRow, SetState};
pub use platform_status::{ClusterStatus, PlatformStatus, PlatformSummary, SetStatusRow};
pub use problem::{Problem, Unready};
pub use release::ReleaseView;
pub use set_status::SetStatus;
pub use stall::{Halt, Stall, StuckDeletion};
pub use table::table;
pub use target::TargetRow;
