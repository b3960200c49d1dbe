//! Decides what to do. Everything here is a function of values: no client, clock or `async`.

mod body;
mod cascade;
mod drift;
mod outcome;
mod phase;
mod placement;
mod pre_apply;
pub mod prune;
pub mod rbac;
pub mod update;

pub use body::Body;
pub use cascade::Cascade;
pub use outcome::{Drift, Outcome, State};
pub use phase::{Phase, Stage};
pub use placement::{Duplicate, Providers, Unserved, key_on_cluster, place};

/// The choices that a set's operator has made.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub no_prune: bool,
    /// An input that brought nothing, so that the bundle may lack objects.
    pub empty_pipe: Option<std::sync::Arc<str>>,
    pub allow: Allow,
    /// Owners whose objects we may take.
    pub take: Vec<String>,
    /// Leave alone even an object that belongs to nobody.
    pub never_adopt: bool,
    /// Remove the fields that people added with kubectl.
    pub exclusive: bool,
    /// The objects only reflect those of another cluster, so deleting one loses and stops nothing.
    pub mirrors: bool,
}

/// The guards on deletion that are lifted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allow {
    pub many: bool,
    pub data: bool,
    pub failed: bool,
}
