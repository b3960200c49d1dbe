//! What both directions of a link share: the connection, and the map between Namespaces.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::connection::{Clusters, MemberConnection};
use crate::{
    cluster::{ApiError, Change, Detail, Query, Reflector},
    hub::{
        api::SyncTarget, requests::namespace_key, rules::namespace_map::NamespaceMap, state::Hub,
    },
    inventory::Owner,
    object::{Key, apis},
};

pub struct LinkContext {
    pub connection: Arc<MemberConnection>,
    pub namespace_map: Mutex<NamespaceMap>,
    pub hub_namespaces: Arc<Reflector>,
    member_namespaces: Reflector,
    /// Of the hub's Namespaces, and of the member's.
    changes: tokio::sync::Mutex<[UnboundedReceiver<Change>; 2]>,
}

impl LinkContext {
    pub fn new(connection: &Arc<MemberConnection>) -> Self {
        let (on_hub, hub_changes) = unbounded_channel();
        let (on_member, member_changes) = unbounded_channel();
        let query = Query::all(&apis::namespaces(), None, Detail::Whole);
        let mapping = connection.target.spec.namespace_mapping;
        Self {
            connection: connection.clone(),
            namespace_map: NamespaceMap::new(connection.id.clone(), mapping).into(),
            hub_namespaces: connection.hub.watches.of(&apis::namespaces(), &on_hub),
            member_namespaces: Reflector::start(
                &connection.clusters.member,
                query,
                Some(on_member),
            ),
            changes: [hub_changes, member_changes].into(),
        }
    }

    pub fn hub(&self) -> &Hub {
        &self.connection.hub
    }

    pub fn target(&self) -> &SyncTarget {
        &self.connection.target
    }

    pub fn clusters(&self) -> &Clusters {
        &self.connection.clusters
    }

    /// The set of copies on the member.
    pub fn copies_owner(&self) -> Owner {
        self.connection.id.copies(&self.hub().options.namespace)
    }

    pub fn reflectors(&self) -> [&Reflector; 2] {
        [&self.hub_namespaces, &self.member_namespaces]
    }

    /// Whether both lists of Namespaces are current, so that the map can be trusted.
    pub fn is_mapped(&self) -> bool {
        self.hub_namespaces.check().is_ok() && self.member_namespaces.check().is_ok()
    }

    /// The hub's Namespace that this one on the member is mapped to.
    pub fn hub_name(&self, member_name: &str) -> Option<String> {
        let map = self.namespace_map.lock();
        map.hub_name(member_name).map(String::from)
    }

    /// Whether a live read of the hub shows this Namespace selected.
    pub async fn confirm_selected(&self, hub_name: &str) -> Result<bool, ApiError> {
        let key = namespace_key(hub_name);
        let namespace = self.clusters().hub.get(&apis::namespaces(), &key).await?;
        Ok(namespace.is_some_and(|namespace| self.hub().selects(self.target(), &namespace)))
    }

    pub fn fill_map(&self) {
        self.remap_hub(None);
        self.remap_member(None);
    }

    /// Keeps the map current. Calls `requeue` with each hub Namespace whose mapping may have
    /// changed, or with `None` for all of them.
    pub async fn maintain_map(&self, requeue: impl Fn(Option<&str>)) -> ! {
        let [on_hub, on_member] = &mut *self.changes.lock().await;
        loop {
            let (affected, change) = tokio::select! {
                Some(change) = on_hub.recv() => (self.remap_hub(change.key()), change),
                Some(change) = on_member.recv() => (self.remap_member(change.key()), change),
            };
            match change {
                Change::State => requeue(None),
                _ => affected.iter().for_each(|name| requeue(Some(name))),
            }
        }
    }

    /// Updates the map for one hub Namespace, or for all. Returns those whose selection changed.
    fn remap_hub(&self, changed: Option<&Key>) -> Vec<String> {
        let mut map = self.namespace_map.lock();
        let mut affected = Vec::new();
        for key in one_or_all(changed, &self.hub_namespaces) {
            let live = self.hub_namespaces.get(&key);
            let is_selected =
                live.is_some_and(|live| self.hub().selects(self.target(), &live.value()));
            if map.set_selected(key.name(), is_selected) {
                affected.push(key.name().into());
            }
        }
        affected
    }

    /// Updates the map for one member Namespace, or for all. Returns the affected hub Namespaces.
    fn remap_member(&self, changed: Option<&Key>) -> Vec<String> {
        let mut map = self.namespace_map.lock();
        let owner = self.copies_owner();
        one_or_all(changed, &self.member_namespaces)
            .iter()
            .flat_map(|key| map.set_member(&owner, key, self.member_namespaces.get(key).as_deref()))
            .collect()
    }
}

fn one_or_all(key: Option<&Key>, reflector: &Reflector) -> Vec<Key> {
    match key {
        Some(key) => vec![key.clone()],
        None => reflector
            .all()
            .iter()
            .map(|live| live.key.clone())
            .collect(),
    }
}
