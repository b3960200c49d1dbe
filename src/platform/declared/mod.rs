//! The sets that objects in other sets' output declare. All here is pure; `load` fetches and renders.

mod entry;
mod needs;
mod references;
mod tree;

pub use entry::Surroundings;
pub use needs::add_needs;
pub use references::{Answers, Reference, Selection};
pub use tree::{Declarations, Output, declare};
