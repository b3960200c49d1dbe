//! A platform: many sets in one process, in order. [`run`] is the way in, also for a single set.
//!
//! The sets are ordinary ones. They share a connection, a Lease, discovery and watches. The decisions
//! between them are in `plan::platform`.

mod artifact;
mod declared;
mod each;
mod entry;
mod listing;
mod load;
mod loaded;
mod members;
mod once;
mod outline;
mod pod;
mod removal;
mod spec;
mod uninstall;

use std::sync::Arc;

pub use artifact::prepare_push;
pub use declared::Selection;
pub use entry::Place;
pub use listing::list;
pub use loaded::{LoadedSet, Platform};
pub use outline::Outline;
pub use spec::{PlatformFinished, PlatformSpec};

use self::load::Loader;
use crate::{
    inventory::Owner,
    runtime::Process,
    set::{self, BundleSpec, Fatal, Finished, InputError, Progress, Task},
};

pub enum Ended {
    Set(Box<Finished>),
    Platform(Box<PlatformFinished>),
}

/// Pulls, and reads the list of sets.
pub async fn outline(spec: &BundleSpec) -> Result<Outline, InputError> {
    spec.sources.poll().await?;
    load::read_outline(spec).await.0
}

/// Pulls, and loads every set. One that fails to load is no error here.
pub async fn load(spec: &BundleSpec, only: &[String]) -> Result<Platform, InputError> {
    spec.sources.poll().await?;
    Loader::new(spec, only, false).load_whole().await
}

/// Does the spec's task, for a platform if the bundle has `sets`. [`Task::Follow`] ends only with an error.
pub async fn run(
    mut spec: PlatformSpec,
    process: &Process,
    progress: Arc<dyn Progress>,
) -> Result<Ended, Fatal> {
    spec.set.prepare(process);
    if spec.only.is_empty() && spec.set.bundle.render.expand.is_empty() {
        match Box::pin(run_as_set(&spec, process, progress.clone())).await {
            Err(Fatal::HasSets) => {}
            ended => return ended.map(|it| Ended::Set(it.into())),
        }
    }
    let finished = match spec.set.task {
        Task::Follow { poll } => match Box::pin(pod::run(&spec, poll, process)).await? {},
        Task::Uninstall { keeps_objects } => {
            Box::pin(uninstall::run(&spec, keeps_objects, process, progress)).await
        }
        Task::Diff | Task::Sync { .. } => Box::pin(once::run(&spec, process, progress)).await,
    };
    finished.map(|it| Ended::Platform(it.into()))
}

async fn run_as_set(
    spec: &PlatformSpec,
    process: &Process,
    progress: Arc<dyn Progress>,
) -> Result<Finished, Fatal> {
    let Task::Follow { poll } = spec.set.task else {
        return set::run(spec.set.clone(), process, progress).await;
    };
    match Box::pin(set::follow(&spec.set, poll, process, |it| {
        Box::pin(check_sets(it))
    }))
    .await? {}
}

/// A running set gives way only to a platform that can take its place.
async fn check_sets(spec: BundleSpec) -> Result<Owner, InputError> {
    let platform = Loader::new(&spec, &[], false).load().await.0?;
    platform.check_loaded()?;
    Ok(platform.owner().clone())
}
