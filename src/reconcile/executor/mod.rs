//! Runs the steps of a plan. A preview runs the same steps, on a cluster handle that makes dry runs.

mod apply_step;
mod pass;
mod run;

pub use apply_step::ApplyStep;
pub use pass::Executor;
pub use run::StepContext;
