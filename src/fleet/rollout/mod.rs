//! The next move of a rollout, as a pure function of what the clusters report and the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use tokio::time::Instant;

use super::{
    clusters::NotWritten,
    file::Stage,
    progress::{Goal, Phase, Progress, status_of, superseded_by},
    view::{FleetStatus, Row, State},
};
use crate::{
    inventory::{ClusterPin, Pin, PinRequest, PinState},
    report::one_line,
};

/// Clusters are numbered through all stages, in order.
pub struct Rollout<'a> {
    stages: &'a [Stage],
    /// The numbers of each stage's clusters.
    ranges: Vec<Range<usize>>,
    clusters: Vec<Progress>,
    goal: Goal,
    /// What most clusters ran at the start, other than the goal.
    earlier: Option<Pin>,
    stage: usize,
    last_stage: usize,
    step: Step,
    /// Numbers the requests: even for a stage's pins, odd for the checks after its soak. It only rises, so that
    /// two contexts for
    /// one cluster never overwrite a newer request with an older one.
    check: u32,
    /// Lines of progress, for the caller to take.
    pub log: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Releasing,
    /// The gate opens once each soak has ended, and every cluster that counts is answering.
    Soaking,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Make these writes, and ask again after the next report or at this time.
    Go(Vec<(usize, PinRequest)>, Option<Instant>),
    Done,
}

#[derive(Debug, PartialEq, derive_more::Display)]
pub enum Stop {
    /// The clusters are someone else's now, so there is nothing to undo.
    Replaced(String),
    Failed(String),
}

impl<'a> Rollout<'a> {
    /// `seen` has a report for each cluster.
    pub fn new(
        stages: &'a [Stage],
        last_stage: usize,
        goal: Goal,
        seen: &[ClusterPin],
        now: Instant,
    ) -> Self {
        let ranges = stages.iter().scan(0, |end, stage| {
            *end += stage.clusters.len();
            Some(*end - stage.clusters.len()..*end)
        });
        let clusters = seen.iter().map(|it| Progress::new(it.clone(), &goal, now));
        Self {
            stages,
            ranges: ranges.collect(),
            clusters: clusters.collect(),
            earlier: most_common_source(seen, &goal.pin),
            goal,
            stage: 0,
            last_stage,
            step: Step::Releasing,
            check: 0,
            log: Vec::new(),
        }
    }

    pub fn observe(&mut self, cluster: usize, seen: ClusterPin, now: Instant) -> Result<(), Stop> {
        let observed = self.change(cluster, |it, goal| it.observe(seen, goal, now));
        observed.map_err(|why| self.replaced(cluster, &why))
    }

    /// Returns whether to try that write again.
    pub fn not_written(
        &mut self,
        cluster: usize,
        request: &PinRequest,
        error: NotWritten,
    ) -> Result<bool, Stop> {
        let progress = &mut self.clusters[cluster];
        let check = request.mark().map(|it| it.check);
        let is_wanted = progress.silent_since.is_some() && progress.check == check;
        match error {
            NotWritten::Superseded(later) => Err(self.replaced(cluster, &superseded_by(&later))),
            NotWritten::Unreachable(why) => {
                progress.write_error = Some(why);
                Ok(is_wanted)
            }
            NotWritten::Refused(why) => {
                self.change(cluster, |it, _| it.phase = Phase::Failed(vec![why]));
                Ok(false)
            }
        }
    }

    pub fn next(&mut self, now: Instant) -> Result<Next, Stop> {
        let mut writes = Vec::new();
        loop {
            let (stage, range) = (&self.stages[self.stage], self.ranges[self.stage].clone());
            // Stages that have passed must stay ready, and later ones are not judged yet.
            let begun = 0..range.end;
            for cluster in begun.clone() {
                let deadline = self.clusters[cluster].deadline(&self.goal);
                if deadline.is_some_and(|it| it <= now) {
                    self.change(cluster, |it, goal| it.give_up(goal, now));
                }
            }
            (0..=self.stage).try_for_each(|it| self.check_limits(it))?;
            match self.step {
                Step::Releasing => {
                    for cluster in self.due(stage, range.clone()) {
                        writes.push(self.ask(cluster, now));
                    }
                    let is_open = |it: &Progress| it.phase == Phase::Waiting || it.is_releasing();
                    if !self.clusters[range].iter().any(is_open) {
                        self.begin_soak(stage, now);
                        continue;
                    }
                }
                Step::Soaking => {
                    let has_ended =
                        |it: &usize| self.clusters[*it].soak_end().is_some_and(|it| it <= now);
                    let ended = Vec::from_iter(range.filter(has_ended));
                    if !ended.is_empty() {
                        self.check = (self.check + 1) | 1;
                    }
                    writes.extend(ended.into_iter().map(|it| self.ask(it, now)));
                    let is_in_doubt = |it: &Progress| {
                        it.is_soaking() || (it.is_ready() && it.silent_since.is_some())
                    };
                    if !self.clusters[begun.clone()].iter().any(is_in_doubt) {
                        self.log.push(format!("stage {} has passed", stage.name));
                        if self.stage == self.last_stage {
                            return Ok(Next::Done);
                        }
                        (self.stage, self.step) = (self.stage + 1, Step::Releasing);
                        self.check = (self.check | 1) + 1;
                        continue;
                    }
                }
            }
            let clusters = self.clusters[begun].iter();
            let times = clusters.flat_map(|it| [it.deadline(&self.goal), it.soak_end()]);
            return Ok(Next::Go(writes, times.flatten().min()));
        }
    }

    /// A silent cluster keeps its turn but is not pinned, or it would move later with nobody watching.
    fn due(&self, stage: &Stage, range: Range<usize>) -> Vec<usize> {
        let clusters = &self.clusters;
        let busy = range.clone().filter(|it| clusters[*it].is_releasing());
        let waiting = range.filter(|it| clusters[*it].phase == Phase::Waiting);
        let next = waiting.take(stage.parallel.saturating_sub(busy.count()));
        Vec::from_iter(next.filter(|it| clusters[*it].silent_since.is_none()))
    }

    fn begin_soak(&mut self, Stage { name, soak, .. }: &Stage, now: Instant) {
        self.step = Step::Soaking;
        if !soak.is_zero() {
            for cluster in &mut self.clusters[self.ranges[self.stage].clone()] {
                cluster.begin_soak(*soak, now);
            }
            let soak = humantime::format_duration(*soak);
            self.log.push(format!("stage {name} soaks for {soak}"));
        }
    }

    fn check_limits(&self, index: usize) -> Result<(), Stop> {
        let (stage, range) = (&self.stages[index], self.ranges[index].clone());
        let phases = || self.clusters[range.clone()].iter().map(|it| &it.phase);
        let failed = phases().filter(|it| matches!(it, Phase::Failed(_)));
        let unreachable = phases().filter(|it| matches!(it, Phase::Unreachable(_)));
        let (failed, unreachable) = (failed.count(), unreachable.count());
        let why = if failed > stage.max_failed {
            format!("{failed} failed, and maxFailed is {}", stage.max_failed)
        } else if unreachable > stage.max_unreachable {
            let limit = stage.max_unreachable;
            format!("{unreachable} unreachable, and maxUnreachable is {limit}")
        } else if failed + unreachable == range.len() {
            "none of its clusters is ready".into()
        } else {
            return Ok(());
        };
        Err(Stop::Failed(format!("stage {}: {why}", stage.name)))
    }

    fn ask(&mut self, cluster: usize, now: Instant) -> (usize, PinRequest) {
        let check = self.check;
        self.change(cluster, |it, goal| it.ask(check, goal, now));
        (cluster, self.goal.request(check))
    }

    /// Logs the cluster's line if that has changed.
    fn change<T>(&mut self, cluster: usize, edit: impl FnOnce(&mut Progress, &Goal) -> T) -> T {
        let before = self.row(cluster);
        let result = edit(&mut self.clusters[cluster], &self.goal);
        let after = self.row(cluster);
        // A connection that is down fails in many ways.
        let stays_down = [before.state, after.state] == [State::Unreachable; 2];
        if !stays_down && after.line() != before.line() {
            self.log.push(after.line());
        }
        result
    }

    fn replaced(&self, cluster: usize, why: &str) -> Stop {
        Stop::Replaced(one_line(&format!("{}: {why}", self.row(cluster).name)))
    }

    fn stage_of(&self, cluster: usize) -> usize {
        self.ranges.partition_point(|it| it.end <= cluster)
    }

    fn row(&self, cluster: usize) -> Row {
        let index = self.stage_of(cluster);
        let stage = &self.stages[index];
        let name = &stage.clusters[cluster - self.ranges[index].start];
        Row::in_rollout(name, stage, &self.clusters[cluster], &self.goal)
    }

    pub fn status(&self) -> FleetStatus {
        FleetStatus::of((0..self.clusters.len()).map(|it| self.row(it)).collect())
    }

    /// What to roll out to undo the goal, and the last stage that needs it.
    pub fn way_back(&self) -> Option<(Pin, usize)> {
        let has_goal = |it: &Progress| {
            it.check.is_some() || it.seen.request.pin.as_deref() == Some(self.goal.pin.as_str())
        };
        let furthest = self.clusters.iter().rposition(has_goal)?;
        Some((self.earlier.clone()?, self.stage_of(furthest)))
    }
}

/// The revision to go back to: the one that most clusters run, with ready ones first, and that has failed on none.
/// In a tie the later stage's wins, since it has run for longer.
fn most_common_source(seen: &[ClusterPin], except: &Pin) -> Option<Pin> {
    let statuses = || seen.iter().filter_map(status_of);
    let failures = statuses().filter(|it| it.state == PinState::Failed);
    let mut ruled_out = BTreeSet::from_iter(failures.filter_map(|it| it.request.pin.as_deref()));
    ruled_out.insert(except.as_str());
    let mut votes = BTreeMap::new();
    for (index, status) in statuses().enumerate() {
        let source = status.source.as_ref();
        if let Some(source) = source.filter(|it| !ruled_out.contains(it.as_str())) {
            let (rank, _) = votes.entry(source.as_str()).or_insert(((0, 0, 0), source));
            let is_ready = status.state == PinState::Ready;
            *rank = (rank.0 + usize::from(is_ready), rank.1 + 1, index);
        }
    }
    let winner = votes.into_values().max_by_key(|(rank, _)| *rank);
    winner.map(|(_, source)| source.clone())
}

#[cfg(test)]
mod tests;
