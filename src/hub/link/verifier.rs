//! Confirms each deletion of a replica with live reads. A cache that is empty, slow or forbidden
//! is never evidence that a source is gone.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream};

use super::context::LinkContext;
use crate::{
    cluster::ApiError,
    hub::{api, requests::RequestError},
    object::{Api, Live},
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
    fn hold(self) -> PruneAction {
        let failure = match self {
            Self::Request(RequestError::Api(error)) => error.into(),
            other => RequestFailure {
                message: other.to_string(),
                transient: true,
                webhook_unreachable: false,
                denied: false,
            },
        };
        Hold::Unconfirmed(failure).into()
    }
}

/// One direction's rule for a replica that is no longer desired.
pub trait PruneRule: Send + Sync + 'static {
    async fn action(&self, api: &Api, replica: &Live) -> Result<PruneAction, ApiError>;

    /// Runs after the reads of a whole batch. An error holds every replica of the batch.
    async fn confirm_batch(&self) -> Result<(), Unconfirmed> {
        Ok(())
    }
}

pub struct Verifier<R> {
    context: Arc<LinkContext>,
    rule: Arc<R>,
}

impl<R: PruneRule> Verifier<R> {
    pub fn new(context: Arc<LinkContext>, rule: Arc<R>) -> Self {
        Self { context, rule }
    }

    async fn actions(&self, orphans: &[PruneCandidate]) -> Result<Vec<PruneAction>, Unconfirmed> {
        self.confirm_target().await?;
        let action = async |(api, replica): &PruneCandidate| {
            let action = self.rule.action(api, replica).await;
            action.unwrap_or_else(|error| Unconfirmed::from(error).hold())
        };
        Ok(stream::iter(orphans)
            .map(action)
            .buffered(READS_AT_ONCE)
            .collect()
            .await)
    }

    /// Checks that the hub still has the target that this link serves. A hub that was emptied or
    /// restored would otherwise look like one whose users deleted everything.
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
            confirmed.unwrap_or_else(|error| vec![error.hold(); orphans.len()])
        };
        verify.boxed_local()
    }
}
