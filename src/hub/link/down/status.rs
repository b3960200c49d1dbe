//! Reports copies on the hub: in this member's entry of each SyncStatus, and by `copyStatus`.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    cluster::{ApiError, Change, Cluster},
    hub::{
        api::{self, MemberEntry, SourceRef, SyncStatus},
        link::{context::LinkContext, replicator::writer::CopyState, resource::SyncedResource},
        requests::copy_status,
        rules::copy,
        scoped_watch::ScopedWatch,
    },
    object::{Key, Live, Object},
};

pub struct CopyReporter {
    context: Arc<LinkContext>,
    pub statuses: ScopedWatch,
}

impl CopyReporter {
    pub fn new(context: &Arc<LinkContext>, changes: &UnboundedSender<Change>) -> Self {
        // The hub's process watches all SyncStatuses for their summaries, so a push link shares that watch.
        let statuses = match context.target.is_push() {
            true => ScopedWatch::Everywhere(context.hub.watches.of(&api::statuses(), changes)),
            false => ScopedWatch::in_namespaces(&api::statuses(), changes),
        };
        Self {
            context: context.clone(),
            statuses,
        }
    }

    /// The key of a SyncStatus's source, if the SyncStatus has an entry for this member.
    pub fn reported_source(&self, status: &Live) -> Option<Key> {
        let parsed = SyncStatus::read(status)?;
        let has_entry = parsed.members.contains_key(self.context.target.name());
        has_entry.then(|| parsed.source_key(&status.key))
    }

    /// The source of a SyncStatus in a selected Namespace, with or without an entry for this member.
    pub fn selected_source(&self, status: &Key) -> Option<Key> {
        self.context
            .namespace_map
            .lock()
            .member_namespace(status.namespace()?)?;
        Some(SyncStatus::read(&*self.statuses.get(status)?)?.source_key(status))
    }

    pub fn has_entry(&self, source: &Key) -> bool {
        self.stored(source).is_some()
    }

    pub async fn report_copy(
        &self,
        resource: &SyncedResource,
        source: &Live,
        copy: &Object,
        state: CopyState,
    ) -> Result<(), ApiError> {
        let (mut entry, is_current) = (state.entry, state.is_current);
        entry.namespace = copy.key.namespace().map(Into::into);
        if is_current {
            entry.applied_generation = source.generation;
            entry.applied_version = resource
                .collect_status
                .then(|| copy::version(source).into());
        } else if let Some((_, stored)) = self.stored(&source.key) {
            entry.applied_generation = stored.applied_generation;
            entry.applied_version = stored.applied_version;
        }
        let object = state.live.map(|live| live.value()).unwrap_or_default();
        if resource.collect_status {
            entry.set_status(&object["status"]);
        }
        if resource.copy_status && !object.is_null() && self.is_sole_target(resource, source) {
            let hub = &self.context.on_hub;
            if let Some(written) =
                copy_status(hub, &resource.hub, &object, source, is_current).await?
            {
                self.context.hub.watches.note(&resource.hub, written);
            }
        }
        self.report(resource, source, entry).await
    }

    /// Without `collectStatus`, only a failure gets an entry.
    pub async fn report(
        &self,
        resource: &SyncedResource,
        source: &Live,
        entry: MemberEntry,
    ) -> Result<(), ApiError> {
        if resource.collect_status || entry.state.is_failure() {
            self.set_entry(source, entry).await
        } else {
            self.remove_entry(&source.key).await
        }
    }

    /// Applies this member's entry, unless it is stored already.
    pub async fn set_entry(&self, source: &Live, entry: MemberEntry) -> Result<(), ApiError> {
        let is_stored = self
            .stored(&source.key)
            .is_some_and(|(about, stored)| about.uid == *source.uid && stored == entry);
        if is_stored || !self.statuses.is_current_for(&source.key) {
            return Ok(());
        }
        let key = SyncStatus::key_for(&source.key);
        let status = SyncStatus {
            source: SourceRef::to(source),
            members: [(self.context.target.name().into(), entry)].into(),
            summary: None,
        };
        let body = api::body::sync_status(key.name(), &status);
        let (api, watches) = (api::statuses(), &self.context.hub.watches);
        watches.note_answer(&api, self.writer().apply(&api, &key, &body).await)
    }

    pub async fn remove_entry(&self, source: &Key) -> Result<(), ApiError> {
        if !self.statuses.is_current_for(source) || !self.has_entry(source) {
            return Ok(());
        }
        let key = SyncStatus::key_for(source);
        // The merge patch between these two removes our entry and touches no other.
        let before = json!({"members": {self.context.target.name(): {}}});
        let after = json!({"members": {}});
        let (api, writer) = (api::statuses(), self.writer());
        let answer = writer.edit(&api, &key, "", &before, &after).await;
        self.context.hub.watches.note_answer(&api, answer)
    }

    /// Each link is its own field manager, so that an apply leaves the other members' entries alone.
    fn writer(&self) -> Cluster {
        let manager = format!("sync-link-{}", self.context.target.name());
        self.context.on_hub.managed_by(&manager)
    }

    /// This member's cached entry for a source, and the object that the entry is about.
    fn stored(&self, source: &Key) -> Option<(SourceRef, MemberEntry)> {
        let live = self.statuses.get(&SyncStatus::key_for(source))?;
        let mut status = SyncStatus::read(&live)?;
        let entry = status.members.remove(self.context.target.name())?;
        Some((status.source, entry))
    }

    fn is_sole_target(&self, resource: &SyncedResource, source: &Live) -> bool {
        let name = source.key.namespace().unwrap_or_default();
        let Some(namespace) = self.context.cached_namespace(name) else {
            return false;
        };
        let (hub, target) = (&self.context.hub, &self.context.target);
        let recipients = hub.recipients(&resource.hub.resource(), source, &namespace);
        recipients.iter().all(|it| it.uid == target.uid)
    }
}
