//! The finalizer that keeps a hub object until its copy is deleted.

use serde_json::Value;

use super::status::CopyReporter;
use crate::{
    cluster::{ApiError, Cause},
    hub::{
        api::{MemberEntry, MemberState},
        link::{context::LinkContext, replicator::Replicator, resource::SyncedResource},
        options::RETRY,
        requests::{has_finalizer, set_finalizer},
    },
    object::{Key, Live},
};

pub struct SourceFinalizer<'a> {
    pub replicator: &'a Replicator,
    pub reporter: &'a CopyReporter,
}

impl SourceFinalizer<'_> {
    fn context(&self) -> &LinkContext {
        &self.replicator.context
    }

    /// Removes our entry and our finalizer from a withdrawn source, once its copy no longer exists.
    pub async fn remove_when_done(
        &self,
        resource: &SyncedResource,
        source: &Live,
    ) -> Result<(), ApiError> {
        let finalizer = self.context().target().finalizer();
        // Most withdrawn objects were never for this member. Searching the text saves parsing them.
        let may_have_finalizer = source
            .json
            .as_deref()
            .is_some_and(|json| json.contains(&finalizer));
        let object = if may_have_finalizer {
            source.value()
        } else {
            Value::Null
        };
        if !has_finalizer(&object, &finalizer) {
            return self.reporter.remove_entry(&source.key).await;
        }
        let writer = &self.replicator.writer;
        if self.context().target().waits_for_copies()
            && let Some(copy_key) = self.copy_key(&source.key)
            && let Some(copy) = writer.find_ours(&resource.member, &copy_key).await?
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
        self.write(resource, &source.key, &object, false).await
    }

    /// `None` if the member has no Namespace for this source.
    fn copy_key(&self, source: &Key) -> Option<Key> {
        let map = self.context().namespace_map.lock();
        let member_name = map.member_name(source.namespace()?)?;
        Some(source.in_namespace(Some(member_name)))
    }

    pub async fn add(&self, resource: &SyncedResource, source: &Live) -> Result<(), ApiError> {
        let result = self
            .write(resource, &source.key, &source.value(), true)
            .await;
        if let Err(error) = &result
            && !error.is_transient()
        {
            let entry = MemberState::Failed
                .because(&format!("cannot add the finalizer on the hub: {error}"));
            self.reporter.report(resource, source, entry).await?;
        }
        result
    }

    async fn write(
        &self,
        resource: &SyncedResource,
        key: &Key,
        object: &Value,
        present: bool,
    ) -> Result<(), ApiError> {
        let hub = &self.context().clusters().hub;
        let finalizer = self.context().target().finalizer();
        match set_finalizer(hub, &resource.hub, key, object, &finalizer, present).await {
            Ok(written) => self.context().hub().watches.note(&resource.hub, written),
            Err(error) if error.cause == Cause::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
