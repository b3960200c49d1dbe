//! The `sync` program. The library exists only so that two binaries can share it.

// A module imports only from the groups above its own.
mod object;
mod queue;

mod cluster;

mod health;

mod bundle;
mod inventory;

mod diff;
mod plan;

mod history;
mod report;

mod source;

mod probe;

mod reconcile;

mod release;

mod runtime;

mod hub;

pub mod cli;
mod render;
mod set;
