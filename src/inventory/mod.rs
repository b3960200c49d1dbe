//! Knows what is ours: the proof on each object, and the record of where to look.

mod owner;
mod record;
mod revision;

pub use owner::{Claim, Owner, Ownership};
pub use record::{JobRun, Record, RecordError};
pub use revision::{HookRun, Revision, RunState};
