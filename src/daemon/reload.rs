//! Follows the bundle on disk.
//!
//! It polls rather than asks for notifications, which miss a mounted ConfigMap's swap of links
//! and changes on network file systems.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use tokio::{
    sync::oneshot,
    task::spawn_blocking,
    time::{Instant, sleep},
};

use crate::{
    plan::DesiredBundle,
    plan::Duplicate,
    reconcile::{DesiredChange, Engine},
    source::Source,
};

/// Pruning waits until the tree has been unchanged for this long, because a tree that is being
/// copied or checked out looks like one with files removed.
const SETTLE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(500);
/// A tree of very many files is polled less often, to stay under a quarter of a percent of a core.
const REST_PER_WORK: u32 = 400;

/// A bundle, and the warnings to log if it is new.
type Loaded = (DesiredBundle, Vec<String>);
type LoadError = Box<dyn std::error::Error + Send + Sync>;
type Load = dyn Fn(&Source) -> Result<Loaded, LoadError> + Send + Sync;

#[derive(Debug, thiserror::Error)]
pub(super) enum ReloadError {
    #[error(transparent)]
    Load(LoadError),
    #[error("the loader has stopped; restart")]
    LoaderStopped,
    #[error(transparent)]
    Duplicate(#[from] Duplicate),
}

pub struct Reloader {
    source: Source,
    fingerprint: u64,
    load: Arc<Load>,
}

impl Reloader {
    /// `fingerprint` is from before the first load; `load` makes the same checks as that one did.
    pub fn new(
        source: Source,
        fingerprint: u64,
        load: impl Fn(&Source) -> Result<Loaded, LoadError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            source,
            fingerprint,
            load: Arc::new(load),
        }
    }

    pub(super) async fn follow(
        mut self,
        engine: &Engine,
        on_reload: impl Fn(Option<ReloadError>),
    ) -> ! {
        if !self.source.can_reload() {
            std::future::pending::<()>().await;
        }
        let worker = LoaderThread::start();
        // When the last change was loaded, for as long as pruning waits for the tree to settle.
        let mut loaded_at: Option<Instant> = None;
        let mut pause = POLL;
        let mut cost = Duration::MAX;
        loop {
            sleep(pause).await;
            let (fingerprint, took) = self.timed_fingerprint().await;
            // The fastest fingerprint of a tree is its cost; slower ones also waited for the CPU or disk.
            cost = cost.min(took);
            pause = if loaded_at.is_some() {
                POLL
            } else {
                (cost * REST_PER_WORK).clamp(POLL, SETTLE)
            };
            if fingerprint == self.fingerprint {
                if loaded_at.take_if(|time| time.elapsed() >= SETTLE).is_some() {
                    engine.suspend_pruning(false);
                }
                continue;
            }
            engine.suspend_pruning(true);
            self.fingerprint = fingerprint;
            pause = POLL;
            cost = took;
            let result = self.reload(engine, &worker).await;
            // Pruning stays suspended after a failed load: the last good bundle may itself have been
            // read from a half-copied tree.
            loaded_at = result.is_ok().then(Instant::now);
            on_reload(result.err());
        }
    }

    async fn timed_fingerprint(&self) -> (u64, Duration) {
        let source = self.source.clone();
        let measure = move || {
            let began = std::time::Instant::now();
            (source.fingerprint(), began.elapsed())
        };
        spawn_blocking(measure)
            .await
            .unwrap_or((self.fingerprint, Duration::ZERO))
    }

    async fn reload(&self, engine: &Engine, worker: &LoaderThread) -> Result<(), ReloadError> {
        let source = self.source.clone();
        let load = self.load.clone();
        let (bundle, warnings) = worker
            .run(move || load(&source))
            .await
            .ok_or(ReloadError::LoaderStopped)?
            .map_err(ReloadError::Load)?;
        if !engine.desired(|desired| desired.is_same_as(&bundle)) {
            warnings
                .iter()
                .for_each(|warning| tracing::warn!("{warning}"));
            let hash = bundle.hash;
            let objects = bundle.objects.len();
            engine.desire(DesiredChange::Bundle(bundle))?;
            tracing::info!(%hash, objects, "reloaded the bundle");
        }
        Ok(())
    }
}

/// One thread for every load. glibc keeps a heap for each thread, so on a pool each would come to
/// hold a bundle's worth of freed memory.
struct LoaderThread(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl LoaderThread {
    fn start() -> Self {
        let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        spawn_blocking(move || jobs.into_iter().for_each(|job| job()));
        Self(sender)
    }

    async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (sender, result) = oneshot::channel();
        self.0
            .send(Box::new(move || drop(sender.send(job()))))
            .ok()?;
        result.await.ok()
    }
}
