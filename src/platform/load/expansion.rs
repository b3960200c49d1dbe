//! Loads sets until no output declares a new one.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use tokio::time::Instant;

use super::{Loader, PATIENCE, Sets, blocking, cluster_reads, job::Round};
use crate::{
    bundle::{Form, Problems},
    expand::note_on_flag,
    platform::{
        declared::{Answers, Declarations, Output, Surroundings, declare},
        entry::Entry,
        loaded::{Content, LoadedSet},
        outline::{Outline, ROOT},
    },
    set::InputError,
    source::OwnRepository,
};

/// A chart may have CRDs only if it sees those of another set.
const RENDERS_FOR_APIS: usize = 2;
/// Each level of sets takes a step, and so does each round of questions for the cluster.
const STEPS: usize = 200;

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
        let (deadline, own_repository) = (Instant::now() + PATIENCE, Arc::<OnceLock<_>>::default());
        let (mut renders_for_apis, mut cluster) = (0..RENDERS_FOR_APIS, None);
        for _ in 0..STEPS {
            let round = self.round(outline);
            let is_due = |entry: &&Arc<Entry>| {
                sets.get(&entry.name)
                    .is_none_or(|it| it.entry.digest() != entry.digest())
            };
            let mut due = Vec::from_iter(found.entries.values().filter(is_due).cloned());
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
                    self.conclude(&round, &mut sets, found).await?;
                    return Ok((sets, answers));
                }
            }
            sets.extend(self.load_each(&round, &due, deadline).await);
            if sets.values().all(|it| it.taken_out.is_empty())
                && found.entries.len() == outline.entries.len()
            {
                continue;
            } else if cluster.is_none() {
                cluster = Some(self.cluster().await?);
            }
            // A set that waits for an answer keeps its output, which may hold that answer.
            let has_cluster = matches!(cluster, Some(Some(_)));
            found = self
                .declare(outline, &sets, &answers, has_cluster, &own_repository)
                .await?;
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
            let may_be_known = self.scope.borrow().only_lists(&name)
                && sets.get(&name).is_some_and(|it| it.error().is_none());
            fail(sets, &name, why, may_be_known);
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

    /// A set that cannot be loaded seems to declare nothing. The sets that it did declare must not be removed for that.
    async fn keep_undeclared(&self, round: &Arc<Round>, sets: &mut Sets) -> Result<(), InputError> {
        let mut hiding = BTreeMap::from_iter(
            sets.values()
                .filter_map(|it| Some((it.name().to_owned(), self.hides_children(it)?))),
        );
        // The set that has taken the root's place hides what the root has declared too.
        let in_place = sets
            .values()
            .find(|it| it.entry.parent.as_deref() == Some(ROOT) && !sets.contains_key(ROOT));
        hiding.extend(in_place.and_then(|it| Some((ROOT.into(), *hiding.get(it.name())?))));
        let cluster = match hiding.is_empty() || !self.may_have_declared(&round.outline, sets) {
            true => None,
            false => self.cluster().await?,
        };
        let Some(cluster) = cluster else {
            return Ok(());
        };
        let mut records = cluster_reads::recorded_sets(&cluster, &round.outline.owner).await?;
        records.retain(|name, _| !sets.contains_key(name));
        loop {
            let is_hidden = |_: &String, it: &mut Entry| {
                it.parent.as_ref().is_some_and(|it| hiding.contains_key(it))
            };
            let hidden = Vec::from_iter(records.extract_if(.., is_hidden));
            if hidden.is_empty() {
                return Ok(());
            }
            for (name, mut entry) in hidden {
                let parent = entry.parent.clone().unwrap_or_default();
                let why = hiding[&parent];
                entry.flags.is_suspended |= sets.get(&parent).is_some_and(|it| it.is_suspended());
                let content = match why {
                    Hiding::Loading => Content::Loading,
                    _ => Content::Failed(format!(
                        "it stays as it is, because the set {parent}, which declared it, {why}"
                    )),
                };
                if why == Hiding::NotExpanded
                    && sets.get(&parent).is_some_and(|it| it.bundle().is_some())
                {
                    fail(sets, &parent, format!("it {why}"), false);
                }
                sets.insert(
                    name.clone(),
                    self.job(round, &entry.into(), None)
                        .without_files(content)
                        .set,
                );
                hiding.insert(name, why);
            }
        }
    }

    /// A platform that has never expanded asks for no records.
    fn may_have_declared(&self, outline: &Outline, sets: &Sets) -> bool {
        let may_declare = |it: &Arc<LoadedSet>| {
            !it.tools().is_empty()
                || self.hides_children(it) == Some(Hiding::NotExpanded)
                || it.error().is_some()
        };
        outline.expands() || sets.values().any(may_declare)
    }

    fn hides_children(&self, set: &LoadedSet) -> Option<Hiding> {
        match &set.content {
            Content::Loading => Some(Hiding::Loading),
            Content::Failed(_) | Content::Skipped => Some(Hiding::Failed),
            Content::Loaded(bundle, _) if note_on_flag(&bundle.objects).is_some() => {
                Some(Hiding::NotExpanded)
            }
            Content::Loaded(bundle, _) => {
                let is_empty = bundle.objects.is_empty() && set.taken_out.is_empty();
                let has_blank_file = bundle.empty_file.is_some() && !set.tools().is_empty();
                ((is_empty || has_blank_file) && !set.spec.may_be_empty).then_some(Hiding::Empty)
            }
        }
    }
}

/// Why a set's output may lack objects that it is meant to have.
#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
enum Hiding {
    #[display("is being loaded")]
    Loading,
    #[display("cannot be loaded; mend that")]
    Failed,
    #[display("is empty or has an empty file; mend that, or give --allow-prune empty")]
    Empty,
    #[display("has objects that were sets, and would now be applied; give --expand as before")]
    NotExpanded,
}

/// An error of its own stays.
fn fail(sets: &mut Sets, name: &str, why: String, is_doubtful: bool) {
    match sets.get_mut(name).filter(|it| it.error().is_none()) {
        Some(_) if is_doubtful => tracing::debug!(set = name, "{why}"),
        Some(set) => *set = set.with(Content::Failed(why)).into(),
        None => {}
    }
}

fn is_declared_chart(entry: &Entry) -> bool {
    entry
        .declared
        .as_ref()
        .is_some_and(|it| it.set.form == Some(Form::Chart))
}
