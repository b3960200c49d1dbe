//! The one-off runs of a platform: a diff and a sync.

mod run;
mod schedule;
mod set_run;

use std::{cell::RefCell, rc::Rc, sync::Arc};

use self::run::Run;
use super::{
    load::Loader,
    members::Members,
    spec::{PlatformFinished, PlatformSpec},
};
use crate::{
    plan::platform::record,
    release::read_record,
    runtime::Process,
    set::{Fatal, Progress, Task, bad_input, failure},
};

pub async fn run(
    spec: &PlatformSpec,
    process: &Process,
    progress: Arc<dyn Progress>,
) -> Result<PlatformFinished, Fatal> {
    let loader = Loader::new(&spec.set.bundle, &spec.only, false);
    let loaded = match loader.spec.sources.poll().await {
        Ok(_) => loader.load_whole().await.map_err(Fatal::from),
        Err(error) => Err(bad_input(error)),
    };
    let platform = Box::pin(spec.set.notify_refusal(loaded, process)).await?;
    let owner = platform.owner().clone();
    let cluster = process.cluster().await.map_err(bad_input)?;
    let cluster = spec.set.handle(&cluster, &owner, process);
    process.handle_stop_signal();
    if spec.set.task != Task::Diff {
        tracing::info!("writing to {}", cluster.server());
    }
    let (platform, recorded) = (RefCell::new(Rc::new(platform)), RefCell::default());
    let work = async |cluster| {
        let members = Members::new(spec, process, cluster, &owner);
        let run = Run {
            members: &members,
            loader: &loader,
            platform: &platform,
            recorded: &recorded,
            progress: &progress,
        };
        Box::pin(run.run(async |order, records| schedule::run_sets(&run, order, records).await))
            .await
    };
    let notifier = Box::pin(process.notifier.begin_run(&cluster, &owner)).await;
    let report = match spec.set.run_lease(&cluster, &owner, process) {
        None => work(cluster).await,
        Some(lease) => {
            // The later of two runs wins.
            let catch_up = async || {
                let found = read_record(&cluster, &owner).await.ok()?;
                let found = found
                    .filter(|it| !it.is_uninstalling)
                    .and_then(|it| it.platform);
                let is_ours = |ours| {
                    found.is_some_and(|it| {
                        !record::differs(&it, ours, platform.borrow().only.as_ref())
                    })
                };
                let is_replaced = !is_ours(recorded.borrow().as_ref()?);
                is_replaced.then(|| {
                    Err(failure(
                        "replaced by a later run; this process writes nothing more",
                    ))
                })
            };
            lease.start().await.map_err(failure)?;
            let done = lease.run(async || work(lease.guard(&cluster)).await, catch_up);
            Box::pin(done).await.map_err(failure)?
        }
    };
    progress.finish();
    if let Some(notifier) = notifier {
        // A removed set's holds are left out, because the platform's record has them already.
        let sets = report.iter().flat_map(|it| &it.sets);
        let staying = sets.filter(|it| platform.borrow().sets.contains_key(&it.row.name));
        let reports = staying.map(|it| (Some(&*it.row.name), &it.report));
        Box::pin(notifier.finish(reports.collect())).await;
    }
    Ok(PlatformFinished::new(report?))
}
