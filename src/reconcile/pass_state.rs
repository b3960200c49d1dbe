//! How far the running pass has got, and how the last one ended.

use std::sync::Arc;

use parking_lot::Mutex;

use super::PassError;
use crate::{
    object::{Digest, Key, marks::unit::ActiveUnits},
    plan::Plan,
    report::{PassSummary, StuckDeletion},
};

#[derive(Default)]
pub struct PassState {
    /// The plan of the running pass, and the index of its running step.
    running: Mutex<Option<(Arc<Plan>, usize)>>,
    history: Mutex<PassHistory>,
    /// How often a reflector has become current or stale, and that count at the start of the last pass that ended.
    cache_changes: Mutex<(u64, u64)>,
    /// The source's hash, and whether each pass with it has found a rollback in force.
    source: Mutex<Option<(Digest, bool)>>,
}

#[derive(Clone, Default)]
pub struct PassHistory {
    /// Whether each object that gates readiness has been tried in this process.
    pub first_run_done: bool,
    pub last: Option<PassSummary>,
    /// Whether a pass has ended since the desired bundle came.
    pub has_tried_bundle: bool,
    /// What ended the last pass early.
    pub aborted: Option<PassError>,
    pub notes: Vec<String>,
    /// Whether orphans appeared after the last pass was planned.
    pub has_unplanned_orphans: bool,
    /// The deletions that the last pass waited for in vain.
    pub stuck: Vec<StuckDeletion>,
    /// Whether this process has already let the failed hooks and Jobs of its revision run again.
    pub has_retried_failures: bool,
    /// In a preview, what would keep a real run from taking objects over.
    pub active_units: ActiveUnits,
}

impl PassState {
    pub fn begin_step(&self, plan: &Arc<Plan>, index: usize) {
        *self.running.lock() = Some((plan.clone(), index));
    }

    /// The plan has ended, or is for objects that are no longer the desired ones.
    pub fn drop_plan(&self) {
        *self.running.lock() = None;
    }

    /// Whether the running pass has come to the step that applies this object.
    pub fn has_reached(&self, key: &Key) -> bool {
        let running = self.running.lock();
        running
            .as_ref()
            .is_some_and(|(plan, index)| plan.has_reached(key, *index))
    }

    /// Notes a pass with this bundle from the source, and returns whether it came during the rollback.
    pub fn note_source_bundle(&self, hash: Digest, is_rolled_back: bool) -> bool {
        let mut source = self.source.lock();
        let came_during = is_rolled_back && *source != Some((hash, false));
        *source = Some((hash, came_during));
        came_during
    }

    pub fn note_cache_change(&self) {
        self.cache_changes.lock().0 += 1;
    }

    /// Runs a pass, which catches up with what the cache has found until now.
    pub async fn catching_up<T>(&self, pass: impl Future<Output = T>) -> T {
        let (changes, _) = *self.cache_changes.lock();
        let result = pass.await;
        self.cache_changes.lock().1 = changes;
        result
    }

    /// Whether the cache may have changes that no repair was started for.
    pub fn is_behind_cache(&self) -> bool {
        let (changes, followed) = *self.cache_changes.lock();
        changes != followed
    }

    pub fn begin_bundle(&self) {
        self.drop_plan();
        self.history.lock().has_tried_bundle = false;
    }

    pub fn end_first_run(&self) {
        self.history.lock().first_run_done = true;
    }

    pub fn set_unplanned_orphans(&self, found: bool) {
        self.history.lock().has_unplanned_orphans = found;
    }

    /// An uninstall has no summary. With `keep_notes`, the notes of earlier passes stay.
    pub fn end_pass(
        &self,
        summary: Option<PassSummary>,
        aborted: Option<PassError>,
        mut notes: Vec<String>,
        keep_notes: bool,
    ) {
        let mut history = self.history.lock();
        history.last = summary;
        history.has_tried_bundle = true;
        history.aborted = aborted;
        if !keep_notes {
            history.notes.clear();
        }
        notes.retain(|note| !history.notes.contains(note));
        history.notes.extend(notes);
    }

    pub fn set_stuck(&self, stuck: Vec<StuckDeletion>) {
        self.history.lock().stuck = stuck;
    }

    pub fn set_active_units(&self, units: ActiveUnits) {
        self.history.lock().active_units = units;
    }

    pub fn note_failures_retried(&self) {
        self.history.lock().has_retried_failures = true;
    }

    pub fn history(&self) -> PassHistory {
        self.history.lock().clone()
    }
}
