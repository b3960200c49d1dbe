//! One link: it connects, proves that the member is the right one and that it is the only writer,
//! and then runs the flows in both directions.

mod context;
mod down;
mod down_status;
mod engine_access;
mod flows;
mod negotiator;
mod status;
mod up;
mod verifier;

use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, OnceLock},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
pub use negotiator::missing_verbs;
use status::LinkStatus;
use tokio::time::{sleep, timeout};

use super::{
    Hub, RETRY,
    api::{self, ConditionState, ConditionType, SyncTarget},
    cluster_id,
    rules::{LinkId, credential::Credential},
};
use crate::{
    cluster::{ApiError, Cause, Cluster, LeaderState, Lease},
    object::Key,
};

const PIN_POLL: Duration = Duration::from_millis(20);

/// How to reach the member.
pub enum MemberAccess {
    /// We are an agent inside it.
    Local(Cluster),
    /// The Secret, and the untrusted kubeconfig in it.
    Kubeconfig(Key, Vec<u8>),
    Refused(ConditionState),
}

/// It serves one generation of one target with one credential; any change starts a new link.
pub struct Link {
    hub: Arc<Hub>,
    id: LinkId,
    target: Arc<SyncTarget>,
    access: MemberAccess,
    status: LinkStatus,
    /// On the member.
    lease: OnceLock<Lease>,
}

/// The two clusters of a link that holds its Lease. Neither takes a write once it has lost it.
#[derive(Clone)]
struct Clusters {
    hub: Cluster,
    member: Cluster,
}

impl Link {
    pub(super) fn new(hub: Arc<Hub>, target: Arc<SyncTarget>, access: MemberAccess) -> Self {
        let id = LinkId {
            hub: hub.id().into(),
            target: target.name().into(),
        };
        Self {
            hub,
            id,
            target,
            access,
            status: LinkStatus::default(),
            lease: OnceLock::new(),
        }
    }

    pub fn serves(&self, target: &SyncTarget) -> bool {
        (&self.target.uid, self.target.generation) == (&target.uid, target.generation)
    }

    pub fn uses(&self, access: &MemberAccess) -> bool {
        match (&self.access, access) {
            (MemberAccess::Local(_), MemberAccess::Local(_)) => true,
            (MemberAccess::Kubeconfig(_, ours), MemberAccess::Kubeconfig(_, theirs)) => {
                ours == theirs
            }
            (MemberAccess::Refused(ours), MemberAccess::Refused(theirs)) => ours == theirs,
            _ => false,
        }
    }

    pub fn problems(&self) -> Vec<String> {
        if self.has_rival() || self.target.spec.paused {
            Vec::new()
        } else {
            self.status.problems()
        }
    }

    pub async fn release(&self) {
        if let Some(lease) = self.lease.get() {
            lease.release().await;
        }
    }

    pub async fn run(&self) {
        tokio::select! {
            never = self.publish() => never,
            never = self.work() => never,
        }
    }

    /// Two links with one identity would overwrite each other's reports without end. So one that follows says
    /// nothing, nor does an agent without the Lease while there is a heartbeat: that may be another agent's.
    fn may_report(&self, target: &SyncTarget) -> bool {
        let is_leading = self
            .lease
            .get()
            .is_some_and(|lease| lease.leader_state().borrow().is_leading());
        let is_served = target.status.member_id.is_some()
            && target
                .status
                .conditions
                .holds(ConditionType::HeartbeatHealthy)
                == Some(true);
        let has_floor = is_leading && !self.status.has_failed(ConditionType::ControlPlaneHealthy);
        self.serves(target) && !self.has_rival() && (target.is_push() || has_floor || !is_served)
    }

    fn has_rival(&self) -> bool {
        self.lease.get().is_some_and(|lease| {
            matches!(*lease.leader_state().borrow(), LeaderState::Following(_))
        })
    }

    async fn work(&self) -> ! {
        if let Some(spec_error) = &self.target.spec_error {
            self.status.set(
                ConditionType::SpecValid,
                ConditionState::no("Malformed", spec_error),
            );
        }
        let member = match self.connect().await {
            Ok(member) => member,
            Err(verdict) => {
                self.status.set(
                    ConditionType::ControlPlaneHealthy,
                    ConditionState::no("NoCredential", "there is no usable kubeconfig"),
                );
                self.status.set(ConditionType::SecretValid, verdict);
                match pending::<Infallible>().await {}
            }
        };
        self.status
            .set(ConditionType::SecretValid, ConditionState::yes());
        let options = &self.hub.options;
        let key = self.id.copies(&options.namespace).lease_key();
        let lease = self.lease.get_or_init(|| {
            Lease::new(
                &member,
                key,
                options
                    .heartbeat_timeout
                    .clamp(Duration::from_secs(3), Lease::DURATION),
            )
        });
        let clusters = Clusters {
            hub: self.hub.cluster.fenced(lease.fence()),
            member: member.fenced(lease.fence()),
        };
        loop {
            let mut round = 0;
            while self.probe(&member).await != Probe::Healthy {
                sleep(RETRY.after(round).min(options.heartbeat_interval)).await;
                round += 1;
            }
            tokio::select! {
                never = lease.keep() => never,
                never = self.lead(lease, &clusters) => never,
                () = self.send_heartbeats(&member, lease) => {}
            }
        }
    }

    async fn connect(&self) -> Result<Cluster, ConditionState> {
        let (secret, text) = match &self.access {
            MemberAccess::Local(member) => return Ok(member.clone()),
            MemberAccess::Refused(verdict) => return Err(verdict.clone()),
            MemberAccess::Kubeconfig(secret, text) => (secret, text),
        };
        let invalid = |why: &dyn std::fmt::Display| {
            ConditionState::no(
                "SecretInvalid",
                format!("the kubeconfig in {secret} is refused: {why}"),
            )
        };
        let options = &self.hub.options;
        let kubeconfig = Credential::read(text, None)
            .and_then(|found| found.to_kubeconfig(&options.exec_plugins));
        let member = Cluster::from_kubeconfig(
            kubeconfig.map_err(|error| invalid(&error))?,
            &options.settings,
        )
        .await;
        if let Ok(member) = &member {
            tracing::info!("writing to the member at {}", member.server());
        }
        // The client's own words may quote the credential.
        member.map_err(|_| invalid(&"no client can be made from its certificates, token or plugin"))
    }

    /// Asks with the client that does the work, and pins the member's identity on first contact.
    async fn probe(&self, member: &Cluster) -> Probe {
        let pinned = || {
            self.hub
                .target(self.target.name())
                .and_then(|target| target.status.member_id.clone())
        };
        let (probe, verdict) = match cluster_id(&member.unqueued()).await {
            Ok(id) if pinned().is_some_and(|pinned| pinned != id) => {
                let message = format!(
                    "this is the cluster {id}, not {}, so nothing is synced; correct the kubeconfig, or delete the target and create it again",
                    pinned().unwrap_or_default()
                );
                (
                    Probe::OtherCluster,
                    ConditionState::no("MemberChanged", message),
                )
            }
            Ok(id) => {
                self.status.pin(id.clone());
                // Nothing is written to a member before the hub has stored which cluster it is.
                let stored = async {
                    while pinned().is_none() {
                        sleep(PIN_POLL).await;
                    }
                };
                let _ = timeout(self.hub.options.heartbeat_interval, stored).await;
                (
                    if pinned() == Some(id) {
                        Probe::Healthy
                    } else {
                        Probe::Down
                    },
                    ConditionState::yes(),
                )
            }
            Err(error) => (
                Probe::Down,
                ConditionState::no(
                    reason_for(&error),
                    format!("cannot read the member's kube-system: {error}"),
                ),
            ),
        };
        self.status.set(ConditionType::ControlPlaneHealthy, verdict);
        probe
    }

    /// Ends if the member turns out to be another cluster.
    async fn send_heartbeats(&self, member: &Cluster, lease: &Lease) {
        let (interval, mut leader_state) =
            (self.hub.options.heartbeat_interval, lease.leader_state());
        loop {
            // Losing or winning the member's Lease is the first sign that the member went or came back.
            let _ = timeout(
                interval.mul_f32(1.0 - fastrand::f32() / 5.0),
                leader_state.changed(),
            )
            .await;
            match self.probe(member).await {
                Probe::OtherCluster => return,
                Probe::Healthy if lease.fence().is_open() => self.beat().await,
                _ => {}
            }
        }
    }

    async fn beat(&self) {
        let (api, targets) = (Lease::api(), api::targets());
        let key = Key::new(
            &api.kind,
            Some(&self.hub.options.namespace),
            &self.target.lease_name(),
        );
        let mut body = Lease::renewal(&key, Lease::identity(), self.hub.options.heartbeat_timeout);
        body.metadata.owner_references = Some(vec![OwnerReference {
            api_version: targets.api_version(),
            kind: targets.kind.name().into(),
            name: self.target.name().into(),
            uid: self.target.uid.to_string(),
            ..Default::default()
        }]);
        if let Err(error) = self
            .hub
            .cluster
            .unqueued()
            .apply_typed(&api, &key, &body)
            .await
        {
            tracing::warn!("cannot renew {key} on the hub: {error}");
        }
    }

    /// Syncs whenever we hold the member's Lease.
    async fn lead(&self, lease: &Lease, clusters: &Clusters) -> ! {
        let mut leader_state = lease.leader_state();
        loop {
            let now = leader_state.borrow_and_update().clone();
            let sync = async {
                match now {
                    LeaderState::Leading => self.sync(clusters).await,
                    LeaderState::Following(holder) => {
                        tracing::warn!("standing by: {holder} runs this link")
                    }
                    LeaderState::Unsure(Some(error)) if error.cause == Cause::Forbidden => {
                        self.status.set(
                            ConditionType::Authorized,
                            ConditionState::no(
                                "Forbidden",
                                format!("cannot take its Lease on the member: {error}"),
                            ),
                        );
                    }
                    LeaderState::Unsure(_) => {}
                }
                pending().await
            };
            tokio::select! {
                never = sync => never,
                _ = leader_state.changed() => {}
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Probe {
    Healthy,
    Down,
    OtherCluster,
}

fn reason_for(error: &ApiError) -> &'static str {
    match error.cause {
        Cause::Unauthorized => "Unauthorized",
        Cause::Forbidden => "Forbidden",
        _ => "Unreachable",
    }
}
