//! Creates or updates one desired object.

mod applier;
mod attempt;
mod autoscaler;
mod check;
mod configs;
mod keyed_mutex;
mod originals;
mod preview;
mod recreate;
mod size_limit;
mod webhook_servers;
mod writer;

pub use applier::Applier;
pub use attempt::ApplyContext;
