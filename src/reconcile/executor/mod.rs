//! Runs the steps of a plan. A preview runs the same steps, on a cluster handle that makes dry runs.

mod apply_step;
mod deletion_wait;
mod gate_steps;
mod hook;
mod new_revision;
pub mod pass;
mod preflight;
mod progress;
mod prune_steps;
mod record_steps;
mod run;
