//! The health checks that need a request: Route probes, and lookups of a claim's StorageClass or a
//! resource's CRD. They run in the background, so that `/ready` never sends one.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::config::SharedDesiredSet;
use crate::{
    cluster::{Cache, Cluster, Seen},
    object::{Api, Health, Key, Kind, NotReady, Object, apis, is_built_in, pod::items},
    probe::Prober,
};

const AT_ONCE: usize = 64;

pub struct Checks<'a> {
    pub cluster: &'a Cluster,
    pub desired: &'a SharedDesiredSet,
    pub cache: &'a Cache,
    pub results: &'a CheckResults,
}

#[derive(Default)]
pub struct CheckResults {
    last: Mutex<HashMap<Key, Checked>>,
    declares_status: Mutex<HashMap<Kind, bool>>,
    /// Of the health checks on objects that the set does not have.
    foreign: Mutex<HashMap<Key, Result<(), NotReady>>>,
}

#[derive(Clone, PartialEq)]
struct Checked {
    /// What was checked, such as the host.
    health: Health,
    result: Result<(), NotReady>,
}

impl Checks<'_> {
    /// Whether the object's status alone does not say if it is ready.
    pub fn is_needed(&self, key: &Key, health: &Health) -> bool {
        match health {
            Health::Probe(_) | Health::Unbound(_) => true,
            Health::Progressing(NotReady::NoStatus) => self.api_without_status(key).is_some(),
            _ => false,
        }
    }

    /// The result of the last check of this object, if that was about the same host, class or status.
    pub fn result(&self, key: &Key, health: &Health) -> Result<(), NotReady> {
        let last = self.results.last.lock();
        let checked = last.get(key).filter(|checked| checked.health == *health);
        checked.map_or(Err(NotReady::NotChecked), |checked| checked.result.clone())
    }

    pub fn has_results(&self) -> bool {
        !self.results.last.lock().is_empty()
    }

    pub fn foreign_result(&self, key: &Key) -> Result<(), NotReady> {
        let last = self.results.foreign.lock().get(key).cloned();
        last.unwrap_or(Err(NotReady::NotChecked))
    }

    /// Returns whether the result is new.
    pub fn set_foreign_result(&self, key: Key, result: Result<(), NotReady>) -> bool {
        self.results.foreign.lock().insert(key, result.clone()) != Some(result)
    }

    pub fn forget_foreign_results(&self) {
        self.results.foreign.lock().clear();
    }

    /// Whether an object outside the set is ready, after any request that its health still needs. A failure counts
    /// only as not ready, because the set may be about to correct it.
    pub async fn conclude(
        &self,
        prober: &Prober,
        api: &Api,
        key: &Key,
        health: Health,
    ) -> Result<(), NotReady> {
        match health {
            Health::Ready => return Ok(()),
            Health::Progressing(NotReady::NoStatus) if !api.has_status => {
                self.look_up_definition(api).await;
            }
            Health::Progressing(why) | Health::Failed(why) => return Err(why),
            Health::Probe(_) | Health::Unbound(_) => {}
        }
        self.check(prober, key, None, &health).await
    }

    /// Whether the object's kind is known to have no status.
    pub async fn lacks_status(&self, key: &Key) -> bool {
        let Some(api) = self.api_without_status(key) else {
            return false;
        };
        self.look_up_definition(&api).await;
        self.results.declares_status.lock().get(&api.kind) == Some(&false)
    }

    /// Checks each object that needs it once, and calls `on_change` for each result that is new.
    pub async fn refresh(&self, prober: &Prober, on_change: impl Fn(&Key)) {
        let due = self.due();
        self.results
            .last
            .lock()
            .retain(|key, _| due.contains_key(key));
        let without_status = due.keys().filter_map(|key| self.api_without_status(key));
        let custom = without_status.filter(|api| !is_built_in(api.kind.group()));
        for api in HashMap::<_, _>::from_iter(custom.map(|api| (api.kind.clone(), api))).values() {
            self.look_up_definition(api).await;
        }
        let check = async |(key, (object, health)): (Key, (Arc<Object>, Health))| {
            let path = object.directives.readiness_path.as_deref();
            let result = self.check(prober, &key, path, &health).await;
            let checked = Checked { health, result };
            if self
                .results
                .last
                .lock()
                .insert(key.clone(), checked.clone())
                != Some(checked)
            {
                on_change(&key);
            }
        };
        stream::iter(due).for_each_concurrent(AT_ONCE, check).await;
    }

    async fn check(
        &self,
        prober: &Prober,
        key: &Key,
        path: Option<&str>,
        health: &Health,
    ) -> Result<(), NotReady> {
        match health {
            Health::Probe(url) => {
                let answer = prober.probe(url, path).await;
                answer.map_err(|error| NotReady::ProbeFailed(error.to_string().into()))
            }
            // A class's binding mode cannot change, so one good answer is enough.
            Health::Unbound(_) if self.result(key, health).is_ok() => Ok(()),
            Health::Unbound(class) => self.check_class(class).await,
            _ if self.results.declares_status.lock().get(&key.kind()) == Some(&false) => Ok(()),
            _ => Err(NotReady::NoStatus),
        }
    }

    fn due(&self) -> HashMap<Key, (Arc<Object>, Health)> {
        let desired = self.desired.read();
        let mut due = HashMap::new();
        for (key, object) in desired
            .applicable()
            .filter(|(key, object)| desired.needs_health(key, object))
        {
            if let Seen::Present(live) = self.cache.get(key)
                && let Some(health) = live
                    .health
                    .as_ref()
                    .filter(|health| self.is_needed(key, health))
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

    fn api_without_status(&self, key: &Key) -> Option<Arc<Api>> {
        let desired = self.desired.read();
        desired
            .api(desired.get(key)?)
            .filter(|api| !api.has_status)
            .cloned()
    }

    /// A CRD without the status subresource may still have a status in its schema. If the CRD may not be read, or
    /// an aggregated API has none, the kind counts as having no status.
    async fn look_up_definition(&self, api: &Api) {
        if self.results.declares_status.lock().contains_key(&api.kind) {
            return;
        }
        let definitions = apis::custom_resource_definitions();
        let definition = match self
            .cluster
            .get(
                &definitions,
                &Key::new(&definitions.kind, None, &api.resource()),
            )
            .await
        {
            Ok(found) => found.unwrap_or_default(),
            Err(error) if error.is_rbac_denial() => serde_json::Value::Null,
            Err(_) => return,
        };
        let mut versions =
            items(&definition["spec"]["versions"]).filter(|version| version["name"] == api.version);
        let has_status = versions.any(|version| {
            version
                .pointer("/schema/openAPIV3Schema/properties/status")
                .is_some()
        });
        self.results
            .declares_status
            .lock()
            .insert(api.kind.clone(), has_status);
    }
}
