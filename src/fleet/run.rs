//! Opens a fleet, and runs a rollout, its preview or a status against its clusters.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream::FuturesUnordered};
use itertools::Itertools;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::{
    clusters::{Clusters, NotWritten},
    contexts::Contexts,
    file::{FleetFile, Stage},
    hub::HubTargets,
    progress::{Goal, grace, status_of},
    reports::Reports,
    rollout::{Next, Rollout, Stop},
    view::{FleetStatus, Preview, Row, State},
};
use crate::{
    bundle::Problems,
    cluster::KubeconfigContexts,
    inventory::{ClusterPin, Pin, PinRequest, PodAnswer, RolloutId},
    runtime::Process,
    set::{Fatal, bad_input, failure},
};

const WRITE_RETRY: Duration = Duration::from_millis(500);
/// `--wait` judges the whole fleet no more often than this.
const STATUS_PAUSE: Duration = Duration::from_millis(200);

pub struct Fleet {
    pub stages: Vec<Stage>,
    /// Of all stages, in order.
    names: Vec<String>,
    route: Route,
}

enum Route {
    Contexts(Box<Contexts>),
    Hub(Box<HubTargets>),
}

/// How a rollout has ended.
pub struct Ending {
    pub status: FleetStatus,
    pub stop: Option<Stop>,
    /// What to roll out to undo it, and the last stage that needs that.
    pub way_back: Option<(Pin, usize)>,
}

impl Fleet {
    pub async fn open(path: &Path, process: &Process) -> Result<Self, Fatal> {
        let name = path.display().to_string();
        let text = fs::read_to_string(path)
            .map_err(|error| bad_input(format!("cannot read {name}: {error}; check --fleet")))?;
        let file = FleetFile::parse(&name, &text).map_err(bad_input)?;
        let options = &process.options;
        let (candidates, route) = if file.is_on_hub {
            let hub = process.cluster().await.map_err(bad_input)?;
            let targets = Box::pin(HubTargets::connect(&hub, &file.owner));
            let targets = targets.await.map_err(failure)?;
            (targets.candidates(), Route::Hub(targets.into()))
        } else if options.context.is_some() {
            return Err(bad_input(format!(
                "{name} names the contexts itself; leave --context out, or set hub: true"
            )));
        } else {
            let kubeconfig = KubeconfigContexts::read(options.kubeconfig.as_deref());
            let kubeconfig = kubeconfig.map_err(bad_input)?;
            let contexts = Contexts::new(kubeconfig, process.settings(), &file.owner);
            (contexts.candidates(), Route::Contexts(contexts.into()))
        };
        let stages = file.choose(&candidates).map_err(bad_input)?;
        Ok(Self {
            names: stages.iter().flat_map(|it| it.clusters.clone()).collect(),
            stages,
            route,
        })
    }

    /// With `waits`, it returns once all are ready, one has failed, or the time is up.
    pub async fn status(
        &self,
        expected: Option<&str>,
        waits: bool,
        timeout: Duration,
    ) -> FleetStatus {
        let start = Instant::now();
        self.following(async |mut reports| {
            reports.wait_for_all(start + grace(timeout)).await;
            let (deadline, mut shown) = (start + timeout, String::new());
            loop {
                let status = FleetStatus::of(self.rows(&reports.seen, expected).collect());
                let has_failed = status.clusters.iter().any(|it| it.state == State::Failed);
                if !waits || status.ready || has_failed || Instant::now() >= deadline {
                    return status;
                }
                let line = status.summary();
                if line != shown {
                    tracing::info!("waiting: {line}");
                    shown = line;
                }
                sleep(STATUS_PAUSE).await;
                reports.receive(deadline).await;
            }
        })
        .await
    }

    pub async fn preview(
        &self,
        pin: &Pin,
        last_stage: usize,
        timeout: Duration,
    ) -> Result<Preview, Fatal> {
        if let Route::Hub(hub) = &self.route {
            hub.write_nothing();
        }
        let stages = &self.stages[..=last_stage];
        let clusters = stages.iter().map(|it| it.clusters.len()).sum();
        self.following(async |mut reports| {
            self.survey(&mut reports, pin, timeout).await?;
            let rows = self.rows(&reports.seen, None);
            Ok(Preview::of(pin, rows.take(clusters)))
        })
        .await
    }

    pub async fn roll_out(
        &self,
        pin: &Pin,
        last_stage: usize,
        timeout: Duration,
    ) -> Result<Ending, Fatal> {
        let (start, clock) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed());
        self.following(async |mut reports| {
            self.survey(&mut reports, pin, timeout).await?;
            let id = RolloutId {
                generation: reports.generation.saturating_add(1),
                started_ms: clock.map_or(0, |it| it.as_millis() as u64),
                nonce: fastrand::u32(..),
            };
            let pin = pin.clone();
            let goal = Goal { pin, id, timeout };
            let mut rollout = Rollout::new(&self.stages, last_stage, goal, &reports.seen, start);
            let stop = self.drive(&mut rollout, reports).await.err();
            log(&mut rollout);
            Ok(Ending {
                status: rollout.status(),
                way_back: rollout.way_back(),
                stop,
            })
        })
        .await
    }

    async fn drive(&self, rollout: &mut Rollout<'_>, mut reports: Reports) -> Result<(), Stop> {
        // A later run may have begun during the survey.
        for (cluster, seen) in reports.seen.into_iter().enumerate() {
            rollout.observe(cluster, seen, Instant::now())?;
        }
        let mut writing = FuturesUnordered::new();
        loop {
            while let Ok((cluster, seen)) = reports.inbox.try_recv() {
                rollout.observe(cluster, seen, Instant::now())?;
            }
            let Next::Go(writes, wake) = rollout.next(Instant::now())? else {
                return Ok(());
            };
            log(rollout);
            for (cluster, request) in writes {
                writing.push(self.write(cluster, request));
            }
            tokio::select! {
                Some((cluster, seen)) = reports.inbox.recv() => {
                    rollout.observe(cluster, seen, Instant::now())?;
                }
                Some((cluster, request, written)) = writing.next() => {
                    if let Err(error) = written && rollout.not_written(cluster, &request, error)? {
                        writing.push(self.write(cluster, request));
                    }
                }
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            }
        }
    }

    /// A write that may be tried again returns when it is time for that.
    async fn write(
        &self,
        cluster: usize,
        request: PinRequest,
    ) -> (usize, PinRequest, Result<(), NotWritten>) {
        let name = &self.names[cluster];
        let written = match &self.route {
            Route::Contexts(it) => Box::pin(it.write(name, &request)).await,
            Route::Hub(it) => Box::pin(it.write(name, &request)).await,
        };
        if let Err(NotWritten::Unreachable(_)) = written {
            sleep(WRITE_RETRY).await;
        }
        (cluster, request, written)
    }

    /// Waits for the first reports, and refuses clusters that cannot take this pin, before any write.
    async fn survey(
        &self,
        reports: &mut Reports,
        pin: &Pin,
        timeout: Duration,
    ) -> Result<(), Fatal> {
        let first = self.stages.first().map_or(0, |it| it.clusters.len());
        reports.survey(first, Instant::now() + grace(timeout)).await;
        let mut problems = Problems::default();
        for (name, seen) in self.names.iter().zip(&reports.seen) {
            let source = status_of(seen).and_then(|it| it.source.as_ref());
            if let PodAnswer::NotPinned(why) = &seen.pod {
                problems.push(name, why);
            } else if source.is_some_and(|it| it.is_digest() != pin.is_digest()) {
                let why = match pin.is_digest() {
                    true => "its pod follows Git; give a commit, not a digest",
                    false => "its pod follows an artifact; give its sha256: digest, not a commit",
                };
                problems.push(name, why);
            }
        }
        match problems.is_empty() {
            true => Ok(()),
            false => Err(bad_input(problems)),
        }
    }

    fn rows<'a>(
        &'a self,
        seen: &'a [ClusterPin],
        expected: Option<&'a str>,
    ) -> impl Iterator<Item = Row> + 'a {
        let stages = self.stages.iter();
        let clusters = stages.flat_map(|stage| stage.clusters.iter().map(move |it| (it, stage)));
        let row =
            move |((name, stage), seen): ((&String, _), _)| Row::of(name, stage, seen, expected);
        clusters.zip_eq(seen).map(row)
    }

    /// Runs `work` while the clusters report.
    async fn following<T>(&self, work: impl AsyncFnOnce(Reports) -> T) -> T {
        let numbers: HashMap<&str, usize> = self.names.iter().map(|it| &**it).zip(0..).collect();
        let (sender, inbox) = mpsc::unbounded_channel();
        let report = |name: &str, seen: ClusterPin| {
            if let Some(cluster) = numbers.get(name) {
                let _ = sender.send((*cluster, seen));
            }
        };
        let follow = async {
            match &self.route {
                Route::Contexts(it) => Box::pin(it.follow(&self.names, &report)).await,
                Route::Hub(it) => Box::pin(it.follow(&self.names, &report)).await,
            }
        };
        tokio::select! {
            never = follow => match never {},
            done = Box::pin(work(Reports::new(inbox, self.names.len()))) => done,
        }
    }
}

fn log(rollout: &mut Rollout) {
    for line in rollout.log.drain(..) {
        tracing::info!("{line}");
    }
}
