//! The long-running sync pod.

mod causes;
mod events;
mod files;
mod pull;
mod reload;
mod source_errors;
mod writer;

use std::{net::SocketAddr, sync::Arc, time::Duration};

pub use files::FollowedFiles;
use parking_lot::Mutex;
pub use reload::Reloader;
use tokio::sync::mpsc;
pub use writer::Writer;

use self::{reload::ReloadError, source_errors::SourceErrors};
use crate::{
    bundle::Problems,
    cluster::{Cluster, Lease, LeaseError},
    plan::DesiredBundle,
    reconcile::{Config, Engine},
    release::{AutoRollback, Controller, ReleaseEvent},
    report::{Diagnoses, Problem, Report},
    runtime::{
        Journal, ListenError, listen,
        server::{self, View},
        stop_signal,
    },
};

struct SyncPod {
    controller: Controller,
    diagnoses: Mutex<Diagnoses>,
    source_errors: Mutex<SourceErrors>,
}

impl View for SyncPod {
    fn report(&self) -> Report {
        let mut report = self.controller.engine.report();
        report.problems = self.problems();
        report.explain(&self.diagnoses.lock());
        report.errors.extend(self.controller.obstacle());
        let SourceErrors { pull, load } = &*self.source_errors.lock();
        report.notes.extend(pull.iter().chain(load).cloned());
        report
    }

    fn problems(&self) -> Vec<Problem> {
        self.controller.problems()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PodError {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error(transparent)]
    Duplicate(#[from] crate::plan::Duplicate),
}

/// Runs until the process is told to stop.
pub async fn run(
    cluster: Cluster,
    writer: Writer<'_>,
    mut config: Config,
    auto: Option<AutoRollback>,
    bundle: DesiredBundle,
    reloader: Reloader,
    address: SocketAddr,
) -> Result<(), PodError> {
    let stop = stop_signal();
    let listener = listen(address).await?;
    let lease = writer.elected();
    // An Event changes nothing of the set, so it needs no turn. A standby still sends none.
    let for_events = lease.map_or(cluster.clone(), |lease| cluster.fenced(lease.fence()));
    let cluster = writer.guard(cluster);
    let metrics = config.metrics.clone();
    let (events, sender) = events::EventRecorder::new(&for_events, &config.owner);
    let journal = Arc::new(Journal::with_events(sender));
    config.listener = Box::new({
        let journal = journal.clone();
        move |notice| journal.note(notice)
    });
    tracing::info!(version = env!("SYNC_VERSION"), set = %config.owner, hash = %bundle.hash, objects = bundle.objects.len(), "starting");
    let timeout = config.timeout;
    let pod = Arc::new(SyncPod {
        controller: Controller::new(Engine::new(cluster, config), auto, timeout),
        diagnoses: Mutex::default(),
        source_errors: Mutex::default(),
    });
    let engine = &pod.controller.engine;
    pod.controller.offer(bundle)?;

    let on_release = |event: ReleaseEvent| match event {
        ReleaseEvent::Ready(_) | ReleaseEvent::Retried => tracing::info!("{event}"),
        ReleaseEvent::Failed(_) => journal.warn("RevisionFailed", &event.to_string()),
        ReleaseEvent::RolledBack(_) => journal.warn("RolledBack", &event.to_string()),
        ReleaseEvent::Blocked(why) => journal.warn("ReleaseBlocked", &why),
    };
    let note =
        |slot: fn(&mut SourceErrors) -> &mut Option<String>, reason, error: Option<String>| {
            let error = error.map(|error| format!("the last good bundle stays in use: {error}"));
            let mut errors = pod.source_errors.lock();
            let earlier = std::mem::replace(slot(&mut errors), error.clone());
            metrics.set_bundle_valid(errors.pull.is_none() && errors.load.is_none());
            if let Some(error) = error.filter(|it| earlier.as_ref() != Some(it)) {
                journal.warn(reason, &error);
            }
        };
    let on_reload = |error: Option<ReloadError>| {
        let error = error.map(|it| it.to_string());
        note(|errors| &mut errors.load, "BundleRejected", error);
    };
    let on_poll = |failures: Problems| {
        let error = (!failures.is_empty()).then(|| failures.to_string());
        note(|errors| &mut errors.pull, "PullFailed", error);
    };
    let remotes = reloader.remotes();
    match reloader.failure.clone() {
        Some(failure) if remotes.iter().any(|it| it.pulled().is_none()) => on_poll(failure),
        failure => on_reload(failure.map(|it| ReloadError::Load(it.into()))),
    }
    let has_remotes = !remotes.is_empty();
    if has_remotes && (lease.is_some() || reloader.failure.is_some()) {
        engine.set_may_be_stale(true);
    }
    let on_election = |_| match has_remotes {
        true => engine.set_may_be_stale(true),
        false => engine.request_pass(),
    };
    let (reloads, requests) = mpsc::channel(1);
    let puller = pull::Puller {
        remotes,
        poll: reloader.poll,
        controller: &pod.controller,
        leader: lease.map(Lease::leader_state),
        reloads,
    };
    let retry = if has_remotes {
        reloader.poll
    } else {
        Duration::ZERO
    };
    let pulling = puller.follow(on_poll);
    let following = reloader.follow(&pod.controller, requests, on_reload);
    let mut result = Ok(());
    tokio::select! {
        () = stop => tracing::info!("stopping"),
        never = server::serve(listener, pod.clone(), metrics.clone()) => never,
        held = writer.run(engine, on_election) => result = Err(held.into()),
        never = pod.controller.follow(on_release) => never,
        never = causes::follow(engine, &pod.diagnoses, &journal) => never,
        never = pulling => match never {},
        never = following => match never {},
        never = source_errors::record(engine, &pod.source_errors, retry) => never,
        never = events.publish(engine) => never,
    }
    writer.release().await;
    result
}
