//! Follows the bundle: its files, and the artifacts that were pulled.
//!
//! It polls rather than asks for notifications, which miss a mounted ConfigMap's swap of links
//! and changes on network file systems.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{
    files::{FollowedFiles, LoadPanicked},
    pull::ReloadRequest,
};
use crate::{
    bundle::Problems,
    cluster::key_files::KeyFiles,
    plan::{DesiredBundle, Duplicate},
    release::Controller,
    source::{QUIET, Remote, Source},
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
    #[error(transparent)]
    LoadPanicked(#[from] LoadPanicked),
    #[error(transparent)]
    Duplicate(#[from] Duplicate),
    #[error(
        "its files changed just after the start, and a pipe cannot be read again, so nothing is pruned; restart"
    )]
    ChangedBesidePipe,
}

enum State {
    /// The files have changed, and may be half written.
    Changing,
    /// The files are loaded, and pruning waits.
    Settling,
    Settled,
    /// Pruning stays suspended: the last good bundle may itself have been read from a half-copied tree.
    Rejected,
}

pub struct Reloader {
    files: FollowedFiles,
    load: Arc<Load>,
    /// The time between requests to a registry.
    pub(super) poll: Duration,
    /// Why the source could not be loaded at the start, so that the pod has a stored revision.
    pub(super) failure: Option<Problems>,
}

impl Reloader {
    /// `load` makes the same checks as the first load did.
    pub fn new(
        files: FollowedFiles,
        poll: Duration,
        failure: Option<Problems>,
        load: impl Fn(&Source) -> Result<Loaded, LoadError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            files,
            load: Arc::new(load),
            poll,
            failure,
        }
    }

    /// Those that a reload would use.
    pub(super) fn remotes(&self) -> Vec<Arc<Remote>> {
        let source = &self.files.source;
        source
            .remotes
            .iter()
            .filter(|_| source.can_reload())
            .cloned()
            .collect()
    }

    /// Suspends pruning at once, since the files at the start may be a half-copied tree too.
    pub(super) fn follow<'a>(
        self,
        controller: &'a Controller,
        requests: mpsc::Receiver<ReloadRequest>,
        on_reload: impl Fn(Option<ReloadError>) + 'a,
    ) -> impl Future<Output = std::convert::Infallible> + 'a {
        let engine = &controller.engine;
        let can_reload = self.files.source.can_reload();
        let reads_files =
            (can_reload && self.files.source.has_paths()) || self.files.snapshot.has_files();
        if reads_files || self.failure.is_some() {
            engine.suspend_pruning(true);
        }
        async move {
            if can_reload {
                self.poll(controller, requests, on_reload).await;
            } else if reads_files {
                sleep(SETTLE).await;
                match self.files.has_changed().await {
                    true => on_reload(Some(ReloadError::ChangedBesidePipe)),
                    false => engine.suspend_pruning(false),
                }
            }
            std::future::pending().await
        }
    }

    async fn poll(
        mut self,
        controller: &Controller,
        mut requests: mpsc::Receiver<ReloadRequest>,
        on_reload: impl Fn(Option<ReloadError>),
    ) {
        let engine = &controller.engine;
        let has_paths = self.files.source.has_paths();
        let mut state = match (&self.failure, has_paths) {
            (Some(_), _) => State::Rejected,
            (None, true) => State::Settling,
            (None, false) => State::Settled,
        };
        let mut changed_at = Instant::now();
        let mut cost = Duration::MAX;
        let mut keys = KeyFiles::at(self.files.source.sops.key_files());
        loop {
            let rest = match state {
                _ if !has_paths => self.poll.max(SETTLE),
                State::Changing | State::Settling => POLL,
                State::Settled | State::Rejected => {
                    cost.saturating_mul(REST_PER_WORK).clamp(POLL, SETTLE)
                }
            };
            // The sender lives as long as the pod, so this waits.
            let request = timeout(rest, requests.recv()).await.ok().flatten();
            let (snapshot, took) = self.files.look().await;
            // The fastest look at a tree is its cost; slower ones also waited for the CPU or disk.
            cost = cost.min(took);
            let mut is_complete = false;
            if snapshot != self.files.snapshot {
                engine.suspend_pruning(true);
                is_complete = !matches!(state, State::Changing)
                    && snapshot.is_complete_change_from(&self.files.snapshot);
                self.files.snapshot = snapshot;
                state = State::Changing;
                changed_at = Instant::now();
                cost = took;
            }
            let is_due = match state {
                State::Changing => is_complete || changed_at.elapsed() >= QUIET,
                // What made the load fail may lie outside the bundle, so each poll tries it again.
                State::Rejected if !self.files.source.remotes.is_empty() => request.is_some(),
                State::Rejected => keys.have_changed(),
                _ => matches!(request, Some(ReloadRequest::Now(_))),
            };
            if is_due && let Some(result) = self.reload(controller).await.transpose() {
                state = match result {
                    Ok(()) => State::Settling,
                    Err(_) => State::Rejected,
                };
                if result.is_err() {
                    engine.suspend_pruning(true);
                }
                if let Some(ReloadRequest::Now(answer)) = request {
                    let _ = answer.send(result.is_ok());
                }
                on_reload(result.err());
            }
            // An artifact is whole, so only files need time to settle.
            if matches!(state, State::Settling) && (!has_paths || changed_at.elapsed() >= SETTLE) {
                engine.suspend_pruning(false);
                state = State::Settled;
            }
        }
    }

    /// `None` if the files changed meanwhile.
    async fn reload(&self, controller: &Controller) -> Result<Option<()>, ReloadError> {
        let engine = &controller.engine;
        let Some((bundle, warnings)) = self.load().await? else {
            return Ok(None);
        };
        let is_in_use = engine.desired(|it| it.is_same_as(&bundle) && it.has_all_content());
        if is_in_use || controller.has_set_aside(&bundle) {
            return Ok(Some(()));
        }
        warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let hash = bundle.hash;
        let objects = bundle.objects.len();
        controller.offer(bundle)?;
        tracing::info!(%hash, objects, "reloaded the bundle");
        Ok(Some(()))
    }

    /// `None` if the files are no longer those that were found complete.
    async fn load(&self) -> Result<Option<Loaded>, ReloadError> {
        let load = self.load.clone();
        let loaded = self.files.load(move |source| load(source)).await?;
        match self.files.has_changed().await {
            true => Ok(None),
            false => loaded.map(Some).map_err(ReloadError::Load),
        }
    }
}
