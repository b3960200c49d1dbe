//! One set, from its [`SetSpec`] to its report. [`run`] is the way in.
//!
//! A set owns nothing of its [`Process`], so a supervisor of many sets goes above this module and
//! calls [`run`] for each.

mod artifact;
mod bundle;
mod error;
mod once;
mod one_off;
mod pod;
mod prefetch;
mod rights_advice;
mod spec;
mod stored;
mod uninstall;

use std::sync::Arc;

pub use artifact::{Prepared, PushOptions};
pub use bundle::{BundleSpec, InputError};
pub use error::{Fatal, bad_input, failure};
pub use one_off::{Finished, OneOff, Progress, RunResult};
pub use rights_advice::rights_advice;
pub use spec::{SetSpec, Task, engine_config};

use crate::render::Repeatability;
pub use crate::{
    runtime::{Process, ProcessOptions},
    source::Sources,
};

/// Loads the bundle and does the spec's task. [`Task::Follow`] ends only with an error.
pub async fn run(
    mut spec: SetSpec,
    process: &Process,
    progress: Arc<dyn Progress>,
) -> Result<Finished, Fatal> {
    spec.bundle.connector = Some(process.connector.clone());
    spec.bundle.render.renders_failed_again = matches!(spec.task, Task::Diff | Task::Sync { .. });
    if spec.task == Task::Diff {
        spec.bundle.render.repeatability = Repeatability::Noted;
    }
    match spec.task {
        Task::Follow { poll } => match Box::pin(pod::run(&spec, poll, process)).await? {},
        _ => Box::pin(once::run(&spec, process, progress)).await,
    }
}
