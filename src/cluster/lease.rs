//! One writer at a time, by way of a Lease.
//!
//! Nobody trusts another's clock: a Lease has expired when we have seen it unchanged for its whole
//! duration. The holder stops writing after two thirds of that, counted from before it sent its
//! last successful renewal.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{ApiError, Cause, Cluster};
use crate::object::{Api, Key, apis};

const POLL: Duration = Duration::from_millis(750);

/// Open while it is certain that nobody else holds the Lease.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn is_open(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeaderState {
    Leading,
    /// Another holds it.
    Following(String),
    /// It has not been read yet, or cannot be.
    Unsure(Option<ApiError>),
}

impl LeaderState {
    pub fn is_leading(&self) -> bool {
        *self == Self::Leading
    }
}

impl std::fmt::Display for LeaderState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Leading => f.write_str("leading"),
            Self::Following(holder) => write!(f, "standing by: {holder} holds the Lease"),
            Self::Unsure(Some(error)) => {
                write!(f, "standing by: cannot take the Lease: {error}")
            }
            Self::Unsure(None) => f.write_str("standing by: the Lease has not been read yet"),
        }
    }
}

pub struct Lease {
    cluster: Cluster,
    key: Key,

    duration: Duration,
    fence: Fence,
    /// The Lease as last seen, and since when it has been so.
    seen: Mutex<Option<(Value, Instant)>>,
    leader_state: watch::Sender<LeaderState>,
}

impl Lease {
    pub const DURATION: Duration = Duration::from_secs(15);

    pub fn api() -> Arc<Api> {
        apis::leases()
    }

    /// Unique to the process: a restarted container must not inherit its predecessor's term.
    pub fn identity() -> &'static str {
        static IDENTITY: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
            format!(
                "{}_{:08x}",
                std::env::var("HOSTNAME").unwrap_or_else(|_| "sync".into()),
                fastrand::u32(..)
            )
        });
        &IDENTITY
    }

    pub fn new(cluster: &Cluster, key: Key, duration: Duration) -> Self {
        let leader_state = watch::Sender::new(LeaderState::Unsure(None));
        Self {
            cluster: cluster.unqueued(),
            key,
            duration,
            fence: Fence::default(),
            seen: Mutex::default(),
            leader_state,
        }
    }

    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    pub fn leader_state(&self) -> watch::Receiver<LeaderState> {
        self.leader_state.subscribe()
    }

    /// Who holds it now, judged by the wall clock, for a process that cannot wait to see.
    pub async fn holder(&self) -> Result<Option<String>, ApiError> {
        let lease = self
            .cluster
            .get(&Self::api(), &self.key)
            .await?
            .unwrap_or_default();
        let renewed = lease["spec"]["renewTime"]
            .as_str()
            .and_then(|time| time.parse::<Timestamp>().ok());
        let is_fresh = renewed.is_some_and(|renewed| {
            Timestamp::now().as_second() - renewed.as_second() <= duration(&lease).as_secs() as i64
        });
        Ok(holder(&lease)
            .filter(|holder| is_fresh && *holder != Self::identity())
            .map(Into::into))
    }

    /// Takes the Lease when it is free, and renews it, for as long as this runs.
    pub async fn keep(&self) -> ! {
        loop {
            let began = Instant::now();
            let leader_state = match self.try_acquire_or_renew().await {
                Ok(None) => {
                    // The fence may have closed for a moment, and writes been put off.
                    if !self.fence.is_open() {
                        self.leader_state
                            .send_modify(|leader_state| *leader_state = LeaderState::Leading);
                    }
                    *self.fence.0.lock() = Some(began + self.duration * 2 / 3);
                    LeaderState::Leading
                }
                Ok(Some(holder)) => {
                    *self.fence.0.lock() = None;
                    LeaderState::Following(holder)
                }
                Err(_) if self.fence.is_open() => {
                    sleep(POLL).await;
                    continue;
                }
                Err(error) => LeaderState::Unsure(Some(error)),
            };
            // With jitter, so that many holders do not renew in step.
            let pause = if leader_state.is_leading() {
                self.duration.mul_f32(0.2 + fastrand::f32() / 15.0)
            } else {
                POLL
            };
            self.leader_state
                .send_if_modified(|old| std::mem::replace(old, leader_state) != *old);
            sleep_until(began + pause).await;
        }
    }

    /// Returns the holder, if it is another.
    async fn try_acquire_or_renew(&self) -> Result<Option<String>, ApiError> {
        let is_ours = |lease: &Value| holder(lease) == Some(Self::identity());
        let remembered = self.seen.lock().take();
        let (lease, since) = match remembered {
            Some((lease, since)) if is_ours(&lease) => (lease, since),
            remembered => {
                let lease = self.cluster.get(&Self::api(), &self.key).await?;
                match (lease, remembered) {
                    (Some(lease), Some((old, since))) if lease["spec"] == old["spec"] => {
                        (lease, since)
                    }
                    // Deleting a Lease does not end its holder's term.
                    (None, Some((old, since)))
                        if holder(&old).is_some() && since.elapsed() < duration(&old) =>
                    {
                        (old, since)
                    }
                    (lease, _) => (lease.unwrap_or_default(), Instant::now()),
                }
            }
        };
        if let Some(holder) = holder(&lease)
            .filter(|_| !is_ours(&lease) && since.elapsed() < duration(&lease))
            .map(String::from)
        {
            *self.seen.lock() = Some((lease, since));
            return Ok(Some(holder));
        }
        let written = match self.write(&lease, Self::identity()).await {
            Err(error) if error.cause == Cause::NotFound && lease.is_null() => {
                self.cluster
                    .create_namespace(self.key.namespace().unwrap_or_default())
                    .await?;
                self.write(&lease, Self::identity()).await
            }
            result => result,
        };
        *self.seen.lock() = Some((written?, Instant::now()));
        Ok(None)
    }

    /// Closes the fence, and lets the next process take over at once.
    pub async fn release(&self) {
        if self.fence.0.lock().take().is_some()
            && let Ok(Some(lease)) = self.cluster.get(&Self::api(), &self.key).await
            && holder(&lease) == Some(Self::identity())
            && let Err(error) = self.write(&lease, "").await
        {
            tracing::warn!("cannot release {}; it will expire: {error}", self.key);
        }
    }

    async fn write(&self, seen: &Value, holder: &str) -> Result<Value, ApiError> {
        let mut lease = Self::renewal(&self.key, holder, self.duration);
        lease["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"]
            .as_str()
            .unwrap_or(Cluster::IF_ABSENT)
            .into();
        self.cluster.apply(&Self::api(), &self.key, &lease).await
    }

    pub fn renewal(key: &Key, holder: &str, duration: Duration) -> Value {
        json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": key.name()},
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": duration.as_secs_f32().ceil() as u32,
                "renewTime": MicroTime(Timestamp::now()),
            },
        })
    }
}

fn holder(lease: &Value) -> Option<&str> {
    lease["spec"]["holderIdentity"]
        .as_str()
        .filter(|holder| !holder.is_empty())
}

fn duration(lease: &Value) -> Duration {
    lease["spec"]["leaseDurationSeconds"]
        .as_u64()
        .map_or(Lease::DURATION, Duration::from_secs)
}
