//! A set that cannot be loaded seems to declare nothing. The sets that it did declare must not be removed for that.

use std::{collections::BTreeMap, sync::Arc};

use super::{Loader, Sets, cluster_reads, job::Round};
use crate::{
    expand::{note_on_flag, object_name, set_name, unique_set_name},
    platform::{
        entry::Entry,
        loaded::{Content, LoadedSet},
        outline::ROOT,
    },
    set::InputError,
};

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

impl Loader {
    /// Adds such sets from their records, which are read only if some set's output may be incomplete.
    pub(super) async fn keep_undeclared(
        &self,
        round: &Arc<Round>,
        sets: &mut Sets,
    ) -> Result<(), InputError> {
        let mut hiding = BTreeMap::from_iter(
            sets.values()
                .filter_map(|it| Some((it.name().to_owned(), hides_children(it)?))),
        );
        // The set that has taken the root's place hides what the root has declared too.
        let in_place = sets
            .values()
            .find(|it| it.entry.parent.as_deref() == Some(ROOT) && !sets.contains_key(ROOT));
        hiding.extend(in_place.and_then(|it| Some((ROOT.into(), *hiding.get(it.name())?))));
        let cluster = if hiding.is_empty() {
            None
        } else {
            self.cluster().await?
        };
        let Some(cluster) = cluster else {
            return Ok(());
        };
        let (mut recorded, restricting) =
            cluster_reads::recorded_sets(&cluster, &round.outline.owner).await?;
        recorded.retain(|name, _| !sets.contains_key(name));
        loop {
            let is_hidden = |name: &String, entry: &mut Entry| {
                let parent = entry.parent.as_deref().unwrap_or_default();
                hiding.get(parent).is_some_and(|why| {
                    *why != Hiding::NotExpanded
                        || sets.get(parent).is_none_or(|it| would_declare(it, name))
                })
            };
            let hidden = Vec::from_iter(recorded.extract_if(.., is_hidden));
            if hidden.is_empty() {
                break;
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
                if why == Hiding::NotExpanded {
                    fail(sets, &parent, format!("it {why}"));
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
        let is_unknown = |name: &&String| sets.get(*name).is_some_and(|it| it.bundle().is_none());
        if let Some(name) = restricting.iter().find(is_unknown) {
            let declared = sets.values().filter(|it| it.entry.parent.is_some());
            for other in Vec::from_iter(declared.map(|it| it.name().to_owned())) {
                fail(
                    sets,
                    &other,
                    format!(
                        "it stays as it is, because the set {name}, which says what other sets may do, cannot be loaded; mend that"
                    ),
                );
            }
        }
        Ok(())
    }
}

/// Marks the set as failed, unless it has an error already.
pub fn fail(sets: &mut Sets, name: &str, why: String) {
    if let Some(set) = sets.get_mut(name).filter(|it| it.error().is_none()) {
        *set = set.with(Content::Failed(why)).into();
    }
}

fn hides_children(set: &LoadedSet) -> Option<Hiding> {
    let bundle = match &set.content {
        Content::Loading => return Some(Hiding::Loading),
        Content::Failed(_) | Content::Skipped => return Some(Hiding::Failed),
        Content::Loaded(bundle, _) => bundle,
    };
    let is_empty = bundle.objects.is_empty() && set.taken_out.is_empty();
    match (is_empty || bundle.empty_file.is_some())
        && !set.tools().is_empty()
        && !set.spec.may_be_empty
    {
        true => Some(Hiding::Empty),
        false => note_on_flag(&bundle.objects).map(|_| Hiding::NotExpanded),
    }
}

/// Whether one of its objects would give a set of this name. A set that is not loaded may have any.
fn would_declare(set: &LoadedSet, name: &str) -> bool {
    set.bundle().is_none_or(|bundle| {
        let mut objects = bundle.objects.iter().map(|it| object_name(&it.key));
        objects.any(|it| set_name(&it) == name || unique_set_name(&it) == name)
    })
}
