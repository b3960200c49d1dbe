//! Runs the two flows over the routes that are open, and starts them anew when the routes change.

use std::{cell::Cell, convert::Infallible, future::pending, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{
    Ends, Link,
    down::Down,
    ground::Ground,
    routes::{Router, Routes},
    up::Up,
};
use crate::{
    cluster::{ApiError, Cause, Reflector},
    hub::{
        RETRY,
        api::{Check, Verdict},
    },
    object::Kind,
    reconcile::Engine,
};

const POLL: Duration = Duration::from_millis(200);
const POLL_AT_REST: Duration = Duration::from_secs(1);
const PROBLEMS_SHOWN: usize = 10;

impl Link {
    pub(super) async fn sync(&self, ends: &Ends) -> ! {
        if self.target.spec.paused {
            self.board.set(
                Check::InformersSynced,
                Verdict::no("Paused", "spec.paused is set"),
            );
        }
        if self.target.spec.paused || self.target.flaw.is_some() {
            match pending::<Infallible>().await {}
        }
        let (router, refused) = (Router::new(self, ends), Cell::new(false));
        let mut routes = self.next_routes(&router, None, &refused).await;
        loop {
            let flow = async {
                let flows = Flows::new(Ground::new(self, ends), &routes).await;
                tokio::select! {
                    never = flows.run() => never,
                    never = self.watch_over(&flows, &refused) => never,
                }
            };
            routes = tokio::select! {
                never = flow => never,
                changed = self.next_routes(&router, Some(&routes), &refused) => changed,
            };
        }
    }

    /// Asks the servers only while something is missing or failing, or after an input has changed.
    async fn next_routes(
        &self,
        router: &Router<'_>,
        current: Option<&Routes>,
        refused: &Cell<bool>,
    ) -> Routes {
        let (mut round, mut asked, mut has_failed) = (0, Instant::now(), false);
        loop {
            let is_unsettled =
                has_failed || refused.get() || current.is_some_and(|routes| routes.incomplete);
            let is_time =
                asked.elapsed() > RETRY.after(round).min(self.hub.options.heartbeat_interval);
            if !(router.has_new_inputs() || is_unsettled && is_time) {
                sleep(POLL).await;
                continue;
            }
            let resolved = router.resolve().await;
            (asked, round, has_failed) = (Instant::now(), round + 1, resolved.is_err());
            match resolved {
                Ok(routes) if current != Some(&routes) => return routes,
                Ok(_) => {}
                Err(error) => tracing::debug!("cannot check the resources: {error}"),
            }
        }
    }

    /// Keeps `InformersSynced` and the problems on the board, and `refused`, true to what the flows meet.
    async fn watch_over(&self, flows: &Flows, refused: &Cell<bool>) -> ! {
        let mut unsynced_since = Some(Instant::now());
        loop {
            let (failed_list, is_pending) =
                (flows.failed_list(), self.board.has_pending_resource());
            let (has_passed, is_stuck) = (
                flows.engines().all(Engine::has_passed),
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
                self.board.set(Check::InformersSynced, Verdict::yes());
            } else if unsynced_since.get_or_insert_with(Instant::now).elapsed()
                > self.hub.options.cache_sync_timeout
                && let Some(obstacle) = obstacle
            {
                self.board.set(
                    Check::InformersSynced,
                    Verdict::no("CacheSyncTimeout", obstacle),
                );
            }
            if has_passed || is_stuck {
                self.board.set_problems(flows.problems());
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
    ground: Arc<Ground>,
    down: Down,
    up: Option<Up>,
}

impl Flows {
    async fn new(ground: Ground, routes: &Routes) -> Self {
        let ground = Arc::new(ground);
        Self {
            down: Down::new(&ground, &routes.down),
            up: Up::new(&ground, &routes.up).await,
            ground,
        }
    }

    async fn run(&self) -> ! {
        // One slow list must not hold the others up for ever. What it hides is never pruned.
        let _ = timeout(
            self.ground.hub.options.cache_sync_timeout,
            join_all(self.reflectors().map(Reflector::started)),
        )
        .await;
        while !self.ground.is_mapped() {
            sleep(POLL).await;
        }
        self.ground.map();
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
            never = self.ground.keep_mapping(requeue) => never,
            never = self.down.run() => never,
            never = up => never,
        }
    }

    fn reflectors(&self) -> impl Iterator<Item = &Reflector> {
        self.ground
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
