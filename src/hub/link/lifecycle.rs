//! One link from start to release: it connects, attaches the flows, and publishes its status.

use std::sync::{Arc, OnceLock};

use tokio::sync::watch;

use super::{
    MemberAccess, connection::MemberConnection, flows, pin, pods::streams, status::LinkStatus,
};
use crate::{
    cluster::{LeaderState, retry_until_ok},
    hub::{
        api::{ConditionReason, ConditionState, ConditionType, PinOrder, SyncTarget},
        options::RETRY,
        requests::MANAGER,
        state::Hub,
    },
};

/// Serves one generation of one target with one credential. Any change to those starts a new link.
pub struct Link {
    hub: Arc<Hub>,
    target: Arc<SyncTarget>,
    access: MemberAccess,
    status: Arc<LinkStatus>,
    pin_order: watch::Sender<Option<PinOrder>>,
    /// Set once there is a client for the member.
    connection: OnceLock<Arc<MemberConnection>>,
}

impl Link {
    pub fn new(hub: Arc<Hub>, target: Arc<SyncTarget>, access: MemberAccess) -> Self {
        Self {
            pin_order: watch::Sender::new(target.pin_order.clone()),
            hub,
            target,
            access,
            status: Arc::default(),
            connection: OnceLock::new(),
        }
    }

    pub fn serves(&self, target: &SyncTarget) -> bool {
        self.target.uid == target.uid && self.target.generation == target.generation
    }

    pub fn uses(&self, access: &MemberAccess) -> bool {
        self.access.is_same(access)
    }

    /// Passes a changed pin order to the link. The order is in annotations, so it changes without a new generation.
    pub fn note(&self, target: &SyncTarget) {
        if *self.pin_order.borrow() != target.pin_order {
            self.pin_order.send_replace(target.pin_order.clone());
        }
    }

    /// The lines of an agent's `/ready`.
    pub fn problems(&self) -> Vec<String> {
        let is_standby = matches!(self.leader_state(), LeaderState::Following(_));
        if is_standby || self.target.spec.paused {
            return Vec::new();
        }
        self.status.problems()
    }

    pub async fn run(&self) {
        tokio::select! {
            never = self.publish_status() => never,
            () = self.connect_and_sync() => {}
        }
    }

    pub async fn release(&self) {
        if let Some(connection) = self.connection.get() {
            connection.lease.release().await;
        }
    }

    fn leader_state(&self) -> LeaderState {
        let connection = self.connection.get();
        connection.map_or(LeaderState::Unsure(None), |connection| {
            connection.lease.leader_state().borrow().clone()
        })
    }

    /// Connects to the member, and then syncs until the link is dropped.
    async fn connect_and_sync(&self) {
        let status = &self.status;
        if let Some(error) = &self.target.spec_error {
            status.fail(ConditionType::SpecValid, ConditionReason::Malformed, error);
        }
        let refused = |refusal| {
            status.set(ConditionType::SecretValid, refusal);
            let message = "there is no usable kubeconfig";
            let unreachable = ConditionState::no(ConditionReason::NoCredential, message);
            status.set(ConditionType::ControlPlaneHealthy, unreachable);
        };
        // An exec plugin that fails now may work later.
        let connect = async || self.access.client(&self.hub.options).await;
        let member = retry_until_ok(RETRY, connect, refused).await;
        status.set(ConditionType::SecretValid, ConditionState::yes());
        let (hub, target) = (self.hub.clone(), self.target.clone());
        let connection = MemberConnection::new(hub, target, status.clone(), &member);
        let connection = self.connection.get_or_init(|| connection.into());
        // The pods of a paused target can still be reached.
        let work = async || {
            let pins = Box::pin(pin::run(connection, self.pin_order.subscribe()));
            _ = tokio::join!(flows::run(connection), streams::run(connection), pins);
        };
        Box::pin(connection.serve(work)).await
    }

    async fn publish_status(&self) -> ! {
        let mut last_error = None;
        loop {
            self.status.publication_due().await;
            let Some(target) = self.hub.target(self.target.name()) else {
                continue;
            };
            let is_member_down = self.status.has_failed(ConditionType::ControlPlaneHealthy);
            if !self.serves(&target) || !may_publish(&target, &self.leader_state(), is_member_down)
            {
                continue;
            }
            let Some(update) = self.status.update_for(&target) else {
                continue;
            };
            let error = self.hub.apply_status(MANAGER, &target, &update).await.err();
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("cannot write the target's status: {error}");
            }
            last_error = error;
        }
    }
}

/// Two links for one target would overwrite each other's status without end. So a standby never
/// publishes. An agent that lacks the Lease or cannot reach its member publishes only while there
/// is no heartbeat, since a heartbeat may come from another agent.
fn may_publish(target: &SyncTarget, leader_state: &LeaderState, is_member_down: bool) -> bool {
    let has_heartbeat = target.status.member_id.is_some()
        && target
            .status
            .conditions
            .holds(ConditionType::HeartbeatHealthy)
            == Some(true);
    match leader_state {
        LeaderState::Following(_) => false,
        LeaderState::Leading if !is_member_down => true,
        _ => target.is_push() || !has_heartbeat,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_one_of_several_agents_publishes() {
        let pull = json!({});
        let push = json!({"kubeconfigSecretRef": {"name": "a"}});
        let leading = LeaderState::Leading;
        let following = LeaderState::Following("other".into());
        let unsure = LeaderState::Unsure(None);
        for (case, spec, leader_state, is_member_down, has_heartbeat, expected) in [
            ("the leader", &pull, &leading, false, true, true),
            ("a standby agent", &pull, &following, false, false, false),
            ("a standby hub", &push, &following, false, false, false),
            ("a cut-off leader", &pull, &leading, true, true, false),
            ("a cut-off agent", &pull, &unsure, true, true, false),
            ("the last agent", &pull, &unsure, true, false, true),
            ("a cut-off hub", &push, &unsure, true, true, true),
        ] {
            let mut target = SyncTarget::for_test("east", spec);
            target.status.member_id = Some("id".into());
            if has_heartbeat {
                target.status.conditions.set(
                    ConditionType::HeartbeatHealthy,
                    &ConditionState::yes(),
                    1,
                );
            }
            assert_eq!(
                may_publish(&target, leader_state, is_member_down),
                expected,
                "{case}"
            );
        }
    }
}
