//! A mirror is deleted only when a live read of the member shows its source deleted or no longer
//! matching, or its Namespace on the hub is no longer selected. One that lost its source in any
//! other way may be the last copy, and is released.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    cluster::{ApiError, Detail, Query},
    hub::{
        RequestError,
        link::{
            context::{LinkContext, NamespaceSelection},
            replicator::verifier::{PruneRule, group_of, is_younger, unconfirmed},
            resource::WatchedResources,
        },
        requests::{definition_key, namespace_key, read_namespace},
        rules::{copy::SOURCE_CREATED, mirror},
    },
    object::{Api, Key, Live, apis, is_built_in, json::is_terminating},
    plan::{Hold, RequestFailure, prune::PruneAction},
};

pub struct MirrorPruneRule {
    pub context: Arc<LinkContext>,
    pub resources: WatchedResources,
}

impl PruneRule for MirrorPruneRule {
    async fn action(&self, api: &Api, mirror: &Live) -> Result<PruneAction, ApiError> {
        let context = &self.context;
        let Some(rule) = context.target.upsync_rule(&api.resource()) else {
            return Ok(PruneAction::Disown);
        };
        let Some(resource) = self.resources.get(&api.kind) else {
            return Ok(Hold::Wanted("its resource is not syncing").into());
        };
        let Some(object) = context.on_hub.get(api, &mirror.key).await? else {
            return Ok(PruneAction::Delete);
        };
        if mirror::is_of_another_hub(&context.id, &object) {
            return Ok(Hold::Wanted("it was mirrored under another --hub-id").into());
        }
        resource
            .watch
            .reflectors()
            .iter()
            .try_for_each(|it| it.check())?;
        let hub_name = mirror
            .key
            .namespace()
            .or(object["spec"]["claimRef"]["namespace"].as_str());
        let hub_name = hub_name.unwrap_or("default");
        match context.read_selection(hub_name).await? {
            NamespaceSelection::Selected => {}
            NamespaceSelection::Deselected if context.is_within_clean_delay(hub_name) => {
                return Ok(Hold::Delayed.into());
            }
            NamespaceSelection::Deselected | NamespaceSelection::Deleted => {
                return Ok(PruneAction::Delete);
            }
        }
        let api = &resource.synced.member;
        let member = &context.on_member;
        let mapped = context
            .namespace_map
            .lock()
            .member_name_or_expected(hub_name);
        let key = mirror.key.in_namespace(api.namespaced.then_some(&*mapped));
        if let Some(found) = member.get(api, &key).await?
            && let Some(namespace) = mirror::source_namespace(&Live::new(&api.kind, &found), &found)
            && rule.selects(&found)
            && context.hub_name(namespace).as_deref() == Some(hub_name)
            && self.is_active(namespace).await?
        {
            return Ok(Hold::Wanted("the member still has its source").into());
        }
        if mirror::is_short_lived(&mirror.key) {
            return Ok(PruneAction::Delete);
        }
        // Look for the source by name in all Namespaces: a lent Namespace that has lost its locator is no longer in the map.
        for source in member
            .list(&Query::one(api, &key.in_namespace(None)))
            .await?
        {
            let found = source.value();
            if let Some(namespace) = mirror::source_namespace(&source, &found)
                && rule.selects(&found)
                && self.may_have_been_lent(namespace)
                && self.is_active(namespace).await?
            {
                return Ok(PruneAction::Disown);
            }
        }
        Ok(match self.was_deleted_with_crd(api, &object).await? {
            true => PruneAction::Disown,
            false => PruneAction::Delete,
        })
    }

    fn group(&self, mirror: &Key) -> Option<String> {
        match mirror.namespace() {
            _ if mirror::is_short_lived(mirror) => None,
            Some(hub_name) => group_of(&self.context, hub_name),
            None => Some(String::new()),
        }
    }

    fn may_outlive_member(&self) -> bool {
        true
    }

    /// An empty cluster may have taken the member's address since the last probe. Its answers
    /// would look as if every source had been deleted.
    async fn confirm_batch(&self) -> Result<(), RequestFailure> {
        match self.context.is_expected_cluster().await {
            Ok(true) => Ok(()),
            Ok(false) => Err(unconfirmed("the member is another cluster")),
            Err(RequestError::Api(error)) => Err(error.into()),
            Err(other) => Err(unconfirmed(&other.to_string())),
        }
    }
}

impl MirrorPruneRule {
    /// Whether this Namespace may have lost its locator: this link does not map it, and no link made it.
    fn may_have_been_lent(&self, member_name: &str) -> bool {
        let namespace = self
            .context
            .member_namespaces
            .get(&namespace_key(member_name));
        self.context.hub_name(member_name).is_none()
            && !namespace.is_some_and(|it| mirror::is_copy(&it))
    }

    /// Whether the Namespace exists and is not terminating. Finding a PersistentVolume does not show that,
    /// since it outlives the Namespace of its claim.
    async fn is_active(&self, member_name: &str) -> Result<bool, ApiError> {
        let namespace = read_namespace(&self.context.on_member, member_name).await?;
        Ok(namespace.is_some_and(|namespace| !is_terminating(&namespace)))
    }

    /// Whether the member's CRD is being deleted, or is younger than the mirror's source.
    async fn was_deleted_with_crd(&self, api: &Api, mirror: &Value) -> Result<bool, ApiError> {
        if is_built_in(api.kind.group()) {
            return Ok(false);
        }
        // The printed roles may list CRDs, but not get them.
        let query = Query {
            detail: Detail::Metadata,
            ..Query::one(
                &apis::custom_resource_definitions(),
                &definition_key(&api.resource()),
            )
        };
        // A mirror without the annotation predates the sequence, so its source existed when the sequence's
        // Lease was created.
        let source_existed = match mirror["metadata"]["annotations"][SOURCE_CREATED].as_str() {
            Some(created) => Some(created.to_owned()),
            None => {
                let reading = self.context.sequence.read().await?;
                reading.first_step().map(Into::into)
            }
        };
        let mut was_deleted = false;
        let judge = |definition: Value| {
            was_deleted =
                is_terminating(&definition) || is_younger(&definition, source_existed.as_deref());
        };
        self.context.on_member.list_each(&query, judge).await?;
        Ok(was_deleted)
    }
}
