//! Carries a rollout's pin from the target to the member's record, and the pod's answer back.

use std::{future::pending, time::Duration};

use tokio::{
    sync::{mpsc::unbounded_channel, watch},
    time::sleep,
};

use super::connection::MemberConnection;
use crate::{
    cluster::{ApiError, Backoff, Cause, Cluster, Detail, Query, Reflector, retry_until_ok},
    hub::{
        api::{PinChange, PinOrder, PinReport, RecordName, StoredPinReport, SyncTargetStatus},
        options::RETRY,
        rules::pin::may_carry,
    },
    inventory::{PinRequest, PodAnswer},
    object::apis,
    release::{PinWriteError, PinnedRecord},
};

/// `status.pin` has its own field manager, so that a hub whose older CRD lacks the field still accepts the
/// rest of the status.
const MANAGER: &str = "sync-pin";
/// The pod writes its record in bursts, and one read after a burst is enough.
const DEBOUNCE: Duration = Duration::from_millis(20);

pub type PinOrders = watch::Receiver<Option<PinOrder>>;

/// Returns only if the target is paused or its spec is invalid.
pub async fn run(connection: &MemberConnection, mut orders: PinOrders) {
    if !connection.target.may_sync() {
        return;
    }
    let options = &connection.hub.options;
    // Without an order, an agent reports on its first `--allow-pin` record, so that readers of the hub see that pin too.
    let record_of = |order: &Option<PinOrder>| match order {
        Some(order) => Some(order.record.clone()),
        None => options.allowed_pins.iter().flatten().next().cloned(),
    };
    loop {
        let record = record_of(&orders.borrow_and_update());
        let of_record = orders.clone();
        let serve = async {
            let report = match &record {
                Some(record) if options.allows_pin(record) => {
                    Box::pin(PinCarrier::new(connection, record).run(of_record)).await
                }
                Some(record) => Some(PinReport {
                    pod: PodAnswer::NotPinned(format!(
                        "its agent does not allow the pin; install the agent with --allow-pin {record}"
                    )),
                    ..last_report(connection, record)
                }),
                None => None,
            };
            let attempt = async || publish(connection, report.clone()).await;
            retry_until_ok(RETRY, attempt, warn_unpublished).await;
            pending().await
        };
        tokio::select! {
            biased;
            changed = orders.wait_for(|order| record_of(order) != record) => {
                if changed.is_err() {
                    return;
                }
            }
            () = serve => {}
        }
    }
}

struct PinCarrier<'a> {
    connection: &'a MemberConnection,
    member: Cluster,
    record: PinnedRecord,
    report: PinReport,
    may_patch: bool,
}

impl<'a> PinCarrier<'a> {
    fn new(connection: &'a MemberConnection, record: &RecordName) -> Self {
        // A pin does not wait behind the link's copies.
        let member = connection.on_member.with_own_queue().managed_by(MANAGER);
        Self {
            connection,
            record: PinnedRecord::new(&member, &record.owner()),
            member,
            report: last_report(connection, record),
            may_patch: false,
        }
    }

    /// A watch shows each change of the record, but a pod that has stopped changes nothing. So the record is also
    /// polled, less and less often while nothing changes, down to once per heartbeat interval.
    async fn run(mut self, mut orders: PinOrders) -> ! {
        let (sender, mut changes) = unbounded_channel();
        let query = Query {
            detail: Detail::Metadata,
            ..Query::one(
                &apis::config_maps(),
                &self.report.record.owner().record_key(),
            )
        };
        let _watch = Reflector::start(&self.member, query, Some(sender));
        let pauses = Backoff {
            cap: self.connection.hub.options.heartbeat_interval,
            ..RETRY
        };
        let (mut quiet_polls, mut last_error) = (0_u32, None);
        loop {
            let order = orders.borrow_and_update().clone();
            let change = order
                .filter(|order| order.record == self.report.record)
                .and_then(|order| order.change);
            let before = self.report.clone();
            if let Err(error) = self.sync_record(change.as_ref()).await {
                self.report.pod = self.answer_for(&error);
            }
            let published = publish(self.connection, Some(self.report.clone())).await;
            let error = published.err();
            if let Some(error) = error.clone().filter(|_| error != last_error) {
                warn_unpublished(error);
            }
            last_error = error;
            quiet_polls = match self.report == before {
                true => quiet_polls.saturating_add(1),
                false => 0,
            };
            tokio::select! {
                Ok(()) = orders.changed() => quiet_polls = 0,
                Some(_) = changes.recv() => sleep(DEBOUNCE).await,
                () = sleep(pauses.after(quiet_polls)) => {}
            }
            while changes.try_recv().is_ok() {}
        }
    }

    async fn sync_record(&mut self, change: Option<&PinChange>) -> Result<(), ApiError> {
        if !self.review_patch_right().await? {
            self.report.pod = self.lacks_right("it may not patch the record");
            return Ok(());
        }
        let mut found = self.record.read().await?;
        // Only the record of a `--pinned` pod is ever written.
        let is_pinned = !matches!(found.pod, PodAnswer::NotPinned(_));
        if let Some(change) = change.filter(|it| is_pinned && it.request != self.report.settled) {
            if may_carry(change, &self.report.settled, &found.request) {
                match self.record.write(&change.request).await {
                    Ok(()) => tracing::info!(pin = change.request.pin.as_deref(), "pinned"),
                    Err(PinWriteError::Api(error)) => return Err(error),
                    Err(passed_over) => tracing::warn!("the pin is not carried: {passed_over}"),
                }
                found = self.record.read().await?;
            } else if found.request != change.request {
                tracing::warn!("the pin is not carried, because the member has a later one");
            }
            self.report.settled = change.request.clone();
        }
        (self.report.request, self.report.pod) = (found.request, found.pod);
        Ok(())
    }

    /// Reviews the right until it is granted, so that a rollout learns of a missing right before it has pinned any cluster.
    async fn review_patch_right(&mut self) -> Result<bool, ApiError> {
        if !self.may_patch {
            let (api, key) = (apis::config_maps(), self.report.record.owner().record_key());
            let (namespace, name) = (key.namespace(), Some(key.name()));
            self.may_patch = self.member.can_i("patch", &api, namespace, name).await?;
        }
        Ok(self.may_patch)
    }

    fn lacks_right(&self, which: &str) -> PodAnswer {
        let (target, record) = (&self.connection.target, &self.report.record);
        let command = match target.is_push() {
            true => format!("sync hub --print-rbac member --target {}", target.name()),
            false => format!("sync agent --allow-pin {record} --print-install"),
        };
        PodAnswer::NotPinned(format!(
            "its link lacks a right; apply the roles from `{command}` on the member: {which}"
        ))
    }

    fn answer_for(&self, error: &ApiError) -> PodAnswer {
        match error.cause {
            Cause::Forbidden => self.lacks_right(&error.to_string()),
            _ => PodAnswer::Unreachable(format!("its link cannot reach the record: {error}")),
        }
    }
}

/// The report to start from. A restarted link takes the requests from `status.pin`, so that it handles no order twice.
fn last_report(connection: &MemberConnection, record: &RecordName) -> PinReport {
    let target = connection.hub.target(connection.target.name());
    let stored = target.and_then(|target| target.pin_report(record));
    let (settled, request): (PinRequest, PinRequest) =
        stored.map_or_else(Default::default, |it| (it.settled, it.request));
    PinReport {
        record: record.clone(),
        heartbeat_namespace: connection.hub.options.namespace.clone(),
        settled,
        request,
        pod: PodAnswer::default(),
    }
}

/// Writes `status.pin` if it differs from the stored one. `None` removes the report.
async fn publish(connection: &MemberConnection, report: Option<PinReport>) -> Result<(), ApiError> {
    let (hub, pin) = (&connection.hub, report.map(StoredPinReport::new));
    let stored = hub.target(connection.target.name());
    if stored.is_none_or(|target| target.status.pin == pin) {
        return Ok(());
    }
    let status = SyncTargetStatus {
        pin,
        ..SyncTargetStatus::default()
    };
    hub.apply_status(MANAGER, &connection.target, &status).await
}

fn warn_unpublished(error: ApiError) {
    tracing::warn!("cannot write status.pin, which needs a `sync hub` of this release: {error}");
}
