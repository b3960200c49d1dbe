//! Turns the engine's notices into log lines and Events. It is silent while nothing changes.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;

use crate::{
    object::Key,
    plan::{Outcome, State, Wording},
    reconcile::Notice,
    report::one_line,
};

/// A Kubernetes Event that has yet to be published.
pub struct PendingEvent {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Default)]
pub struct Journal {
    wording: Wording,
    last_wait: Mutex<Option<String>>,
    events: Option<Sender<PendingEvent>>,
    /// The errors and notes of the last pass. The next pass logs only those that are new.
    last_logged: Mutex<BTreeSet<String>>,
}

impl Journal {
    pub fn with_events(events: Sender<PendingEvent>) -> Self {
        Self {
            events: Some(events),
            ..Self::default()
        }
    }

    pub fn worded(wording: Wording) -> Self {
        Self {
            wording,
            ..Self::default()
        }
    }

    pub fn note(&self, notice: Notice) {
        match notice {
            Notice::Outcome(key, outcome) => self.note_outcome(key, outcome),
            Notice::Waiting(kind) => tracing::info!(%kind, "waiting for the API"),
            Notice::WaitingForWebhook(kind) => {
                self.note_wait(format!("waiting for the webhook of {kind} to answer"))
            }
            Notice::Stalled(stall) if stall.halt.is_none() => self.note_wait(stall.to_string()),
            Notice::PassEnded { errors, notes } => {
                let lines: BTreeSet<_> = errors.iter().chain(notes).cloned().collect();
                let last_logged = std::mem::replace(&mut *self.last_logged.lock(), lines.clone());
                lines
                    .difference(&last_logged)
                    .for_each(|line| self.warn("PassIncomplete", line));
                if lines.is_empty() && !last_logged.is_empty() {
                    tracing::info!("passes are complete again");
                }
            }
            _ => {}
        }
    }

    fn note_wait(&self, line: String) {
        if self.last_wait.lock().replace(line.clone()).as_ref() != Some(&line) {
            tracing::info!("{line}");
        }
    }

    pub fn warn(&self, reason: &'static str, message: &str) {
        tracing::warn!("{}", one_line(message));
        self.publish(PendingEvent {
            warning: true,
            reason,
            message: message.into(),
        });
    }

    fn note_outcome(&self, object: &Key, outcome: &Outcome) {
        let state = outcome.state;
        let explanation = outcome
            .explanation(self.wording)
            .map(|text| one_line(&text));
        let reason = explanation.as_deref();
        let event = match (state, &outcome.drift) {
            (_, Some(drift)) if state.is_write() => {
                let fields = if drift.fields.is_empty() {
                    "(deleted)".into()
                } else {
                    drift.fields.join(",")
                };
                let manager = (!drift.managers.is_empty()).then(|| drift.managers.join(","));
                tracing::info!(%object, fields, manager, "repaired");
                Some("Repaired")
            }
            (State::Unchanged | State::Pending, _) => {
                tracing::debug!(%object, reason, "{state}");
                None
            }
            (State::Failed | State::Conflict | State::Contested | State::Held, _) => {
                tracing::warn!(%object, reason, "{state}");
                Some(match state {
                    State::Held => "Held",
                    State::Contested => "Contested",
                    State::Conflict => "Conflict",
                    _ => "Failed",
                })
            }
            _ => {
                tracing::info!(%object, reason, "{state}");
                None
            }
        };
        if let Some(event) = event {
            self.publish(PendingEvent {
                warning: !state.is_write(),
                reason: event,
                message: format!("{object}: {}", reason.unwrap_or_default()),
            });
        }
    }

    fn publish(&self, event: PendingEvent) {
        if let Some(events) = &self.events {
            // A full queue drops the Event; the log has it.
            let _ = events.try_send(event);
        }
    }
}
