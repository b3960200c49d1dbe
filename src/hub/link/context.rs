//! What the two flows share: both clusters, and the map between their Namespaces.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Clusters, Link, negotiator::SyncedResource};
use crate::{
    cluster::{ApiError, Change, Detail, Query, Reflector},
    hub::{
        Hub,
        api::SyncTarget,
        namespace_key, namespaces,
        rules::{LinkId, namespace_map::NamespaceMap},
    },
    inventory::Owner,
    object::{Api, Key},
    plan::{Policy, Wording},
    reconcile::{Config, Mode, Notice, PruneVerifier},
    runtime::Journal,
};

/// What both flows, and their witnesses, work from.
pub struct LinkContext {
    pub hub: Arc<Hub>,
    pub id: LinkId,
    pub target: Arc<SyncTarget>,
    pub clusters: Clusters,
    pub namespace_map: Mutex<NamespaceMap>,
    pub hub_namespaces: Arc<Reflector>,
    member_namespaces: Reflector,
    /// Of the hub's Namespaces, and of the member's.
    changes: tokio::sync::Mutex<[UnboundedReceiver<Change>; 2]>,
}

impl LinkContext {
    pub(super) fn new(link: &Link, clusters: &Clusters) -> Self {
        let ((on_hub, hub_changes), (on_member, member_changes)) =
            (unbounded_channel(), unbounded_channel());
        let all_namespaces = Query::all(&namespaces(), None, Detail::Whole);
        Self {
            hub: link.hub.clone(),
            id: link.id.clone(),
            target: link.target.clone(),
            clusters: clusters.clone(),
            namespace_map: Mutex::new(NamespaceMap::new(
                link.id.clone(),
                link.target.spec.namespace_mapping,
            )),
            hub_namespaces: link.hub.watches.of(&namespaces(), &on_hub),
            member_namespaces: Reflector::start(&clusters.member, all_namespaces, Some(on_member)),
            changes: [hub_changes, member_changes].into(),
        }
    }

    pub fn reflectors(&self) -> [&Reflector; 2] {
        [&self.hub_namespaces, &self.member_namespaces]
    }

    /// Whether the atlas can be trusted.
    pub fn is_mapped(&self) -> bool {
        self.hub_namespaces.check().is_ok() && self.member_namespaces.check().is_ok()
    }

    /// Fills the atlas for the first time.
    pub fn map(&self) {
        self.remap_hub(None);
        self.remap_member(None);
    }

    /// Keeps the atlas current, and names each hub Namespace whose place may have changed; `None` is all of them.
    pub async fn keep_mapping(&self, moved: impl Fn(Option<&str>)) -> ! {
        let [on_hub, on_member] = &mut *self.changes.lock().await;
        loop {
            let (affected, change) = tokio::select! {
                Some(change) = on_hub.recv() => (self.remap_hub(change.key()), change),
                Some(change) = on_member.recv() => (self.remap_member(change.key()), change),
            };
            match change {
                Change::State => moved(None),
                _ => affected.iter().for_each(|name| moved(Some(name))),
            }
        }
    }

    /// An engine that tells `touched` of each object that it, or anyone else, has changed.
    pub fn engine_config(
        &self,
        owner: Owner,
        policy: Policy,
        kinds: Vec<(Arc<Api>, Detail)>,
        verifier: Arc<dyn PruneVerifier>,
        touched: UnboundedSender<Key>,
    ) -> Config {
        let options = &self.hub.options;
        let journal = Journal::worded(Wording::TargetSpec);
        let listener = move |notice: Notice| {
            journal.note(notice);
            if let Notice::Outcome(key, _) | Notice::Touched(key) = notice {
                let _ = touched.send(key.clone());
            }
        };
        Config {
            owner,
            policy,
            mode: Mode::Forever,
            interval: options.interval,
            timeout: options.settings.timeout,
            // A tenant's Route must not make the hub dial anything.
            prober: None,
            standing_kinds: kinds,
            verifier: Some(verifier),
            metrics: options.metrics.clone(),
            listener: Box::new(listener),
        }
    }

    /// Takes in a change to a Namespace on the hub, or to any. Returns those that are affected.
    fn remap_hub(&self, key: Option<&Key>) -> Vec<String> {
        let mut namespace_map = self.namespace_map.lock();
        let all = || {
            self.hub_namespaces
                .all()
                .iter()
                .map(|live| live.key.name().to_owned())
                .collect()
        };
        let mut names: Vec<String> = key.map_or_else(all, |key| vec![key.name().into()]);
        names.retain(|name| {
            let live = self.hub_namespaces.get(&namespace_key(name));
            namespace_map.set_selected(
                name,
                live.is_some_and(|live| self.hub.selects(&self.target, &live.value())),
            )
        });
        names
    }

    fn remap_member(&self, key: Option<&Key>) -> Vec<String> {
        let (mut namespace_map, owner) = (
            self.namespace_map.lock(),
            self.id.copies(&self.hub.options.namespace),
        );
        let keys = key.map_or_else(
            || {
                self.member_namespaces
                    .all()
                    .iter()
                    .map(|live| live.key.clone())
                    .collect()
            },
            |key| vec![key.clone()],
        );
        keys.iter()
            .flat_map(|key| {
                namespace_map.set_member(&owner, key, self.member_namespaces.get(key).as_deref())
            })
            .collect()
    }
}

/// The route, with the reflector of its sources.
pub struct WatchedResource {
    pub synced: SyncedResource,
    pub reflector: Arc<Reflector>,
}

/// Writes `from`'s status into `to`, if it differs.
pub async fn copy_status(
    cluster: &crate::cluster::Cluster,
    api: &Api,
    from: &serde_json::Value,
    to: &crate::object::Live,
    same_spec: bool,
) -> Result<Option<serde_json::Value>, ApiError> {
    use crate::hub::rules::status;
    let before = to.value();
    // Without the subresource, each write of the status makes a new generation, which we would chase for ever.
    let status = status::translate(from, &before, same_spec && api.has_status);
    if status::is_same(&status, &before["status"]) {
        return Ok(None);
    }
    let mut after = before.clone();
    after["status"] = status;
    let subresource = if api.has_status { "/status" } else { "" };
    cluster
        .managed_by("sync-link")
        .edit(api, &to.key, subresource, &before, &after)
        .await
        .map(Some)
}
