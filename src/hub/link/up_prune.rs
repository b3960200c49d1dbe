//! A mirror is deleted only when a live read of the member shows its source deleted, no longer
//! matching, or in a Namespace that is no longer mapped.

use std::sync::Arc;

use super::{
    context::LinkContext,
    resource::WatchedResources,
    verifier::{PruneRule, Unconfirmed},
};
use crate::{
    cluster::ApiError,
    hub::{requests::namespace_key, rules::mirror},
    object::{Api, Live, apis},
    plan::{Hold, prune::PruneAction},
};

pub struct MirrorPruneRule {
    context: Arc<LinkContext>,
    resources: WatchedResources,
}

impl PruneRule for MirrorPruneRule {
    async fn action(&self, api: &Api, mirror: &Live) -> Result<PruneAction, ApiError> {
        let context = &self.context;
        let Some(rule) = context.target().upsync_rule(&api.resource()) else {
            return Ok(PruneAction::Release);
        };
        let Some(resource) = self.resources.get(&api.kind) else {
            return Ok(Hold::Wanted("its resource is not syncing").into());
        };
        if mirror::is_of_another_hub(&context.connection.id, &mirror.value()) {
            return Ok(Hold::Wanted("it was mirrored under another --hub-id").into());
        }
        resource.reflector.check()?;
        let member_name = mirror.key.namespace().map(|hub_name| {
            context
                .namespace_map
                .lock()
                .member_name_or_expected(hub_name)
        });
        let source_key = mirror.key.in_namespace(member_name.as_deref());
        let member = &context.clusters().member;
        let Some(object) = member.get(&resource.synced.member, &source_key).await? else {
            return Ok(PruneAction::Delete);
        };
        let source = Live::new(&api.kind, &object);
        Ok(match mirror::source_namespace(&source, &object) {
            Some(namespace) if rule.selects(&object) && self.confirm_mapped(namespace).await? => {
                Hold::Wanted("the member still has its source").into()
            }
            _ => PruneAction::Delete,
        })
    }

    /// An empty cluster may have taken the member's address since the last probe. Its answers
    /// would look as if every source had been deleted.
    async fn confirm_batch(&self) -> Result<(), Unconfirmed> {
        if self.context.connection.is_pinned_cluster().await? {
            Ok(())
        } else {
            Err(Unconfirmed::MemberChanged)
        }
    }
}

impl MirrorPruneRule {
    pub fn new(context: Arc<LinkContext>, resources: WatchedResources) -> Self {
        Self { context, resources }
    }

    /// Reads the member's Namespace as well as the hub's, because a PersistentVolume outlives the
    /// Namespace of its claim.
    async fn confirm_mapped(&self, member_name: &str) -> Result<bool, ApiError> {
        let Some(hub_name) = self.context.hub_name(member_name) else {
            return Ok(false);
        };
        let member = &self.context.clusters().member;
        let namespace = member
            .get(&apis::namespaces(), &namespace_key(member_name))
            .await?;
        let is_active =
            namespace.is_some_and(|namespace| namespace["metadata"]["deletionTimestamp"].is_null());
        Ok(is_active && self.context.confirm_selected(&hub_name).await?)
    }
}
