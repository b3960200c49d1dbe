//! What both directions of a link share: the connection, and the map between Namespaces.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    time::Instant,
};

use super::{connection::MemberConnection, restore::sequence::SequenceStore};
use crate::{
    cluster::{ApiError, Change, Detail, Query, Reflector},
    hub::{
        requests::{namespace_key, read_namespace},
        rules::{namespace_map::NamespaceMap, pod_security::Level},
    },
    object::{Key, apis, json::is_terminating},
};

/// Whether the target receives a Namespace of the hub, and if not, why.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NamespaceSelection {
    Selected,
    /// The Namespace exists but is not selected, perhaps because of a typo in a label.
    Deselected,
    /// The Namespace is gone or terminating.
    Deleted,
}

#[derive(derive_more::Deref)]
pub struct LinkContext {
    #[deref]
    connection: Arc<MemberConnection>,
    pub namespace_map: Mutex<NamespaceMap>,
    pub hub_namespaces: Arc<Reflector>,
    pub member_namespaces: Arc<Reflector>,
    pub sequence: SequenceStore,
    /// When each hub Namespace was first found deleted or no longer selected.
    unselected_since: Mutex<HashMap<String, Instant>>,
    /// The watch events of the hub's Namespaces, and of the member's.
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
            member_namespaces: Reflector::start(&connection.on_member, query, Some(on_member))
                .into(),
            sequence: SequenceStore::new(connection),
            unselected_since: Mutex::default(),
            changes: [hub_changes, member_changes].into(),
        }
    }

    pub fn reflectors(&self) -> [Arc<Reflector>; 2] {
        [self.hub_namespaces.clone(), self.member_namespaces.clone()]
    }

    /// Whether both lists of Namespaces are current, so that the map can be trusted.
    pub fn is_mapped(&self) -> bool {
        self.hub_namespaces.check().is_ok() && self.member_namespaces.check().is_ok()
    }

    /// The hub Namespace that a member Namespace is mapped to.
    pub fn hub_name(&self, member_name: &str) -> Option<String> {
        let map = self.namespace_map.lock();
        map.hub_name(member_name).map(String::from)
    }

    pub async fn read_selection(&self, hub_name: &str) -> Result<NamespaceSelection, ApiError> {
        Ok(self.selection(read_namespace(&self.on_hub, hub_name).await?))
    }

    pub fn cached_selection(&self, hub_name: &str) -> NamespaceSelection {
        self.selection(self.cached_namespace(hub_name))
    }

    /// The Pod Security level that the member must at least enforce for copies from this hub Namespace.
    pub fn level(&self, hub_name: &str) -> Level {
        Level::for_copies_of(&self.cached_namespace(hub_name).unwrap_or_default())
    }

    pub fn cached_namespace(&self, hub_name: &str) -> Option<Value> {
        Some(self.hub_namespaces.get(&namespace_key(hub_name))?.value())
    }

    fn selection(&self, namespace: Option<Value>) -> NamespaceSelection {
        match namespace.filter(|it| !is_terminating(it)) {
            Some(namespace) if self.receives(&namespace) => NamespaceSelection::Selected,
            Some(_) => NamespaceSelection::Deselected,
            None => NamespaceSelection::Deleted,
        }
    }

    /// Whether a Namespace that is not selected still keeps its replicas. The first call starts `--namespace-clean-delay`.
    pub fn is_within_clean_delay(&self, hub_name: &str) -> bool {
        let mut since = self.unselected_since.lock();
        let since = since.entry(hub_name.into()).or_insert_with(Instant::now);
        since.elapsed() < self.hub.options.namespace_clean_delay
    }

    /// Drops the queued Namespace events. Until [`Self::fill_map`] has read the whole lists, they would only pile up.
    pub async fn discard_changes(&self) {
        for changes in &mut *self.changes.lock().await {
            while changes.try_recv().is_ok() {}
        }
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
                Change::State(_) => requeue(None),
                _ => affected.iter().for_each(|name| requeue(Some(name))),
            }
        }
    }

    /// Updates the map for one hub Namespace, or for all. Returns those that are or were selected.
    fn remap_hub(&self, changed: Option<&Key>) -> Vec<String> {
        let mut map = self.namespace_map.lock();
        let mut affected = Vec::new();
        for key in one_or_all(changed, &self.hub_namespaces) {
            let live = self.hub_namespaces.get(&key);
            let is_selected = live.is_some_and(|live| self.receives(&live.value()));
            if is_selected {
                self.unselected_since.lock().remove(key.name());
            }
            if map.set_selected(key.name(), is_selected) || is_selected {
                affected.push(key.name().into());
            }
        }
        affected
    }

    /// Updates the map for one member Namespace, or for all. Returns the affected hub Namespaces.
    fn remap_member(&self, changed: Option<&Key>) -> Vec<String> {
        let mut map = self.namespace_map.lock();
        let owner = &self.copies;
        one_or_all(changed, &self.member_namespaces)
            .iter()
            .flat_map(|key| map.set_member(owner, key, self.member_namespaces.get(key).as_deref()))
            .collect()
    }
}

fn one_or_all(key: Option<&Key>, reflector: &Reflector) -> Vec<Key> {
    match key {
        Some(key) => vec![key.clone()],
        None => reflector.all().iter().map(|it| it.key.clone()).collect(),
    }
}
