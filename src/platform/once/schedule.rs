//! Starts each set of a one-off run at its turn.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use futures::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, join_all},
    stream::FuturesUnordered,
};
use tokio::sync::mpsc;

use super::{
    run::{Records, Run},
    set_run::SetRun,
};
use crate::{
    inventory::Record,
    plan::platform::{SetOrder, Stage, start},
    platform::{
        load::ReloadReason,
        loaded::{LoadedSet, Platform},
    },
    report::{Role, SetReport, SetState},
    set::Fatal,
};

struct Schedule<'a> {
    run: &'a Run<'a>,
    records: &'a Records,
    platform: Rc<Platform>,
    order: SetOrder,
    /// The sets that have to wait for their turn, and how far others have to come for them.
    gated: BTreeSet<String>,
    awaited: BTreeMap<String, Stage>,
    /// By each set that has been started, the hash that it was started with.
    started: BTreeMap<String, Option<String>>,
    loaded_again: BTreeSet<String>,
    stages: BTreeMap<String, Stage>,
    /// Of the sets that have ended.
    reports: BTreeMap<String, SetReport>,
    running: FuturesUnordered<LocalBoxFuture<'a, SetReport>>,
    /// A set that waits until it is ready says here when it is applied.
    applied: mpsc::UnboundedSender<String>,
}

pub async fn run_sets(
    run: &Run<'_>,
    order: SetOrder,
    records: &Records,
) -> Result<BTreeMap<String, SetReport>, Fatal> {
    let (applied, mut applied_sets) = mpsc::unbounded_channel();
    let mut schedule = Schedule {
        platform: run.platform(),
        gated: BTreeSet::new(),
        awaited: BTreeMap::new(),
        started: BTreeMap::new(),
        loaded_again: BTreeSet::new(),
        stages: BTreeMap::new(),
        reports: BTreeMap::new(),
        running: FuturesUnordered::new(),
        run,
        records,
        order,
        applied,
    };
    schedule.find_gates();
    loop {
        Box::pin(schedule.start_due()).await?;
        let rows = schedule
            .platform
            .chosen()
            .map(|it| schedule.report(it.name()).row);
        run.progress.note_sets(&Vec::from_iter(rows));
        tokio::select! {
            biased;
            Some(name) = applied_sets.recv() => schedule.reach(name, Stage::Applied),
            ended = schedule.running.next() => match ended {
                Some(report) => schedule.end(report),
                None => return Ok(schedule.finish().await),
            },
        }
    }
}

impl<'a> Schedule<'a> {
    fn record_of(&self, name: &str) -> Option<&'a Record> {
        self.records.get(name)?.as_ref()
    }

    fn is_gated(&self, set: &LoadedSet) -> bool {
        let (members, record) = (self.run.members, self.record_of(set.name()));
        if self.run.is_preview() {
            // A new tenant's ServiceAccount does not exist yet, and so cannot make a dry run. When taking over
            // from another tool, it does exist.
            return set.entry.account.is_some()
                && record.is_none()
                && members.spec.set.policy.take.is_empty();
        }
        let has_begun = record
            .zip(set.hash())
            .is_some_and(|(it, hash)| start::has_begun(it, &hash));
        // In a pause nothing is written, so there is nothing to wait for.
        !has_begun && members.root.role() != Role::Paused
    }

    fn find_gates(&mut self) {
        let gated = self
            .platform
            .chosen()
            .filter(|it| !it.is_suspended() && self.is_gated(it));
        self.gated = gated.map(|it| it.name().to_owned()).collect();
        let unbegun = self.gated.iter().map(|it| &**it);
        self.awaited = start::awaited(&self.order, unbegun, &self.run.members.listed());
    }

    fn unstarted(&self) -> impl Iterator<Item = &String> {
        let sets = self
            .platform
            .sets
            .iter()
            .filter(|(name, set)| !set.is_suspended() && !self.started.contains_key(*name));
        sets.map(|(name, _)| name)
            .filter(|it| self.platform.is_chosen(it) || self.awaited.contains_key(*it))
    }

    fn waits_for(&self, name: &str) -> Vec<String> {
        let stage_of = |it: &str| self.stages.get(it).copied().unwrap_or(Stage::NotApplied);
        match self.gated.contains(name) {
            true => self.order.waits_for(name, stage_of),
            false => Vec::new(),
        }
    }

    fn due(&self) -> Vec<String> {
        Vec::from_iter(
            self.unstarted()
                .filter(|it| self.waits_for(it).is_empty())
                .cloned(),
        )
    }

    async fn start_due(&mut self) -> Result<(), Fatal> {
        loop {
            let is_early = |it: &String| {
                self.gated.contains(it)
                    && !self.run.is_preview()
                    && !self.loaded_again.contains(it)
                    && self.order.needs(it).next().is_some()
                    && self.platform.sets[it].may_depend_on_cluster()
            };
            let early = Vec::from_iter(self.due().into_iter().filter(is_early));
            if early.is_empty() {
                break;
            }
            self.load_again(early).await?;
        }
        for name in self.due() {
            let (run, is_chosen) = (self.set_run(&name), self.platform.is_chosen(&name));
            let stage = self
                .awaited
                .get(&name)
                .copied()
                .unwrap_or(Stage::NotApplied);
            self.started.insert(name, run.set.hash());
            let work = async move {
                match is_chosen {
                    true => run.run(stage == Stage::Ready).await,
                    false => run.look(stage).await,
                }
            };
            self.running.push(work.boxed_local());
        }
        Ok(())
    }

    /// These sets were loaded before those that they follow were there. They may now declare further sets.
    async fn load_again(&mut self, early: Vec<String>) -> Result<(), Fatal> {
        let (run, records, outline) = (self.run, self.records, self.platform.outline.clone());
        early
            .iter()
            .for_each(|name| run.loader.invalidate(name, ReloadReason::TooEarly));
        self.loaded_again.extend(early);
        let mut again = Box::pin(async {
            run.platform
                .replace(run.loader.load_sets(outline).await?.into());
            run.record(records).await
        });
        self.order = loop {
            tokio::select! {
                order = &mut again => break order?,
                Some(report) = self.running.next() => self.end(report),
            }
        };
        self.platform = run.platform();
        self.find_gates();
        Vec::from_iter(self.reports.keys().cloned())
            .iter()
            .for_each(|it| self.forget_if_outdated(it));
        Ok(())
    }

    /// A set that a later load has changed has to run again.
    fn forget_if_outdated(&mut self, name: &str) {
        let now = self.platform.sets.get(name).map(|it| it.hash());
        if self.started.get(name) != now.as_ref() {
            self.started.remove(name);
            self.stages.remove(name);
            self.reports.remove(name);
        }
    }

    fn set_run(&self, name: &str) -> SetRun<'a> {
        SetRun {
            members: self.run.members,
            set: self.platform.sets[name].clone(),
            claims: self.platform.claims.clone(),
            record: self.record_of(name),
            progress: self.run.progress.clone(),
            applied: self.applied.clone(),
        }
    }

    fn reach(&mut self, name: String, stage: Stage) {
        let known = self.stages.entry(name).or_insert(stage);
        *known = stage.max(*known);
    }

    fn end(&mut self, report: SetReport) {
        let name = report.row.name.clone();
        let stage = match report.row.status {
            _ if self.run.is_preview() && report.report.has_writes() => Stage::NotApplied,
            _ if self.run.is_preview() => Stage::Ready,
            SetState::Ready => Stage::Ready,
            SetState::Done => Stage::Applied,
            _ => Stage::NotApplied,
        };
        if report.row.status == SetState::RolledBack {
            self.stages.remove(&name);
        }
        self.reach(name.clone(), stage);
        self.reports.insert(name.clone(), report);
        self.forget_if_outdated(&name);
    }

    /// The set's row for the progress display. Only a set that has ended has its final row.
    fn report(&self, name: &str) -> SetReport {
        let state = match self
            .platform
            .sets
            .get(name)
            .is_some_and(|it| it.is_suspended())
        {
            true => SetState::Suspended,
            false if self.started.contains_key(name) => SetState::Progressing,
            false => SetState::Waiting,
        };
        let mut report = self.run.members.set_report(name, state, "");
        if let Some(ended) = self.reports.get(name) {
            report.row = ended.row.clone();
        } else if state == SetState::Waiting {
            report.row.waits_for = self.waits_for(name);
        }
        report
    }

    /// Repairs the sets that have not had their turn.
    async fn finish(mut self) -> BTreeMap<String, SetReport> {
        let unended = self
            .platform
            .chosen()
            .filter(|it| !self.reports.contains_key(it.name()));
        let repairs = unended.map(async |set| {
            let mut report = self.report(set.name());
            if set.is_suspended() {
                return report;
            } else if let Some(error) = set.error() {
                (report.row.status, report.row.message) = (SetState::Failed, error.into());
            }
            self.set_run(set.name()).repair(report).await
        });
        let repaired = join_all(repairs).await;
        self.reports
            .extend(repaired.into_iter().map(|it| (it.row.name.clone(), it)));
        for (name, report) in &mut self.reports {
            report.row.depends_on = self.order.needs(name).cloned().collect();
        }
        self.reports
    }
}
