//! The finalizer that keeps a hub object until its copy is deleted.

use super::Down;
use crate::{
    cluster::ApiError,
    hub::{
        api::{MemberEntry, MemberState},
        link::resource::SyncedResource,
        options::RETRY,
        requests::set_finalizer,
    },
    object::{Key, Live},
};

impl Down {
    /// Removes our entry and our finalizer from a withdrawn source, once its copy no longer exists.
    pub(super) async fn remove_finalizer(
        &self,
        resource: &SyncedResource,
        source: &Live,
    ) -> Result<(), ApiError> {
        let finalizer = self.context().target.finalizer();
        if !source.finalizers.contains(&finalizer.into()) {
            return self.reporter.remove_entry(&source.key).await;
        }
        let writer = &self.replicator.writer;
        if self.context().target.waits_for_copies()
            && let Some(copy_key) = self.copy_key(&source.key)
            && let Some(copy) = writer.engine.find_ours(&resource.member, &copy_key).await?
        {
            // Poll too, because the engine's watch does not see a copy that has lost its labels.
            self.replicator
                .queue
                .push_after(source.key.clone(), RETRY.cap);
            let Some(why) = writer.why_not_deleted(&copy) else {
                return Ok(());
            };
            let entry = MemberEntry {
                namespace: copy_key.namespace().map(Into::into),
                ..MemberState::Deleting.because(&why)
            };
            return self.reporter.set_entry(source, entry).await;
        }
        self.reporter.remove_entry(&source.key).await?;
        self.write_finalizer(resource, source, false).await
    }

    /// `None` if the member has no Namespace for this source.
    fn copy_key(&self, source: &Key) -> Option<Key> {
        let map = self.context().namespace_map.lock();
        let member_name = map.member_name(source.namespace()?)?;
        Some(source.in_namespace(Some(member_name)))
    }

    pub(super) async fn add_finalizer(
        &self,
        resource: &SyncedResource,
        source: &Live,
    ) -> Result<(), ApiError> {
        let result = self.write_finalizer(resource, source, true).await;
        if let Err(error) = &result
            && !error.is_transient()
        {
            let entry = MemberState::Failed
                .because(&format!("cannot add the finalizer on the hub: {error}"));
            self.reporter.report(resource, source, entry).await?;
        }
        result
    }

    async fn write_finalizer(
        &self,
        resource: &SyncedResource,
        source: &Live,
        present: bool,
    ) -> Result<(), ApiError> {
        let hub = &self.context().on_hub;
        let finalizer = self.context().target.finalizer();
        let (api, watches) = (&resource.hub, &self.context().hub.watches);
        let answer = set_finalizer(hub, api, &source.value(), &finalizer, present).await;
        watches.note_answer(api, answer)
    }
}
