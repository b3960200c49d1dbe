//! The long-running process of a platform.

mod leaving;
mod member;
mod pin_verdict;
mod source;
mod supervisor;
mod turns;
mod view;

use std::{cell::RefCell, convert::Infallible, sync::Arc, time::Duration};

use self::{source::FollowedSource, supervisor::Supervisor, view::PlatformPod};
use super::{load::Loader, members::Members, spec::PlatformSpec};
use crate::{
    cluster::{Cluster, Fence, LeaderState, Lease},
    inventory::Owner,
    release::read_record,
    runtime::{Process, server::Served},
    set::{Fatal, InputError, Pinned, bad_input, failure},
};

pub async fn run(
    spec: &PlatformSpec,
    poll: Duration,
    process: &Process,
) -> Result<Infallible, Fatal> {
    let pinned = Box::pin(Pinned::start(&spec.set, process)).await?;
    let triggers = [(); 2].map(|()| process.trigger.subscribe());
    let (source, owner) = FollowedSource::start(
        Loader::new(&spec.set.bundle, &spec.only, true),
        poll,
        pinned,
    )
    .await;
    let owner = match owner {
        Ok(owner) => owner,
        Err(error) => recorded_platform(spec, process, error).await?,
    };
    let pinned = source.pinned.as_ref();
    pinned.map_or(Ok(()), |it| it.check_owner(&owner))?;
    let cluster = process.cluster().await.map_err(bad_input)?;
    let cluster = spec.set.handle(&cluster, &owner, process);
    tracing::info!("writing to {}", cluster.server());
    tracing::info!(version = env!("SYNC_VERSION"), platform = %owner, "starting");
    process.listen().await.map_err(bad_input)?;
    Pinned::check_unpinned(&spec.set, &cluster, &owner).await?;
    let pod = Arc::new(PlatformPod::default());
    pod.0.lock().heading = Members::new(spec, process, cluster.clone(), &owner).report();
    process.serve(Served::Platform(pod.clone()));

    let (lease, written) = (
        process.elect(&cluster, owner.lease_key()),
        RefCell::default(),
    );
    // Each term begins with new engines, which have read nothing that another writer has outdated.
    let term = async |cluster: Cluster, is_writer: bool| {
        source.is_standby.set(!is_writer);
        let members = Members::new(spec, process, cluster, &owner);
        let supervisor = Supervisor {
            members: &members,
            source: &source,
            pod: &pod,
            term: is_writer.then(|| source.begin_term()),
            written: lease.is_none().then_some(&written),
            poll,
        };
        Box::pin(supervisor.run()).await
    };
    let terms = async {
        match (&lease, spec.set.run_lease(&cluster, &owner, process)) {
            (Some(lease), _) => run_elected(lease, &cluster, term).await,
            (None, Some(lease)) => {
                let work = async || term(lease.guard(&cluster), true).await;
                lease.run_forever(work, async || None).await
            }
            (None, None) => match term(cluster.clone(), true).await {},
        }
    };
    let verdict = || pin_verdict::verdict(&pod, &source);
    let changed = async || pin_verdict::changed(&pod).await;
    tokio::select! {
        never = Pinned::follow_if_any(pinned, lease.as_deref(), verdict, changed) => never,
        held = terms => Err(failure(held)),
        never = source.follow(&owner, &cluster, triggers) => never,
    }
}

/// A pod that follows a remote source can begin on the stored revisions of its sets.
async fn recorded_platform(
    spec: &PlatformSpec,
    process: &Process,
    error: InputError,
) -> Result<Owner, Fatal> {
    let bundle = &spec.set.bundle;
    let can_do_without =
        !bundle.sources.followed_remotes().is_empty() && bundle.expect_hash.is_none();
    let Some(owner) = bundle.given_owner().filter(|_| can_do_without) else {
        return Err(error.into());
    };
    let cluster = process.cluster().await.map_err(bad_input)?;
    let record = read_record(&cluster, &owner).await.ok().flatten();
    record
        .and_then(|it| it.platform)
        .map(|_| owner)
        .ok_or(error.into())
}

async fn run_elected(
    lease: &Lease,
    cluster: &Cluster,
    term: impl AsyncFn(Cluster, bool) -> Infallible,
) -> ! {
    let mut states = lease.leader_state();
    let _ = states.wait_for(|it| *it != LeaderState::Unsure(None)).await;
    loop {
        let is_leading = states.borrow_and_update().is_leading();
        // A standby's engines must not begin to write when the Lease is gained.
        let fence = if is_leading {
            lease.fence()
        } else {
            Fence::default()
        };
        tokio::select! {
            biased;
            _ = states.wait_for(|it| it.is_leading() != is_leading) => {}
            never = term(cluster.fenced(fence), is_leading) => match never {},
        }
    }
}
