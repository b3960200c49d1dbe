//! The bundle's files as the pod last saw them, and the thread that loads them.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::mpsc,
    time::{Duration, Instant, SystemTime},
};

use tokio::{
    sync::oneshot,
    task::{JoinError, spawn_blocking},
    time::sleep,
};

use crate::source::{Snapshot, Source};

#[derive(Debug, thiserror::Error)]
#[error("sync failed while loading the bundle; see the log")]
pub struct LoadPanicked;

pub struct FollowedFiles {
    pub(super) source: Source,
    pub(super) snapshot: Snapshot,
    /// One thread makes every load, the first included. glibc keeps a heap for each thread, so only
    /// then can a new bundle use the memory that the old one has freed.
    loader: mpsc::Sender<Box<dyn FnOnce() + Send>>,
}

impl FollowedFiles {
    /// Makes the first load, once no file can be half written.
    pub async fn start<T: Send + 'static>(
        source: Source,
        load: impl Fn(&Source) -> T + Clone + Send + 'static,
    ) -> Result<(Self, T), LoadPanicked> {
        let (loader, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let can_reload = source.can_reload();
        if can_reload {
            spawn_blocking(move || run_each(jobs));
        }
        let mut files = Self {
            snapshot: source.snapshot(),
            source,
            loader,
        };
        loop {
            files.wait_until_quiet().await;
            if !can_reload {
                let loaded = load(&files.source);
                return Ok((files, loaded));
            }
            let loaded = files.load(load.clone()).await?;
            if !files.has_changed().await {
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
        let source = self.source.clone();
        let measure = move || {
            let began = Instant::now();
            (source.snapshot(), began.elapsed())
        };
        let measured = spawn_blocking(measure).await;
        match measured.map_err(JoinError::try_into_panic) {
            Ok(measured) => measured,
            // Going on would hide every later change of the bundle.
            Err(Ok(panic)) => panic::resume_unwind(panic),
            Err(Err(_cancelled)) => (self.snapshot.clone(), Duration::ZERO),
        }
    }

    pub(super) async fn load<T: Send + 'static>(
        &self,
        load: impl FnOnce(&Source) -> T + Send + 'static,
    ) -> Result<T, LoadPanicked> {
        let (sender, result) = oneshot::channel();
        let source = self.source.clone();
        self.loader
            .send(Box::new(move || drop(sender.send(load(&source)))))
            .map_err(|_| LoadPanicked)?;
        result.await.map_err(|_| LoadPanicked)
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
