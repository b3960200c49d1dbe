//! Which hooks a revision runs, and how each run proceeds.

pub(super) mod events;
pub mod run;
pub(super) mod steps;
