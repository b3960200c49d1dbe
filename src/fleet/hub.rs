//! Reaches a fleet through the SyncTargets of a hub, with one watch for them and one for their heartbeats.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::mpsc::{UnboundedSender, unbounded_channel},
    time::{Instant, MissedTickBehavior, interval},
};

use super::clusters::{Candidate, Clusters, NotWritten};
use crate::{
    cluster::{ApiError, Cause, Change, Cluster, Detail, Query, Reflector},
    hub::{
        api::{self, PinOrder, RecordName, SyncTarget},
        overview::has_expired,
        pin_view::{self, Heartbeat, TargetAnswer},
    },
    inventory::{ClusterPin, Owner, PinRequest, PodAnswer},
    object::{Api, Live, apis},
};

/// How long a link may take for its first report, and a watch to come back.
const PATIENCE: Duration = Duration::from_secs(15);
/// No event shows that a heartbeat has stopped, so every target is judged this often.
const RECHECK: Duration = Duration::from_secs(2);
/// Each failed try means that another writer has succeeded.
const WRITE_TRIES: usize = 10;
const GONE: &str = "its SyncTarget has been deleted";

pub struct HubTargets {
    hub: Cluster,
    record: RecordName,
    api: Arc<Api>,
    targets: Reflector,
    candidates: Vec<Candidate>,
    is_read_only: Cell<bool>,
}

/// What `follow` keeps of one target.
#[derive(Default)]
struct Followed {
    reported: Option<ClusterPin>,
    awaited_since: Option<Instant>,
    /// Why the target could not be told the record.
    unnamed: Option<PodAnswer>,
}

/// A watch for each Namespace in which links keep their Leases, which is one on most hubs.
struct Heartbeats<'a> {
    hub: &'a Cluster,
    changes: UnboundedSender<Change>,
    leases: HashMap<String, Reflector>,
}

impl HubTargets {
    pub async fn connect(hub: &Cluster, owner: &Owner) -> Result<Self, String> {
        let api = api::targets();
        // A reflector watches only if it is given a listener. `follow` adds the one that reads.
        let (listener, _) = unbounded_channel();
        let query = Query::all(&api, None, Detail::Whole);
        let targets = Reflector::start(hub, query, Some(listener));
        targets.started().await;
        targets.check().map_err(|error| match error.cause {
            Cause::NotServed => format!(
                "{} has no SyncTarget kind; choose the hub's context, or take `hub: true` out of the fleet",
                hub.server()
            ),
            _ => format!("cannot list and watch the hub's SyncTargets: {error}"),
        })?;
        let mut candidates = Vec::from_iter(targets.all().iter().map(|live| Candidate {
            name: live.key.name().into(),
            labels: BTreeMap::deserialize(&live.value()["metadata"]["labels"]).unwrap_or_default(),
        }));
        candidates.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self {
            hub: hub.clone(),
            record: RecordName::of(owner),
            api,
            targets,
            candidates,
            is_read_only: Cell::new(false),
        })
    }

    /// For `--diff`. A target that does not name the record is then reported, and not annotated.
    pub fn write_nothing(&self) {
        self.is_read_only.set(true);
    }

    fn cached(&self, name: &str) -> Option<Arc<Live>> {
        self.targets.get(&self.api.key(None, name))
    }

    /// Writes the order that `decide` gives, if it gives one. The precondition is the annotations
    /// as the watch has them, so a link's reports cause no conflict, and a write takes one request.
    async fn order(
        &self,
        name: &str,
        decide: impl Fn(&SyncTarget) -> Result<Option<PinOrder>, NotWritten>,
    ) -> Result<(), NotWritten> {
        let (api, key) = (&self.api, self.api.key(None, name));
        let annotations = |object: &Value| object["metadata"]["annotations"].clone();
        let mut known = self.cached(name);
        let mut tries = 1;
        loop {
            let live = known.ok_or_else(|| NotWritten::Unreachable(GONE.into()))?;
            let Some(order) = decide(&SyncTarget::read(&live))? else {
                return Ok(());
            };
            if self.is_read_only.get() {
                return Err(NotWritten::Refused("--diff writes nothing".into()));
            }
            let mut object = live.value();
            let before = annotations(&object);
            order.write_to(&mut object);
            let after = annotations(&object);
            let written = self.hub.replace_annotations(api, &key, &before, &after);
            match written.await {
                Err(error) if error.cause == Cause::Conflict && tries < WRITE_TRIES => tries += 1,
                written => return written.map(drop).map_err(not_written),
            }
            let read = self.hub.get(api, &key).await.map_err(not_written)?;
            known = read.map(|object| Arc::new(Detail::Whole.summarize(api, object)));
        }
    }

    /// Tells a target's link which record to report on. That moves nothing.
    async fn name_record(&self, name: &str) -> Result<(), PodAnswer> {
        let record = &self.record;
        let decide = |target: &SyncTarget| {
            Ok(pin_view::should_name(target, record).then(|| PinOrder {
                record: record.clone(),
                change: None,
            }))
        };
        match self.order(name, decide).await {
            Ok(()) | Err(NotWritten::Superseded(_)) => Ok(()),
            Err(NotWritten::Unreachable(why)) => Err(PodAnswer::Unreachable(why)),
            Err(NotWritten::Refused(why)) => Err(PodAnswer::NotPinned(format!(
                "its SyncTarget does not name {record} yet; run `sync status --fleet` once with the right to patch it, or `{}`: {why}",
                pin_view::naming_command(name, record)
            ))),
        }
    }

    /// `None` while an answer is awaited.
    fn judge(
        &self,
        name: &str,
        followed: &mut Followed,
        heartbeats: &mut Heartbeats,
    ) -> Option<ClusterPin> {
        let record = &self.record;
        let target = self.cached(name).map(|live| SyncTarget::read(&live));
        let answer = match (self.targets.check(), &target, &followed.unnamed) {
            (Err(error), ..) => {
                TargetAnswer::Awaited(format!("the hub's SyncTargets cannot be watched: {error}"))
            }
            (_, None, _) => TargetAnswer::Given(PodAnswer::Unreachable(GONE.into())),
            (_, Some(target), Some(why)) if pin_view::should_name(target, record) => {
                TargetAnswer::Given(why.clone())
            }
            (_, Some(target), _) => {
                pin_view::answer(target, record, |home| heartbeats.of(target, home))
            }
        };
        let pod = match answer {
            TargetAnswer::Given(pod) => {
                followed.awaited_since = None;
                pod
            }
            TargetAnswer::Awaited(why) => {
                let since = followed.awaited_since.get_or_insert_with(Instant::now);
                (since.elapsed() >= PATIENCE).then_some(PodAnswer::Unreachable(why))?
            }
        };
        let request = target.map(|target| pin_view::standing_request(&target, record));
        Some(ClusterPin {
            request: request.unwrap_or_default(),
            pod,
        })
    }
}

impl Clusters for HubTargets {
    fn candidates(&self) -> Vec<Candidate> {
        self.candidates.clone()
    }

    async fn follow(&self, names: &[String], report: &dyn Fn(&str, ClusterPin)) -> Infallible {
        let begin = async |name: &String| {
            let followed = Followed {
                unnamed: self.name_record(name).await.err(),
                ..Followed::default()
            };
            (name.clone(), followed)
        };
        let begun = stream::iter(names).map(|name| Box::pin(begin(name)));
        let mut all: HashMap<_, _> = begun
            .buffer_unordered(self.hub.concurrency())
            .collect()
            .await;
        let (sender, mut changes) = unbounded_channel();
        self.targets.subscribe(sender.clone());
        let mut heartbeats = Heartbeats {
            hub: &self.hub,
            changes: sender,
            leases: HashMap::new(),
        };
        let mut recheck = interval(RECHECK);
        recheck.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let change = tokio::select! {
                change = changes.recv() => change,
                _ = recheck.tick() => None,
            };
            let changed = match change.as_ref().and_then(Change::key) {
                Some(lease) if lease.namespace().is_some() => {
                    Vec::from_iter(SyncTarget::name_of_lease(lease.name()))
                }
                Some(target) => vec![target.name()],
                None => names.iter().map(String::as_str).collect(),
            };
            for name in changed {
                if let Some(followed) = all.get_mut(name)
                    && let Some(seen) = self.judge(name, followed, &mut heartbeats)
                    && followed.reported.as_ref() != Some(&seen)
                {
                    followed.reported = Some(seen.clone());
                    report(name, seen);
                }
            }
        }
    }

    async fn write(&self, name: &str, request: &PinRequest) -> Result<(), NotWritten> {
        let record = &self.record;
        let decide = |target: &SyncTarget| {
            if let Some(remedy) = pin_view::other_record(target, record) {
                return Err(NotWritten::Refused(remedy));
            }
            let standing = pin_view::standing_request(target, record);
            if standing.is_later_than(request) {
                return Err(NotWritten::Superseded(standing));
            }
            let change = target.pin_order.as_ref().and_then(|it| it.change.as_ref());
            let is_written = change.is_some_and(|it| it.request == *request);
            Ok((!is_written).then(|| pin_view::order_for(target, record, request)))
        };
        self.order(name, decide).await
    }
}

impl Heartbeats<'_> {
    fn of(&mut self, target: &SyncTarget, home: &str) -> Heartbeat {
        let api = apis::leases();
        let leases = self.leases.entry(home.into()).or_insert_with(|| {
            let query = Query::all(&api, Some(home), Detail::Whole);
            Reflector::start(self.hub, query, Some(self.changes.clone()))
        });
        if let Err(error) = leases.check() {
            return Heartbeat::Unknown(format!(
                "its heartbeat cannot be read, which takes list and watch on the hub's Leases in {home}: {error}"
            ));
        }
        let key = api.key(Some(home), &target.lease_name());
        match leases.get(&key).and_then(|lease| has_expired(&lease)) {
            Some(false) => Heartbeat::Fresh,
            Some(true) => Heartbeat::Stopped,
            None => Heartbeat::Unknown(format!("its link does not renew {key} on the hub")),
        }
    }
}

fn not_written(error: ApiError) -> NotWritten {
    match error.is_transient() || matches!(error.cause, Cause::Conflict | Cause::NotFound) {
        true => NotWritten::Unreachable(error.to_string()),
        false => NotWritten::Refused(error.to_string()),
    }
}
