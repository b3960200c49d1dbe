//! What a long-running process has for each set, be that its only one or one of a platform's.

use std::{future::pending, sync::Arc};

use parking_lot::Mutex;

use super::{causes, events::EventRecorder};
use crate::{
    cluster::Cluster,
    notify::{CurrentEvents, needs_a_person},
    plan::{DesiredBundle, Duplicate},
    reconcile::{Config, Engine},
    release::{AutoRollback, Controller, ReleaseEvent},
    report::{Diagnoses, Report, Role},
    runtime::{Journal, Process},
};

pub struct KeptSet {
    pub controller: Controller,
    pub journal: Arc<Journal>,
    rolls_back: bool,
    diagnoses: Mutex<Diagnoses>,
    events: Mutex<Option<EventRecorder>>,
}

impl KeptSet {
    pub fn new(
        cluster: Cluster,
        for_events: &Cluster,
        mut config: Config,
        auto: Option<AutoRollback>,
    ) -> Self {
        let (events, sender) = EventRecorder::new(for_events, &config.owner);
        let journal = Arc::new(Journal::with_events(sender));
        let (listener, timeout) = (config.listener, config.timeout);
        config.listener = Box::new({
            let journal = journal.clone();
            move |notice| {
                listener(notice);
                journal.note(notice);
            }
        });
        Self {
            controller: Controller::new(Engine::new(cluster, config), auto, timeout),
            journal,
            rolls_back: auto.is_some(),
            diagnoses: Mutex::default(),
            events: Some(events).into(),
        }
    }

    pub fn report(&self) -> Report {
        let mut report = self.controller.engine.report();
        report.problems = self.controller.problems();
        report.explain(&self.diagnoses.lock());
        report.errors.extend(self.controller.obstacle());
        report
    }

    /// Takes the bundle, unless it is in use or has been rolled back.
    pub fn reload(&self, bundle: DesiredBundle, warnings: &[String]) -> Result<(), Duplicate> {
        let engine = &self.controller.engine;
        let is_in_use = engine.desired(|it| it.is_same_as(&bundle) && it.has_all_content());
        if !is_in_use && !self.controller.has_set_aside(&bundle) {
            for warning in warnings {
                tracing::warn!("{warning}");
            }
            let (hash, objects, is_first) =
                (bundle.hash, bundle.objects.len(), engine.hash().is_none());
            self.controller.offer(bundle)?;
            tracing::info!(%hash, objects, "{}", if is_first { "starting" } else { "reloaded the bundle" });
        }
        Ok(())
    }

    /// `member` is the set's name within its platform.
    pub fn add_events(&self, member: Option<&str>, current: &mut CurrentEvents) {
        let engine = &self.controller.engine;
        let will_roll_back = self.rolls_back && self.controller.obstacle().is_none();
        engine.record(|record| current.add_release(member, record, will_roll_back));
        let held = engine.outcomes(|_, outcome| needs_a_person(outcome));
        current.add_holds(member, held.iter().map(|(key, outcome)| (key, outcome)));
    }

    /// Sends the notifications of a single set. A platform sends one message for all its sets instead.
    pub async fn notify(&self, process: &Process, cluster: &Cluster) -> ! {
        let engine = &self.controller.engine;
        let look = || {
            let mut current = CurrentEvents::default();
            (engine.role() == Role::Writer).then_some(())?;
            engine.record(|record| current.add_source_error(record))?;
            self.add_events(None, &mut current);
            Some(current)
        };
        Box::pin(process.notifier.follow(cluster, engine.owner(), look)).await
    }

    /// All that runs beside the engine: verdicts, rollbacks, diagnoses and Events.
    pub async fn follow(&self) -> ! {
        let (engine, journal) = (&self.controller.engine, &self.journal);
        let on_release = |event: ReleaseEvent| match event {
            ReleaseEvent::Ready(_) | ReleaseEvent::Retried => tracing::info!("{event}"),
            ReleaseEvent::Failed(_) => journal.warn("RevisionFailed", &event.to_string()),
            ReleaseEvent::RolledBack(_) => journal.warn("RolledBack", &event.to_string()),
            ReleaseEvent::Blocked(why) => journal.warn("ReleaseBlocked", &why),
        };
        let events = self.events.lock().take();
        let publish = async {
            match events {
                Some(events) => events.publish(engine).await,
                None => pending().await,
            }
        };
        tokio::select! {
            never = self.controller.follow(on_release) => never,
            never = causes::follow(engine, &self.diagnoses, journal) => never,
            never = publish => never,
        }
    }
}
