//! Waits for deleted orphans whose finalizers have yet to run.

use futures::{StreamExt, stream};
use tokio::time::Instant;

use crate::{
    cluster::{ApiError, Backoff, Cause, poll_until},
    object::Live,
    plan::{Reason, State},
    reconcile::{Context, Notice},
};

const DELETION_POLL: Backoff = Backoff::millis(20, 500);

/// Waits for each object up to its deadline, and returns those that are still there.
pub async fn remaining(context: &Context, deleting: Vec<(&Live, Instant)>) -> Vec<Live> {
    if let Some((first, _)) = deleting
        .iter()
        .find(|(_, deadline)| *deadline > Instant::now())
    {
        context.notify(Notice::Deleting {
            first: &first.key,
            objects: deleting.len(),
        });
    }
    let waits = stream::iter(deleting).map(|(live, deadline)| wait_for(context, live, deadline));
    waits
        .buffered(context.cluster.concurrency())
        .filter_map(async |remaining| remaining)
        .collect()
        .await
}

/// The object as last seen, unless it is gone.
async fn wait_for(context: &Context, listed: &Live, deadline: Instant) -> Option<Live> {
    let api = context.cache.api(&listed.key.kind())?;
    let mut last = listed.clone();
    let gone = poll_until(DELETION_POLL, deadline, async || {
        let found = match context.cluster.get(&api, &listed.key).await {
            // Its CRD has been deleted since.
            Err(error)
                if error.cause == Cause::NotServed
                    && context.cluster.is_gone(&api.kind).await? =>
            {
                None
            }
            Err(error) if error.is_transient() => return Ok(None),
            found => found?,
        };
        match found.filter(|object| object["metadata"]["uid"] == *listed.uid) {
            Some(object) => last = Live::new(&api.kind, &object),
            None => return Ok(Some(())),
        }
        Ok::<_, ApiError>(None)
    });
    if let Ok(Some(())) = gone.await {
        context.cache.forget(listed);
        context.store_orphan(listed, Some(State::Deleted.into()));
        return None;
    }
    let outcome = State::Deleting.because(Reason::AwaitsFinalizers(last.blocking_finalizers()));
    context.store_orphan(&last, Some(outcome));
    Some(last)
}
