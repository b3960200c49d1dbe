//! Tar and gzip archives in memory, read by the same rules as a folder.

mod layers;
mod pack;
mod skipped;
mod tree;
mod unpack;

pub use layers::{Layers, Packaging};
pub use pack::Contents;
pub use skipped::{Skipped, is_gzip};
pub use unpack::{Part, unpack};
