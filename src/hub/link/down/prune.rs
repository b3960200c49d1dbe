//! A copy is deleted only when a live read of the hub shows its source deleted or no longer selected.

use std::sync::Arc;

use crate::{
    cluster::{ApiError, Detail, Query},
    hub::{
        api::DeletionPolicy,
        link::{
            context::{LinkContext, NamespaceSelection},
            replicator::verifier::{PruneRule, group_of, is_younger},
            resource::WatchedResources,
        },
        requests::definition_key,
        rules::copy,
    },
    object::{Api, Key, Live, apis, is_built_in, json::is_terminating},
    plan::{Hold, prune::PruneAction},
};

const STILL_SELECTED: Hold = Hold::Wanted("the hub still selects its source");
const CLAIM: &str = "PersistentVolumeClaim";

pub struct CopyPruneRule {
    pub context: Arc<LinkContext>,
    pub resources: WatchedResources,
}

impl PruneRule for CopyPruneRule {
    async fn action(&self, api: &Api, copy: &Live) -> Result<PruneAction, ApiError> {
        let (context, key) = (&self.context, &copy.key);
        let is_namespace = key.namespace().is_none();
        if !is_namespace && context.target.rule(&api.resource()).is_none() {
            return Ok(PruneAction::Disown);
        }
        let Some(hub_name) = self.hub_name(key) else {
            return Ok(Hold::Wanted("its Namespace has lost its locator").into());
        };
        let selection = context.read_selection(&hub_name).await?;
        let is_delayed = || context.is_within_clean_delay(&hub_name);
        let action = match selection {
            NamespaceSelection::Selected if is_namespace => STILL_SELECTED.into(),
            NamespaceSelection::Selected => self.action_for_copy(api, key, &hub_name).await?,
            NamespaceSelection::Deleted if !is_namespace => PruneAction::Delete,
            _ if is_delayed() => Hold::Delayed.into(),
            _ => PruneAction::Delete,
        };
        Ok(match action {
            PruneAction::Delete if context.target.deletion_policy() == DeletionPolicy::Orphan => {
                PruneAction::Disown
            }
            PruneAction::Delete
                if selection != NamespaceSelection::Deleted
                    && self.would_delete_wanted_claim(key, &hub_name).await? =>
            {
                Hold::ClaimWithSource.into()
            }
            action => action,
        })
    }

    fn group(&self, copy: &Key) -> Option<String> {
        group_of(&self.context, &self.hub_name(copy)?)
    }
}

impl CopyPruneRule {
    fn hub_name(&self, copy: &Key) -> Option<String> {
        self.context
            .hub_name(copy.namespace().unwrap_or(copy.name()))
    }

    /// Decides on a copy whose hub Namespace is still selected, by reading its source.
    async fn action_for_copy(
        &self,
        api: &Api,
        copy: &Key,
        hub_name: &str,
    ) -> Result<PruneAction, ApiError> {
        let source = copy.in_namespace(Some(hub_name));
        let resource = self.resources.get(&source.kind());
        let Some(resource) = resource.filter(|resource| resource.watch.is_current_for(&source))
        else {
            if !is_built_in(api.kind.group()) && self.was_crd_deleted(api, None).await? {
                return Ok(PruneAction::Disown);
            }
            return Ok(Hold::Wanted("its resource is not syncing").into());
        };
        let api = &resource.synced.hub;
        let found = self.context.on_hub.get_leniently(api, &source).await?;
        let found = found.map(|object| (Live::new(&api.kind, &object), object));
        match found.filter(|(live, _)| !live.terminating) {
            Some((live, object)) if copy::is_selected(&self.context.target, &live, &object) => {
                Ok(STILL_SELECTED.into())
            }
            // Deleting a CRD on the hub deletes all its objects. That must not destroy their copies.
            None if self.was_deleted_with_crd(api, copy).await? => Ok(PruneAction::Disown),
            _ => Ok(PruneAction::Delete),
        }
    }

    /// Whether deleting this copy or Namespace would delete a PersistentVolumeClaim whose source the hub still has.
    async fn would_delete_wanted_claim(
        &self,
        copy: &Key,
        hub_name: &str,
    ) -> Result<bool, ApiError> {
        let (hub, member) = (&self.context.on_hub, &self.context.on_member);
        let api = apis::persistent_volume_claims();
        let claims = match copy.kind_str() {
            CLAIM => vec![copy.clone()],
            "Namespace" => {
                let query = Query::all(&api, Some(copy.name()), Detail::Metadata);
                let listed = member.list(&query).await?;
                listed.into_iter().map(|claim| claim.key).collect()
            }
            _ => Vec::new(),
        };
        for claim in claims {
            let source = hub.get(&api, &claim.in_namespace(Some(hub_name))).await?;
            if source.is_some_and(|source| !is_terminating(&source)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether this copy's source was deleted along with its CRD. The CRD may have been created
    /// again since, so its age is compared with the source's. Both are by the hub's clock.
    async fn was_deleted_with_crd(&self, api: &Api, copy: &Key) -> Result<bool, ApiError> {
        if is_built_in(api.kind.group()) {
            return Ok(false);
        }
        let member = &self.context.on_member;
        let copy = member.get(api, copy).await?.unwrap_or_default();
        let source_created = copy["metadata"]["annotations"][copy::SOURCE_CREATED].as_str();
        self.was_crd_deleted(api, source_created).await
    }

    /// Whether a custom kind's CRD on the hub is deleted, is terminating, or was created after `since`.
    async fn was_crd_deleted(&self, api: &Api, since: Option<&str>) -> Result<bool, ApiError> {
        let hub = &self.context.on_hub;
        let key = definition_key(&api.resource());
        let Some(definition) = hub.get(&apis::custom_resource_definitions(), &key).await? else {
            // An aggregated API has no CRD either, so ask discovery.
            return hub.is_gone(&api.kind).await;
        };
        Ok(is_terminating(&definition) || (since.is_some() && is_younger(&definition, since)))
    }
}
