//! Confirms each deletion of a replica with live reads. A cache that is empty, slow or forbidden
//! is never evidence that a source is gone.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::index::ReplicaIndex;
use crate::{
    cluster::ApiError,
    hub::{
        api,
        link::context::{LinkContext, Selection},
        requests::RequestError,
        rules::sequence::Continuity,
    },
    object::{Api, Key, Live},
    plan::{Hold, RequestFailure, prune::PruneAction},
    reconcile::{PruneCandidate, PruneVerifier},
};

pub const READS_AT_ONCE: usize = 8;

/// Why a deletion could not be confirmed. The replica is then kept.
#[derive(Debug, thiserror::Error)]
pub enum Unconfirmed {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("the target has changed, or its Namespaces are not known")]
    TargetChanged,
    #[error("the member is another cluster")]
    MemberChanged,
}

impl From<ApiError> for Unconfirmed {
    fn from(error: ApiError) -> Self {
        Self::Request(error.into())
    }
}

impl Unconfirmed {
    fn hold(self) -> Hold {
        let failure = match self {
            Self::Request(RequestError::Api(error)) => error.into(),
            other => RequestFailure {
                message: other.to_string(),
                transient: true,
                ..RequestFailure::default()
            },
        };
        Hold::Unconfirmed(failure)
    }
}

/// The group for the guard on mass deletion. A typo in a selector can take a few objects from each
/// of many Namespaces, so those that are deselected count as one. Deleting a Namespace is meant.
pub fn group_of(context: &LinkContext, hub_name: &str) -> Option<String> {
    match context.cached_selection(hub_name) {
        Selection::Selected => Some(hub_name.into()),
        Selection::Deselected => Some(String::new()),
        Selection::Deleted => None,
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
    async fn confirm_batch(&self) -> Result<(), Unconfirmed> {
        Ok(())
    }
}

pub struct Verifier<R> {
    context: Arc<LinkContext>,
    index: Arc<Mutex<ReplicaIndex>>,
    rule: Arc<R>,
}

impl<R: PruneRule> Verifier<R> {
    pub fn new(context: Arc<LinkContext>, index: Arc<Mutex<ReplicaIndex>>, rule: Arc<R>) -> Self {
        Self {
            context,
            index,
            rule,
        }
    }

    async fn actions(&self, orphans: &[PruneCandidate]) -> Result<Vec<PruneAction>, Unconfirmed> {
        self.confirm_target().await?;
        let actions = stream::iter(orphans).map(|(api, replica)| self.action(api, replica));
        let actions: Vec<_> = actions.buffered(READS_AT_ONCE).collect().await;
        if actions
            .iter()
            .all(|action| matches!(action, PruneAction::Stay(_)))
        {
            return Ok(actions);
        }
        // Read last, so that it also speaks for the answers above.
        let continuity = self.continuity().await?;
        Ok(actions
            .into_iter()
            .map(|action| self.restrict(action, continuity))
            .collect())
    }

    async fn action(&self, api: &Api, replica: &Live) -> PruneAction {
        let action = self.rule.action(api, replica).await;
        action.unwrap_or_else(|error| Unconfirmed::from(error).hold().into())
    }

    async fn continuity(&self) -> Result<Continuity, Unconfirmed> {
        Ok(self.context.sequence.check().await?.sequence().continuity())
    }

    fn restrict(&self, action: PruneAction, continuity: Continuity) -> PruneAction {
        match (action, continuity) {
            (stay @ PruneAction::Stay(_), _) => stay,
            (_, Continuity::HubWentBack) => Hold::HubWentBack.into(),
            (_, Continuity::MemberWentBack) if self.rule.may_outlive_member() => {
                PruneAction::Release
            }
            (action, _) => action,
        }
    }

    /// Checks that the hub still has the target that this link serves. A hub that was emptied
    /// would otherwise look like one whose users deleted everything.
    async fn confirm_target(&self) -> Result<(), Unconfirmed> {
        let target = self.context.target();
        let api = api::targets();
        let found = self.context.clusters().hub.get(&api, &target.key).await?;
        let is_same = found
            .map(|object| Live::new(&api.kind, &object))
            .is_some_and(|live| {
                live.uid == target.uid
                    && live.generation == Some(target.generation)
                    && !live.terminating
            });
        if is_same && self.context.is_mapped() {
            Ok(())
        } else {
            Err(Unconfirmed::TargetChanged)
        }
    }
}

impl<R: PruneRule> PruneVerifier for Verifier<R> {
    fn verify<'a>(&'a self, orphans: &'a [PruneCandidate]) -> LocalBoxFuture<'a, Vec<PruneAction>> {
        let verify = async move {
            let actions = self.actions(orphans).await;
            let confirmed = self.rule.confirm_batch().await.and(actions);
            confirmed.unwrap_or_else(|error| vec![error.hold().into(); orphans.len()])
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
                Err(error) => error.hold().into(),
            }
        };
        recheck.boxed_local()
    }

    /// A backup from before the source was selected would make the replica an orphan.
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
        let hold = |continuity: Result<_, Unconfirmed>| match continuity {
            Ok(continuity) => (continuity == Continuity::HubWentBack).then_some(Hold::HubWentBack),
            Err(error) => Some(error.hold()),
        };
        continuity.map(hold).boxed_local()
    }

    fn group(&self, orphan: &Key) -> Option<String> {
        self.rule.group(orphan)
    }
}
