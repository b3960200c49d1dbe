//! Keeps a diagnosis for each unready workload, from its pods. Sends no request while the set is ready.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    cluster::Backoff,
    object::{Key, NotReady},
    reconcile::Engine,
    report::{Cause, Diagnoses, Problem},
    runtime::Journal,
};

const LOOK: Duration = Duration::from_secs(2);
/// Between the reads for problems that stay the same.
const REFRESH: Backoff = Backoff::millis(2000, 15_000);
const DIAGNOSED: usize = 10;

/// Replaces `known` as the pods change, and logs each fault once.
pub async fn follow(engine: &Engine, known: &Mutex<Diagnoses>, journal: &Journal) -> ! {
    let mut last = None;
    let (mut reads, mut due) = (0, Instant::now());
    let mut reported = Reported::default();
    loop {
        engine.rest(LOOK).await;
        let problems = engine.problems();
        let hash = engine.desired(|desired| desired.hash());
        let keys = Vec::from_iter(problems.iter().filter_map(|it| it.key().cloned()));
        let same_bundle = last.as_ref().is_some_and(|(last, _)| *last == hash);
        known
            .lock()
            .retain(|key, _| same_bundle && keys.contains(key));
        let subjects = Some((hash, keys));
        if subjects != last {
            (last, reads, due) = (subjects, 0, Instant::now());
        }
        if Instant::now() < due {
            continue;
        }
        let found = engine.diagnose(&problems, DIAGNOSED).await;
        due = Instant::now() + REFRESH.after(reads);
        reads += 1;
        let earlier = std::mem::replace(&mut *known.lock(), found.clone());
        for cause in reported.lasting(&problems, &found) {
            journal.warn("NotReady", &cause.to_string());
        }
        let is_news = |key| {
            let gist = |it: &Diagnoses| Some((it.get(key)?.summary.clone(), it.get(key)?.is_fault));
            gist(&found).is_some_and(|(_, is_fault)| is_fault) && gist(&found) != gist(&earlier)
        };
        for problem in problems.iter().filter(|it| it.key().is_some_and(is_news)) {
            journal.warn("NotReady", &Cause::of(problem, &found).to_string());
        }
    }
}

/// The objects without pods whose own status has said why they are not ready, and in how many reads.
#[derive(Default)]
struct Reported(BTreeMap<Key, u32>);

impl Reported {
    /// The causes that have now lasted for two reads.
    fn lasting(&mut self, problems: &[Problem], found: &Diagnoses) -> Vec<Cause> {
        let earlier = std::mem::take(&mut self.0);
        let mut causes = Vec::new();
        for problem in problems {
            if let Problem::NotReady { key, why } = problem
                && matches!(why.reason, NotReady::Reported(_) | NotReady::Rule { .. })
                && !found.contains_key(key)
            {
                let reads = earlier.get(key).map_or(1, |reads| reads.saturating_add(1));
                self.0.insert(key.clone(), reads);
                causes.extend((reads == 2).then(|| Cause::of(problem, found)));
            }
        }
        causes
    }
}
