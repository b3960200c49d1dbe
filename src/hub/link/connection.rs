//! The connection to one member: its client, its cluster id, the Lease that fences writes, and the
//! heartbeat. Whatever talks to a member attaches to this, through [`MemberConnection::serve`].

use std::{future::pending, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::timeout;

use super::status::LinkStatus;
use crate::{
    cluster::{Backoff, Cause, Cluster, LeaderState, Lease, retry_until_ok},
    hub::{
        RequestError,
        api::{ConditionReason, ConditionState, ConditionType, SyncTarget},
        options::RETRY,
        requests::cluster_id,
        rules::LinkId,
        state::Hub,
    },
    inventory::Owner,
    object::apis,
};

const SHORTEST_LEASE: Duration = Duration::from_secs(3);

pub struct MemberConnection {
    pub hub: Arc<Hub>,
    pub id: LinkId,
    pub target: Arc<SyncTarget>,
    pub status: Arc<LinkStatus>,
    /// The set of copies on the member.
    pub copies: Owner,
    /// The clients for both sides refuse writes unless we hold `lease`.
    pub on_hub: Cluster,
    pub on_member: Cluster,
    /// On the member. Its holder is the only process that runs this link.
    pub lease: Lease,
}

enum ProbeError {
    /// The member does not answer, or the hub has not stored its id yet.
    Down,
    /// The cluster that answers does not have the id in `status.memberID`.
    OtherCluster,
}

impl MemberConnection {
    pub fn new(
        hub: Arc<Hub>,
        target: Arc<SyncTarget>,
        status: Arc<LinkStatus>,
        member: &Cluster,
    ) -> Self {
        let id = LinkId {
            hub: hub.id().into(),
            target: target.name().into(),
        };
        let copies = id.copies(&hub.options.namespace);
        let duration = hub
            .options
            .heartbeat_timeout
            .clamp(SHORTEST_LEASE, Lease::DURATION);
        let lease = Lease::new(member, copies.lease_key(), duration);
        Self {
            on_hub: hub.cluster.fenced(lease.fence()),
            on_member: member.fenced(lease.fence()),
            hub,
            id,
            target,
            status,
            copies,
            lease,
        }
    }

    /// Keeps the Lease and the heartbeat, and runs `flows` while the member has the stored cluster id
    /// and we hold the Lease. `flows` is dropped when either ends, and called again when both hold.
    pub async fn serve(&self, flows: impl AsyncFn()) -> ! {
        let backoff = Backoff {
            cap: RETRY.cap.min(self.hub.options.heartbeat_interval),
            ..RETRY
        };
        loop {
            retry_until_ok(backoff, async || self.probe().await, drop).await;
            tokio::select! {
                never = self.lease.keep() => never,
                never = self.while_leading(&flows) => never,
                () = self.send_heartbeats() => {}
            }
        }
    }

    /// Whether the target receives this Namespace of the hub.
    pub fn receives(&self, namespace: &Value) -> bool {
        self.hub.selects(&self.target, namespace)
    }

    /// Whether the member still has the stored cluster id. It reads the id now, for a caller that cannot rely
    /// on the last probe.
    pub async fn is_expected_cluster(&self) -> Result<bool, RequestError> {
        let id = cluster_id(&self.on_member).await?;
        Ok(self.stored_member_id() == Some(id))
    }

    fn stored_member_id(&self) -> Option<String> {
        let stored = self.hub.target(self.target.name())?;
        stored.status.member_id.clone()
    }

    /// Reads the member's id with the client that does the work, and sets `ControlPlaneHealthy`.
    async fn probe(&self) -> Result<(), ProbeError> {
        let report = |state| self.status.set(ConditionType::ControlPlaneHealthy, state);
        let id = match cluster_id(&self.on_member.unqueued()).await {
            Ok(id) => id,
            Err(error) => {
                let message = format!("cannot read the member's kube-system: {error}");
                report(ConditionState::no(reason_for(&error), message));
                return Err(ProbeError::Down);
            }
        };
        if let Some(stored) = self.stored_member_id().filter(|stored| *stored != id) {
            let message = format!(
                "this is the cluster {id}, not {stored}, so nothing is synced; correct the kubeconfig, or delete the target and create it again"
            );
            report(ConditionState::no(ConditionReason::MemberChanged, message));
            return Err(ProbeError::OtherCluster);
        }
        let is_stored = self.store_member_id(id).await;
        report(ConditionState::yes());
        is_stored.then_some(()).ok_or(ProbeError::Down)
    }

    /// Offers the id for `status.memberID`, and returns whether the hub has stored it. Nothing is written to
    /// the member until then.
    async fn store_member_id(&self, id: String) -> bool {
        self.status.set_member_id(id.clone());
        let mut targets = self.hub.target_changes();
        let stored = async {
            while self.stored_member_id().is_none() {
                let _ = targets.changed().await;
            }
        };
        let _ = timeout(self.hub.options.heartbeat_interval, stored).await;
        self.stored_member_id() == Some(id)
    }

    /// Returns if the member turns out to be another cluster.
    async fn send_heartbeats(&self) {
        let mut leader_state = self.lease.leader_state();
        loop {
            let jitter = 1.0 - fastrand::f32() / 5.0;
            let interval = self.hub.options.heartbeat_interval.mul_f32(jitter);
            // Probe at once when the Lease is lost or won: that is the first sign that the member
            // went down or came back.
            let _ = timeout(interval, leader_state.changed()).await;
            match self.probe().await {
                Err(ProbeError::OtherCluster) => return,
                Ok(()) if self.lease.fence().is_open() => self.send_heartbeat().await,
                Ok(()) | Err(ProbeError::Down) => {}
            }
        }
    }

    /// Renews the target's Lease on the hub, which is not the link's Lease on the member.
    async fn send_heartbeat(&self) {
        let options = &self.hub.options;
        let api = apis::leases();
        let key = api.key(Some(&options.namespace), &self.target.lease_name());
        let mut lease = Lease::renewal(&key, Lease::identity(), options.heartbeat_timeout);
        lease.metadata.owner_references = Some(vec![self.target.owner_reference()]);
        if let Err(error) = self.hub.cluster.unqueued().apply_typed(&key, &lease).await {
            tracing::warn!("cannot renew {key} on the hub: {error}");
        }
    }

    async fn while_leading(&self, flows: &impl AsyncFn()) -> ! {
        let mut leader_state = self.lease.leader_state();
        loop {
            let state = leader_state.borrow_and_update().clone();
            let act = async {
                match state {
                    LeaderState::Leading => flows().await,
                    LeaderState::Following(holder) => {
                        tracing::warn!("standing by: {holder} runs this link")
                    }
                    LeaderState::Unsure(Some(error)) if error.cause == Cause::Forbidden => {
                        let message = format!("cannot take its Lease on the member: {error}");
                        let state = ConditionState::no(ConditionReason::Forbidden, message);
                        self.status.set(ConditionType::Authorized, state);
                    }
                    LeaderState::Unsure(_) => {}
                }
                pending().await
            };
            tokio::select! {
                never = act => never,
                _ = leader_state.changed() => {}
            }
        }
    }
}

fn reason_for(error: &RequestError) -> ConditionReason {
    match error {
        RequestError::Api(error) if error.cause == Cause::Unauthorized => {
            ConditionReason::Unauthorized
        }
        RequestError::Api(error) if error.cause == Cause::Forbidden => ConditionReason::Forbidden,
        _ => ConditionReason::Unreachable,
    }
}
