//! Loads the sets of a platform side by side, and remembers them, so that a commit renders only
//! those that it touches.

mod job;
mod look;
mod remotes;

use std::{
    cell::RefCell, collections::BTreeMap, sync::Arc, thread::available_parallelism, time::Duration,
};

use futures::future::{FutureExt, LocalBoxFuture, Shared, join_all, pending, select_all};
use itertools::chain;
use serde_json::{Value, json};
use tokio::{
    runtime::Handle,
    sync::Semaphore,
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use self::job::{Job, Load, Round};
pub(super) use self::{job::Doubt, remotes::Remotes};
use super::{
    entry::Entry,
    loaded::{Content, LoadedSet, Platform},
    outline::Outline,
};
use crate::{
    bundle::Problems,
    object::{Digest, Object, controller_fields::CRD, pod::items},
    set::{BundleSpec, InputError},
    source::Snapshot,
};

/// How often files are read before a tree that keeps changing is given up on.
const ATTEMPTS: usize = 3;
/// A chart may have CRDs only if it sees those of another set.
const ROUNDS: usize = 3;
/// Each render takes a core, and tens of megabytes.
const MOST_RENDERS: usize = 4;
/// How long a pod waits for a tenant's set, and for one that failed the last time.
const PATIENCE: Duration = Duration::from_secs(2);

type Running = Shared<LocalBoxFuture<'static, Load>>;

pub(super) struct Loader {
    pub spec: BundleSpec,
    pub remotes: Remotes,
    only: Vec<String>,
    /// Whether loads that are slow go on in the background.
    is_for_pod: bool,
    loads: RefCell<BTreeMap<String, Load>>,
    running: RefCell<BTreeMap<String, Running>>,
    doubts: RefCell<BTreeMap<String, Doubt>>,
    /// For the platform's own sets, and for those that may be slow.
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
            is_for_pod,
            loads: RefCell::default(),
            running: RefCell::default(),
            doubts: RefCell::default(),
            renders: [cores; 2].map(|it| Semaphore::new(it).into()),
        }
    }

    /// The next load does not take this set from memory.
    pub fn doubt(&self, name: &str, doubt: Doubt) {
        let mut doubts = self.doubts.borrow_mut();
        let known = doubts.entry(name.into()).or_insert(doubt);
        *known = doubt.max(*known);
    }

    /// From the files as they are, and what was pulled last. The snapshot is of the files as they were read.
    pub async fn load(&self) -> (Result<Platform, InputError>, Snapshot) {
        let (outline, before) = read_outline(&self.spec).await;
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

    pub async fn load_sets(&self, outline: Arc<Outline>) -> Result<Platform, InputError> {
        let only = outline.choose(&self.only)?;
        let is_listed = |name: &String| outline.entries.contains_key(name);
        self.loads.borrow_mut().retain(|name, _| is_listed(name));
        self.running.borrow_mut().retain(|name, _| is_listed(name));
        self.remotes
            .follow(outline.entries.values(), &self.spec.render.remote);
        let source = &outline.source;
        let values = chain(&source.values, &source.overrides);
        let values = Vec::from_iter(values.map(|it| Digest::of_bytes(&*it.bytes).to_string()));

        let (mut sets, mut round) = (BTreeMap::new(), self.round(&outline));
        let mut due = Vec::from_iter(outline.entries.values());
        let deadline = Instant::now() + PATIENCE;
        for _ in 0..ROUNDS {
            let loads = due.iter().map(|entry| {
                let input = Digest::of(&json!([entry.digest().to_string(), values]));
                self.load_set(round.clone(), entry, input, deadline)
            });
            sets.extend(
                join_all(loads)
                    .await
                    .into_iter()
                    .map(|it| (it.name().to_owned(), it)),
            );
            let earlier = std::mem::replace(&mut round, self.round(&outline));
            due.retain(|it| {
                earlier.definitions_digest != round.definitions_digest
                    && sets[&it.name].may_depend_on_apis()
            });
        }
        let platform = Platform::new(outline.clone(), sets, only)?;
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
        round: Arc<Round>,
        entry: &Arc<Entry>,
        input: Digest,
        deadline: Instant,
    ) -> Arc<LoadedSet> {
        let name = &entry.name;
        let remote = self.remotes.of(entry);
        let job = |doubt| Job {
            round: round.clone(),
            entry: entry.clone(),
            remote: remote.as_ref().map(|it| it.remote.clone()),
            earlier: self.loads.borrow().get(name).cloned(),
            input,
            doubt,
        };
        let has_failed = self
            .loads
            .borrow()
            .get(name)
            .is_some_and(|it| it.set.error().is_some());
        let may_be_slow = self.is_for_pod && (has_failed || entry.account.is_some());
        // One from an earlier round may be of other files, so another follows it.
        let mut is_own = false;
        loop {
            let earlier = self.running.borrow().get(name).cloned();
            let running = earlier.clone().unwrap_or_else(|| {
                is_own = true;
                let job = job(self.doubts.borrow_mut().remove(name));
                let (remote, renders) = (
                    remote.clone(),
                    self.renders[usize::from(may_be_slow)].clone(),
                );
                start(job, remote, renders)
            });
            self.running
                .borrow_mut()
                .insert(name.clone(), running.clone());
            // It has had its time.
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
            if is_own || (load.input == input && load.set.error().is_some()) {
                return load.set;
            }
        }
    }

    fn round(&self, outline: &Arc<Outline>) -> Arc<Round> {
        let loads = self.loads.borrow();
        let own = loads
            .values()
            .filter(|it| it.set.entry.account.is_none() && self.spec.connector.is_some());
        let mut definitions = Vec::new();
        for set in own.map(|it| &it.set) {
            let objects = set.bundle().into_iter().flat_map(|it| &it.objects);
            let found = objects.filter(|it| it.key.kind_str() == CRD);
            definitions.extend(found.map(|it| (set.name().to_owned(), without_schemas(it))));
        }
        Arc::new(Round {
            spec: self.spec.clone(),
            outline: outline.clone(),
            shared_names: outline.source.shared_names(&self.spec.render.sets),
            definitions_digest: Digest::of(&json!(definitions)),
            definitions,
        })
    }
}

/// It goes on whether or not anyone waits for it.
fn start(job: Job, remote: Option<Arc<remotes::SharedRemote>>, renders: Arc<Semaphore>) -> Running {
    let task = tokio::spawn(async move {
        if let Some(remote) = remote {
            let confirm = move || Handle::current().block_on(remote.confirm());
            if let Err(problems) = blocking(confirm).await {
                return job.without_files(Content::Failed(problems.to_string()));
            }
        }
        let _permit = renders.acquire().await;
        blocking(|| job.run()).await
    });
    task.map(|it| it.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
        .boxed_local()
        .shared()
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = spawn_blocking(work).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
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

/// What a chart can see of a CRD.
fn without_schemas(definition: &Object) -> Value {
    let spec = definition.value()["spec"].take();
    let versions =
        items(&spec["versions"]).map(|it| json!({"name": it["name"], "served": it["served"]}));
    json!({
        "metadata": {"name": definition.key.name()},
        "spec": {
            "group": spec["group"],
            "names": spec["names"],
            "scope": spec["scope"],
            "versions": Vec::from_iter(versions),
        },
    })
}
