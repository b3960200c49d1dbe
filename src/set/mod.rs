//! One set, from its [`SetSpec`] to its report. [`run`] is the way in.
//!
//! A set owns nothing of its [`Process`], so the `platform` module above it can run many.

pub(crate) mod artifact;
mod bundle;
mod error;
mod namesakes;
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
pub(crate) use namesakes::advice_on_namesakes;
pub use one_off::{Finished, OneOff, Progress, RunResult};
pub(crate) use pod::{
    FilePoll, KeptSet, PinVerdict, Pinned, follow, pull_all, source_error, with_commits,
};
pub use rights_advice::rights_advice;
pub use spec::{SetSpec, Task, engine_config};
pub(crate) use uninstall::stored_bundle;

use crate::bundle::Problems;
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
    spec.prepare(process);
    let refuse_sets: pod::CheckSets = |_| {
        Box::pin(async {
            Err(Problems::one(
                "sync.yaml",
                "it has `sets` now, and this process keeps one set",
            )
            .into())
        })
    };
    match spec.task {
        Task::Follow { poll } => {
            match Box::pin(follow(&spec, poll, process, refuse_sets)).await? {}
        }
        _ => Box::pin(once::run(&spec, process, progress)).await,
    }
}
