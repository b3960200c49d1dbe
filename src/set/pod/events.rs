//! Kubernetes Events on the set's record, at a bounded rate.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    time::Instant,
};

use crate::{
    cluster::Cluster, inventory::Owner, reconcile::Engine, report::Role, runtime::PendingEvent,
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
            let Some(record_uid) = engine.record_uid() else {
                continue;
            };
            if engine.role() != Role::Writer || !bucket.spend() {
                continue;
            }
            let event = self.event_on_record(event, record_uid.to_string());
            if let Err(error) = self.cluster.create_in(&self.owner.namespace, &event).await {
                tracing::debug!("cannot create an Event: {error}");
            }
        }
        std::future::pending().await
    }

    fn event_on_record(&self, mut event: PendingEvent, record_uid: String) -> Event {
        let name = self.owner.record_name();
        let now = Time(Timestamp::now());
        event
            .message
            .truncate(event.message.floor_char_boundary(MESSAGE_BYTES));
        Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{name}.")),
                ..Default::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("ConfigMap".into()),
                namespace: Some(self.owner.namespace.clone()),
                name: Some(name),
                uid: Some(record_uid),
                ..Default::default()
            },
            type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
            reason: Some(event.reason.into()),
            message: Some(event.message),
            source: Some(EventSource {
                component: Some("sync".into()),
                host: None,
            }),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..Default::default()
        }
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
