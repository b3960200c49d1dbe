//! Kubernetes Events on the set's record, at a bounded rate.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::json;
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    time::Instant,
};

use crate::{
    cluster::Cluster, inventory::Owner, object::apis, reconcile::Engine, report::Role,
    runtime::PendingEvent,
};

const BURST: u32 = 20;
const REFILL_INTERVAL: Duration = Duration::from_secs(10);
const MESSAGE_BYTES: usize = 1000;

pub struct EventRecorder {
    cluster: Cluster,
    owner: Owner,
    queue: Receiver<PendingEvent>,
}

impl EventRecorder {
    pub fn new(cluster: &Cluster, owner: &Owner) -> (Self, Sender<PendingEvent>) {
        let (sender, queue) = mpsc::channel(BURST as usize);
        (
            Self {
                cluster: cluster.unqueued(),
                owner: owner.clone(),
                queue,
            },
            sender,
        )
    }

    pub async fn publish(mut self, engine: &Engine) -> ! {
        let mut bucket = TokenBucket::default();
        while let Some(event) = self.queue.recv().await {
            let Some(uid) = engine
                .record_uid()
                .filter(|_| engine.role() == Role::Writer && bucket.spend())
            else {
                continue;
            };
            let (name, namespace, now) = (
                self.owner.record_name(),
                &self.owner.namespace,
                Time(Timestamp::now()),
            );
            let body = json!({
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {"generateName": format!("{name}.")},
                "involvedObject": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name, "uid": uid},
                "type": if event.warning { "Warning" } else { "Normal" },
                "reason": event.reason,
                "message": event.message[..event.message.floor_char_boundary(MESSAGE_BYTES)],
                "source": {"component": "sync"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            });
            if let Err(error) = self
                .cluster
                .create(&apis::events(), Some(namespace), &body)
                .await
            {
                tracing::debug!("cannot create an Event: {error}");
            }
        }
        std::future::pending().await
    }
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Default)]
struct TokenBucket(Option<Instant>);

impl TokenBucket {
    fn spend(&mut self) -> bool {
        let now = Instant::now();
        let full = self.0.map_or(now, |full| full.max(now)) + REFILL_INTERVAL;
        let affordable = full <= now + REFILL_INTERVAL * BURST;
        if affordable {
            self.0 = Some(full);
        }
        affordable
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_followed_by_a_trickle() {
        let mut bucket = TokenBucket::default();
        let mut spend_all = || (0..100).filter(|_| bucket.spend()).count();
        assert_eq!(spend_all(), 20);
        tokio::time::advance(REFILL_INTERVAL * 3).await;
        assert_eq!(spend_all(), 3);
    }
}
