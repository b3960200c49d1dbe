//! Confirms each deletion of a replica with live reads. A cache that is empty, slow or forbidden
//! is never evidence that a source is gone.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::index::ReplicaIndex;
use crate::{
    cluster::ApiError,
    hub::{
        api,
        link::context::{LinkContext, NamespaceSelection},
        rules::sequence::Continuity,
    },
    object::{Api, Key, Live},
    plan::{Hold, RequestFailure, prune::PruneAction},
    reconcile::{PruneCandidate, PruneVerifier},
};

pub const READS_AT_ONCE: usize = 8;

/// A reason other than a failed request why a deletion cannot be confirmed. The replica is then kept.
pub fn unconfirmed(message: &str) -> RequestFailure {
    RequestFailure {
        message: message.into(),
        transient: true,
        ..RequestFailure::default()
    }
}

/// Whether a CRD was created after a time by its own cluster's clock. Timestamps of fixed width order as strings.
pub fn is_younger(definition: &Value, time: Option<&str>) -> bool {
    definition["metadata"]["creationTimestamp"].as_str() > time
}

/// The group for the guard on mass deletion. A typo in a selector can take a few objects from each
/// of many Namespaces, so those that are deselected count as one. Deleting a hub Namespace is
/// deliberate, so it does not count towards the guard.
pub fn group_of(context: &LinkContext, hub_name: &str) -> Option<String> {
    match context.cached_selection(hub_name) {
        NamespaceSelection::Selected => Some(hub_name.into()),
        NamespaceSelection::Deselected => Some(String::new()),
        NamespaceSelection::Deleted => None,
    }
}

/// One direction's rule for a replica that is no longer desired.
pub trait PruneRule: Send + Sync + 'static {
    async fn action(&self, api: &Api, replica: &Live) -> Result<PruneAction, ApiError>;

    /// As for [`PruneVerifier::group`].
    fn group(&self, replica: &Key) -> Option<String>;

    /// Whether a replica may be the last copy of what a restored or rebuilt member has lost.
    fn may_outlive_member(&self) -> bool {
        false
    }

    /// Runs after the reads of a whole batch. An error holds every replica of the batch.
    async fn confirm_batch(&self) -> Result<(), RequestFailure> {
        Ok(())
    }
}

pub struct ReplicaVerifier<R> {
    pub context: Arc<LinkContext>,
    pub index: Arc<Mutex<ReplicaIndex>>,
    pub rule: R,
}

impl<R: PruneRule> ReplicaVerifier<R> {
    async fn actions(
        &self,
        orphans: &[PruneCandidate],
    ) -> Result<Vec<PruneAction>, RequestFailure> {
        self.confirm_target().await?;
        let actions = stream::iter(orphans).map(|(api, replica)| self.action(api, replica));
        let actions: Vec<_> = actions.buffered(READS_AT_ONCE).collect().await;
        if actions
            .iter()
            .all(|action| matches!(action, PruneAction::Stay(_)))
        {
            return Ok(actions);
        }
        // The sequence is read last, so that it also shows a restore during the reads above.
        let continuity = self.continuity().await?;
        Ok(actions
            .into_iter()
            .map(|action| self.restrict(action, continuity))
            .collect())
    }

    async fn action(&self, api: &Api, replica: &Live) -> PruneAction {
        let action = self.rule.action(api, replica).await;
        action.unwrap_or_else(|error| Hold::Unconfirmed(error.into()).into())
    }

    async fn continuity(&self) -> Result<Continuity, RequestFailure> {
        Ok(self.context.sequence.check().await?.sequence().continuity())
    }

    fn restrict(&self, action: PruneAction, continuity: Continuity) -> PruneAction {
        match (action, continuity) {
            (stay @ PruneAction::Stay(_), _) => stay,
            (_, Continuity::HubWentBack) => Hold::HubWentBack.into(),
            (_, Continuity::MemberWentBack) if self.rule.may_outlive_member() => {
                PruneAction::Disown
            }
            (action, _) => action,
        }
    }

    /// Checks that the hub still has the target that this link serves. A hub that was emptied
    /// would otherwise look like one whose users deleted everything.
    async fn confirm_target(&self) -> Result<(), RequestFailure> {
        let target = &self.context.target;
        let api = api::targets();
        let found = self.context.on_hub.get(&api, &target.key).await?;
        let is_same = found.is_some_and(|object| {
            let live = Live::new(&api.kind, &object);
            live.uid == target.uid
                && live.generation == Some(target.generation)
                && !live.terminating
        });
        if is_same && self.context.is_mapped() {
            Ok(())
        } else {
            Err(unconfirmed(
                "the target has changed, or its Namespaces are not known",
            ))
        }
    }
}

impl<R: PruneRule> PruneVerifier for ReplicaVerifier<R> {
    fn verify<'a>(&'a self, orphans: &'a [PruneCandidate]) -> LocalBoxFuture<'a, Vec<PruneAction>> {
        let verify = async move {
            let actions = self.actions(orphans).await;
            let confirmed = self.rule.confirm_batch().await.and(actions);
            confirmed.unwrap_or_else(|error| vec![Hold::Unconfirmed(error).into(); orphans.len()])
        };
        verify.boxed_local()
    }

    fn recheck<'a>(&'a self, api: &'a Api, orphan: &'a Live) -> LocalBoxFuture<'a, PruneAction> {
        let recheck = async move {
            let (action, continuity, confirmed) = tokio::join!(
                self.action(api, orphan),
                self.continuity(),
                self.rule.confirm_batch()
            );
            match confirmed.and(continuity) {
                Ok(continuity) => self.restrict(action, continuity),
                Err(error) => Hold::Unconfirmed(error).into(),
            }
        };
        recheck.boxed_local()
    }

    /// Raises the sequence before a replica is created. Otherwise a restore from before its source was
    /// selected would go unnoticed, and the replica be pruned.
    fn before_creation(&self, replica: &Key) -> LocalBoxFuture<'_, Result<(), ApiError>> {
        let since = self.index.lock().selected_since(replica);
        let since = since.unwrap_or_else(Instant::now);
        self.context.sequence.cover(since).boxed_local()
    }

    fn before_recreation(&self) -> LocalBoxFuture<'_, Option<Hold>> {
        let continuity = async {
            self.context.sequence.cover(Instant::now()).await?;
            self.continuity().await
        };
        let hold = |continuity: Result<_, RequestFailure>| match continuity {
            Ok(continuity) => (continuity == Continuity::HubWentBack).then_some(Hold::HubWentBack),
            Err(error) => Some(Hold::Unconfirmed(error)),
        };
        continuity.map(hold).boxed_local()
    }

    fn group(&self, orphan: &Key) -> Option<String> {
        self.rule.group(orphan)
    }
}
