//! The long-running sync pod.

mod causes;
mod chart_watch;
mod events;
mod file_poll;
mod files;
mod kept;
mod pin;
mod pull;
mod reload;
mod source_errors;
mod writer;

use std::{convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::{
    chart_watch::ChartWatch,
    files::FollowedFiles,
    reload::{ReloadError, Reloader},
    source_errors::SourceErrors,
    writer::Writer,
};
pub use self::{
    file_poll::FilePoll,
    kept::KeptSet,
    pin::{PinVerdict, Pinned},
    pull::pull_all,
    reload::CheckSets,
    source_errors::{source_error, with_commits},
};
use super::{
    Fatal, InputError, SetSpec,
    error::{bad_input, failure},
    stored,
};
use crate::{
    bundle::{Bundle, Problems},
    cluster::{Cluster, Lease},
    inventory::Owner,
    plan::{DesiredBundle, SourceEvent},
    report::{Problem, Report},
    runtime::{
        Process,
        server::{Served, View},
    },
};

struct SyncPod {
    kept: KeptSet,
    source_errors: Mutex<SourceErrors>,
}

impl View for SyncPod {
    fn report(&self) -> Report {
        let mut report = self.kept.report();
        let SourceErrors { pull, load } = &*self.source_errors.lock();
        report.notes.extend(pull.iter().chain(load).cloned());
        report
    }

    fn problems(&self) -> Vec<Problem> {
        self.kept.controller.problems()
    }
}

/// The set and the bundle that a pod begins with.
struct Start {
    owner: Owner,
    cluster: Cluster,
    bundle: DesiredBundle,
    empty_pipe: Option<Arc<str>>,
    /// Why the source could not be loaded, if the bundle is a stored revision.
    failure: Option<Problems>,
}

impl Start {
    /// A pod that follows a remote source can begin on its newest stored revision.
    async fn new(
        spec: &SetSpec,
        loaded: Result<Bundle, InputError>,
        process: &Process,
    ) -> Result<Self, Fatal> {
        let wanted = &spec.bundle;
        let can_do_without = !wanted.sources.followed_remotes().is_empty();
        let owner = match &loaded {
            Ok(bundle) => wanted.owner(bundle).map_err(bad_input)?,
            Err(InputError::HasSets) => return Err(Fatal::HasSets),
            Err(error) => wanted
                .given_owner()
                .filter(|_| can_do_without)
                .ok_or_else(|| bad_input(error))?,
        };
        let cluster = process.cluster().await.map_err(bad_input)?;
        let cluster = spec.handle(&cluster, &owner, process);
        tracing::info!("writing to {}", cluster.server());
        let empty_pipe = loaded.as_ref().ok().and_then(|it| wanted.empty_pipe(it));
        let (bundle, failure) = match loaded.map_err(InputError::into_problems) {
            Ok(bundle) => {
                bundle.log_warnings();
                (wanted.desired(bundle), None)
            }
            Err(failure) => {
                let mut stored = stored::newest_revision(&cluster, &owner, &failure).await?;
                if wanted.expect_hash.is_some_and(|hash| hash != stored.hash) {
                    return Err(bad_input(failure));
                }
                stored.no_hooks = wanted.no_hooks;
                (stored, Some(failure))
            }
        };
        Ok(Self {
            owner,
            cluster,
            bundle,
            empty_pipe,
            failure,
        })
    }
}

/// Runs the pod. Returns [`Fatal::HasSets`] when the source has become a platform that passes `check_sets`.
pub async fn follow(
    spec: &SetSpec,
    poll: Duration,
    process: &Process,
    check_sets: CheckSets,
) -> Result<Infallible, Fatal> {
    let remotes = spec.bundle.sources.followed_remotes();
    // A mistake in the flags must not pass for a fault of the registry.
    for remote in remotes {
        remote.check_files().map_err(bad_input)?;
    }
    let pinned = Box::pin(Pinned::start(spec, process)).await?;
    let (pinned, triggers) = (pinned.as_ref(), process.trigger.subscribe());
    let started = FollowedFiles::start(spec.bundle.clone()).await;
    let (files, loaded) = started.map_err(failure)?;
    let loaded = loaded.and_then(|bundle| spec.bundle.check(&bundle).map(|()| bundle));
    let load_failure = loaded.as_ref().err().map(Pinned::failure_of);
    let start = Start::new(spec, loaded, process).await?;
    if let Some(pinned) = pinned {
        pinned.check_owner(&start.owner)?;
        pinned.note_load(pinned.held(), load_failure);
    }
    let (owner, cluster, bundle) = (start.owner, start.cluster, start.bundle);

    let (chart, can_reload) = (ChartWatch::default(), spec.bundle.sources.can_reload());
    chart.note_load(&bundle);
    let can_be_behind = || !remotes.is_empty() || (can_reload && chart.has_chart());

    process.listen().await.map_err(bad_input)?;
    Pinned::check_unpinned(spec, &cluster, &owner).await?;
    let writer = match process.elect(&cluster, owner.lease_key()) {
        Some(lease) => Writer::Elected(lease),
        None => spec
            .run_lease(&cluster, &owner, process)
            .map_or(Writer::Unguarded, |it| Writer::Unelected(it.into())),
    };
    let lease = writer.elected();
    // An Event does not change the set, so it does not wait for a `RunLease`. A standby still sends none.
    let for_events = lease.map_or(cluster.clone(), |lease| cluster.fenced(lease.fence()));
    let config = spec.config(owner, bundle.is_ordered(), process);
    tracing::info!(version = env!("SYNC_VERSION"), set = %config.owner, hash = %bundle.hash, objects = bundle.objects.len(), "starting");
    let pod = Arc::new(SyncPod {
        kept: KeptSet::new(
            writer.guard(cluster),
            &for_events,
            config,
            spec.rollback_on_failure,
        ),
        source_errors: Mutex::default(),
    });
    let (controller, journal, metrics) =
        (&pod.kept.controller, &pod.kept.journal, &process.metrics);
    let engine = &controller.engine;
    controller.offer(bundle).map_err(bad_input)?;
    process.serve(Served::Set(pod.clone()));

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
        let error = error.map(|it| source_errors::with_commits(it.to_string(), remotes));
        note(|errors| &mut errors.load, "BundleRejected", error);
    };
    let on_poll = |failures: Problems| {
        let error = (!failures.is_empty()).then(|| failures.to_string());
        note(|errors| &mut errors.pull, "PullFailed", error);
    };
    let on_election = || match can_be_behind() {
        true => engine.note_source(SourceEvent::MayBeBehind),
        false => engine.request_pass(),
    };
    let (reloads, requests) = mpsc::channel(1);
    let reloader = Reloader {
        files,
        chart: &chart,
        kept: &pod.kept,
        check_sets,
        pinned,
        poll,
        requests,
    };
    let puller = pull::Puller {
        remotes,
        bases: &spec.bundle.render.remote.bases,
        chart: &chart,
        can_reload,
        poll,
        triggers,
        pinned,
        controller,
        leader: lease.map(Lease::leader_state),
        reloads,
    };

    let has_failed = start.failure.is_some();
    let may_be_behind = can_be_behind() && (lease.is_some() || has_failed);
    let first_events = [
        reloader.must_settle().then_some(SourceEvent::Loaded),
        has_failed.then_some(SourceEvent::LoadFailed),
        start.empty_pipe.map(SourceEvent::PipeWasEmpty),
        may_be_behind.then_some(SourceEvent::MayBeBehind),
    ];
    for event in first_events.into_iter().flatten() {
        engine.note_source(event);
    }
    match start.failure {
        Some(failure) if remotes.iter().any(|it| it.pulled().is_none()) => on_poll(failure),
        failure => on_reload(failure.map(|it| ReloadError::Load(it.into()))),
    }
    let retry = if remotes.is_empty() {
        Duration::ZERO
    } else {
        poll
    };
    let verdict = || PinVerdict::of_set(&pod.kept);
    let changed = async || engine.something_changed().await;
    tokio::select! {
        never = Pinned::follow_if_any(pinned, lease, verdict, changed) => never,
        held = writer.run(engine, on_election) => Err(failure(held)),
        never = pod.kept.follow() => never,
        never = pod.kept.notify(process, &for_events) => never,
        never = puller.follow(on_poll) => never,
        () = reloader.follow(on_reload) => Err(Fatal::HasSets),
        never = source_errors::record(engine, &pod.source_errors, retry) => never,
    }
}
