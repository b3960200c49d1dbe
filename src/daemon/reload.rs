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
    bundle::Bundle,
    reconcile::{DesiredChange, Engine},
    source::Source,
};

/// A tree that is being copied or checked out looks like one with files removed.
const SETTLE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(500);
/// A tree of very many files is polled less often, to stay under a quarter of a percent of a core.
const REST_PER_WORK: u32 = 400;

type Load = dyn Fn(&Source) -> Result<Bundle, String> + Send + Sync;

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
        load: impl Fn(&Source) -> Result<Bundle, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            source,
            fingerprint,
            load: Arc::new(load),
        }
    }

    pub(super) async fn follow(mut self, engine: &Engine, on_reload: impl Fn(Option<String>)) -> ! {
        if !self.source.can_reload() {
            std::future::pending::<()>().await;
        }
        let worker = LoaderThread::start();
        let (mut loaded_at, mut pause, mut cost) = (None::<Instant>, POLL, Duration::MAX);
        loop {
            sleep(pause).await;
            let (fingerprint, took) = self.timed_fingerprint().await;
            // A look that took longer than others at the same tree was only kept waiting.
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
            (self.fingerprint, pause, cost) = (fingerprint, POLL, took);
            let result = self.reload(engine, &worker).await;
            // A broken tree never settles: the last good bundle may be a glimpse of it on its way there.
            loaded_at = result.is_ok().then(Instant::now);
            on_reload(
                result
                    .err()
                    .map(|error| format!("the last good bundle stays in use: {error}")),
            );
        }
    }

    async fn timed_fingerprint(&self) -> (u64, Duration) {
        let source = self.source.clone();
        let timed_fingerprint = move || {
            let began = std::time::Instant::now();
            (source.fingerprint(), began.elapsed())
        };
        spawn_blocking(timed_fingerprint)
            .await
            .unwrap_or((self.fingerprint, Duration::ZERO))
    }

    async fn reload(&self, engine: &Engine, worker: &LoaderThread) -> Result<(), String> {
        let (source, load) = (self.source.clone(), self.load.clone());
        let bundle = worker
            .run(move || load(&source))
            .await
            .ok_or("the loader has stopped; restart")??;
        if engine.desired(|desired| desired.hash()) != Some(bundle.hash) {
            bundle
                .warnings
                .iter()
                .for_each(|warning| tracing::warn!("{warning}"));
            let (hash, objects) = (bundle.hash, bundle.objects.len());
            engine
                .desire(DesiredChange::Bundle {
                    objects: bundle.objects,
                    hash,
                })
                .map_err(|error| error.to_string())?;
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
