//! The readiness checks that need a request: Route probes and StorageClass lookups. They run in the
//! background, so that `/ready` never sends one.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::{config::SharedDesiredSet, observer::Observer};
use crate::{
    cluster::{Cluster, Seen},
    health,
    object::{Health, Key, NotReady, Object, apis},
    probe::Prober,
};

const AT_ONCE: usize = 64;

pub struct Checks {
    cluster: Cluster,
    desired: SharedDesiredSet,
    observer: Arc<Observer>,
    last: Mutex<HashMap<Key, Checked>>,
}

struct Checked {
    /// The host or class that was checked.
    health: Health,
    result: Result<(), NotReady>,
}

impl Checks {
    pub fn new(cluster: Cluster, desired: SharedDesiredSet, observer: Arc<Observer>) -> Self {
        Self {
            cluster,
            desired,
            observer,
            last: Mutex::default(),
        }
    }

    /// The result of the last check of this object, if it was about this very host or class.
    pub fn result(&self, key: &Key, health: &Health) -> Result<(), NotReady> {
        let last = self.last.lock();
        let checked = last.get(key).filter(|checked| checked.health == *health);
        checked.map_or(Err(NotReady::NotChecked), |checked| checked.result.clone())
    }

    /// Checks each object that needs it once.
    pub async fn refresh(&self, prober: &Prober) {
        let due = self.due();
        self.last.lock().retain(|key, _| due.contains_key(key));
        let check = async |(key, (object, health)): (Key, (Arc<Object>, Health))| {
            let result = match &health {
                Health::Probe(host) => {
                    let path = object.directives.readiness_path.as_deref().unwrap_or("/");
                    let answer = prober.probe(host, path).await;
                    answer.map_err(|error| NotReady::ProbeFailed(error.to_string().into()))
                }
                // A class's binding mode cannot change, so one good answer is enough.
                Health::Unbound(class) if self.result(&key, &health).is_err() => {
                    self.check_class(class).await
                }
                _ => Ok(()),
            };
            self.last.lock().insert(key, Checked { health, result });
        };
        stream::iter(due).for_each_concurrent(AT_ONCE, check).await;
    }

    fn due(&self) -> HashMap<Key, (Arc<Object>, Health)> {
        let desired = self.desired.read();
        let mut due = HashMap::new();
        for (key, object) in desired
            .wanted()
            .filter(|(key, object)| health::is_awaited(key, object))
        {
            if let Seen::Present(live) = self.observer.cache().get(key)
                && let Some(health @ (Health::Probe(_) | Health::Unbound(_))) = &live.health
            {
                due.insert(key.clone(), (object.clone(), health.clone()));
            }
        }
        due
    }

    /// An unbound claim is ready if its class binds only once a pod uses the claim.
    async fn check_class(&self, class: &str) -> Result<(), NotReady> {
        let api = apis::storage_classes();
        match self
            .cluster
            .get(&api, &Key::new(&api.kind, None, class))
            .await
        {
            Ok(Some(class)) if class["volumeBindingMode"] == "WaitForFirstConsumer" => Ok(()),
            Ok(_) => Err(NotReady::NotBound),
            Err(error) => Err(NotReady::ClassUnreadable(error.message.into())),
        }
    }
}
