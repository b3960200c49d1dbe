//! What `sync status --fleet`, `sync rollout` and its `--diff` print.

use itertools::Itertools;
use serde::Serialize;

use super::{
    file::Stage,
    progress::{Goal, Phase, Progress, status_of},
};
use crate::{
    inventory::{ClusterPin, Pin, PinState, PodAnswer, has_id},
    report::{one_line, table},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum State {
    #[display("ready")]
    Ready,
    #[display("progressing")]
    Progressing,
    /// It has not been given the commit that is meant.
    #[display("waiting")]
    Waiting,
    #[display("failed")]
    Failed,
    #[display("unreachable")]
    Unreachable,
    #[display("not-pinned")]
    NotPinned,
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub stage: String,
    pin: Option<String>,
    source: Option<Pin>,
    ready: bool,
    causes: Vec<String>,
    #[serde(skip)]
    pub state: State,
}

impl Row {
    /// With `expected`, no other commit or digest counts.
    pub fn of(name: &str, stage: &Stage, seen: &ClusterPin, expected: Option<&str>) -> Self {
        let pins = seen.request.pin.as_slice();
        let missed = expected.filter(|it| !has_id(pins, it));
        let (state, causes) = match (&seen.pod, missed) {
            (PodAnswer::Unreachable(why), _) => (State::Unreachable, vec![why.clone()]),
            (PodAnswer::NotPinned(why), _) => (State::NotPinned, vec![why.clone()]),
            (_, Some(missed)) => {
                let why = format!("it is not pinned to {}", short(missed));
                (State::Waiting, vec![why])
            }
            (PodAnswer::Status(status), _) if status.request != seen.request => {
                let why = "its pod has not answered the pin yet";
                (State::Progressing, vec![why.into()])
            }
            (PodAnswer::Status(status), _) => match status.state {
                PinState::Ready => (State::Ready, Vec::new()),
                PinState::Progressing => (State::Progressing, status.causes.clone()),
                PinState::Failed => (State::Failed, status.causes.clone()),
            },
        };
        Self::new(name, stage, seen, state, &causes)
    }

    /// As a rollout has judged it.
    pub fn in_rollout(name: &str, stage: &Stage, progress: &Progress, goal: &Goal) -> Self {
        let seen = &progress.seen;
        let restarted = ["its sync pod was replaced, so its soak has started over".into()];
        let (state, causes) = match (&progress.phase, &seen.pod) {
            (Phase::Failed(causes), _) => (State::Failed, &causes[..]),
            (Phase::Unreachable(why), _)
            | (_, PodAnswer::Unreachable(why) | PodAnswer::NotPinned(why)) => {
                (State::Unreachable, std::slice::from_ref(why))
            }
            (Phase::Waiting, _) => (State::Waiting, &[][..]),
            (Phase::Ready { .. }, _) if progress.has_restarted_soak() => {
                (State::Progressing, &restarted[..])
            }
            (Phase::Ready { .. }, _) => (State::Ready, &[][..]),
            (Phase::Releasing { .. }, _) => {
                let causes = progress.answer(goal).map(|it| &it.causes[..]);
                (State::Progressing, causes.unwrap_or_default())
            }
        };
        Self::new(name, stage, seen, state, causes)
    }

    fn new(name: &str, stage: &Stage, seen: &ClusterPin, state: State, causes: &[String]) -> Self {
        Self {
            name: name.into(),
            stage: stage.name.clone(),
            pin: seen.request.pin.clone(),
            source: status_of(seen).and_then(|it| it.source.clone()),
            ready: state == State::Ready,
            causes: causes.iter().map(|it| one_line(it)).collect(),
            state,
        }
    }

    pub fn line(&self) -> String {
        let colon = if self.causes.is_empty() { "" } else { ": " };
        let (name, state, causes) = (&self.name, self.state, self.causes.join("; "));
        one_line(&format!("{name}: {state}{colon}{causes}"))
    }

    fn commit(&self) -> &str {
        self.source.as_ref().map_or("-", |it| short(it.as_str()))
    }
}

#[derive(Serialize)]
pub struct FleetStatus {
    pub ready: bool,
    pub clusters: Vec<Row>,
}

impl FleetStatus {
    pub fn of(clusters: Vec<Row>) -> Self {
        Self {
            ready: clusters.iter().all(|it| it.ready),
            clusters,
        }
    }

    /// As in `2 ready, 1 failed`.
    pub fn summary(&self) -> String {
        let states = self.clusters.iter().map(|it| it.state.to_string());
        let counts = states.sorted().dedup_with_count();
        counts.map(|(n, state)| format!("{n} {state}")).join(", ")
    }

    pub fn table(&self) -> String {
        let rows = self.clusters.iter().map(|it| {
            let (name, stage) = (it.name.clone(), it.stage.clone());
            let (state, causes) = (it.state.to_string(), it.causes.join("; "));
            [name, stage, it.commit().into(), state, causes]
        });
        table(["CLUSTER", "STAGE", "COMMIT", "STATE", "CAUSE"], rows)
    }
}

/// What a rollout would do.
#[derive(Serialize)]
pub struct Preview {
    pub to: Pin,
    pub clusters: Vec<Move>,
}

#[derive(Serialize)]
pub struct Move {
    #[serde(flatten)]
    pub row: Row,
    pub moves: bool,
}

impl Preview {
    pub fn of(to: &Pin, rows: impl Iterator<Item = Row>) -> Self {
        let clusters = rows.map(|row| Move {
            moves: row.pin.as_deref() != Some(to.as_str()) || row.source.as_ref() != Some(to),
            row,
        });
        Self {
            to: to.clone(),
            clusters: clusters.collect(),
        }
    }

    pub fn table(&self) -> String {
        let rows = self.clusters.iter().map(|Move { row, moves }| {
            let to = moves.then(|| short(self.to.as_str()));
            let (name, stage) = (row.name.clone(), row.stage.clone());
            let (from, to) = (row.commit().into(), to.unwrap_or("unchanged").into());
            [
                name,
                stage,
                from,
                to,
                row.state.to_string(),
                row.causes.join("; "),
            ]
        });
        table(["CLUSTER", "STAGE", "FROM", "TO", "STATE", "CAUSE"], rows)
    }
}

fn short(id: &str) -> &str {
    let length = id.find(':').map_or(0, |it| it + 1) + 12;
    id.get(..length).unwrap_or(id)
}
