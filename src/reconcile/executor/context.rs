//! The parts that steps use.

use std::sync::Arc;

use super::apply_step::ApplyStep;
use crate::{
    cluster::Cluster,
    reconcile::{
        apply::Applier,
        config::{Config, SharedDesiredSet},
        deadlines::Deadlines,
        gates::Gates,
        observer::Observer,
        outcomes::Outcomes,
        pass_state::PassState,
        prune::Pruner,
        readiness::Readiness,
        record_store::RecordStore,
        triggers::Triggers,
        verdicts::Verdicts,
    },
};

pub struct StepContext {
    pub config: Arc<Config>,
    pub cluster: Cluster,
    pub desired: SharedDesiredSet,
    pub triggers: Arc<Triggers>,
    pub observer: Arc<Observer>,
    pub records: Arc<RecordStore>,
    pub outcomes: Arc<Outcomes>,
    pub passes: Arc<PassState>,
    pub gates: Arc<Gates>,
    pub deadlines: Arc<Deadlines>,
    pub verdicts: Arc<Verdicts>,
    pub readiness: Arc<Readiness>,
    pub applier: Arc<Applier>,
    pub apply_step: ApplyStep,
    pub pruner: Arc<Pruner>,
}

impl StepContext {
    /// The objects of a revision that was refused count as untried again, so that no repair writes one ahead of its step.
    pub fn end_refusal(&self) {
        for key in self.gates.end_refusal() {
            self.outcomes.forget(&key);
        }
    }
}
