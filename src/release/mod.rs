//! Above the engine: which revision a set should be on, and what has become of it.

mod choice;
mod controller;
mod explain;
mod migration;
mod pinned_record;
pub mod platform_status;
mod records;
mod refusal;
mod status;

pub use choice::{AutoRollback, rollback_target};
pub use controller::{Controller, ReleaseEvent};
pub use explain::Explainer;
pub use pinned_record::{PinWriteError, PinnedRecord};
pub use records::{read_record, records_query};
pub use status::{Expected, Look, StatusReader};
