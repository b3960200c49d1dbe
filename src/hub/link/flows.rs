//! Runs the two flows over the routes that are open, and starts them anew when the routes change.

use std::{cell::Cell, convert::Infallible, future::pending, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Clusters, Link,
    context::LinkContext,
    down::Down,
    engine_access::EngineAccess,
    negotiator::{Negotiator, SyncedResources},
    up::Up,
};
use crate::{
    cluster::{ApiError, Cause, Reflector},
    hub::{
        RETRY,
        api::{ConditionState, ConditionType},
    },
    object::Kind,
    reconcile::Engine,
};

const POLL: Duration = Duration::from_millis(200);
const POLL_AT_REST: Duration = Duration::from_secs(1);
const PROBLEMS_SHOWN: usize = 10;

impl Link {
    pub(super) async fn sync(&self, clusters: &Clusters) -> ! {
        if self.target.spec.paused {
            self.status.set(
                ConditionType::InformersSynced,
                ConditionState::no("Paused", "spec.paused is set"),
            );
        }
        if self.target.spec.paused || self.target.spec_error.is_some() {
            match pending::<Infallible>().await {}
        }
        let (negotiator, refused) = (Negotiator::new(self, clusters), Cell::new(false));
        let mut resources = self.next_resources(&negotiator, None, &refused).await;
        loop {
            let flow = async {
                let flows = Flows::new(LinkContext::new(self, clusters), &resources).await;
                tokio::select! {
                    never = flows.run() => never,
                    never = self.monitor(&flows, &refused) => never,
                }
            };
            resources = tokio::select! {
                never = flow => never,
                changed = self.next_resources(&negotiator, Some(&resources), &refused) => changed,
            };
        }
    }

    /// Asks the servers only while something is missing or failing, or after an input has changed.
    async fn next_resources(
        &self,
        negotiator: &Negotiator<'_>,
        current: Option<&SyncedResources>,
        refused: &Cell<bool>,
    ) -> SyncedResources {
        let (mut round, mut asked, mut has_failed) = (0, Instant::now(), false);
        loop {
            let is_unsettled = has_failed
                || refused.get()
                || current.is_some_and(|resources| resources.incomplete);
            let is_time =
                asked.elapsed() > RETRY.after(round).min(self.hub.options.heartbeat_interval);
            if !(negotiator.has_new_inputs() || is_unsettled && is_time) {
                sleep(POLL).await;
                continue;
            }
            let resolved = negotiator.resolve().await;
            (asked, round, has_failed) = (Instant::now(), round + 1, resolved.is_err());
            match resolved {
                Ok(resources) if current != Some(&resources) => return resources,
                Ok(_) => {}
                Err(error) => tracing::debug!("cannot check the resources: {error}"),
            }
        }
    }

    /// Keeps `InformersSynced` and the problems on the board, and `refused`, true to what the flows meet.
    async fn monitor(&self, flows: &Flows, refused: &Cell<bool>) -> ! {
        let mut unsynced_since = Some(Instant::now());
        loop {
            let (failed_list, is_pending) =
                (flows.failed_list(), self.status.has_pending_resource());
            let (has_passed, is_stuck) = (
                flows.engines().all(Engine::is_first_run_done),
                flows.engines().any(Engine::is_stuck),
            );
            let is_refusal = |(_, error): &(_, ApiError)| {
                matches!(error.cause, Cause::Forbidden | Cause::NotServed)
            };
            refused.set(
                failed_list.as_ref().is_some_and(is_refusal)
                    || flows.engines().any(Engine::is_refused),
            );

            let obstacle = match failed_list {
                Some((kind, error)) => Some(format!("{kind} cannot be watched: {error}")),
                None => (is_pending || is_stuck && !has_passed)
                    .then(|| "see status.resources and status.problems".into()),
            };
            if has_passed && obstacle.is_none() {
                unsynced_since = None;
                self.status
                    .set(ConditionType::InformersSynced, ConditionState::yes());
            } else if unsynced_since.get_or_insert_with(Instant::now).elapsed()
                > self.hub.options.cache_sync_timeout
                && let Some(obstacle) = obstacle
            {
                self.status.set(
                    ConditionType::InformersSynced,
                    ConditionState::no("CacheSyncTimeout", obstacle),
                );
            }
            if has_passed || is_stuck {
                self.status.set_problems(flows.problems());
            }
            sleep(if unsynced_since.is_some() {
                POLL
            } else {
                POLL_AT_REST
            })
            .await;
        }
    }
}

/// Dropping it ends their watches.
struct Flows {
    context: Arc<LinkContext>,
    down: Down,
    up: Option<Up>,
}

impl Flows {
    async fn new(context: LinkContext, resources: &SyncedResources) -> Self {
        let context = Arc::new(context);
        Self {
            down: Down::new(&context, &resources.down),
            up: Up::new(&context, &resources.up).await,
            context,
        }
    }

    async fn run(&self) -> ! {
        // One slow list must not hold the others up for ever. What it hides is never pruned.
        let _ = timeout(
            self.context.hub.options.cache_sync_timeout,
            join_all(self.reflectors().map(Reflector::started)),
        )
        .await;
        while !self.context.is_mapped() {
            sleep(POLL).await;
        }
        self.context.map();
        let requeue = |namespace: Option<&str>| {
            self.down.requeue(namespace);
            self.up.iter().for_each(|up| up.requeue(namespace));
        };
        let up = async {
            match &self.up {
                Some(up) => up.run().await,
                None => pending().await,
            }
        };
        tokio::select! {
            never = self.context.keep_mapping(requeue) => never,
            never = self.down.run() => never,
            never = up => never,
        }
    }

    fn reflectors(&self) -> impl Iterator<Item = &Reflector> {
        self.context
            .reflectors()
            .into_iter()
            .chain(self.down.reflectors())
            .chain(self.up.iter().flat_map(Up::reflectors))
    }

    fn engines(&self) -> impl Iterator<Item = &Engine> {
        self.up.iter().map(Up::engine).chain([self.down.engine()])
    }

    /// A kind that cannot be watched on either side, and why.
    fn failed_list(&self) -> Option<(Kind, ApiError)> {
        let unlisted = self.reflectors().find_map(|reflector| {
            Some((reflector.query().api.kind.clone(), reflector.check().err()?))
        });
        unlisted.or_else(|| self.engines().find_map(Engine::failed_list))
    }

    fn problems(&self) -> Vec<String> {
        self.down
            .problems()
            .into_iter()
            .chain(self.up.iter().flat_map(Up::problems))
            .take(PROBLEMS_SHOWN)
            .collect()
    }
}
