//! One run over a platform: its record, its sets, and the removal of those that have left.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use crate::{
    inventory::{PlatformRecord, Record},
    plan::platform::SetOrder,
    platform::{load::Loader, loaded::Platform, members::Members, removal::is_tenants},
    report::{PlatformReport, Role, SetReport, SetState},
    set::{Fatal, Progress, Task, failure},
};

pub struct Run<'a> {
    pub members: &'a Members<'a>,
    pub loader: &'a Loader,
    /// Replaced when a chart is rendered again, after the sets that it depends on are there.
    pub platform: &'a RefCell<Rc<Platform>>,
    /// What this run has written into the platform's record.
    pub recorded: &'a RefCell<Option<PlatformRecord>>,
    pub progress: &'a Arc<dyn Progress>,
}

type Reports = BTreeMap<String, SetReport>;
pub type Records = BTreeMap<String, Option<Record>>;

impl Run<'_> {
    /// `run_sets` runs each chosen set at its turn.
    pub async fn run(
        &self,
        run_sets: impl AsyncFn(SetOrder, &Records) -> Result<Reports, Fatal>,
    ) -> Result<PlatformReport, Fatal> {
        let members = self.members;
        members.load_record().await.map_err(failure)?;
        let records = members.records().await.map_err(failure)?;
        let order = self.record(&records).await?;
        let is_early = |_: &str, record: &Record| is_tenants(record) && !self.is_preview();
        let mut removed = members
            .remove_sets(&self.platform(), |_| false, is_early, self.progress)
            .await?;

        let sets = run_sets(order, &records).await?;
        let platform = self.platform();
        let has_succeeded = |name: &str| has_succeeded(&sets, name);
        let has_failed = |name: &str| {
            removed
                .get(name)
                .is_some_and(|it| it.row.status == SetState::Failed)
        };
        let later = members
            .remove_sets(
                &platform,
                has_succeeded,
                |name, _| !has_failed(name),
                self.progress,
            )
            .await?;
        let later = Vec::from_iter(later.into_iter().filter(|(name, _)| !has_failed(name)));
        removed.extend(later);
        self.conclude(&platform, sets, removed).await
    }

    /// Builds the report. Once all sets have succeeded, also prunes what a single set of this name has
    /// left, and records the hash as ready.
    async fn conclude(
        &self,
        platform: &Platform,
        mut sets: Reports,
        removed: Reports,
    ) -> Result<PlatformReport, Fatal> {
        let members = self.members;
        let is_whole =
            platform.only.is_none() && platform.sets.keys().all(|it| has_succeeded(&sets, it));
        let is_ready = is_whole && sets.values().all(|it| it.row.status >= SetState::Suspended);

        let mut report = PlatformReport {
            hash: platform.hash().map(|it| it.to_string()),
            source: platform.outline.source.source.description.clone(),
            notes: Vec::from_iter(platform.note()),
            ..members.report()
        };
        report
            .sets
            .extend(platform.chosen().filter_map(|it| sets.remove(it.name())));
        report.sets.extend(removed.into_values());
        if is_whole && members.has_leftovers() {
            report.sets.push(
                members
                    .prune_leftovers(platform, self.progress.clone())
                    .await,
            );
        }
        if is_ready {
            let note = |record: &mut Record| record.ready_hash.clone_from(&report.hash);
            members.root.edit_record(note).await.map_err(failure)?;
        }
        Ok(report)
    }

    pub fn platform(&self) -> Rc<Platform> {
        self.platform.borrow().clone()
    }

    pub fn is_preview(&self) -> bool {
        self.members.spec.set.task == Task::Diff
    }

    pub async fn record(&self, records: &Records) -> Result<SetOrder, Fatal> {
        let (members, platform) = (self.members, self.platform());
        let order = platform.order_after(&members.listed());
        let (wanted, names) = (
            platform.to_record(&order),
            records.keys().cloned().collect(),
        );
        // The source has loaded, so clear any error that an earlier pod has recorded about it.
        let written = members.record(&wanted, &names, platform.only.as_ref(), |it| {
            it.source_error = None
        });
        written.await.map_err(failure)?;
        self.recorded
            .replace((members.root.role() == Role::Writer).then_some(wanted));
        Ok(order)
    }
}

fn has_succeeded(sets: &Reports, name: &str) -> bool {
    sets.get(name)
        .is_some_and(|it| it.row.status >= SetState::Done)
}
