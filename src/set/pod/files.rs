//! The bundle's files as the pod last saw them, and the thread that loads them.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{Arc, mpsc},
    time::{Duration, Instant, SystemTime},
};

use tokio::{
    sync::oneshot,
    task::{JoinError, spawn_blocking},
    time::sleep,
};

use crate::{
    bundle::Bundle,
    plan::DesiredBundle,
    set::{BundleSpec, InputError},
    source::Snapshot,
};

#[derive(Debug, thiserror::Error)]
#[error("sync failed while loading the bundle; see the log")]
pub struct LoadPanicked;

type Loaded = Result<Bundle, InputError>;

pub struct FollowedFiles {
    pub(super) spec: Arc<BundleSpec>,
    pub(super) snapshot: Snapshot,
    /// One thread makes every load, the first included. glibc keeps a heap for each thread, so only
    /// then can a new bundle use the memory that the old one has freed.
    loader: mpsc::Sender<Box<dyn FnOnce() + Send>>,
}

impl FollowedFiles {
    /// Makes the first load, once no file can be half written.
    pub async fn start(spec: BundleSpec) -> Result<(Self, Loaded), LoadPanicked> {
        let (loader, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        spawn_blocking(move || run_each(jobs));
        let mut files = Self {
            snapshot: spec.sources.snapshot(),
            spec: spec.into(),
            loader,
        };
        loop {
            files.wait_until_quiet().await;
            let loaded = match files.spec.sources.poll().await {
                Ok(()) => files.load(None).await?,
                Err(problems) => Err(problems.into()),
            };
            if !files.spec.sources.can_reload() || !files.has_changed().await {
                return Ok((files, loaded));
            }
            files.snapshot = files.look().await.0;
        }
    }

    async fn wait_until_quiet(&mut self) {
        let mut wait = self.snapshot.time_until_quiet(SystemTime::now());
        while !wait.is_zero() {
            sleep(wait).await;
            let (snapshot, _) = self.look().await;
            if snapshot == self.snapshot {
                return;
            }
            tracing::info!("waiting for the bundle's files, which are being written");
            self.snapshot = snapshot;
            wait = crate::source::QUIET;
        }
    }

    pub(super) async fn has_changed(&self) -> bool {
        self.look().await.0 != self.snapshot
    }

    /// The files as they are now, and how long it took to find out.
    pub(super) async fn look(&self) -> (Snapshot, Duration) {
        let spec = self.spec.clone();
        let measure = move || {
            let began = Instant::now();
            (spec.sources.snapshot(), began.elapsed())
        };
        let measured = spawn_blocking(measure).await;
        match measured.map_err(JoinError::try_into_panic) {
            Ok(measured) => measured,
            // Going on would hide every later change of the bundle.
            Err(Ok(panic)) => panic::resume_unwind(panic),
            Err(Err(_cancelled)) => (self.snapshot.clone(), Duration::ZERO),
        }
    }

    pub(super) async fn load(
        &mut self,
        in_use: Option<DesiredBundle>,
    ) -> Result<Loaded, LoadPanicked> {
        let (sender, result) = oneshot::channel();
        let spec = self.spec.clone();
        self.loader
            .send(Box::new(move || {
                drop(sender.send(spec.build(in_use.as_ref(), drop)))
            }))
            .map_err(|_| LoadPanicked)?;
        let loaded = result.await.map_err(|_| LoadPanicked);
        self.snapshot = self
            .spec
            .sources
            .as_loaded(std::mem::take(&mut self.snapshot));
        loaded
    }
}

/// A load that panics fails alone, so that the next bundle can still be loaded.
fn run_each(jobs: impl IntoIterator<Item = Box<dyn FnOnce() + Send>>) {
    for job in jobs {
        let _ = panic::catch_unwind(AssertUnwindSafe(job));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_that_panics_does_not_stop_the_next() {
        let (sender, loaded) = mpsc::channel();
        let failing: Box<dyn FnOnce() + Send> = Box::new(|| panic!("a bug"));
        run_each([failing, Box::new(move || sender.send(7).unwrap())]);
        assert_eq!(loaded.recv(), Ok(7));
    }
}
