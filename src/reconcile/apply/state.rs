//! What applying remembers from one object to the next.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    keyed_mutex::KeyedMutex, originals::Originals, size_limit::SizeLimit,
    webhook_servers::WebhookServers,
};
use crate::{
    object::{ContentMark, Digest, Key},
    plan::DesiredSet,
};

#[derive(Default)]
pub struct ApplyState {
    pub(super) in_progress: KeyedMutex,
    pub(super) size_limit: SizeLimit,
    pub(super) configs: ConfigTracker,
    pub(super) originals: Originals,
    pub(super) webhook_servers: WebhookServers,
}

#[derive(Default)]
pub struct ConfigTracker(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    /// The bundle that `users` was made from.
    hash: Option<Digest>,
    users: HashMap<Key, Vec<Key>>,
    /// The mark of each config as last read or written, or as a preview would write it.
    marks: HashMap<Key, Arc<ContentMark>>,
}

impl ConfigTracker {
    pub fn note(&self, key: &Key, mark: Option<Arc<ContentMark>>) {
        let marks = &mut self.0.lock().marks;
        match mark {
            Some(mark) => marks.insert(key.clone(), mark),
            None => marks.remove(key),
        };
    }

    pub fn last_mark(&self, key: &Key) -> Option<Arc<ContentMark>> {
        self.0.lock().marks.get(key).cloned()
    }

    pub fn users(&self, desired: &DesiredSet, config: &Key) -> Vec<Key> {
        let mut tables = self.0.lock();
        if tables.hash != desired.hash() {
            tables.hash = desired.hash();
            tables.marks.retain(|key, _| desired.get(key).is_some());
            tables.users.clear();
            for (key, object) in desired.wanted() {
                let configs = object
                    .checksums
                    .iter()
                    .map(|it| desired.key_on_cluster(&it.config));
                for config in configs.filter(|config| config.namespace() == key.namespace()) {
                    tables.users.entry(config).or_default().push(key.clone());
                }
            }
        }
        tables.users.get(config).cloned().unwrap_or_default()
    }
}
