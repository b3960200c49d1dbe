//! Adds to the diagnoses what containers themselves have said, for every command. That text may
//! hold a Secret's value, so it is shown only once all values that the pod can have had are masked.

use std::collections::HashSet;

use crate::{
    cluster::{ApiError, Cause},
    health::{Crash, Diagnosis},
    history::LoadError,
    object::{Key, apis, secret::Redactor},
    plan::DesiredBundle,
    reconcile::Engine,
    report::{Diagnoses, Problem},
};

/// The most containers whose words are read.
const CONTAINERS: usize = 20;
const LOG_LINE_CHARS: usize = 300;

pub struct Explainer<'a> {
    pub engine: &'a Engine,
    /// The bundle of `-f`, which need not be the engine's.
    pub given: Option<&'a DesiredBundle>,
    pub shows_logs: bool,
}

#[derive(Default)]
pub struct Explanation {
    pub diagnoses: Diagnoses,
    /// Which logs are not shown, and why.
    pub notes: Vec<String>,
}

/// The Secret values of the set's bundles.
#[derive(Default)]
struct Known {
    redactor: Redactor,
    /// The Secrets whose current values are among them.
    current: HashSet<Key>,
}

impl Explainer<'_> {
    /// Diagnoses the first `limit` problems that may have pods.
    pub async fn explain(&self, problems: &[Problem], limit: usize) -> Explanation {
        let mut diagnoses = self.engine.diagnose(problems, limit).await;
        let mut notes = Vec::new();
        if !self.shows_logs && diagnoses.values().any(|it| it.crash.is_some()) {
            notes.push("logs are shown only on a terminal, or with --logs".into());
        }
        let has_log = |it: &Diagnosis| self.shows_logs && it.crash.is_some();
        let with_words = diagnoses.values_mut();
        let with_words = with_words.filter(|it| has_log(it) || it.start_error.is_some());
        let with_words = Vec::from_iter(with_words.take(CONTAINERS));
        if with_words.is_empty() {
            return Explanation { diagnoses, notes };
        }
        let known = self.known().await;
        for diagnosis in with_words {
            let added = match &known {
                Ok(known) => self
                    .add(diagnosis, known)
                    .await
                    .map_err(|it| it.to_string()),
                Err(error) => Err(error.to_string()),
            };
            if let (Err(why), Some(pod)) = (added, &diagnosis.pod) {
                let what = if has_log(diagnosis) { "log" } else { "error" };
                notes.push(format!("the {what} of {} is not shown: {why}", pod.key));
            }
        }
        Explanation { diagnoses, notes }
    }

    async fn add(&self, diagnosis: &mut Diagnosis, known: &Known) -> Result<(), ApiError> {
        let cluster = self.engine.cluster().unqueued();
        let mut redactor = known.redactor.clone();
        for key in diagnosis.pod.iter().flat_map(|pod| &pod.secrets) {
            match cluster.get(&apis::secrets(), key).await {
                Ok(Some(mut secret)) => {
                    secret["metadata"] = serde_json::json!({});
                    redactor.learn(&secret);
                }
                Ok(None) => {}
                Err(error) if error.cause == Cause::Forbidden && known.current.contains(key) => {}
                Err(error) => return Err(error),
            }
        }
        diagnosis.show_start_error(&redactor);
        if let (true, Some(pod), Some(crash)) = (self.shows_logs, &diagnosis.pod, &diagnosis.crash)
        {
            let (container, lines) = (&crash.container, Crash::LOG_LINES);
            let log = match crash.kept_log.clone() {
                Some(kept) => kept,
                None => {
                    cluster
                        .log(&pod.key, container, crash.is_restarted, lines)
                        .await?
                }
            };
            diagnosis.log = redactor.scrub(&log).lines().map(printable).collect();
        }
        Ok(())
    }

    /// A log may be older than the last change of a Secret, so the stored revisions count too.
    async fn known(&self) -> Result<Known, LoadError> {
        let mut known = Known::default();
        let mut seen = HashSet::new();
        let mut learn = |bundle: &DesiredBundle| {
            let objects = bundle.objects.iter();
            for object in objects.filter(|it| it.is_confidential() && it.has_content()) {
                if seen.insert(object.digest) {
                    object.teach(&mut known.redactor);
                }
            }
        };
        let current = self.engine.desired(|desired| desired.bundle());
        let at_hand = Vec::from_iter(current.iter().chain(self.given));
        at_hand.iter().for_each(|bundle| learn(bundle));
        let mut hashes = HashSet::<String>::from_iter(at_hand.iter().map(|it| it.hash.to_string()));
        let revisions = self.engine.record(|it| it.history.revisions.clone());
        for entry in revisions.iter().flatten() {
            if entry.is_stored() && hashes.insert(entry.hash.clone()) {
                match self.engine.chunks().load(entry).await {
                    Ok(bundle) => learn(&bundle),
                    Err(error) if error.is_damage() => {}
                    Err(error) => return Err(error),
                }
            }
        }
        known.current = self.engine.desired(|desired| {
            let wanted = desired.wanted();
            let secrets = wanted.filter(|(_, it)| it.is_confidential() && it.has_content());
            secrets.map(|(key, _)| key.clone()).collect()
        });
        Ok(known)
    }
}

fn printable(line: &str) -> String {
    let chars = line.chars();
    let chars = chars.map(|it| if it.is_control() { ' ' } else { it });
    chars.take(LOG_LINE_CHARS).collect()
}
