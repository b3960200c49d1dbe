//! The objects of one kind, in chosen Namespaces or in all. What is not watched takes no memory and no rights.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::watches::Watches;
use crate::{
    cluster::{Change, Detail, Query, Reflector},
    object::{Api, Key, Live},
};

pub enum ScopedWatch {
    Everywhere(Arc<Reflector>),
    InNamespaces {
        api: Arc<Api>,
        changes: UnboundedSender<Change>,
        reflectors: Mutex<BTreeMap<String, Arc<Reflector>>>,
    },
}

impl ScopedWatch {
    /// Watches nothing until [`Self::add`] is called for a Namespace.
    pub fn in_namespaces(api: &Arc<Api>, changes: &UnboundedSender<Change>) -> Self {
        Self::InNamespaces {
            api: api.clone(),
            changes: changes.clone(),
            reflectors: Mutex::default(),
        }
    }

    pub fn add(&self, watches: &Watches, namespace: &str) {
        if let Self::InNamespaces {
            api,
            changes,
            reflectors,
        } = self
        {
            let join = || watches.join(Query::all(api, Some(namespace), Detail::Whole), changes);
            reflectors
                .lock()
                .entry(namespace.into())
                .or_insert_with(join);
        }
    }

    pub fn retain(&self, is_wanted: impl Fn(&str) -> bool) {
        if let Self::InNamespaces { reflectors, .. } = self {
            reflectors
                .lock()
                .retain(|namespace, _| is_wanted(namespace));
        }
    }

    /// The reflector that would have this object. `None` if its Namespace is not watched.
    pub fn of(&self, key: &Key) -> Option<Arc<Reflector>> {
        match self {
            Self::Everywhere(reflector) => Some(reflector.clone()),
            Self::InNamespaces { reflectors, .. } => {
                reflectors.lock().get(key.namespace()?).cloned()
            }
        }
    }

    pub fn is_current_for(&self, key: &Key) -> bool {
        self.of(key)
            .is_some_and(|reflector| reflector.check().is_ok())
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Live>> {
        self.of(key)?.get(key)
    }

    /// The objects of one Namespace, or all.
    pub fn within(&self, namespace: Option<&str>) -> Vec<Arc<Live>> {
        let reflectors = match (self, namespace) {
            (Self::InNamespaces { reflectors, .. }, Some(name)) => {
                Vec::from_iter(reflectors.lock().get(name).cloned())
            }
            _ => self.reflectors(),
        };
        reflectors
            .iter()
            .flat_map(|reflector| reflector.within(namespace))
            .collect()
    }

    pub fn keys_within(&self, namespace: Option<&str>) -> impl Iterator<Item = Key> + use<> {
        self.within(namespace).into_iter().map(|it| it.key.clone())
    }

    pub fn reflectors(&self) -> Vec<Arc<Reflector>> {
        match self {
            Self::Everywhere(reflector) => vec![reflector.clone()],
            Self::InNamespaces { reflectors, .. } => reflectors.lock().values().cloned().collect(),
        }
    }
}
