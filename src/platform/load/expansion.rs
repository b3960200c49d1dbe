//! Loads sets until no output declares a new one.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use super::{Loader, Sets, cluster_reads, job::Round, undeclared::fail};
use crate::{
    bundle::{Form, Problems},
    platform::{
        declared::{Answers, Declarations, Output, Surroundings, declare},
        entry::Entry,
        loaded::Content,
        outline::{Outline, ROOT},
    },
    runtime::blocking,
    set::InputError,
    source::OwnRepository,
};

/// How often charts are rendered again for new CRDs. A chart may output CRDs only once it sees another set's.
const RENDERS_FOR_APIS: usize = 2;
/// Each level of sets takes a step, and so does each round of questions for the cluster.
const STEPS: usize = 200;
/// A set is loaded again whenever an object that it refers to is found, up to this often.
const LOADS_OF_ONE_SET: usize = 10;

impl Loader {
    /// Also returns what the cluster has answered.
    pub(super) async fn load_all(
        &self,
        outline: &Arc<Outline>,
    ) -> Result<(Sets, Answers), InputError> {
        let (mut sets, mut answers) = (Sets::new(), Answers::new());
        let mut found = Declarations {
            entries: outline.entries.clone(),
            ..Declarations::default()
        };
        let (own_repository, mut loads) = (
            Arc::<OnceLock<_>>::default(),
            BTreeMap::<String, usize>::new(),
        );
        let (mut renders_for_apis, mut cluster) = (0..RENDERS_FOR_APIS, None);
        for _ in 0..STEPS {
            let round = self.round(outline);
            let is_new = |entry: &&Arc<Entry>| {
                sets.get(&entry.name)
                    .is_none_or(|it| it.entry.digest() != entry.digest())
            };
            let is_due = |entry: &Arc<Entry>| {
                loads
                    .get(&entry.name)
                    .is_none_or(|it| *it < LOADS_OF_ONE_SET)
            };
            let (mut due, unsettled): (Vec<_>, Vec<_>) = found
                .entries
                .values()
                .filter(is_new)
                .cloned()
                .partition(is_due);
            if due.iter().any(|it| !is_declared_chart(it)) {
                // A chart is rendered once if it sees the other sets' CRDs from the start.
                due.retain(|it| !is_declared_chart(it));
            } else if !found.unanswered.is_empty() && due.is_empty() {
                let cluster = cluster.as_ref().and_then(Option::as_ref);
                answers.extend(
                    cluster_reads::answer(cluster, std::mem::take(&mut found.unanswered)).await,
                );
            } else if due.is_empty() {
                due.extend(
                    found
                        .entries
                        .values()
                        .filter(|it| self.has_missed_apis(it, &round))
                        .cloned(),
                );
                if due.is_empty() || renders_for_apis.next().is_none() {
                    sets.retain(|name, _| found.entries.contains_key(name));
                    self.forget_others(&sets);
                    let why = "its output keeps changing what its own object refers to; move that source, Secret or ConfigMap to another set";
                    for entry in &unsettled {
                        let failed = self
                            .job(&round, entry, None)
                            .without_files(Content::Failed(why.into()));
                        sets.insert(entry.name.clone(), failed.set);
                    }
                    self.conclude(&round, &mut sets, found).await?;
                    return Ok((sets, answers));
                }
            }
            due.iter()
                .for_each(|it| *loads.entry(it.name.clone()).or_default() += 1);
            sets.extend(self.load_each(&round, &due).await);
            if sets.values().all(|it| it.taken_out.is_empty())
                && found.entries.len() == outline.entries.len()
            {
                continue;
            } else if cluster.is_none() {
                cluster = Some(self.cluster().await?);
            }
            // A set that waits for an answer keeps its output, which may hold that answer.
            let has_cluster = matches!(cluster, Some(Some(_)));
            loop {
                found = self
                    .declare(outline, &sets, &answers, has_cluster, &own_repository)
                    .await?;
                // A set may turn out to be a tenant's. Its output must then serve no other set.
                let is_tenants = |name: &String| {
                    found
                        .entries
                        .get(name)
                        .is_some_and(|it| it.account.is_some())
                };
                if sets
                    .extract_if(.., |name, it| {
                        it.entry.account.is_none() && is_tenants(name)
                    })
                    .count()
                    == 0
                {
                    break;
                }
            }
        }
        let why = "its objects keep changing what other objects refer to; look for a Secret or ConfigMap that a set needs for itself";
        Err(Problems::one("the platform", why).into())
    }

    async fn declare(
        &self,
        outline: &Arc<Outline>,
        sets: &Sets,
        answers: &Answers,
        has_cluster: bool,
        own_repository: &Arc<OnceLock<OwnRepository>>,
    ) -> Result<Declarations, Problems> {
        let (outline, sets, answers, own) = (
            outline.clone(),
            sets.clone(),
            answers.clone(),
            own_repository.clone(),
        );
        let (spec, scope) = (self.spec.clone(), self.scope.borrow().clone());
        blocking(move || {
            let outputs = sets.iter().filter_map(|(name, set)| {
                let output = Output {
                    applied: &set.bundle()?.objects,
                    replaces_root: set.entry.parent.as_deref() == Some(ROOT)
                        && set.entry.reads_only_own_source()
                        && set.entry.declared.as_ref().is_some_and(|it| it.set.is_root),
                    tools: set.tools(),
                    account: set.entry.account.as_ref(),
                    taken_out: &set.taken_out,
                };
                Some((&**name, output))
            });
            let root = &outline.source.root;
            let find_own = || {
                OwnRepository::of(
                    spec.sources.remotes(),
                    root.top.as_deref(),
                    spec.render.timeout(),
                )
                .also_at(&spec.render.own_references)
            };
            let surroundings = Surroundings {
                reach: outline.reach(&spec),
                own_repository: &|| own.get_or_init(find_own),
                only_lists: &|name| scope.only_lists(name),
                has_cluster,
                root,
            };
            declare(&outline, &outputs.collect(), &answers, &surroundings)
        })
        .await
    }

    async fn conclude(
        &self,
        round: &Arc<Round>,
        sets: &mut Sets,
        found: Declarations,
    ) -> Result<(), InputError> {
        if !round.outline.source.settings.has_sets {
            if let Some(error) = sets.get(ROOT).and_then(|it| it.error()) {
                return Err(Problems::of_text(error).into());
            }
            sets.retain(|name, _| name != ROOT || !found.replaces_root);
        }
        for (name, why) in found.failures {
            // A chart that was not rendered may declare what is missing.
            match self.scope.borrow().only_lists(&name) {
                true if self.only.is_empty() => tracing::warn!("{why}"),
                true => {}
                false => fail(sets, &name, why),
            }
        }
        Box::pin(self.keep_undeclared(round, sets)).await?;
        for set in sets
            .values_mut()
            .filter(|it| it.is_suspended() && !self.only.contains(&it.entry.name))
        {
            if let Some(error) = set.error() {
                tracing::debug!(
                    set = set.name(),
                    "it is suspended, and cannot be loaded: {error}"
                );
                *set = set.with(Content::Skipped).into();
            }
        }
        Ok(())
    }
}

fn is_declared_chart(entry: &Entry) -> bool {
    entry
        .declared
        .as_ref()
        .is_some_and(|it| it.set.form == Some(Form::Chart))
}
