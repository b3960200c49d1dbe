//! Gathers what `sync status` says of many sets: a platform's, or all on a cluster. It only reads.

mod listing;
mod look;
mod reader;
mod state;
mod summary;

pub use listing::has_sets;
pub use look::{Outlook, SetsLook};
pub use reader::SetsReader;
pub use state::in_order;
pub use summary::Choice;
