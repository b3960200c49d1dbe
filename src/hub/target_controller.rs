//! The hub's control loop for every target, push or pull, whether or not its link is running. It
//! queues each target for [`heartbeat`] and for [`finalizers`].

use std::{cell::RefCell, time::Duration};

use tokio::{
    sync::mpsc::unbounded_channel,
    time::{interval, sleep},
};

use super::{
    api::{self, SyncTarget},
    finalizers,
    heartbeat::{self, Heartbeats},
    options::RETRY,
    state::Hub,
};
use crate::{
    cluster::{Change, Detail, Query},
    object::apis,
    queue::Queue,
};

/// Every target is queued this often, which also retries failures.
const TICK: Duration = Duration::from_millis(500);
const WORKERS: usize = 16;

pub async fn run(hub: &Hub) -> ! {
    let (sender, mut changes) = unbounded_channel();
    let targets = hub.watches.of(&api::targets(), &sender);
    let leases = Query::all(
        &apis::leases(),
        Some(&hub.options.namespace),
        Detail::Metadata,
    );
    let leases = hub.watches.join(leases, &sender);
    let heartbeats = RefCell::new(Heartbeats::default());
    let health_queue = Queue::default();
    let finalizer_queue = Queue::default();
    let dispatch = async {
        let mut tick = interval(TICK);
        loop {
            let change = tokio::select! {
                change = changes.recv() => change,
                _ = tick.tick() => None,
            };
            if targets.check().is_err() || leases.check().is_err() {
                heartbeats.borrow_mut().restart_timeouts();
                continue;
            }
            hub.refresh_targets(&targets);
            let names = match change {
                Some(Change::Object(lease)) if lease.namespace().is_some() => {
                    let name = SyncTarget::name_of_lease(lease.name());
                    let Some(target) = name.and_then(|name| hub.target(name)) else {
                        continue;
                    };
                    heartbeats.borrow_mut().record(&target);
                    vec![target.name().into()]
                }
                Some(Change::Object(target)) => vec![target.name().into()],
                _ => hub.target_names(),
            };
            for name in names {
                health_queue.push(name.clone());
                finalizer_queue.push(name);
            }
        }
    };
    let report_health = async |name: &String| {
        let Some(target) = hub.target(name) else {
            return;
        };
        let heartbeat = heartbeats
            .borrow_mut()
            .judge(&target, hub.options.heartbeat_timeout);
        if let Err(error) = heartbeat::report_health(hub, &target, heartbeat).await {
            tracing::debug!(target = name, "cannot write the status: {error}");
        }
    };
    let reconcile_finalizers = async |name: &String| {
        let Some(target) = hub.target(name) else {
            return;
        };
        if let Err(error) = finalizers::reconcile(hub, &target).await
            && !error.is_lost_race()
        {
            tracing::warn!(target = name, "cannot look after its finalizers: {error}");
            sleep(RETRY.cap).await;
        }
    };
    tokio::select! {
        never = dispatch => never,
        never = health_queue.work(WORKERS, report_health) => never,
        never = finalizer_queue.work(WORKERS, reconcile_finalizers) => never,
    }
}
