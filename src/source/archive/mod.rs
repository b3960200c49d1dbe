//! Tar and gzip archives in memory, read by the same rules as a folder.

mod pack;
mod skipped;
mod tree;
mod unpack;

pub use pack::pack;
pub use skipped::Skipped;
pub use unpack::{Part, unpack};
