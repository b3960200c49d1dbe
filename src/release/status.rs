//! Gathers what `sync status` says of a set. It only reads.

use std::time::Duration;

use super::Explainer;
use crate::{
    cluster::Cause as ApiCause,
    history::LoadError,
    inventory::{HistoryEntry, Record, RevisionState, SourceError, has_id},
    object::{Digest, Kind, NotReady},
    plan::DesiredBundle,
    reconcile::{DesiredChange, Engine, PassError},
    report::{Cause, Problem, ReleaseView, SetStatus},
};

const DIAGNOSED: usize = 20;

/// Time for a controller to replace the failure that an earlier revision left in a status.
pub(super) const FAILURE_GRACE: Duration = Duration::from_secs(10);

/// How long to wait for a source error to clear: until the pod's next try, and a little more.
pub(super) fn grace_of(error: &SourceError) -> Duration {
    FAILURE_GRACE.saturating_add(Duration::from_secs(error.retry_seconds))
}

pub struct StatusReader {
    pub(super) engine: Engine,
    /// The bundle of `-f`, which need not be the current revision.
    given: Option<DesiredBundle>,
    expected: Expected,
}

/// The set counts as ready only on a revision with this hash and this source.
#[derive(Clone, Default)]
pub struct Expected {
    pub hash: Option<Digest>,
    /// A commit or a digest, or its start.
    pub source: Option<String>,
}

impl Expected {
    pub(super) fn is_given(&self) -> bool {
        self.hash.is_some() || self.source.is_some()
    }

    /// What the set is not on, in words, and whether a rollback has left that.
    fn missed(&self, record: &Record, hash: Option<&str>) -> Option<(String, bool)> {
        let (history, expected) = (&record.history, self.hash.map(|it| it.to_string()));
        if let Some(expected) = expected.filter(|it| Some(it.as_str()) != hash) {
            return Some((format!("hash {expected}"), history.rejects(&expected)));
        }
        let source = self.source.as_deref()?;
        let has_it =
            |entry: Option<&HistoryEntry>| entry.is_some_and(|it| has_id(&it.source_ids, source));
        (!has_it(history.current()))
            .then(|| (format!("source {source}"), has_it(history.rejected())))
    }
}

/// One look at the set.
#[derive(Default)]
pub struct Look {
    pub status: SetStatus,
    /// Whether the awaited revision has failed or been rejected, or may not be read.
    pub is_final: bool,
    /// Set if an object or the pod's source has failed: how long that may last and still pass by itself.
    pub grace: Option<Duration>,
    pub(super) problems: Vec<Problem>,
}

/// Why the current revision's bundle is not known.
#[derive(Debug, thiserror::Error)]
enum Unread {
    #[error("the set has no history yet")]
    NoHistory,
    #[error(transparent)]
    Load(#[from] LoadError),
}

impl Unread {
    /// Why healthy workloads do not show that the set is ready.
    fn why_not_ready(&self, record: &Record) -> Option<String> {
        let is_damaged = matches!(self, Self::Load(error) if error.is_damage());
        if is_damaged && record.history.rollback.is_some() {
            return Some(format!("no pod can keep the rollback: {self}"));
        }
        let current = record.history.current()?;
        let words = match current.state {
            RevisionState::Failed => {
                "its writer found it failed, and nobody has seen it ready since"
            }
            RevisionState::Progressing if current.has_rules => {
                "its writer has health rules of its own, and has not seen it ready"
            }
            RevisionState::Progressing if current.wait_all => {
                "its writer waits for every kind, and has not seen it ready"
            }
            _ => return None,
        };
        Some(words.into())
    }
}

impl Look {
    /// Whether it waits only for statuses that count by themselves after a quiet time.
    pub fn awaits_only_quiet(&self) -> bool {
        self.problems.iter().all(|problem| {
            matches!(problem, Problem::NotReady { why, .. } if why.reason == NotReady::UnchangedStatus)
        })
    }

    /// The first problem in words, which takes two requests.
    pub async fn summary(&self, reader: &StatusReader) -> String {
        let Some(first) = self.problems.first() else {
            return String::new();
        };
        let mut diagnoses = reader.engine.diagnose(&self.problems[..1], 1).await;
        diagnoses.values_mut().for_each(|it| it.detail = None);
        Cause::of(first, &diagnoses).to_string()
    }
}

impl StatusReader {
    pub fn new(engine: Engine, given: Option<DesiredBundle>, expected: Expected) -> Self {
        Self {
            engine,
            given,
            expected,
        }
    }

    /// Reads the record for the next [`Self::judge`].
    pub async fn load(&self) -> Result<Option<Record>, PassError> {
        self.engine.load_record().await?;
        Ok(self.engine.record(Record::clone))
    }

    /// A look that only names the set.
    pub(super) fn blank(&self) -> Look {
        let owner = self.engine.owner();
        Look {
            status: SetStatus {
                set: owner.set_name().into(),
                namespace: owner.namespace.clone(),
                ..SetStatus::default()
            },
            ..Look::default()
        }
    }

    /// With `is_last`, a set that is on another revision than the expected one is judged all the same.
    pub async fn judge(&self, is_last: bool) -> Result<Look, PassError> {
        let owner = self.engine.owner();
        let mut look = self.blank();
        let Some(record) = self.engine.record(Record::clone) else {
            let words = format!(
                "there is no set {} in the Namespace {}",
                owner.name, owner.namespace
            );
            look.problems.push(Problem::Process(words));
            return Ok(look);
        };
        let (status, current) = (&mut look.status, record.history.current());
        status.release = ReleaseView::of(&record);
        status.hash = current
            .map(|it| it.hash.clone())
            .or(record.applied_hash.clone());
        let state = current.map(|it| it.state);
        if record.paused {
            status.notes.push("the set is paused".into());
        }
        if record.is_uninstalling {
            let words = "an uninstall has begun; run it again, or apply the bundle";
            look.problems.push(Problem::Process(words.into()));
        }
        let missed = self.expected.missed(&record, status.hash.as_deref());
        match &record.source_error {
            Some(error) if self.expected.is_given() && missed.is_none() => {
                status.notes.push(error.message.clone());
            }
            Some(error) => {
                look.problems.push(Problem::Process(error.message.clone()));
                look.grace = Some(grace_of(error));
            }
            None => {}
        }
        let is_sound = look.problems.is_empty();
        match missed {
            Some((what, true)) => {
                look.is_final = true;
                look.problems.push(Problem::Process(format!(
                    "the expected {what} was rolled back"
                )));
            }
            Some((what, false)) => {
                look.problems.push(Problem::Process(format!(
                    "the set is not on the expected {what}"
                )));
                if !is_last {
                    return Ok(look);
                }
            }
            None => look.is_final = state == Some(RevisionState::Failed),
        }
        let given = self.given.as_ref().map(|given| given.hash.to_string());
        if given.is_some() && given != status.hash {
            let note = "the bundle of -f has another hash than this revision";
            status.notes.push(note.into());
        }
        let unread = self.desire(status.hash.as_deref(), current).await?;
        let mut problems = self.engine.inspect().await?;
        look.grace = look
            .grace
            .or(self.engine.has_terminal_failure().then_some(FAILURE_GRACE));
        status.notes.extend(self.engine.assumptions());
        look.is_final |= self.is_forbidden(&problems);
        if let Some(unread) = unread {
            if problems.is_empty() {
                problems.extend(unread.why_not_ready(&record).map(Problem::Process));
            }
            let advice = if owner.is_member() { "" } else { "; give -f" };
            status.notes.push(format!(
                "{unread}, so only the workloads that exist are judged{advice}"
            ));
        }
        // A Route may be out of this machine's reach, and the writer has seen it answer.
        if state == Some(RevisionState::Ready) {
            let unanswered = problems.extract_if(.., |problem| {
                matches!(problem, Problem::NotReady { why, .. } if matches!(why.reason, NotReady::ProbeFailed(_)))
            });
            status
                .notes
                .extend(unanswered.map(|problem| format!("from here, {problem}")));
        }
        if problems.is_empty() && current.is_some() {
            status.release.state = Some(RevisionState::Ready);
        }
        status.is_healthy = is_sound && problems.is_empty();
        look.problems.extend(problems);
        status.ready = look.problems.is_empty();
        Ok(look)
    }

    /// Whether a problem is a kind that this user may not list.
    fn is_forbidden(&self, problems: &[Problem]) -> bool {
        let is_about = |problem: &Problem, forbidden: &Kind| match problem {
            Problem::Unwatched { kind, .. } => kind == forbidden,
            problem => problem.key().is_some_and(|key| key.kind() == *forbidden),
        };
        let mut failed = self.engine.cache().failed_lists().into_iter();
        failed.any(|(kind, _, error)| {
            error.cause == ApiCause::Forbidden && problems.iter().any(|it| is_about(it, &kind))
        })
    }

    /// Gives the engine the current revision's bundle, or returns why there is none.
    async fn desire(
        &self,
        hash: Option<&str>,
        current: Option<&HistoryEntry>,
    ) -> Result<Option<Unread>, PassError> {
        let is_current = |found: Digest| Some(&*found.to_string()) == hash;
        if self.engine.hash().is_some_and(is_current) {
            return Ok(None);
        }
        let chunks = self.engine.chunks();
        let is_rollback = self.engine.record(|it| it.history.rollback.is_some()) == Some(true);
        let bundle = match (
            self.given.as_ref().filter(|it| is_current(it.hash)),
            current,
        ) {
            (Some(given), _) => Ok(DesiredBundle {
                wait_all: given.wait_all || current.is_some_and(|entry| entry.wait_all),
                ..given.clone()
            }),
            (None, Some(entry)) if is_rollback => {
                chunks.load_for_rollback(entry).await.map_err(Unread::from)
            }
            (None, Some(entry)) => chunks.load(entry).await.map_err(Unread::from),
            (None, None) => Err(Unread::NoHistory),
        };
        match bundle {
            Ok(bundle) => self.engine.desire(DesiredChange::Bundle(bundle))?,
            Err(why) => {
                self.engine.desire(DesiredChange::Clear)?;
                return Ok(Some(why));
            }
        }
        Ok(None)
    }

    /// Adds the causes.
    pub async fn explain(&self, look: Look, shows_logs: bool) -> SetStatus {
        let explainer = Explainer {
            engine: &self.engine,
            given: self.given.as_ref(),
            shows_logs,
        };
        let found = explainer.explain(&look.problems, DIAGNOSED).await;
        let mut status = look.status;
        let cause = |problem| Cause::of(problem, &found.diagnoses);
        status.causes.extend(look.problems.iter().map(cause));
        status.notes.extend(found.notes);
        status
    }
}
