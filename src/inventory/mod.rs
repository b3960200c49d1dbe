//! Knows what is ours: the proof on each object, and the record of where to look.

mod owner;
mod record;

pub use owner::{Claim, Owner, Ownership};
pub use record::{JobRun, Record, RecordError};
