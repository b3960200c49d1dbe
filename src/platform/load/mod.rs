//! Loads the sets of a platform side by side, and remembers them, so that a commit renders only
//! those that it touches.

mod cluster_reads;
mod expansion;
mod job;
mod look;
mod remotes;
mod roots;
mod undeclared;

use std::{
    cell::RefCell, collections::BTreeMap, sync::Arc, thread::available_parallelism, time::Duration,
};

use futures::future::{FutureExt, LocalBoxFuture, Shared, join_all, pending, select_all};
use itertools::chain;
use serde_json::json;
use tokio::{
    runtime::Handle,
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use self::job::{Job, Load, Round, Scope};
pub(super) use self::{job::ReloadReason, remotes::Remotes};
use super::{
    declared::Answers,
    entry::Entry,
    loaded::{Content, LoadedSet, Platform},
    outline::{Outline, choose},
};
use crate::{
    bundle::Problems,
    cluster::Cluster,
    object::Digest,
    render::Survey,
    runtime::{blocking, resume_panic},
    set::{BundleSpec, InputError},
    source::Snapshot,
};

/// How often files are read before a tree that keeps changing is given up on.
const ATTEMPTS: usize = 3;
/// Each render takes a core, and tens of megabytes.
const MOST_RENDERS: usize = 4;
/// How long a pod waits for a tenant's set, and for one that failed the last time.
const PATIENCE: Duration = Duration::from_secs(2);

type Sets = BTreeMap<String, Arc<LoadedSet>>;
type Running = Shared<LocalBoxFuture<'static, Load>>;

pub(super) struct Loader {
    pub spec: BundleSpec,
    pub remotes: Remotes,
    only: Vec<String>,
    scope: RefCell<Scope>,
    /// Whether loads that are slow go on in the background.
    is_for_pod: bool,
    loads: RefCell<BTreeMap<String, Load>>,
    running: RefCell<BTreeMap<String, Running>>,
    reload_reasons: RefCell<BTreeMap<String, ReloadReason>>,
    /// Bounds on parallel renders: one for the platform's own sets, one for tenants' sets and those that failed.
    renders: [Arc<Semaphore>; 2],
}

impl Loader {
    pub fn new(spec: &BundleSpec, only: &[String], is_for_pod: bool) -> Self {
        let cores = available_parallelism()
            .map_or(1, usize::from)
            .min(MOST_RENDERS);
        Self {
            spec: spec.clone(),
            remotes: Remotes::default(),
            only: only.into(),
            scope: Scope::All.into(),
            is_for_pod,
            loads: RefCell::default(),
            running: RefCell::default(),
            reload_reasons: RefCell::default(),
            renders: [cores; 2].map(|it| Semaphore::new(it).into()),
        }
    }

    /// Makes the next load read this set again, even if its files are the same.
    pub fn invalidate(&self, name: &str, reason: ReloadReason) {
        let mut reload_reasons = self.reload_reasons.borrow_mut();
        let known = reload_reasons.entry(name.into()).or_insert(reason);
        *known = reason.max(*known);
    }

    /// Whether a load of this set is due, or goes on in the background.
    pub fn has_work_for(&self, name: &str) -> bool {
        self.reload_reasons.borrow().contains_key(name) || self.running.borrow().contains_key(name)
    }

    /// From the files as they are, and what was pulled last. The snapshot is of the files as they were read.
    pub async fn load(&self) -> (Result<Platform, InputError>, Snapshot) {
        let (outline, before) = read_outline(&self.spec).await;
        let outline = outline.and_then(|it| it.check_values(&self.spec).map(|()| it));
        let loaded = async { self.load_sets(outline?.into()).await }.await;
        (loaded, self.spec.sources.as_loaded(before))
    }

    /// Reads again if a file changed meanwhile, so that two versions of the tree are never mixed.
    pub async fn load_whole(&self) -> Result<Platform, InputError> {
        for _ in 0..ATTEMPTS {
            let (loaded, as_read) = self.load().await;
            if !self.spec.sources.can_reload() || self.spec.sources.snapshot() == as_read {
                return loaded;
            }
        }
        Err(Problems::one(
            "the platform",
            "its files kept changing while they were read; try again",
        )
        .into())
    }

    /// Finds every set, fetches no chart, and asks no cluster. The sets' bundles are not to be used.
    pub async fn find_sets(&self, outline: &Arc<Outline>) -> Result<Sets, InputError> {
        self.scope.replace(Scope::Only(Vec::new()));
        Ok(Box::pin(self.load_all(outline)).await?.0)
    }

    /// Without a cluster nothing is written, so the sets that are not chosen only have to lead to those that are.
    async fn load_chosen(&self, outline: &Arc<Outline>) -> Result<(Sets, Answers), InputError> {
        if self.spec.connector.is_some() || self.only.is_empty() || !outline.expands() {
            return Box::pin(self.load_all(outline)).await;
        }
        self.scope.replace(Scope::Only(self.only.clone()));
        let (mut sets, answers) = Box::pin(self.load_all(outline)).await?;
        if let Err(mut problems) = choose(&self.only, &sets) {
            for set in sets.values() {
                problems.append(&set.problems());
            }
            return Err(problems.into());
        }
        self.skip_listed_only(&mut sets, |_| true);
        Ok((sets, answers))
    }

    /// For a push, which asks no cluster: the sets that objects declare are found, and not kept.
    pub async fn load_entries(&self, outline: Arc<Outline>) -> Result<Platform, InputError> {
        let listed = outline
            .entries
            .keys()
            .filter(|_| outline.source.settings.has_sets);
        self.scope.replace(Scope::Only(listed.cloned().collect()));
        let (mut sets, answers) = Box::pin(self.load_all(&outline)).await?;
        self.skip_listed_only(&mut sets, |it| it.bundle().is_some());
        Ok(Platform::new(outline, sets, None, answers)?)
    }

    /// Drops the bundles that were loaded only to find sets, since those may hold placeholders for encrypted values.
    fn skip_listed_only(&self, sets: &mut Sets, is_skipped: impl Fn(&LoadedSet) -> bool) {
        let scope = self.scope.borrow();
        for set in sets
            .values_mut()
            .filter(|it| scope.only_lists(it.name()) && is_skipped(it))
        {
            *set = set.with(Content::Skipped).into();
        }
    }

    pub async fn load_sets(&self, outline: Arc<Outline>) -> Result<Platform, InputError> {
        let (sets, answers) = self.load_chosen(&outline).await?;
        let only = choose(&self.only, &sets)?;
        let platform = Platform::new(outline, sets, only, answers)?;
        match (self.spec.expect_hash, platform.hash()) {
            (Some(expected), Some(found)) if found != expected => {
                Err(InputError::WrongHash { found, expected })
            }
            (Some(_), None) => {
                platform.check_loaded()?;
                Err(Problems::one("--expect-hash", "a set is still being loaded").into())
            }
            _ => Ok(platform),
        }
    }

    /// Whether the cluster would now give other answers than those that this platform was loaded with.
    pub async fn has_new_answers(&self, platform: &Platform, cluster: &Cluster) -> bool {
        let references = platform.references.keys().cloned().collect();
        cluster_reads::answer(Some(cluster), references).await != platform.references
    }

    /// `None` in an offline mode, and in a mode that may do without a cluster if none answers.
    async fn cluster(&self) -> Result<Option<Cluster>, InputError> {
        let Some(connector) = &self.spec.connector else {
            return Ok(None);
        };
        match (connector.cluster().await, &self.spec.render.survey) {
            (Ok(cluster), Some(_)) => Ok(Survey::reaches(&cluster).await.then_some(cluster)),
            (Err(_), Some(_)) => Ok(None),
            (connected, None) => Ok(Some(
                connected.map_err(|it| Problems::one("the cluster", it))?,
            )),
        }
    }

    async fn load_each(&self, round: &Arc<Round>, entries: &[Arc<Entry>]) -> Sets {
        let deadline = Instant::now() + PATIENCE;
        let loads = entries.iter().map(|it| self.load_set(round, it, deadline));
        let sets = join_all(loads).await.into_iter();
        sets.map(|it| (it.name().to_owned(), it)).collect()
    }

    /// Whether it was loaded before all the other sets' CRDs were known, and they may matter to it.
    fn has_missed_apis(&self, entry: &Entry, round: &Round) -> bool {
        let loads = self.loads.borrow();
        loads
            .get(&entry.name)
            .is_some_and(|it| it.has_missed_apis(round))
    }

    fn forget_others(&self, sets: &Sets) {
        self.loads
            .borrow_mut()
            .retain(|name, _| sets.contains_key(name));
        self.running
            .borrow_mut()
            .retain(|name, _| sets.contains_key(name));
        self.remotes
            .keep_those_of(sets.values().map(|it| &*it.entry));
    }

    fn job(&self, round: &Arc<Round>, entry: &Arc<Entry>, reason: Option<ReloadReason>) -> Job {
        let remotes = self.remotes.of(entry, &self.spec.render.remote);
        Job {
            round: round.clone(),
            entry: entry.clone(),
            input: Digest::of(&json!([
                entry.digest().to_string(),
                round.values_digest.to_string()
            ])),
            only_lists: self.scope.borrow().only_lists(&entry.name),
            earlier: self.loads.borrow().get(&entry.name).cloned(),
            remotes,
            reason,
        }
    }

    /// Ends when a load that was left in the background has ended.
    pub async fn late_load(&self) {
        let running = Vec::from_iter(self.running.borrow().values().cloned());
        match running.is_empty() {
            true => pending().await,
            false => drop(select_all(running).await),
        }
    }

    async fn load_set(
        &self,
        round: &Arc<Round>,
        entry: &Arc<Entry>,
        deadline: Instant,
    ) -> Arc<LoadedSet> {
        let (name, job) = (&entry.name, |reason| self.job(round, entry, reason));
        let has_failed = self
            .loads
            .borrow()
            .get(name)
            .is_some_and(|it| it.set.error().is_some());
        let may_be_slow = self.is_for_pod && (has_failed || entry.account.is_some());
        // A load that an earlier round left running may have read older files, so a new one follows it.
        let mut is_own = false;
        loop {
            let earlier = self.running.borrow().get(name).cloned();
            let running = earlier.clone().unwrap_or_else(|| {
                is_own = true;
                let job = job(self.reload_reasons.borrow_mut().remove(name));
                start(job, self.renders[usize::from(may_be_slow)].clone())
            });
            self.running
                .borrow_mut()
                .insert(name.clone(), running.clone());
            // A load from an earlier round was waited for then, and is not waited for again.
            let deadline = earlier.map_or(deadline, |_| Instant::now());
            let load = match may_be_slow {
                true => timeout_at(deadline, running).await.ok(),
                false => Some(running.await),
            };
            let Some(load) = load else {
                let failed = self
                    .loads
                    .borrow()
                    .get(name)
                    .map(|it| it.set.error().map(String::from));
                return job(None)
                    .without_files(failed.flatten().map_or(Content::Loading, Content::Failed))
                    .set;
            };
            self.running.borrow_mut().remove(name);
            self.loads.borrow_mut().insert(name.clone(), load.clone());
            // A failure waits for the next poll, or a server that hangs would be asked without a pause.
            if is_own || (load.input == job(None).input && load.set.error().is_some()) {
                return load.set;
            }
        }
    }

    fn round(&self, outline: &Arc<Outline>) -> Arc<Round> {
        let loads = self.loads.borrow();
        let own = loads
            .values()
            .filter(|it| it.set.entry.account.is_none() && self.spec.connector.is_some());
        let definitions = own.flat_map(|load| {
            load.own_definitions
                .iter()
                .map(|it| (load.set.name().to_owned(), it.clone()))
        });
        let (definitions, source) = (Vec::from_iter(definitions), &outline.source);
        let values = chain(&source.values, &source.overrides)
            .map(|it| Digest::of_bytes(&*it.bytes).to_string());
        Arc::new(Round {
            spec: self.spec.clone(),
            outline: outline.clone(),
            shared_names: source.shared_names(&self.spec.render.sets),
            values_digest: Digest::of(&json!(Vec::from_iter(values))),
            definitions_digest: Digest::of(&json!(definitions)),
            definitions,
        })
    }
}

/// Spawns the load, which goes on even if nobody waits for it.
fn start(job: Job, renders: Arc<Semaphore>) -> Running {
    let task = tokio::spawn(async move {
        let remotes = job.remotes.clone();
        let confirm = move || Handle::current().block_on(remotes::confirm(&remotes));
        if !job.remotes.is_empty()
            && let Err(problems) = blocking(confirm).await
        {
            return job.without_files(Content::Failed(problems.to_string()));
        }
        let _permit = renders.acquire().await;
        blocking(|| job.run()).await
    });
    task.map(resume_panic).boxed_local().shared()
}

/// The snapshot is from before the files were read.
pub(super) async fn read_outline(spec: &BundleSpec) -> (Result<Outline, InputError>, Snapshot) {
    let spec = spec.clone();
    blocking(move || match spec.sources.fetch() {
        Ok(mut tree) => {
            let before = std::mem::take(&mut tree.snapshot);
            (Outline::read(&spec, tree), before)
        }
        Err(problems) => (Err(problems.into()), spec.sources.snapshot()),
    })
    .await
}
