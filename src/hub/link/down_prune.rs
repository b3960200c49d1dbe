//! A copy is deleted only when a live read of the hub shows its source deleted or no longer selected.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{context::LinkContext, resource::WatchedResources, verifier::PruneRule};
use crate::{
    cluster::ApiError,
    hub::{api::DeletionPolicy, requests::definition_key, rules::copy},
    object::{Api, Key, Live, apis, is_built_in},
    plan::{Hold, prune::PruneAction},
};

const STILL_SELECTED: Hold = Hold::Wanted("the hub still selects its source");

pub struct CopyPruneRule {
    context: Arc<LinkContext>,
    resources: WatchedResources,
    /// When each hub Namespace was first found deleted or no longer selected.
    deselected_since: Mutex<HashMap<String, Instant>>,
}

impl PruneRule for CopyPruneRule {
    async fn action(&self, api: &Api, copy: &Live) -> Result<PruneAction, ApiError> {
        let target = self.context.target();
        let is_namespace = copy.key.namespace().is_none();
        if !is_namespace && target.rule(&api.resource()).is_none() {
            return Ok(PruneAction::Release);
        }
        let member_name = copy.key.namespace().unwrap_or(copy.key.name());
        let Some(hub_name) = self.context.hub_name(member_name) else {
            return Ok(Hold::Wanted("its Namespace has lost its locator").into());
        };
        let action = if is_namespace {
            self.action_for_namespace(&hub_name).await?
        } else {
            self.action_for_copy(api, &copy.key, &hub_name).await?
        };
        if action == PruneAction::Delete && target.deletion_policy() == DeletionPolicy::Orphan {
            return Ok(PruneAction::Release);
        }
        Ok(action)
    }
}

impl CopyPruneRule {
    pub fn new(context: Arc<LinkContext>, resources: WatchedResources) -> Self {
        Self {
            context,
            resources,
            deselected_since: Mutex::default(),
        }
    }

    /// Resets `--namespace-clean-delay` for a hub Namespace that is selected again.
    pub fn cancel_cleanup(&self, hub_name: &str) {
        self.deselected_since.lock().remove(hub_name);
    }

    async fn action_for_namespace(&self, hub_name: &str) -> Result<PruneAction, ApiError> {
        if self.context.confirm_selected(hub_name).await? {
            self.cancel_cleanup(hub_name);
            return Ok(STILL_SELECTED.into());
        }
        let since = *self
            .deselected_since
            .lock()
            .entry(hub_name.into())
            .or_insert_with(Instant::now);
        if since.elapsed() < self.context.hub().options.namespace_clean_delay {
            return Ok(Hold::Delayed.into());
        }
        Ok(PruneAction::Delete)
    }

    async fn action_for_copy(
        &self,
        api: &Api,
        copy: &Key,
        hub_name: &str,
    ) -> Result<PruneAction, ApiError> {
        let source = copy.in_namespace(Some(hub_name));
        let resource = self.resources.get(&source.kind());
        let Some(resource) = resource.filter(|resource| resource.reflector.check().is_ok()) else {
            if !is_built_in(api.kind.group()) && self.was_crd_deleted(api, None).await? {
                return Ok(PruneAction::Release);
            }
            return Ok(Hold::Wanted("its resource is not syncing").into());
        };
        let api = &resource.synced.hub;
        let found = self
            .context
            .clusters()
            .hub
            .get_leniently(api, &source)
            .await?;
        let found = found.map(|object| (Live::new(&api.kind, &object), object));
        match found.filter(|(live, _)| !live.terminating) {
            Some((live, object)) => {
                let is_selected = copy::is_selected(self.context.target(), &live, &object)
                    && self.context.confirm_selected(hub_name).await?;
                Ok(if is_selected {
                    STILL_SELECTED.into()
                } else {
                    PruneAction::Delete
                })
            }
            // Deleting a CRD on the hub deletes all its objects. That must not destroy their copies.
            None if self.was_deleted_with_crd(api, copy).await? => Ok(PruneAction::Release),
            None => Ok(PruneAction::Delete),
        }
    }

    /// Whether this copy's source was deleted along with its CRD. The CRD may have been created
    /// again since, so its age is compared with the source's. Both are by the hub's clock.
    async fn was_deleted_with_crd(&self, api: &Api, copy: &Key) -> Result<bool, ApiError> {
        if is_built_in(api.kind.group()) {
            return Ok(false);
        }
        let copy = self
            .context
            .clusters()
            .member
            .get(api, copy)
            .await?
            .unwrap_or_default();
        let source_created = copy["metadata"]["annotations"][copy::SOURCE_CREATED].as_str();
        self.was_crd_deleted(api, source_created).await
    }

    /// Whether a custom kind's CRD on the hub is deleted, is terminating, or was created after `since`.
    async fn was_crd_deleted(&self, api: &Api, since: Option<&str>) -> Result<bool, ApiError> {
        let hub = &self.context.clusters().hub;
        let key = definition_key(&api.resource());
        let Some(definition) = hub.get(&apis::custom_resource_definitions(), &key).await? else {
            // An aggregated API has no CRD either, so ask discovery.
            return hub.is_gone(&api.kind).await;
        };
        let metadata = &definition["metadata"];
        // Timestamps of fixed width order as strings.
        let is_younger = since.is_some() && metadata["creationTimestamp"].as_str() > since;
        Ok(is_younger || !metadata["deletionTimestamp"].is_null())
    }
}
