//! Leader election with a Lease.
//!
//! Clocks of different processes are never compared: a Lease has expired when we have seen it
//! unchanged for its whole duration. The holder stops writing after two thirds of that, counted
//! from before it sent its last successful renewal.

pub(super) mod fence;
pub(super) mod run;
pub(super) mod write_lock;

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{self as coordination, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{ApiError, Cause, Cluster, Fence};
use crate::object::Key;

const POLL: Duration = Duration::from_millis(750);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeaderState {
    Leading,
    /// This other process holds the Lease.
    Following(String),
    /// The Lease has not been read yet, or cannot be.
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

/// One candidate for one Lease, like client-go's `LeaderElector`.
pub struct Lease {
    cluster: Cluster,
    key: Key,
    duration: Duration,
    fence: Fence,
    observed: Mutex<Option<ObservedLease>>,
    leader_state: watch::Sender<LeaderState>,
}

impl Lease {
    pub const DURATION: Duration = Duration::from_secs(15);

    /// Unique to the process: a restarted container must not inherit its predecessor's term.
    pub fn identity() -> &'static str {
        static IDENTITY: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
            let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "sync".into());
            format!("{host}_{:08x}", fastrand::u32(..))
        });
        &IDENTITY
    }

    pub fn new(cluster: &Cluster, key: Key, duration: Duration) -> Self {
        Self {
            cluster: cluster.unqueued(),
            key,
            duration,
            fence: Fence::default(),
            observed: Mutex::default(),
            leader_state: watch::Sender::new(LeaderState::Unsure(None)),
        }
    }

    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    pub fn leader_state(&self) -> watch::Receiver<LeaderState> {
        self.leader_state.subscribe()
    }

    /// Whether the Lease names no holder.
    pub async fn is_free(&self) -> Result<bool, ApiError> {
        Ok(self.read().await?.as_ref().and_then(holder).is_none())
    }

    /// Takes the Lease when it is free, and renews it, for as long as this runs.
    pub async fn keep(&self) -> ! {
        loop {
            let began = Instant::now();
            let leader_state = match self.try_acquire_or_renew().await {
                Ok(None) => {
                    // A late renewal lets the fence close without a change of leader. Notify
                    // subscribers anyway, so that they retry the writes that it refused.
                    if !self.fence.is_open() {
                        self.leader_state.send_replace(LeaderState::Leading);
                    }
                    self.fence.open_until(began + self.duration * 2 / 3);
                    LeaderState::Leading
                }
                Ok(Some(holder)) => {
                    self.fence.close();
                    LeaderState::Following(holder)
                }
                Err(_) if self.fence.is_open() => {
                    sleep_until(began + POLL).await;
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

    /// Returns the holder, if it is another process.
    async fn try_acquire_or_renew(&self) -> Result<Option<String>, ApiError> {
        // A renewal needs no read: its `resourceVersion` makes it fail if the Lease has changed.
        let ours = self.observed.lock().take_if(|it| is_ours(&it.lease));
        let lease = match ours {
            Some(ours) => ours.lease,
            None => {
                // Keep the last observation if this read fails. Otherwise each failure would restart the wait
                // for the holder's term to end.
                let read = self.read().await?;
                let mut slot = self.observed.lock();
                let observed = ObservedLease::update(slot.take(), read);
                let observed = slot.insert(observed);
                match observed.current_holder() {
                    Some(holder) if !is_ours(&observed.lease) => return Ok(Some(holder.into())),
                    _ => observed.lease.clone(),
                }
            }
        };
        let is_new = lease.metadata.resource_version.is_none();
        let written = match self.write(&lease, Self::identity()).await {
            Err(error) if error.cause == Cause::NotFound && is_new => {
                self.cluster
                    .create_namespace(self.key.namespace().unwrap_or_default())
                    .await?;
                self.write(&lease, Self::identity()).await
            }
            result => result,
        };
        *self.observed.lock() = Some(ObservedLease::now(written?));
        Ok(None)
    }

    /// Closes the fence, and clears the holder so that the next process can take over at once.
    pub async fn release(&self) {
        let release = async {
            match self.read().await?.filter(is_ours) {
                Some(lease) => self.write(&lease, "").await.map(drop),
                None => Ok(()),
            }
        };
        if self.fence.close()
            && let Err(error) = release.await
        {
            tracing::warn!("cannot release {}; it will expire: {error}", self.key);
        }
    }

    pub(super) async fn read(&self) -> Result<Option<coordination::Lease>, ApiError> {
        self.cluster.get_typed(&self.key).await
    }

    /// Sets the holder, unless the Lease has changed since `read`.
    pub(super) async fn write(
        &self,
        read: &coordination::Lease,
        holder: &str,
    ) -> Result<coordination::Lease, ApiError> {
        let version = read.metadata.resource_version.as_deref();
        let mut lease = Self::renewal(&self.key, holder, self.duration);
        lease.metadata.resource_version = Some(version.unwrap_or(Cluster::IF_ABSENT).into());
        // Without the UID, an apply would create a Lease that has been deleted, whatever the version.
        lease.metadata.uid.clone_from(&read.metadata.uid);
        self.cluster.apply_typed(&self.key, &lease).await
    }

    /// A Lease that `holder` has renewed just now.
    pub fn renewal(key: &Key, holder: &str, duration: Duration) -> coordination::Lease {
        coordination::Lease {
            metadata: ObjectMeta {
                name: Some(key.name().into()),
                ..Default::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(holder.into()),
                lease_duration_seconds: Some(duration.as_secs_f32().ceil() as i32),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..Default::default()
            }),
        }
    }
}

/// The Lease as last read, and since when its spec has been unchanged.
pub(super) struct ObservedLease {
    pub lease: coordination::Lease,
    since: Instant,
}

impl ObservedLease {
    fn now(lease: coordination::Lease) -> Self {
        Self {
            lease,
            since: Instant::now(),
        }
    }

    /// Takes in a new read, which is `None` if the Lease does not exist.
    pub fn update(previous: Option<Self>, read: Option<coordination::Lease>) -> Self {
        match (previous, read) {
            (Some(previous), Some(lease)) if lease.spec == previous.lease.spec => {
                Self { lease, ..previous }
            }
            // The holder of a deleted Lease may go on writing until its term ends.
            (Some(previous), None) if previous.current_holder().is_some() => previous,
            (_, read) => Self::now(read.unwrap_or_default()),
        }
    }

    /// The holder, unless its term has ended.
    pub fn current_holder(&self) -> Option<&str> {
        holder(&self.lease).filter(|_| self.since.elapsed() < duration(&self.lease))
    }
}

pub(super) fn holder(lease: &coordination::Lease) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

fn is_ours(lease: &coordination::Lease) -> bool {
    holder(lease) == Some(Lease::identity())
}

fn duration(lease: &coordination::Lease) -> Duration {
    let seconds = || lease.spec.as_ref()?.lease_duration_seconds?.try_into().ok();
    seconds().map_or(Lease::DURATION, Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_term_ends_once_the_lease_has_gone_unrenewed_for_its_duration() {
        let key = Key::parse("Lease.coordination.k8s.io/a/b").unwrap();
        let held_by = |holder| Lease::renewal(&key, holder, Duration::from_secs(10));
        let first = held_by("a");
        let mut renewed = first.clone();
        renewed.spec.as_mut().unwrap().renew_time = Some(MicroTime(Timestamp::UNIX_EPOCH));
        for (case, seconds, read, expected) in [
            ("unchanged", 9, Some(first.clone()), Some("a")),
            ("expired", 10, Some(first.clone()), None),
            ("renewed", 10, Some(renewed), Some("a")),
            ("taken over", 10, Some(held_by("b")), Some("b")),
            ("released", 1, Some(held_by("")), None),
            ("deleted during the term", 9, None, Some("a")),
            ("deleted after the term", 10, None, None),
        ] {
            let previous = ObservedLease::now(first.clone());
            tokio::time::advance(Duration::from_secs(seconds)).await;
            let observed = ObservedLease::update(Some(previous), read);
            assert_eq!(observed.current_holder(), expected, "{case}");
        }
    }
}
