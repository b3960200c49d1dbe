//! Builds the engine's parts, each from those before it.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::mpsc;

use super::Engine;
use crate::{
    cluster::Cluster,
    plan::DesiredSet,
    reconcile::{
        apply::{Applier, ApplyContext},
        checks::Checks,
        config::{Config, Mode},
        deadlines::Deadlines,
        executor::{ApplyStep, Executor, StepContext},
        gates::Gates,
        identity::OwnIdentity,
        jobs::JobRuns,
        observer::Observer,
        outcomes::Outcomes,
        pass_state::PassState,
        prune::Pruner,
        readiness::Readiness,
        record_store::RecordStore,
        scheduler::Scheduler,
        triggers::Triggers,
        verdicts::Verdicts,
    },
};

impl Engine {
    pub fn new(cluster: Cluster, config: Config) -> Self {
        let config = Arc::new(config);
        let cluster = match config.mode {
            Mode::Preview => cluster.dry_run(),
            _ => cluster,
        };
        let (sender, changes) = mpsc::unbounded_channel();
        let sender = config.watches().then_some(sender);

        let desired = Arc::new(RwLock::new(DesiredSet::new(&config.owner.namespace)));
        let identity = Arc::new(OwnIdentity::new(cluster.clone()));
        let triggers = Arc::new(Triggers::default());
        let passes = Arc::new(PassState::default());
        let gates = Arc::new(Gates::default());
        let deadlines = Arc::new(Deadlines::new(config.timeout));
        let outcomes = Arc::new(Outcomes::new(config.clone()));
        let records = Arc::new(RecordStore::new(
            config.clone(),
            cluster.clone(),
            desired.clone(),
            sender.clone(),
        ));
        let observer = Arc::new(Observer::new(
            config.clone(),
            cluster.clone(),
            desired.clone(),
            sender,
        ));
        let jobs = Arc::new(JobRuns::new(desired.clone(), records.clone()));
        let pruner = Arc::new(Pruner {
            config: config.clone(),
            cluster: cluster.clone(),
            desired: desired.clone(),
            observer: observer.clone(),
            records: records.clone(),
            identity: identity.clone(),
        });
        let apply_context = ApplyContext {
            desired: desired.clone(),
            observer: observer.clone(),
            records: records.clone(),
            outcomes: outcomes.clone(),
            jobs: jobs.clone(),
            passes: passes.clone(),
            gates: gates.clone(),
            pruner: pruner.clone(),
        };
        let applier = Arc::new(Applier::new(
            config.clone(),
            cluster.clone(),
            apply_context,
            triggers.clone(),
        ));
        let apply_step = ApplyStep {
            config: config.clone(),
            cluster: cluster.clone(),
            desired: desired.clone(),
            observer: observer.clone(),
            records: records.clone(),
            outcomes: outcomes.clone(),
            applier: applier.clone(),
            gates: gates.clone(),
            deadlines: deadlines.clone(),
            webhook_written: Default::default(),
        };
        let verdicts = Arc::new(Verdicts {
            config: config.clone(),
            desired: desired.clone(),
            observer: observer.clone(),
            outcomes: outcomes.clone(),
            jobs: jobs.clone(),
            identity: identity.clone(),
            records: records.clone(),
            status_waits: Default::default(),
            checks: Checks::new(cluster.clone(), desired.clone(), observer.clone()),
        });
        let readiness = Arc::new(Readiness {
            config: config.clone(),
            desired: desired.clone(),
            observer: observer.clone(),
            records: records.clone(),
            outcomes: outcomes.clone(),
            passes: passes.clone(),
            gates: gates.clone(),
            verdicts: verdicts.clone(),
        });
        let executor = Arc::new(Executor::new(StepContext {
            triggers: triggers.clone(),
            gates: gates.clone(),
            deadlines,
            verdicts: verdicts.clone(),
            readiness: readiness.clone(),
            config: config.clone(),
            cluster: cluster.clone(),
            desired: desired.clone(),
            observer: observer.clone(),
            records: records.clone(),
            outcomes: outcomes.clone(),
            passes: passes.clone(),
            applier: applier.clone(),
            apply_step,
            pruner,
        }));
        let scheduler = Scheduler {
            config: config.clone(),
            cluster: cluster.clone(),
            desired: desired.clone(),
            observer: observer.clone(),
            records: records.clone(),
            outcomes: outcomes.clone(),
            jobs: jobs.clone(),
            passes: passes.clone(),
            identity,
            gates,
            verdicts,
            triggers: triggers.clone(),
            applier: applier.clone(),
            executor: executor.clone(),
            readiness: readiness.clone(),
            changes: changes.into(),
        };
        Self {
            config,
            desired,
            cluster,
            observer,
            records,
            outcomes,
            jobs,
            passes,
            triggers,
            applier,
            executor,
            readiness,
            scheduler,
        }
    }
}
