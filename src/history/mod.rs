//! Stores a revision's bundle in Secrets beside the set's record, and reads it back. The Secret values
//! of another Namespace stay in that Namespace.

mod archive;
mod chunks;
mod copies;
mod load;
mod outline;

pub use archive::{StoreError, most_chunks, pack};
pub use chunks::{CHUNK_TIMEOUT, Chunks};
pub use copies::{Copies, Succession};
pub use load::LoadError;
