//! Takes a commit to many clusters in stages, and shows which cluster runs what.

mod clusters;
mod contexts;
mod file;
mod hub;
mod progress;
mod reports;
mod rollout;
mod run;
mod view;

pub use rollout::Stop;
pub use run::Fleet;
pub use view::{FleetStatus, State};
