//! Stores a revision's bundle in Secrets beside the set's record, and reads it back.

mod archive;
mod chunks;

pub use archive::{StoreError, pack};
pub use chunks::{Chunks, LoadError};
