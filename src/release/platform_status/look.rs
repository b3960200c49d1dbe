//! One look at many sets, and whether a wait for them is over.

use std::{rc::Rc, time::Duration};

use futures::{StreamExt, stream};

use super::state::Chance;
use crate::{
    inventory::Record,
    plan::platform::Stage,
    release::status::{Look, StatusReader},
    report::{ClusterStatus, PlatformSummary, SetRow, SetState, SetStatusRow},
};

/// How many sets are diagnosed at once. Each makes several requests.
const EXPLAINED_TOGETHER: usize = 8;

/// What a look means for a wait.
#[derive(Clone, Copy, Default)]
pub struct Outlook {
    /// Whether it is ready, or cannot become so.
    pub is_final: bool,
    /// As [`Look::grace`].
    pub grace: Option<Duration>,
    /// Whether a set lacks only statuses that count by themselves after a quiet time.
    pub awaits_quiet: bool,
}

pub struct SetLook {
    pub(super) platform: Option<String>,
    pub(super) row: SetRow,
    /// For a waiting set, the worst chance of the sets that it waits for.
    pub(super) chance: Chance,
    pub(super) has_wanted_revision: bool,
    pub(super) look: Look,
    pub(super) reader: Rc<StatusReader>,
}

pub struct SetsLook {
    pub(super) platforms: Vec<PlatformSummary>,
    pub(super) sets: Vec<SetLook>,
    pub(super) chance: Chance,
    /// Whether the platform is on another hash or source than the expected one.
    pub misses_expected: bool,
}

impl Outlook {
    pub const FINAL: Self = Self {
        is_final: true,
        grace: None,
        awaits_quiet: false,
    };

    pub fn of(look: &Look) -> Self {
        Self {
            is_final: look.status.ready || look.is_final,
            grace: look.grace,
            awaits_quiet: look.awaits_only_quiet(),
        }
    }
}

impl SetLook {
    pub(super) fn is_settled(&self) -> bool {
        matches!(
            self.row.status,
            SetState::Ready | SetState::Leaving | SetState::Held | SetState::Suspended
        )
    }

    pub(super) fn stage(&self) -> Stage {
        let is_applied = |record: &Record| record.history.current().is_some_and(|it| it.applied);
        match self.row.status {
            SetState::Ready | SetState::Leaving | SetState::Held => Stage::Ready,
            _ if self.has_wanted_revision
                && self.reader.engine.record(is_applied) == Some(true) =>
            {
                Stage::Applied
            }
            _ => Stage::NotApplied,
        }
    }

    fn awaits_quiet(&self) -> bool {
        self.row.status == SetState::Progressing
            && !self.look.problems.is_empty()
            && self.look.awaits_only_quiet()
    }

    async fn explain(self, shows_logs: bool) -> SetStatusRow {
        let (mut row, platform) = (self.row, self.platform);
        let mut status = Box::pin(self.reader.explain(self.look, shows_logs)).await;
        status.ready = row.status == SetState::Ready;
        if row.message.is_empty() {
            row.message
                .extend(status.causes.first().map(ToString::to_string));
        }
        SetStatusRow {
            platform,
            row,
            status,
        }
    }
}

impl SetsLook {
    pub(super) fn of(sets: Vec<SetLook>) -> Self {
        let chance = sets.iter().map(|it| it.chance).min();
        Self {
            platforms: Vec::new(),
            chance: chance.unwrap_or(Chance::Open),
            sets,
            misses_expected: false,
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.platforms.extend(other.platforms);
        self.sets.extend(other.sets);
        self.chance = self.chance.min(other.chance);
    }

    fn is_ready(&self) -> bool {
        !(self.platforms.is_empty() && self.sets.is_empty())
            && self.platforms.iter().all(|it| it.ready)
            && self.sets.iter().all(SetLook::is_settled)
    }

    pub fn stage_of(&self, name: &str) -> Stage {
        let found = self.sets.iter().find(|it| it.row.name == name);
        found.map_or(Stage::NotApplied, SetLook::stage)
    }

    pub fn outlook(&self) -> Outlook {
        Outlook {
            is_final: self.is_ready() || self.chance == Chance::None,
            grace: match self.chance {
                Chance::Within(grace) => Some(grace),
                _ => None,
            },
            awaits_quiet: self.sets.iter().any(SetLook::awaits_quiet),
        }
    }

    /// The first error, or what is wrong with the worst set.
    pub async fn summary(&self) -> String {
        if let Some(error) = self.platforms.iter().flat_map(|it| &it.errors).next() {
            return error.clone();
        }
        let unready = Vec::from_iter(self.sets.iter().filter(|it| !it.is_settled()));
        let Some(worst) = unready.iter().min_by_key(|it| it.row.status) else {
            return "no set was found".into();
        };
        let why = match worst.row.reason() {
            reason if reason.is_empty() => worst.look.summary(&worst.reader).await,
            reason => reason,
        };
        match unready.len() - 1 {
            0 => format!("{}: {why}", worst.row.name),
            more => format!("{}: {why} (and {more} more)", worst.row.name),
        }
    }

    /// Adds the causes.
    pub async fn explain(self, shows_logs: bool) -> ClusterStatus {
        let ready = self.is_ready();
        let sets = stream::iter(self.sets).map(|set| set.explain(shows_logs));
        ClusterStatus {
            ready,
            platforms: self.platforms,
            sets: Box::pin(sets.buffered(EXPLAINED_TOGETHER).collect()).await,
        }
    }
}
