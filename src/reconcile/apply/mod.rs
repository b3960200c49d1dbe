//! Creates or updates one desired object.

pub mod applier;
mod attempt;
mod autoscaler;
pub mod check;
mod configs;
mod keyed_mutex;
mod originals;
mod preview;
mod recreate;
mod size_limit;
mod state;
mod webhook_servers;
mod writer;

pub use state::ApplyState;
