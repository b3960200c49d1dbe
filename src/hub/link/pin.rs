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

/// A hub with an older CRD refuses this manager's field, and still takes the rest of the status.
const MANAGER: &str = "sync-pin";
/// A release writes its record in bursts, and one look is enough for a burst.
const DEBOUNCE: Duration = Duration::from_millis(20);

pub type PinOrders = watch::Receiver<Option<PinOrder>>;

/// Returns only if the target is paused or its spec is invalid.
pub async fn run(connection: &MemberConnection, mut orders: PinOrders) {
    let target = &connection.target;
    if target.spec.paused || target.spec_error.is_some() {
        return;
    }
    let options = &connection.hub.options;
    // An agent reports on its first record unasked, so that a reader of the hub sees it too.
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
                    Box::pin(Carrier::new(connection, record).run(of_record)).await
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

struct Carrier<'a> {
    connection: &'a MemberConnection,
    member: Cluster,
    record: PinnedRecord,
    report: PinReport,
    may_patch: bool,
}

impl<'a> Carrier<'a> {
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

    /// A watch shows each change of the record. Only a look shows that the pod has stopped, and
    /// looks slow down to one for each heartbeat.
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
        let (mut quiet_looks, mut last_error) = (0_u32, None);
        loop {
            let order = orders.borrow_and_update().clone();
            let change = order
                .filter(|order| order.record == self.report.record)
                .and_then(|order| order.change);
            let before = self.report.clone();
            if let Err(error) = self.look(change.as_ref()).await {
                self.report.pod = self.answer_for(&error);
            }
            let published = publish(self.connection, Some(self.report.clone())).await;
            let error = published.err();
            if let Some(error) = error.clone().filter(|_| error != last_error) {
                warn_unpublished(error);
            }
            last_error = error;
            quiet_looks = match self.report == before {
                true => quiet_looks.saturating_add(1),
                false => 0,
            };
            tokio::select! {
                Ok(()) = orders.changed() => quiet_looks = 0,
                Some(_) = changes.recv() => sleep(DEBOUNCE).await,
                () = sleep(pauses.after(quiet_looks)) => {}
            }
            while changes.try_recv().is_ok() {}
        }
    }

    async fn look(&mut self, change: Option<&PinChange>) -> Result<(), ApiError> {
        if !self.may_patch().await? {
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

    /// Lets a rollout learn of a missing right before it has moved any cluster.
    async fn may_patch(&mut self) -> Result<bool, ApiError> {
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

/// A link that starts again goes on from what the target has stored.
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

/// Writes only a change. `None` removes the report.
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
