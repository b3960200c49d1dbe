//! Runs the two flows over the routes that are open, and starts them anew when the routes change.

use std::{cell::Cell, convert::Infallible, future::pending, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::{UnboundedSender, unbounded_channel},
    time::{Instant, sleep},
};

use super::{
    Ends, Link,
    down::Down,
    routes::{Route, Router, Routes},
    up::Up,
};
use crate::{
    cluster::{ApiError, Cause, Change, Detail, Feed, Query},
    daemon::Journal,
    hub::{
        Hub, RETRY,
        api::{Check, Target, Verdict},
        namespace_key, namespaces,
        rules::{
            LinkId,
            atlas::{self, Atlas},
        },
    },
    inventory::Owner,
    object::{Api, Key},
    plan::Policy,
    reconcile::{Config, Mode, Notice, Witness},
};

const POLL: Duration = Duration::from_millis(200);
const PROBLEMS_SHOWN: usize = 10;

/// What both flows, and their witnesses, work from.
pub struct Ground {
    pub hub: Arc<Hub>,
    pub id: LinkId,
    pub target: Arc<Target>,
    pub ends: Ends,
    pub atlas: Mutex<Atlas>,
    pub hub_namespaces: Arc<Feed>,
    member_namespaces: Feed,
}

impl Ground {
    /// Whether the atlas can be trusted.
    pub fn is_mapped(&self) -> bool {
        self.hub_namespaces.check().is_ok() && self.member_namespaces.check().is_ok()
    }

    pub fn selects_namespace(&self, name: &str, namespace: &serde_json::Value) -> bool {
        atlas::is_selected(&self.target, &self.hub.options.namespace, name, namespace)
    }

    /// An engine that tells `touched` of each object that it, or anyone else, has changed.
    pub fn engine_config(
        &self,
        owner: Owner,
        policy: Policy,
        kinds: Vec<(Arc<Api>, Detail)>,
        witness: Arc<dyn Witness>,
        touched: UnboundedSender<Key>,
    ) -> Config {
        let (options, journal) = (&self.hub.options, Journal::default());
        let listener = move |notice: Notice| {
            journal.note(notice);
            if let Notice::Outcome(key, _) | Notice::Touched(key) = notice {
                let _ = touched.send(key.clone());
            }
        };
        Config {
            owner,
            policy,
            mode: Mode::Forever,
            interval: options.interval,
            timeout: options.settings.timeout,
            // A tenant's Route must not make the hub dial anything.
            prober: None,
            standing_kinds: kinds,
            witness: Some(witness),
            metrics: options.settings.metrics.clone(),
            listener: Box::new(listener),
        }
    }

    /// Takes in a change to a Namespace on the hub, or to any. Returns those that are affected.
    fn remap_hub(&self, key: Option<&Key>) -> Vec<String> {
        let mut atlas = self.atlas.lock();
        let all = || self.hub_namespaces.all().iter().map(|live| live.key.name().to_owned()).collect();
        let mut names: Vec<String> = key.map_or_else(all, |key| vec![key.name().into()]);
        names.retain(|name| {
            let live = self.hub_namespaces.get(&namespace_key(name));
            atlas.set_selected(name, live.is_some_and(|live| self.selects_namespace(name, &live.value())))
        });
        names
    }

    fn remap_member(&self, key: Option<&Key>) -> Vec<String> {
        let (mut atlas, owner) = (self.atlas.lock(), self.id.copies(&self.hub.options.namespace));
        let keys = key.map_or_else(
            || self.member_namespaces.all().iter().map(|live| live.key.clone()).collect(),
            |key| vec![key.clone()],
        );
        keys.iter().flat_map(|key| atlas.set_member(&owner, key, self.member_namespaces.get(key).as_deref())).collect()
    }
}

impl Link {
    pub(super) async fn sync(&self, ends: &Ends) -> ! {
        if let Some(flaw) = &self.target.flaw {
            self.board.set(Check::SpecValid, Verdict::no("Malformed", flaw));
            match pending::<Infallible>().await {}
        }
        if self.target.spec.paused {
            self.board.set(Check::InformersSynced, Verdict::no("Paused", "spec.paused is set"));
            match pending::<Infallible>().await {}
        }
        let (router, troubled) = (Router::new(self, ends), Cell::new(false));
        let mut routes = self.next_routes(&router, None, &troubled).await;
        loop {
            routes = tokio::select! {
                never = self.flow(ends, &routes, &troubled) => never,
                changed = self.next_routes(&router, Some(&routes), &troubled) => changed,
            };
        }
    }

    /// Asks the servers only while something is missing or failing, or after an input has changed.
    async fn next_routes(&self, router: &Router<'_>, current: Option<&Routes>, troubled: &Cell<bool>) -> Routes {
        let (mut round, mut asked, mut has_failed) = (0, Instant::now(), false);

        loop {
            let is_unsettled = has_failed || troubled.get() || current.is_some_and(|routes| routes.incomplete);
            let is_time = asked.elapsed() > RETRY.after(round).min(self.hub.options.heartbeat_interval);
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

    async fn flow(&self, ends: &Ends, routes: &Routes, troubled: &Cell<bool>) -> ! {
        let ((on_hub, mut hub_changes), (on_member, mut member_changes)) = (unbounded_channel(), unbounded_channel());
        let ground = Arc::new(Ground {
            hub: self.hub.clone(),
            id: self.id.clone(),
            target: self.target.clone(),
            ends: ends.clone(),
            atlas: Mutex::new(Atlas::new(self.id.clone(), self.target.spec.namespace_mapping)),
            hub_namespaces: self.hub.watches.of(&namespaces(), &on_hub),
            member_namespaces: Feed::start(
                &ends.member,
                Query::all(&namespaces(), None, Detail::Whole),
                Some(on_member),
            ),
        });
        let down = Down::new(&ground, &routes.down);
        let up = Up::new(&ground, &routes.up).await;
        let feeds: Vec<&Feed> = [&*ground.hub_namespaces, &ground.member_namespaces]
            .into_iter()
            .chain(down.feeds())
            .chain(up.iter().flat_map(Up::feeds))
            .collect();

        let work = async {
            // One slow list must not hold the others up for ever. What it hides is never pruned.
            let _ = tokio::time::timeout(
                self.hub.options.cache_sync_timeout,
                join_all(feeds.iter().map(|feed| feed.started())),
            )
            .await;
            while !ground.is_mapped() {
                sleep(POLL).await;
            }
            ground.remap_hub(None);
            ground.remap_member(None);
            let remap = async {
                loop {
                    let (change, affected): (Change, _) = tokio::select! {
                        Some(change) = hub_changes.recv() => (change.clone(), ground.remap_hub(change.key())),
                        Some(change) = member_changes.recv() => (change.clone(), ground.remap_member(change.key())),
                    };
                    let scopes = if change.key().is_some() {
                        affected.iter().map(|name| Some(name.as_str())).collect()
                    } else {
                        vec![None]
                    };
                    for scope in scopes {
                        down.requeue(scope);
                        up.iter().for_each(|up| up.requeue(scope));
                    }
                }
            };
            let run_up = async {
                match &up {
                    Some(up) => up.run().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                never = remap => never,
                never = down.run() => never,
                never = run_up => never,
            }
        };
        let engines: Vec<_> = [down.engine()].into_iter().chain(up.iter().map(Up::engine)).collect();
        let watch_over = async {
            let mut unsynced_since = Some(Instant::now());
            loop {
                let unlisted = feeds.iter().find_map(|feed| Some((feed.query().api.kind.clone(), feed.check().err()?)));
                let unlisted = unlisted.or_else(|| engines.iter().find_map(|engine| engine.blind_spot()));
                let has_passed = engines.iter().all(|engine| engine.has_passed());
                troubled.set(
                    unlisted.as_ref().is_some_and(|(_, error)| is_refusal(error))
                        || engines.iter().any(|engine| engine.is_refused()),
                );
                if unlisted.is_none() && has_passed && !self.board.has_pending_resource() {
                    unsynced_since = None;
                    self.board.set(Check::InformersSynced, Verdict::yes());
                } else if unsynced_since.get_or_insert_with(Instant::now).elapsed()
                    > self.hub.options.cache_sync_timeout
                    && (unlisted.is_some()
                        || self.board.has_pending_resource()
                        || engines.iter().any(|engine| engine.is_stuck()))
                {
                    let why = unlisted.map(|(kind, error)| format!("{kind} cannot be watched: {error}"));
                    self.board.set(
                        Check::InformersSynced,
                        Verdict::no(
                            "CacheSyncTimeout",
                            why.as_deref().unwrap_or("see status.resources and status.problems"),
                        ),
                    );
                }
                if has_passed || engines.iter().any(|engine| engine.is_stuck()) {
                    let problems = down.problems().into_iter().chain(up.iter().flat_map(Up::problems));
                    self.board.set_problems(problems.take(PROBLEMS_SHOWN).collect());
                }
                sleep(if unsynced_since.is_some() { POLL } else { POLL * 5 }).await;
            }
        };
        tokio::select! {
            never = work => never,
            never = watch_over => never,
        }
    }
}

fn is_refusal(error: &ApiError) -> bool {
    matches!(error.cause, Cause::Forbidden | Cause::NotServed)
}

/// The route, with the feed of its sources.
pub struct Lane {
    pub route: Route,
    pub feed: Arc<Feed>,
}

/// Writes `from`'s status into `to`, if it differs.
pub async fn copy_status(
    cluster: &crate::cluster::Cluster,
    api: &Api,
    from: &serde_json::Value,
    to: &crate::object::Live,
    same_spec: bool,
) -> Result<Option<serde_json::Value>, ApiError> {
    use crate::hub::rules::status;
    let before = to.value();
    // Without the subresource, each write of the status makes a new generation, which we would chase for ever.
    let status = status::translate(from, &before, same_spec && api.has_status);
    if status::is_same(&status, &before["status"]) {
        return Ok(None);
    }
    let mut after = before.clone();
    after["status"] = status;
    let subresource = if api.has_status { "/status" } else { "" };
    cluster.managed_by("sync-link").edit(api, &to.key, subresource, &before, &after).await.map(Some)
}
