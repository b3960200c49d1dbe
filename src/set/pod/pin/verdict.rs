//! How one set is doing with the bundle that its source gave it last.

use super::answer::{PAUSED, PinVerdict};
use crate::{
    inventory::{HistoryEntry, RevisionState},
    report::Role,
    set::pod::kept::KeptSet,
};

const CAUSES: usize = 5;

impl PinVerdict {
    /// Judges the set from memory, without a request.
    pub fn of_set(kept: &KeptSet) -> Self {
        let (controller, engine) = (&kept.controller, &kept.controller.engine);
        let (is_stale, is_rollback) = engine.desired(|it| (it.trust.is_stale(), it.is_rollback()));
        let Some(hash) = controller.source_hash().filter(|_| !is_stale) else {
            return Self::waiting("the pod is taking the set over");
        };
        let rejected = engine.record(|record| {
            let newest = record.history.revisions.last();
            newest.filter(|_| record.history.rejects(&hash)).cloned()
        });
        if let Some(entry) = rejected.flatten() {
            let verdict = format!(
                "revision {} was rolled back; run sync retry, or roll out another commit",
                entry.revision
            );
            return Self::Failed([stored_causes(&entry), vec![verdict]].concat());
        }
        match engine.current_with(&hash) {
            Some(entry) if entry.state == RevisionState::Failed => {
                let stored = Some(stored_causes(&entry)).filter(|it| !it.is_empty());
                Self::Failed(stored.unwrap_or_else(|| causes(kept)))
            }
            Some(entry)
                if !is_rollback
                    && engine.has_tried_bundle()
                    && (entry.applied || engine.lacks_exempt_object())
                    && controller.problems().is_empty() =>
            {
                Self::Ready
            }
            None if engine.role() == Role::Paused => Self::waiting(PAUSED),
            _ => Self::Progressing(causes(kept)),
        }
    }
}

/// Secret values were masked before the causes were stored.
fn stored_causes(entry: &HistoryEntry) -> Vec<String> {
    let failures = entry.failures.iter().take(CAUSES);
    match entry.causes.is_empty() {
        true => failures.map(|(key, why)| format!("{key}: {why}")).collect(),
        false => entry.causes.clone(),
    }
}

/// Why the set is not ready, with the causes that name an object first.
fn causes(kept: &KeptSet) -> Vec<String> {
    let mut report = kept.report();
    report.causes.sort_by_key(|it| it.key.is_none());
    let mut words = Vec::from_iter(report.causes.iter().take(CAUSES).map(ToString::to_string));
    if words.is_empty() {
        words.push((report.errors.pop()).unwrap_or("the release is under way".into()));
    }
    let mask = |text: &String| kept.controller.engine.desired(|it| it.mask(text).into());
    words.iter().map(mask).collect()
}
