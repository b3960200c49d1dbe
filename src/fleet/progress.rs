//! How far one cluster has come in one rollout. Only its reports and the time move it.

use std::time::Duration;

use tokio::time::Instant;

use crate::inventory::{
    ClusterPin, Pin, PinRequest, PinState, PinStatus, PodAnswer, RolloutId, RolloutMark,
};

/// What one run asks of every cluster.
pub struct Goal {
    pub pin: Pin,
    pub id: RolloutId,
    /// For each cluster, from its pin until it is ready.
    pub timeout: Duration,
}

/// How long a cluster may be silent. It outlasts a change of the leading pod.
pub fn grace(timeout: Duration) -> Duration {
    timeout.min(Duration::from_secs(30))
}

impl Goal {
    pub fn request(&self, check: u32) -> PinRequest {
        PinRequest::new(&self.pin, RolloutMark { id: self.id, check })
    }

    /// `None` unless the request is this run's.
    fn check_of(&self, request: &PinRequest) -> Option<u32> {
        let mark = request.mark().filter(|it| it.id == self.id)?;
        (request.pin.as_deref() == Some(self.pin.as_str())).then_some(mark.check)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Releasing {
        since: Instant,
    },
    /// With the count of lapses and the identity that its pod last reported.
    Ready {
        lapses: u32,
        writer: String,
    },
    Failed(Vec<String>),
    Unreachable(String),
}

/// Nobody watches a cluster while its pod is replaced, so its soak then starts over, up to this often.
const SOAK_RESTARTS: u32 = 2;

struct Soak {
    length: Duration,
    /// `None` once it has ended, and the pod has been asked again.
    end: Option<Instant>,
    restarts: u32,
    /// Whether another pod has answered since it began.
    has_gap: bool,
}

pub struct Progress {
    pub phase: Phase,
    /// Set from the start of the soak, until a pod that ran through all of it has answered.
    soak: Option<Soak>,
    pub seen: ClusterPin,
    /// The number of this run's last request. The pod repeats it, which shows that its answer is fresh.
    pub check: Option<u32>,
    /// Since when no running pod has answered what was asked.
    pub silent_since: Option<Instant>,
    /// Why the last write got no answer.
    pub write_error: Option<String>,
    /// Whether a report has shown this run's request. Until then, another pin may just be a late report.
    has_shown_mark: bool,
}

impl Progress {
    pub fn new(seen: ClusterPin, goal: &Goal, now: Instant) -> Self {
        let mut progress = Self {
            phase: Phase::Waiting,
            soak: None,
            seen,
            check: None,
            silent_since: None,
            write_error: None,
            has_shown_mark: false,
        };
        progress.judge(goal, now);
        progress
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Ready { .. })
    }

    pub fn is_releasing(&self) -> bool {
        matches!(self.phase, Phase::Releasing { .. })
    }

    pub fn begin_soak(&mut self, length: Duration, now: Instant) {
        self.soak = Some(Soak {
            length,
            end: Some(now + length),
            restarts: 0,
            has_gap: false,
        });
    }

    pub fn is_soaking(&self) -> bool {
        self.is_ready() && self.soak.is_some()
    }

    pub fn soak_end(&self) -> Option<Instant> {
        self.soak.as_ref().filter(|_| self.is_ready())?.end
    }

    pub fn has_restarted_soak(&self) -> bool {
        self.is_soaking() && self.soak.as_ref().is_some_and(|it| it.restarts > 0)
    }

    /// Notes that the request with this check is being written.
    pub fn ask(&mut self, check: u32, goal: &Goal, now: Instant) {
        if let Some(soak) = &mut self.soak {
            soak.end = None;
        }
        if self.phase == Phase::Waiting {
            self.phase = Phase::Releasing { since: now };
        }
        self.check = Some(check);
        // Through another context for the same cluster, the answer may be there already.
        self.judge(goal, now);
    }

    /// An error says why the whole run must stop.
    pub fn observe(&mut self, seen: ClusterPin, goal: &Goal, now: Instant) -> Result<(), String> {
        self.seen = seen;
        let request = &self.seen.request;
        let run = request.mark().map(|it| it.id);
        if run > Some(goal.id) {
            return Err(superseded_by(request));
        }
        self.has_shown_mark |= run == Some(goal.id);
        if self.has_shown_mark && is_read(&self.seen) && goal.check_of(request).is_none() {
            let pin = request.pin.as_deref().unwrap_or("nothing");
            return Err(format!("someone else has pinned it to {pin}"));
        }
        self.judge(goal, now);
        Ok(())
    }

    /// What the pod says of this run's pin.
    pub fn answer(&self, goal: &Goal) -> Option<&PinStatus> {
        status_of(&self.seen).filter(|it| goal.check_of(&it.request).is_some())
    }

    fn judge(&mut self, goal: &Goal, now: Instant) {
        let answer = self.answer(goal);
        let current = answer.filter(|it| goal.check_of(&it.request) >= self.check);
        let ready = |status: &PinStatus| Phase::Ready {
            lapses: status.lapses,
            writer: status.writer.clone(),
        };
        let (next, is_silent) = match (&self.phase, answer) {
            (Phase::Waiting, _) => (None, status_of(&self.seen).is_none()),
            (Phase::Releasing { .. }, _) => {
                let next = current.and_then(|status| match status.state {
                    PinState::Progressing => None,
                    PinState::Ready => Some(ready(status)),
                    PinState::Failed => Some(Phase::Failed(status.causes.clone())),
                });
                (next, current.is_none())
            }
            (Phase::Ready { lapses, writer }, Some(status)) => match status.state {
                PinState::Ready if status.lapses == *lapses => {
                    (Some(ready(status)), current.is_none())
                }
                // A new leader has not looked at everything yet.
                PinState::Progressing if status.lapses == *lapses && status.writer != *writer => {
                    (None, true)
                }
                _ => (Some(failed(LAPSED.into(), Some(status))), false),
            },
            (Phase::Ready { .. }, None) => (None, true),
            (Phase::Failed(_) | Phase::Unreachable(_), _) => (None, false),
        };
        let is_replaced = matches!((&self.phase, answer), (Phase::Ready { writer, .. }, Some(status)) if status.writer != *writer);
        self.silent_since = is_silent.then(|| self.silent_since.unwrap_or(now));
        if let Some(soak) = &mut self.soak {
            soak.has_gap |= is_replaced;
        }
        if let Some(next) = next {
            self.phase = next;
            self.judge_soak(now);
        }
    }

    fn judge_soak(&mut self, now: Instant) {
        let (Some(soak), Phase::Ready { .. }) = (&mut self.soak, &self.phase) else {
            return;
        };
        if !soak.has_gap {
            self.soak
                .take_if(|it| it.end.is_none() && self.silent_since.is_none());
        } else if soak.restarts < SOAK_RESTARTS {
            (soak.end, soak.has_gap) = (Some(now + soak.length), false);
            soak.restarts += 1;
        } else {
            let why = "its sync pod was replaced again and again during the soak";
            self.phase = failed(why.into(), None);
        }
    }

    /// When [`Self::give_up`] is due, unless a report comes first.
    pub fn deadline(&self, goal: &Goal) -> Option<Instant> {
        let of_silence = self.silent_since.map(|it| it + grace(goal.timeout));
        match self.phase {
            Phase::Releasing { since } => {
                of_silence.into_iter().chain([since + goal.timeout]).min()
            }
            Phase::Waiting | Phase::Ready { .. } => of_silence,
            Phase::Failed(_) | Phase::Unreachable(_) => None,
        }
    }

    pub fn give_up(&mut self, goal: &Goal, now: Instant) {
        let silent_since = self.silent_since.take();
        let is_silent = silent_since.is_some_and(|it| it + grace(goal.timeout) <= now);
        let answer = self.answer(goal);
        self.phase = match &self.seen.pod {
            _ if !is_silent => {
                let timeout = humantime::format_duration(goal.timeout);
                failed(format!("it was not ready within {timeout}"), answer)
            }
            PodAnswer::Unreachable(why) | PodAnswer::NotPinned(why) => {
                Phase::Unreachable(why.clone())
            }
            _ if answer.is_some_and(|it| it.state != PinState::Ready) => {
                failed(LAPSED.into(), answer)
            }
            _ => {
                let why = self.write_error.as_deref();
                Phase::Unreachable(why.unwrap_or("its pod does not answer").into())
            }
        };
        let other = self.seen.request.pin.as_deref();
        let other = other.filter(|it| self.check.is_none() && *it != goal.pin.as_str());
        if let (Phase::Unreachable(why), Some(pin)) = (&mut self.phase, other) {
            why.push_str(&format!(
                "; it stays pinned to {pin:.14}, and takes that when it returns"
            ));
        }
    }
}

const LAPSED: &str = "it stopped being ready";

fn failed(why: String, status: Option<&PinStatus>) -> Phase {
    let causes = status.into_iter().flat_map(|it| it.causes.clone());
    Phase::Failed([why].into_iter().chain(causes).collect())
}

pub fn superseded_by(later: &PinRequest) -> String {
    let pin = later.pin.as_deref().unwrap_or("nothing");
    format!("a later rollout has pinned it to {pin}")
}

pub fn status_of(seen: &ClusterPin) -> Option<&PinStatus> {
    match &seen.pod {
        PodAnswer::Status(status) => Some(status),
        _ => None,
    }
}

/// Whether the cluster's request could be read. After a failed read, the request is empty.
pub fn is_read(seen: &ClusterPin) -> bool {
    status_of(seen).is_some() || seen.request != PinRequest::default()
}
