//! The one-off runs of a platform: a diff and a sync.

mod set_run;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use futures::{FutureExt, StreamExt, future::join_all, stream::FuturesUnordered};

use self::set_run::SetRun;
use super::{
    load::{Doubt, Loader},
    loaded::{LoadedSet, Platform},
    members::Members,
    removal::is_tenants,
    spec::{PlatformFinished, PlatformSpec},
};
use crate::{
    inventory::{PlatformRecord, Record},
    object::apis,
    plan::platform::{SetOrder, record, start},
    report::{PlatformReport, Role, SetReport, SetState},
    runtime::Process,
    set::{Fatal, Progress, Task, bad_input, failure},
};

pub async fn run(
    spec: &PlatformSpec,
    process: &Process,
    progress: Arc<dyn Progress>,
) -> Result<PlatformFinished, Fatal> {
    let loader = Loader::new(&spec.set.bundle, &spec.only, false);
    loader.spec.sources.poll().await.map_err(bad_input)?;
    let platform = loader.load_whole().await?;
    let owner = platform.owner().clone();
    let cluster = process.cluster().await.map_err(bad_input)?;
    let cluster = spec.set.handle(&cluster, &owner, process);
    process.handle_stop_signal();
    if spec.set.task != Task::Diff {
        tracing::info!("writing to {}", cluster.server());
    }
    let (platform, recorded) = (RefCell::new(Rc::new(platform)), RefCell::default());
    let work = async |cluster| {
        let members = Members::new(spec, process, cluster, &owner);
        let run = Run {
            members: &members,
            loader: &loader,
            platform: &platform,
            recorded: &recorded,
            progress: &progress,
        };
        Box::pin(run.run()).await
    };
    let report = match spec.set.run_lease(&cluster, &owner, process) {
        None => work(cluster).await,
        Some(lease) => {
            // The later of two runs wins.
            let catch_up = async || {
                let found = cluster
                    .get(&apis::config_maps(), &owner.record_key())
                    .await
                    .ok()?;
                let found = found.and_then(|it| Record::read(&owner, &it).ok());
                let found = found
                    .filter(|it| !it.is_uninstalling)
                    .and_then(|it| it.platform);
                let is_ours = |ours| {
                    found.is_some_and(|it| {
                        !record::differs(&it, ours, platform.borrow().only.as_ref())
                    })
                };
                let is_replaced = !is_ours(recorded.borrow().as_ref()?);
                is_replaced.then(|| {
                    Err(failure(
                        "replaced by a later run; this process writes nothing more",
                    ))
                })
            };
            lease.start().await.map_err(failure)?;
            let done = lease.run(async || work(lease.guard(&cluster)).await, catch_up);
            Box::pin(done).await.map_err(failure)?
        }
    };
    progress.finish();
    Ok(PlatformFinished::new(report?))
}

struct Run<'a> {
    members: &'a Members<'a>,
    loader: &'a Loader,
    /// A chart may be rendered again at its turn.
    platform: &'a RefCell<Rc<Platform>>,
    /// What this run has written into the platform's record.
    recorded: &'a RefCell<Option<PlatformRecord>>,
    progress: &'a Arc<dyn Progress>,
}

type Records = BTreeMap<String, Option<Record>>;

impl Run<'_> {
    async fn run(&self) -> Result<PlatformReport, Fatal> {
        let members = self.members;
        members.load_record().await.map_err(failure)?;
        let records = members.records().await.map_err(failure)?;
        let order = self.record(&records).await?;
        let is_early = |_: &str, record: &Record| is_tenants(record) && !self.is_preview();
        let mut removed = members
            .remove_sets(&self.platform(), |_| false, is_early, self.progress)
            .await?;

        let mut sets = self.run_sets(order, &records).await?;
        let platform = self.platform();
        let has_succeeded = |name: &str| {
            sets.get(name)
                .is_some_and(|it| it.row.status >= SetState::Done)
        };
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
        let is_whole = platform.only.is_none() && platform.sets.keys().all(|it| has_succeeded(it));
        let is_ready = is_whole && sets.values().all(|it| it.row.status == SetState::Ready);

        let mut report = PlatformReport {
            hash: platform.hash().map(|it| it.to_string()),
            source: platform.outline.source.source.description.clone(),
            ..members.report()
        };
        report
            .sets
            .extend(platform.chosen().filter_map(|it| sets.remove(it.name())));
        report.sets.extend(removed.into_values());
        if is_whole && members.has_leftovers() {
            report.sets.push(
                members
                    .prune_leftovers(&platform, self.progress.clone())
                    .await,
            );
        }
        if is_ready {
            let note = |record: &mut Record| record.ready_hash.clone_from(&report.hash);
            members.root.edit_record(note).await.map_err(failure)?;
        }
        Ok(report)
    }

    fn platform(&self) -> Rc<Platform> {
        self.platform.borrow().clone()
    }

    fn is_preview(&self) -> bool {
        self.members.spec.set.task == Task::Diff
    }

    async fn record(&self, records: &Records) -> Result<SetOrder, Fatal> {
        let (members, platform) = (self.members, self.platform());
        let order = platform.order_after(&members.listed());
        let (wanted, names) = (
            platform.to_record(&order),
            records.keys().cloned().collect(),
        );
        // This run has taken the place of the pod that left the error.
        let written = members.record(&wanted, &names, platform.only.as_ref(), |it| {
            it.source_error = None
        });
        written.await.map_err(failure)?;
        self.recorded
            .replace((members.root.role() == Role::Writer).then_some(wanted));
        Ok(order)
    }

    /// Runs each chosen set at its turn.
    async fn run_sets(
        &self,
        mut order: SetOrder,
        records: &Records,
    ) -> Result<BTreeMap<String, SetReport>, Fatal> {
        let mut platform = self.platform();
        let record_of = |name: &str| records.get(name)?.as_ref();
        let set_run = |platform: &Platform, name: &str| SetRun {
            members: self.members,
            set: platform.sets[name].clone(),
            claims: platform.claims.clone(),
            record: record_of(name),
            progress: self.progress.clone(),
        };
        let is_gated = |set: &LoadedSet| match (self.is_preview(), record_of(set.name())) {
            // An account that is not there yet cannot make a dry run.
            (true, record) => set.entry.account.is_some() && record.is_none(),
            // Nothing is written, so there is nothing to wait for.
            _ if self.members.root.role() == Role::Paused => false,
            (false, record) => !record
                .zip(set.hash())
                .is_some_and(|(it, hash)| start::has_begun(it, &hash)),
        };
        let gated = BTreeSet::from_iter(
            platform
                .chosen()
                .filter(|it| is_gated(it))
                .map(|it| it.name().to_owned()),
        );
        let awaited = start::awaited(&order, gated.iter().map(|it| &**it), &self.members.listed());
        let mut unstarted = BTreeSet::from_iter(
            platform
                .sets
                .keys()
                .filter(|it| platform.is_chosen(it) || awaited.contains(*it))
                .cloned(),
        );
        let mut reports = BTreeMap::from_iter(unstarted.iter().map(|it| {
            (
                it.clone(),
                self.members.set_report(it, SetState::Waiting, ""),
            )
        }));
        let (mut running, mut ready) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            let waits_for = |name: &str| match gated.contains(name) {
                true => order.waits_for(name, |it| ready.contains(it)),
                false => Vec::new(),
            };
            let due = Vec::from_iter(unstarted.extract_if(.., |it| waits_for(it).is_empty()));
            for name in &unstarted {
                reports
                    .entry(name.clone())
                    .and_modify(|it| it.row.waits_for = waits_for(name));
            }
            let is_early = |it: &&String| {
                gated.contains(*it)
                    && order.needs(it).next().is_some()
                    && platform.sets[*it].may_depend_on_cluster()
            };
            let early = Vec::from_iter(due.iter().filter(|_| !self.is_preview()).filter(is_early));
            if !early.is_empty() {
                early
                    .iter()
                    .for_each(|name| self.loader.doubt(name, Doubt::TooEarly));
                let again = async {
                    self.platform.replace(
                        self.loader
                            .load_sets(platform.outline.clone())
                            .await?
                            .into(),
                    );
                    self.record(records).await
                };
                let mut ended = Vec::new();
                order = while_running(&mut running, &mut ended, again).await?;
                platform = self.platform();
                running.extend(
                    ended
                        .into_iter()
                        .map(|it| std::future::ready(it).boxed_local()),
                );
            }
            for name in due {
                let run = set_run(&platform, &name);
                let (is_chosen, waits) = (platform.is_chosen(&name), awaited.contains(&name));
                reports.insert(
                    name.clone(),
                    self.members.set_report(&name, SetState::Progressing, ""),
                );
                running.push(
                    async move {
                        match is_chosen {
                            true => run.run(waits).await,
                            false => run.look().await,
                        }
                    }
                    .boxed_local(),
                );
            }
            let chosen = reports
                .values()
                .filter(|it| platform.is_chosen(&it.row.name));
            self.progress
                .note_sets(&Vec::from_iter(chosen.map(|it| it.row.clone())));
            let Some(ended) = running.next().await else {
                break;
            };
            let (name, has_writes) = (ended.row.name.clone(), ended.report.has_writes());
            if ended.row.status == SetState::Ready || (self.is_preview() && !has_writes) {
                ready.insert(name.clone());
            }
            reports.insert(name, ended);
        }
        let held_up = unstarted.iter().filter_map(|name| {
            Some((
                platform
                    .sets
                    .get(name)
                    .filter(|_| platform.is_chosen(name))?,
                reports.remove(name)?,
            ))
        });
        let repairs = Vec::from_iter(held_up)
            .into_iter()
            .map(async |(set, mut report)| {
                if let Some(error) = set.error() {
                    (report.row.status, report.row.message) = (SetState::Failed, error.into());
                }
                set_run(&platform, set.name()).repair(report).await
            });
        reports.extend(
            join_all(repairs)
                .await
                .into_iter()
                .map(|it| (it.row.name.clone(), it)),
        );
        for (name, report) in &mut reports {
            report.row.depends_on = order.needs(name).cloned().collect();
        }
        Ok(reports)
    }
}

/// Keeps the running sets going until `work` has ended.
async fn while_running<F: Future, T>(
    running: &mut FuturesUnordered<F>,
    ended: &mut Vec<F::Output>,
    work: impl Future<Output = T>,
) -> T {
    let mut work = Box::pin(work);
    loop {
        tokio::select! {
            done = &mut work => return done,
            Some(report) = running.next() => ended.push(report),
        }
    }
}
