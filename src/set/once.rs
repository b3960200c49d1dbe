//! The tasks that end: a diff, a sync and an uninstall.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::oneshot, task::spawn_blocking};

use super::{
    Fatal, Finished, InputError, OneOff, Progress, SetSpec, Task,
    error::{bad_input, failure},
    namesakes::advice_on_namesakes,
    prefetch::prefetch,
    uninstall,
};
use crate::{
    bundle::Bundle,
    cluster::{Cluster, ConnectError},
    plan::SourceEvent,
    reconcile::Mode,
    runtime::{Process, resume_panic},
};

/// If the load takes longer than this, the prefetched reads are dropped and the pass reads again.
const PREFETCH_AGE: Duration = Duration::from_secs(5);

pub async fn run(
    spec: &SetSpec,
    process: &Process,
    progress: Arc<dyn Progress>,
) -> Result<Finished, Fatal> {
    let loaded = load_and_connect(spec, process).await;
    let (mut bundle, connected) = Box::pin(spec.notify_refusal(loaded, process)).await?;
    let notes = std::mem::take(&mut bundle.notes);
    let mut empty_pipe = None;
    if !matches!(spec.task, Task::Uninstall { .. }) {
        let checked = spec.bundle.check(&bundle).map_err(bad_input);
        Box::pin(spec.notify_refusal(checked, process)).await?;
        bundle.log_warnings();
        empty_pipe = spec.bundle.empty_pipe(&bundle);
    }
    let owner = spec.bundle.owner(&bundle).map_err(bad_input)?;
    let cluster = match connected {
        Some(connected) => connected,
        None => process.cluster().await,
    };
    let cluster = spec.handle(&cluster.map_err(bad_input)?, &owner, process);
    process.handle_stop_signal();
    let lease = spec.run_lease(&cluster, &owner, process);
    let is_namespace_chosen = spec.bundle.chooses_namespace(&bundle);
    if spec.task != Task::Diff {
        tracing::info!("writing to {}", cluster.server());
    }
    if let Some(lease) = &lease {
        lease.start().await.map_err(failure)?;
    }
    let bundle = match spec.task {
        Task::Uninstall { keeps_objects } => {
            uninstall::delete_hooks(&spec.bundle, bundle, keeps_objects, &cluster, &owner).await?
        }
        _ => spec.bundle.desired(bundle),
    };
    let config = spec.config(owner.clone(), bundle.is_ordered(), process);
    let (auto, shows_logs) = (spec.rollback_on_failure, spec.shows_logs);
    let run =
        OneOff::new(&cluster, lease, config, auto, progress, shows_logs).with_bundle(bundle)?;
    if let Some(pipe) = empty_pipe {
        run.engine().note_source(SourceEvent::PipeWasEmpty(pipe));
    }

    let Task::Uninstall { keeps_objects } = spec.task else {
        let notifier = Box::pin(process.notifier.begin_run(&cluster, &owner)).await;
        let finished = Box::pin(run.sync()).await;
        if let Some(notifier) = notifier {
            let reports = finished.iter().map(|it| (None, &it.report));
            Box::pin(notifier.finish(reports.collect())).await;
        }
        let mut finished = finished?;
        let report = &mut finished.report;
        report.notes.extend(notes);
        // A forgotten -n makes a second set, in `default`.
        if !is_namespace_chosen
            && report.release.revision.is_none_or(|it| it == 1)
            && report.has_writes()
        {
            let advice = advice_on_namesakes(&cluster, &owner).await;
            report.notes.extend(
                advice.map(|it| format!("this is a new set in the Namespace default, but {it}")),
            );
        }
        return Ok(finished);
    };
    let mut report = run.uninstall(keeps_objects).await?;
    let has_only_hooks = report.objects.iter().all(|entry| entry.hook.is_some());
    if run.engine().record_uid().is_none() && has_only_hooks {
        uninstall::say_where(&cluster, &owner, is_namespace_chosen, &mut report).await;
    }
    Ok(run.finish(report))
}

impl SetSpec {
    /// Passes on the result of a one-off run's load. If the source is refused, it tells the receivers first.
    pub(crate) async fn notify_refusal<T>(
        &self,
        loaded: Result<T, Fatal>,
        process: &Process,
    ) -> Result<T, Fatal> {
        if let Err(Fatal::BadInput(why)) = &loaded
            && process.notifier.is_on()
            && !self.bundle.sources.is_embedded()
            && let Ok(cluster) = process.cluster().await
        {
            let owner = self.bundle.given_owner();
            Box::pin(process.notifier.refuse_run(&cluster, owner.as_ref(), why)).await;
        }
        loaded
    }
}

/// Loads the bundle on another thread, and sends the first reads of the pass meanwhile. Those would come
/// too early for a pipe or a key's command, which may take long or change the cluster. The embedded bundle
/// may stand for a forgotten `-f`, which must not reach a cluster at all.
async fn load_and_connect(
    spec: &SetSpec,
    process: &Process,
) -> Result<(Bundle, Option<Result<Cluster, ConnectError>>), Fatal> {
    let sources = &spec.bundle.sources;
    sources.poll().await.map_err(bad_input)?;
    let (sender, owner) = oneshot::channel();
    let bundle = spec.bundle.clone();
    let load = spawn_blocking(move || bundle.build(None, |owner| drop(sender.send(owner))));
    let is_read_at_once =
        !(sources.has_pipe() || sources.is_embedded() || spec.bundle.render.sops.awaits_command());
    let owner = owner.await;
    // A login is never cut short, since that may spend a refresh token.
    let connected = match is_read_at_once && owner.is_ok() {
        true => Some(process.cluster().await.map(|it| it.with_prefetch())),
        false => None,
    };
    let began = Instant::now();
    let first_reads = async {
        if let Some(Ok(cluster)) = &connected {
            let is_one_pass = matches!(spec.task, Task::Diff | Task::Sync { .. })
                && spec.mode() != Mode::UntilReady;
            let owner = owner.ok().flatten().filter(|_| is_one_pass);
            let set = owner.map(|owner| (spec.handle(cluster, &owner, process), owner));
            prefetch(cluster, set, spec.uses_lease()).await;
        }
        pending().await
    };
    let loaded = tokio::select! {
        biased;
        loaded = load => resume_panic(loaded),
        never = Box::pin(first_reads) => never,
    };
    if let (Some(Ok(cluster)), true) = (&connected, began.elapsed() > PREFETCH_AGE) {
        cluster.drop_prefetched();
    }
    let has_failed = loaded
        .as_ref()
        .is_err_and(|it| !matches!(it, InputError::HasSets));
    if has_failed && matches!(spec.task, Task::Uninstall { .. }) {
        tracing::info!("an uninstall needs no bundle; give --name and -n in place of -f");
    }
    Ok((loaded?, connected))
}
