//! Every version that the server stores of some kinds in one Namespace, however short its life.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::watch::Watch;
use super::{Client, Manifest, Task, eventually};

pub struct History {
    cluster: Client,
    /// The key of one object of each kind. A watch that has shown a write to it has shown every earlier write.
    markers: Vec<String>,
    /// The type of each watch event, and its object.
    seen: Arc<Mutex<Vec<(String, Value)>>>,
    _watches: Vec<Task>,
}

impl History {
    /// Creates the samples, and follows their kinds from then on.
    pub fn of(cluster: &Client, samples: impl IntoIterator<Item = Value>) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let created = Vec::from_iter(samples.into_iter().map(|sample| cluster.create(sample)));
        let follow = |marker: &Value| {
            let path = cluster.path(&marker.key()).unwrap();
            let collection = path.rsplit_once('/').unwrap().0.to_owned();
            let from = position(marker).to_string();
            let cluster = cluster.clone();
            let seen = seen.clone();
            Task::spawn(async move {
                let mut watch = Watch::open(&cluster, &collection, &from).await.unwrap();
                while let Ok(Some(mut event)) = watch.next().await {
                    assert_ne!(event["type"], "ERROR", "{event}");
                    let kind = event.text("/type").to_owned();
                    seen.lock().push((kind, event["object"].take()));
                }
            })
        };
        Self {
            cluster: cluster.clone(),
            markers: created.iter().map(Value::key).collect(),
            _watches: created.iter().map(follow).collect(),
            seen,
        }
    }

    /// The versions since the last call, oldest first, without those of the samples.
    #[track_caller]
    pub fn take(&self) -> Vec<Value> {
        Vec::from_iter(self.take_events().into_iter().map(|(_, object)| object))
    }

    /// The same, each with `ADDED`, `MODIFIED` or `DELETED`.
    #[track_caller]
    pub fn take_events(&self) -> Vec<(String, Value)> {
        let stamp = fastrand::u64(..).to_string();
        for key in &self.markers {
            let marked = position(&self.cluster.annotate(key, "example.test/stamp", &*stamp));
            eventually(&format!("the watch shows {key}"), || {
                self.seen
                    .lock()
                    .iter()
                    .any(|(_, seen)| position(seen) == marked)
            });
        }
        let mut versions = std::mem::take(&mut *self.seen.lock());
        versions.retain(|(_, version)| !self.markers.contains(&version.key()));
        versions.sort_by_key(|(_, version)| position(version));
        versions
    }
}

/// A version's place among all writes. One etcd holds every kind here, so resource versions compare across kinds.
pub fn position(object: &Value) -> u64 {
    object.text("/metadata/resourceVersion").parse().unwrap()
}
