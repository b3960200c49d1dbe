//! Follows the bundle: its files, and the artifacts that were pulled.
//!
//! It polls rather than asks for notifications, which miss a mounted ConfigMap's swap of links
//! and changes on network file systems.

use std::{future::pending, time::Duration};

use futures::future::LocalBoxFuture;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{
    chart_watch::ChartWatch,
    file_poll::{FilePoll, SETTLE},
    files::{FollowedFiles, LoadPanicked},
    kept::KeptSet,
    pin::Pinned,
    pull::ReloadRequest,
};
use crate::{
    cluster::key_files::KeyFiles,
    inventory::{LostUnit, Owner},
    plan::{Duplicate, SourceEvent, Trust},
    set::{BundleSpec, InputError},
    source::PinFailure,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum ReloadError {
    #[error(transparent)]
    Load(#[from] InputError),
    #[error(transparent)]
    LoadPanicked(#[from] LoadPanicked),
    #[error(transparent)]
    Duplicate(#[from] Duplicate),
    #[error(transparent)]
    LostUnit(#[from] LostUnit),
    #[error(
        "its files changed just after the start, and a pipe cannot be read again, so nothing is pruned; restart"
    )]
    ChangedBesidePipe,
}

impl ReloadError {
    fn for_pin(&self) -> PinFailure {
        match self {
            Self::Load(error) => Pinned::failure_of(error),
            other => PinFailure::new(other, true),
        }
    }
}

/// Loads the source as a platform, and returns its name.
pub type CheckSets = fn(BundleSpec) -> LocalBoxFuture<'static, Result<Owner, InputError>>;

pub struct Reloader<'a> {
    pub files: FollowedFiles,
    pub kept: &'a KeptSet,
    pub check_sets: CheckSets,
    pub pinned: Option<&'a Pinned>,
    pub chart: &'a ChartWatch,
    /// The time between requests to a registry.
    pub poll: Duration,
    pub requests: mpsc::Receiver<ReloadRequest>,
}

impl Reloader<'_> {
    /// Whether the first load has read files, which may have been a half-copied tree.
    pub fn must_settle(&self) -> bool {
        let sources = &self.files.spec.sources;
        (sources.can_reload() && sources.has_paths()) || self.files.snapshot.has_files()
    }

    /// Returns only if the source has become a platform.
    pub(super) async fn follow(mut self, on_reload: impl Fn(Option<ReloadError>)) {
        if self.files.spec.sources.can_reload() {
            return self.poll(on_reload).await;
        } else if self.must_settle() {
            sleep(SETTLE).await;
            match self.files.has_changed().await {
                true => on_reload(Some(ReloadError::ChangedBesidePipe)),
                false => self
                    .kept
                    .controller
                    .engine
                    .note_source(SourceEvent::Settled),
            }
        }
        pending().await
    }

    async fn poll(&mut self, on_reload: impl Fn(Option<ReloadError>)) {
        let (engine, spec) = (&self.kept.controller.engine, self.files.spec.clone());
        let trust = || engine.desired(|it| it.trust.of_content().clone());
        let has_paths = spec.sources.has_paths();
        let mut scans = FilePoll::start();
        let mut keys = KeyFiles::at(spec.render.sops.key_files());
        loop {
            let rest = match has_paths {
                true => scans.rest(&trust()),
                false => self.poll.max(SETTLE),
            };
            // The sender lives as long as the pod, so this waits.
            let request = timeout(rest, self.requests.recv()).await.ok().flatten();
            let (snapshot, took) = self.files.look().await;
            if scans.note_scan(&self.files.snapshot, &snapshot, took, &trust()) {
                engine.note_source(SourceEvent::Changed);
                self.files.snapshot = snapshot;
            }
            let is_due = match trust() {
                Trust::Changing => scans.may_load(),
                // What made the load fail may lie outside the bundle, so each poll tries it again.
                Trust::Rejected if !spec.sources.remotes().is_empty() => request.is_some(),
                Trust::Rejected => keys.have_changed() || request.is_some(),
                _ => matches!(request, Some(ReloadRequest::Now(_))),
            };
            let held = self.pinned.and_then(Pinned::held);
            if is_due && let Some(result) = self.reload().await.transpose() {
                if matches!(result, Err(ReloadError::Load(InputError::HasSets))) {
                    return;
                }
                if let Some(pinned) = self.pinned {
                    pinned.note_load(held, result.as_ref().err().map(ReloadError::for_pin));
                }
                engine.note_source(match result {
                    Ok(()) => SourceEvent::Loaded,
                    Err(_) => SourceEvent::LoadFailed,
                });
                if let Some(ReloadRequest::Now(answer)) = request {
                    let _ = answer.send(result.is_ok());
                }
                on_reload(result.err());
            }
            // An artifact is whole, so only files need time to settle.
            if trust() == Trust::Settling && (!has_paths || scans.has_settled()) {
                engine.note_source(SourceEvent::Settled);
            }
        }
    }

    /// `None` if the files changed during the load, whose result is then dropped.
    async fn reload(&mut self) -> Result<Option<()>, ReloadError> {
        let (controller, spec) = (&self.kept.controller, self.files.spec.clone());
        let in_use = controller.engine.desired(|it| it.bundle());
        let mut loaded = self.files.load(in_use).await?;
        if matches!(loaded, Err(InputError::HasSets)) {
            let checked = (self.check_sets)(BundleSpec::clone(&spec)).await;
            let checked =
                checked.and_then(|it| InputError::check_same_set(controller.engine.owner(), &it));
            loaded = checked.and(loaded);
            self.files.snapshot = spec
                .sources
                .as_loaded(std::mem::take(&mut self.files.snapshot));
        }
        if self.files.has_changed().await {
            return Ok(None);
        }
        let mut bundle = loaded?;
        spec.check_reload(&bundle, controller.engine.owner())?;
        let form = controller
            .engine
            .record(|it| it.history.check_form(&bundle.source));
        form.filter(|_| !spec.may_be_empty).transpose()?;
        let warnings = std::mem::take(&mut bundle.warnings);
        let bundle = spec.desired(bundle);
        self.chart.note_load(&bundle);
        self.kept.reload(bundle, &warnings)?;
        Ok(Some(()))
    }
}
