//! A copy is pruned only when a live read of the hub shows its source gone or no longer selected.
//! A cache that is empty, slow or forbidden is never evidence.

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{context::LinkContext, down::WatchedResources};
use crate::{
    cluster::{ApiError, Cause, Cluster},
    hub::{
        api::{self, DeletionPolicy},
        definitions, namespace_key, namespaces,
        rules::copy,
    },
    object::{Api, Key, Live, is_built_in},
    plan::{Hold, prune::PruneAction},
    reconcile::{PruneCandidate, PruneVerifier},
};

pub const READS_AT_ONCE: usize = 8;

pub struct CopyVerifier {
    context: Arc<LinkContext>,
    sources: WatchedResources,
    /// When each hub Namespace was first found to be gone or no longer selected.
    leaving: Mutex<HashMap<String, Instant>>,
}

impl PruneVerifier for CopyVerifier {
    fn verify<'a>(&'a self, orphans: &'a [PruneCandidate]) -> LocalBoxFuture<'a, Vec<PruneAction>> {
        self.context
            .verify(orphans, async |api: &Api, copy: &Live| {
                self.action(api, copy).await
            })
            .boxed_local()
    }
}

impl LinkContext {
    /// Judges each orphan, provided that the hub still has the very target that we act on. A hub
    /// that was emptied or restored would otherwise look like one whose users deleted everything.
    pub async fn verify(
        &self,
        orphans: &[PruneCandidate],
        judge: impl AsyncFn(&Api, &Live) -> Result<PruneAction, ApiError>,
    ) -> Vec<PruneAction> {
        let unconfirmed = |error: ApiError| PruneAction::from(Hold::Unconfirmed(error.into()));
        let target = self
            .clusters
            .hub
            .get(&api::targets(), &self.target.key)
            .await
            .and_then(|found| {
                let live = found.map(|object| Live::new(&api::targets().kind, &object));
                let is_same = live.is_some_and(|live| {
                    live.uid == self.target.uid
                        && live.generation == Some(self.target.generation)
                        && !live.terminating
                });
                (is_same && self.is_mapped()).then_some(()).ok_or_else(|| {
                    ApiError::new(
                        Cause::Conflict,
                        "the target has changed, or its Namespaces are not known",
                    )
                })
            });
        if let Err(error) = target {
            return vec![unconfirmed(error); orphans.len()];
        }
        let judge =
            async |(api, live): &PruneCandidate| judge(api, live).await.unwrap_or_else(unconfirmed);
        stream::iter(orphans)
            .map(judge)
            .buffered(READS_AT_ONCE)
            .collect()
            .await
    }

    pub async fn confirm_selected(&self, hub_name: &str) -> Result<bool, ApiError> {
        let namespace = self
            .clusters
            .hub
            .get(&namespaces(), &namespace_key(hub_name))
            .await?;
        Ok(namespace.is_some_and(|namespace| self.hub.selects(&self.target, &namespace)))
    }
}

impl CopyVerifier {
    pub fn new(context: Arc<LinkContext>, sources: WatchedResources) -> Self {
        Self {
            context,
            sources,
            leaving: Mutex::default(),
        }
    }

    /// This hub Namespace is selected again.
    pub fn cancel_cleanup(&self, hub_name: &str) {
        self.leaving.lock().remove(hub_name);
    }

    async fn action(&self, api: &Api, copy: &Live) -> Result<PruneAction, ApiError> {
        let (target, home) = (&self.context.target, copy.key.namespace());
        if home.is_some() && target.rule(&api.resource()).is_none() {
            return Ok(PruneAction::Release);
        }
        let hub_name = self
            .context
            .namespace_map
            .lock()
            .hub_name(home.unwrap_or(copy.key.name()))
            .map(String::from);
        let Some(hub_name) = hub_name else {
            return Ok(Hold::Wanted("its Namespace has lost its locator").into());
        };
        let action = match home {
            None => self.action_for_namespace(&hub_name).await?,
            Some(_) => self.action_for_copy(api, &copy.key, &hub_name).await?,
        };
        Ok(
            if action == PruneAction::Delete && target.deletion_policy() == DeletionPolicy::Orphan {
                PruneAction::Release
            } else {
                action
            },
        )
    }

    async fn action_for_namespace(&self, hub_name: &str) -> Result<PruneAction, ApiError> {
        if self.context.confirm_selected(hub_name).await? {
            self.cancel_cleanup(hub_name);
            return Ok(Hold::Wanted("the hub still selects its source").into());
        }
        let since = *self
            .leaving
            .lock()
            .entry(hub_name.into())
            .or_insert_with(Instant::now);
        if since.elapsed() < self.context.hub.options.namespace_clean_delay {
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
        let source = &copy.in_namespace(Some(hub_name));
        let (hub, watched) = (&self.context.clusters.hub, self.sources.get(&source.kind()));
        let Some(watched) = watched.filter(|watched| watched.reflector.check().is_ok()) else {
            let is_undefined = is_being_undefined(hub, api).await?;
            return Ok(if is_undefined {
                PruneAction::Release
            } else {
                Hold::Wanted("its resource is not syncing").into()
            });
        };
        let api = &watched.synced.hub;
        let found = hub
            .get_leniently(api, source)
            .await?
            .map(|object| (Live::new(&api.kind, &object), object));
        match found.filter(|(live, _)| !live.terminating) {
            Some((live, object)) => {
                let is_wanted = copy::is_selected(&self.context.target, &live, &object)
                    && self.context.confirm_selected(hub_name).await?;
                Ok(if is_wanted {
                    Hold::Wanted("the hub still selects its source").into()
                } else {
                    PruneAction::Delete
                })
            }
            // Deleting a CRD deletes all its objects, which nobody means as "destroy every copy".
            None if self.has_lost_definition(api, copy).await? => Ok(PruneAction::Release),
            None => Ok(PruneAction::Delete),
        }
    }

    /// The CRD may be back by now, so its age is compared with the source's. Both are by the hub's clock.
    async fn has_lost_definition(&self, api: &Api, copy: &Key) -> Result<bool, ApiError> {
        if is_built_in(api.kind.group()) {
            return Ok(false);
        }
        let copy = self
            .context
            .clusters
            .member
            .get(api, copy)
            .await?
            .unwrap_or_default();
        let created = copy["metadata"]["annotations"][copy::SOURCE_CREATED].as_str();
        was_undefined(&self.context.clusters.hub, api, created).await
    }
}

pub async fn is_being_undefined(cluster: &Cluster, api: &Api) -> Result<bool, ApiError> {
    Ok(!is_built_in(api.kind.group()) && was_undefined(cluster, api, None).await?)
}

/// Whether a custom kind's CRD is gone, is going, or was made after `since`.
async fn was_undefined(
    cluster: &Cluster,
    api: &Api,
    since: Option<&str>,
) -> Result<bool, ApiError> {
    match cluster
        .get(
            &definitions(),
            &Key::new(&definitions().kind, None, &api.resource()),
        )
        .await?
    {
        Some(definition) => {
            let metadata = &definition["metadata"];
            // Timestamps of fixed width order as strings.
            let is_younger = since.is_some() && metadata["creationTimestamp"].as_str() > since;
            Ok(is_younger || !metadata["deletionTimestamp"].is_null())
        }
        // Either it has just gone, or the kind is an aggregated API's.
        None => cluster.is_gone(&api.kind).await,
    }
}
