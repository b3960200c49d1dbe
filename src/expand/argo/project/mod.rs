//! An AppProject, which restricts its Applications.

mod lookup;
mod rules;
mod spec;

pub use rules::Project;
pub use spec::Destination;
