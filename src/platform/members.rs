//! What the sets of a platform share on a cluster, and how each one's engine is set up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    entry::{Entry, SetFlags},
    loaded::LoadedSet,
    spec::{PlatformFinished, PlatformSpec},
};
use crate::{
    cluster::{ApiError, Cluster, SharedReads},
    inventory::{MemberRecord, Owner, PlatformRecord, Record},
    object::marks::unit::ActiveUnits,
    plan::{
        DesiredBundle, Policy, State,
        platform::{Claims, record},
    },
    reconcile::{Config, Engine, Membership, Mode, Notice, PassError},
    release::records_query,
    report::{PlatformReport, Report, SetReport, SetRow, SetState},
    runtime::Process,
    set::{Fatal, OneOff, Progress, RunResult, SetSpec, Task, engine_config},
};

/// More sets in their first pass at once would only queue for the connection, and take memory.
const STARTING: usize = 16;

pub struct Members<'a> {
    pub spec: &'a PlatformSpec,
    pub process: &'a Process,
    /// A handle that writes only while this process may.
    pub cluster: Cluster,
    pub membership: Membership,
    /// An engine without a bundle, through which the platform's record is read and edited.
    pub root: Engine,
    /// In a preview, what that record would say.
    previewed: Mutex<Option<PlatformRecord>>,
    starting: Arc<Semaphore>,
}

/// All that an engine is set up with, beside its bundle.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct MemberSettings {
    pub record: MemberRecord,
    pub flags: SetFlags,
}

/// Lets another set start once this one has ended its first pass, or waits.
#[derive(Default)]
pub struct StartSlot(Mutex<Option<OwnedSemaphorePermit>>);

struct SetProgress {
    name: String,
    progress: Arc<dyn Progress>,
    slot: StartSlot,
}

impl MemberSettings {
    pub fn of(entry: &Entry) -> Self {
        Self {
            record: entry.member_record(),
            flags: entry.flags,
        }
    }

    /// A declared set that is not loaded keeps its revision, and so the settings that go with that.
    pub fn in_force(set: &LoadedSet, record: Option<&Record>) -> Self {
        let is_unread = set.entry.parent.is_some() && set.bundle().is_none();
        match record.filter(|_| is_unread && !set.is_suspended()) {
            Some(record) => Self {
                flags: set.entry.flags,
                ..Self::recorded(record)
            },
            None => Self::of(&set.entry),
        }
    }

    /// For a set whose entry is gone, or cannot be read.
    pub fn recorded(record: &Record) -> Self {
        Self {
            record: record.member.clone().unwrap_or_default(),
            flags: SetFlags::default(),
        }
    }
}

impl StartSlot {
    pub fn note(&self, notice: Notice) {
        use Notice::*;
        if !matches!(
            notice,
            Phase { .. } | Wave(_) | Tried | Outcome(..) | Touched(_) | CacheState
        ) {
            self.release();
        }
    }

    pub fn release(&self) {
        self.0.lock().take();
    }
}

impl Progress for SetProgress {
    fn note(&self, notice: Notice) {
        self.slot.note(notice);
        self.progress.note_of_set(&self.name, notice);
    }
}

impl<'a> Members<'a> {
    pub fn new(
        spec: &'a PlatformSpec,
        process: &'a Process,
        cluster: Cluster,
        owner: &Owner,
    ) -> Self {
        let is_preview = spec.set.task == Task::Diff;
        let membership = Membership {
            reads: SharedReads::new(&cluster, !is_preview),
            is_paused: Arc::<AtomicBool>::default(),
            record: None,
        };
        let mode = if is_preview {
            Mode::Preview
        } else {
            Mode::Once
        };
        let config = Config {
            membership: Some(Membership {
                is_paused: Arc::default(),
                ..membership.clone()
            }),
            ..engine_config(owner.clone(), mode, Policy::default(), None, process)
        };
        Self {
            root: Engine::new(cluster.clone(), config),
            previewed: Mutex::default(),
            starting: Semaphore::new(STARTING).into(),
            spec,
            process,
            cluster,
            membership,
        }
    }

    pub fn owner(&self) -> &Owner {
        self.root.owner()
    }

    /// The list of sets in the platform's record, as it was last read.
    pub fn listed(&self) -> PlatformRecord {
        let read = || self.root.record(|it| it.platform.clone()).flatten();
        self.previewed
            .lock()
            .clone()
            .or_else(read)
            .unwrap_or_default()
    }

    /// Does nothing if the platform has no record.
    pub async fn edit_list(&self, edit: impl Fn(&mut PlatformRecord)) -> Result<(), PassError> {
        self.previewed.lock().iter_mut().for_each(&edit);
        match self.root.record_uid() {
            Some(_) => {
                self.root
                    .edit_record(|it| it.platform.iter_mut().for_each(&edit))
                    .await
            }
            None => Ok(()),
        }
    }

    /// Returns whether the platform was paused or resumed.
    pub async fn load_record(&self) -> Result<bool, PassError> {
        self.root.load_record().await?;
        let is_paused = self.root.record(|it| it.paused) == Some(true);
        Ok(self.membership.is_paused.swap(is_paused, Ordering::Relaxed) != is_paused)
    }

    /// The record of each set, by its name. `None` for one that cannot be read.
    pub async fn records(&self) -> Result<BTreeMap<String, Option<Record>>, ApiError> {
        let query = records_query(Some(&self.owner().namespace));
        let found = self.cluster.list(&query).await?;
        let records = found.iter().filter_map(|live| {
            let owner = self
                .owner()
                .member(self.owner().member_with_record(&live.key)?);
            Some((
                owner.set_name().into(),
                Record::read(&owner, &live.value()).ok(),
            ))
        });
        Ok(records.collect())
    }

    /// Makes the platform's record say what the source has. It comes before any write of a set.
    pub async fn record(
        &self,
        wanted: &PlatformRecord,
        with_records: &BTreeSet<String>,
        only: Option<&BTreeSet<String>>,
        also: impl Fn(&mut Record),
    ) -> Result<(), PassError> {
        if self.spec.set.task == Task::Diff {
            let next = record::next(&self.listed(), wanted, with_records, only);
            *self.previewed.lock() = Some(next);
        }
        let edit = |it: &mut Record| {
            let old = it.platform.take().unwrap_or_default();
            it.platform = Some(record::next(&old, wanted, with_records, only));
            it.is_uninstalling = false;
            also(it);
        };
        match self.root.edit_record(&edit).await {
            Err(PassError::Api { error, .. }) if error.lacks_namespace() => {
                let operation = "create the record's Namespace";
                let created = self.cluster.create_namespace(&self.owner().namespace).await;
                created.map_err(|error| PassError::Api { operation, error })?;
                self.root.edit_record(&edit).await
            }
            written => written,
        }
    }

    /// The platform's spec, with the set's own settings over it.
    pub fn set_spec(&self, settings: &MemberSettings, task: Task) -> SetSpec {
        let (mut spec, flags) = (self.spec.set.clone(), &settings.flags);
        spec.task = task;
        spec.rollback_on_failure = flags
            .rollback_on_failure
            .unwrap_or(spec.rollback_on_failure);
        spec.policy.no_prune |= settings.record.keeps_orphans;
        spec.policy.allow = spec.policy.allow.or(flags.allow);
        spec
    }

    /// The handle and the settings of an engine. `owner` may be the platform itself.
    pub fn setup(
        &self,
        owner: Owner,
        spec: &SetSpec,
        settings: &MemberSettings,
        has_gates: bool,
    ) -> (Cluster, Config) {
        let cluster = match &settings.record.service_account {
            // A webhook of the tenant's must not fill the queue of the other sets.
            Some(account) => self.cluster.impersonating(account).with_own_queue(),
            None => self.cluster.clone(),
        };
        let membership = Membership {
            record: owner.is_member().then(|| settings.record.clone()),
            ..self.membership.clone()
        };
        let mut config = spec.config(owner, has_gates, self.process);
        let SetFlags {
            timeout,
            default_timeout,
            ..
        } = settings.flags;
        let default = default_timeout.filter(|_| !self.process.options.has_chosen_timeout);
        config.timeout = timeout.or(default).unwrap_or(config.timeout);
        config.membership = Some(membership);
        (cluster, config)
    }

    pub async fn wait_for_slot(&self, slot: &StartSlot) {
        let permit = self.starting.clone().acquire_owned().await;
        *slot.0.lock() = permit.ok();
    }

    pub async fn one_off(
        &self,
        owner: Owner,
        (spec, settings): (&SetSpec, &MemberSettings),
        bundle: DesiredBundle,
        claims: Option<&Arc<Claims>>,
        progress: Arc<dyn Progress>,
    ) -> Result<OneOff, Fatal> {
        let progress = Arc::new(SetProgress {
            name: owner.set_name().into(),
            progress,
            slot: StartSlot::default(),
        });
        self.wait_for_slot(&progress.slot).await;
        let (cluster, config) = self.setup(owner, spec, settings, bundle.is_ordered());
        let (auto, shows_logs) = (spec.rollback_on_failure, spec.shows_logs);
        let run = OneOff::new(&cluster, None, config, auto, progress, shows_logs);
        if let Some(claims) = claims {
            run.engine().set_claims(claims.clone());
        }
        run.with_bundle(bundle)
    }

    /// A row with an empty report, as for a set that has not run.
    pub fn set_report(&self, name: &str, status: SetState, message: impl ToString) -> SetReport {
        let listed = self
            .root
            .record(|it| it.platform.as_ref()?.sets.get(name).cloned());
        SetReport {
            row: SetRow {
                name: name.into(),
                status,
                depends_on: listed
                    .flatten()
                    .into_iter()
                    .flat_map(|it| it.needs)
                    .collect(),
                waits_for: Vec::new(),
                message: message.to_string(),
            },
            report: Report {
                set: name.into(),
                namespace: self.owner().namespace.clone(),
                dry_run: self.spec.set.task == Task::Diff,
                ..Report::default()
            },
        }
    }

    /// The platform's report, without any set.
    pub fn report(&self) -> PlatformReport {
        PlatformReport {
            platform: self.owner().name.clone(),
            namespace: self.owner().namespace.clone(),
            cluster: self
                .spec
                .cluster_name
                .clone()
                .unwrap_or_else(|| self.cluster.name()),
            source: self.listed().source,
            role: self.root.role(),
            dry_run: self.spec.set.task == Task::Diff,
            ..PlatformReport::default()
        }
    }
}

impl PlatformFinished {
    pub(super) fn new(mut report: PlatformReport) -> Self {
        let units = report.sets.iter().map(|it| &it.report.active_units);
        let units = ActiveUnits(units.flat_map(|it| it.0.clone()).collect());
        report.notes.extend(units.note());
        let has =
            |states: &[SetState]| report.sets.iter().any(|it| states.contains(&it.row.status));
        let has_failed =
            !report.errors.is_empty() || has(&[SetState::Failed, SetState::RolledBack]);
        let has_writes = has(&[SetState::Waiting, SetState::Removed])
            || report.sets.iter().any(|it| it.report.has_writes());
        let result = match report.dry_run {
            true if has_failed => RunResult::WouldFail,
            true if has_writes => RunResult::WouldWrite,
            false if has_failed || has(&[SetState::Waiting]) => RunResult::Failed,
            _ => RunResult::Succeeded,
        };
        report.ready = matches!(result, RunResult::Succeeded | RunResult::WouldWrite);
        Self { report, result }
    }
}

/// The first thing that is wrong with a set.
pub fn first_trouble(report: &Report) -> String {
    let with = |is_it: fn(State) -> bool| report.objects.iter().find(|it| is_it(it.outcome.state));
    let failed = with(State::is_failure);
    let failed =
        failed.or_else(|| with(|it| it == State::Held).filter(|_| report.causes.is_empty()));
    let failed = failed.map(|it| {
        let why = it
            .outcome
            .explanation(Default::default())
            .unwrap_or_default();
        format!("{}: {why}", it.key)
    });
    let causes = report.causes.iter();
    let cause = causes
        .min_by_key(|it| it.key.is_none())
        .map(ToString::to_string);
    failed
        .or(cause)
        .or(report.errors.first().cloned())
        .unwrap_or_default()
}
