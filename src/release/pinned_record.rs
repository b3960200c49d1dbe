//! Reads and moves the pin of one cluster from outside its pod, for a rollout or a hub's link.

use std::time::Duration;

use k8s_openapi::{api::coordination::v1::Lease as LeaseObject, jiff::Timestamp};
use tokio::time::Instant;

use crate::{
    cluster::{ApiError, Cause, Cluster, Lease},
    inventory::{ClusterPin, Owner, PinRequest, PinStatus, PodAnswer},
    object::apis,
};

/// Each failed try means that another writer has succeeded.
const WRITE_TRIES: usize = 20;

pub struct PinnedRecord {
    cluster: Cluster,
    owner: Owner,
    /// The Lease's last renewal, and when a look found that it had changed.
    renewal: Option<(Timestamp, Option<Instant>)>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum PinWriteError {
    #[error("a later rollout has pinned it")]
    Superseded(PinRequest),
    #[error("it has no record of {0}; install its pod with --pinned")]
    NoRecord(Owner),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl PinnedRecord {
    pub fn new(cluster: &Cluster, owner: &Owner) -> Self {
        Self {
            cluster: cluster.clone(),
            owner: owner.clone(),
            renewal: None,
        }
    }

    /// Reads the record and the Lease.
    pub async fn read(&mut self) -> Result<ClusterPin, ApiError> {
        let (api, owner) = (apis::config_maps(), &self.owner);
        let Some(record) = self.cluster.get(&api, &owner.record_key()).await? else {
            let why = PinWriteError::NoRecord(owner.clone()).to_string();
            return Ok(ClusterPin {
                request: PinRequest::default(),
                pod: PodAnswer::NotPinned(why),
            });
        };
        let lease = self
            .cluster
            .get_typed::<LeaseObject>(&owner.lease_key())
            .await?;
        let lease = lease.and_then(|it| it.spec).unwrap_or_default();
        let is_renewed = lease.renew_time.is_some_and(|it| self.note_renewal(it.0));
        let holder = lease
            .holder_identity
            .filter(|it| is_renewed && !it.is_empty());
        Ok(ClusterPin {
            request: PinRequest::of(&record),
            pod: answer(PinStatus::of(&record), holder.as_deref()),
        })
    }

    /// Whether the Lease is being renewed. Until two reads have seen it change, this compares the pod's clock with ours.
    fn note_renewal(&mut self, time: Timestamp) -> bool {
        let changed_at = match self.renewal {
            Some((earlier, changed_at)) if earlier == time => changed_at,
            Some(_) => Some(Instant::now()),
            None => None,
        };
        self.renewal = Some((time, changed_at));
        let by_clocks = || -> Duration { Timestamp::now().duration_since(time).unsigned_abs() };
        changed_at.map_or_else(by_clocks, |it| it.elapsed()) < Lease::DURATION
    }

    /// It never replaces the request of a later rollout.
    pub async fn write(&self, request: &PinRequest) -> Result<(), PinWriteError> {
        let (api, key) = (apis::config_maps(), self.owner.record_key());
        let mut tries = 1;
        loop {
            let before = self.cluster.get(&api, &key).await?;
            let before = before.ok_or_else(|| PinWriteError::NoRecord(self.owner.clone()))?;
            let found = PinRequest::of(&before);
            if found.is_later_than(request) {
                return Err(PinWriteError::Superseded(found));
            } else if found == *request {
                return Ok(());
            }
            let mut after = before.clone();
            request.write_to(&mut after);
            match self.cluster.edit(&api, &key, "", &before, &after).await {
                Err(error) if error.cause == Cause::Conflict && tries < WRITE_TRIES => tries += 1,
                written => return Ok(written.map(drop)?),
            }
        }
    }
}

/// `holder` renews the Lease. A new leader that is `--pinned` writes its status within moments.
fn answer(status: Option<PinStatus>, holder: Option<&str>) -> PodAnswer {
    match (status, holder) {
        (Some(status), Some(holder)) if status.writer == holder => PodAnswer::Status(status),
        (Some(_), None) => PodAnswer::Unreachable("its pod is not running".into()),
        _ => PodAnswer::NotPinned("its pod is not --pinned; install it with that flag".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::PinState;

    #[test]
    fn only_the_status_of_a_running_leader_counts() {
        let status = PinStatus {
            writer: "a".into(),
            request: PinRequest::default(),
            state: PinState::Ready,
            source: None,
            lapses: 0,
            causes: Vec::new(),
        };
        let given = |holder| answer(Some(status.clone()), holder);
        assert_eq!(given(Some("a")), PodAnswer::Status(status.clone()));
        assert!(matches!(given(None), PodAnswer::Unreachable(_)));
        assert!(matches!(given(Some("b")), PodAnswer::NotPinned(_)));
        assert!(matches!(answer(None, Some("a")), PodAnswer::NotPinned(_)));
    }
}
