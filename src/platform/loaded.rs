//! A platform with its sets loaded: who wants which object, and their order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;

use super::{
    declared::{self, Answers},
    entry::Entry,
    outline::Outline,
};
use crate::{
    bundle::{Bundle, Expand, Problems},
    expand::Role,
    inventory::{ListedSet, Owner, PlatformRecord, platform_hash},
    object::{Digest, Key, Object},
    plan::{
        DesiredBundle,
        platform::{Claims, InTwoSets, SetContents, SetOrder, SetOutline, Stage, implied_needs},
    },
    set::BundleSpec,
};

/// The record has room for one error of this size for each of 1,000 sets.
const ERROR_BYTES: usize = 600;

pub struct LoadedSet {
    pub entry: Arc<Entry>,
    pub owner: Owner,
    pub spec: BundleSpec,
    pub(super) content: Content,
    /// The objects of its output that are read instead of applied.
    pub(super) taken_out: Vec<Arc<Object>>,
}

pub(super) enum Content {
    Loaded(Box<Bundle>, Box<SetContents>),
    Failed(String),
    /// The load goes on in the background, since a pod does not wait for a tenant's slow server.
    Loading,
    /// Nothing needs its objects in this mode, or it is suspended and cannot be loaded.
    Skipped,
}

pub struct Platform {
    pub outline: Arc<Outline>,
    pub sets: BTreeMap<String, Arc<LoadedSet>>,
    pub claims: Arc<Claims>,
    pub order: SetOrder,
    pub only: Option<BTreeSet<String>>,
    /// What the declared sets have asked of the cluster.
    pub references: Answers,
}

impl Content {
    pub fn of(bundle: Bundle, entry: &Entry) -> Self {
        let mut contents = SetContents::new(
            &bundle.objects,
            bundle.namespace.as_deref().unwrap_or_default(),
        );
        contents.creates_namespace = entry
            .declared
            .as_ref()
            .is_none_or(|it| it.set.creates_namespace);
        Self::Loaded(bundle.into(), contents.into())
    }
}

impl LoadedSet {
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    pub fn bundle(&self) -> Option<&Bundle> {
        match &self.content {
            Content::Loaded(bundle, _) => Some(bundle),
            _ => None,
        }
    }

    pub fn error(&self) -> Option<&str> {
        match &self.content {
            Content::Failed(error) => Some(error),
            _ => None,
        }
    }

    /// Its error, under its name.
    pub fn problems(&self) -> Problems {
        Problems::of_text(self.error().unwrap_or_default())
            .inside(format_args!("the set {}", self.name()))
    }

    pub fn is_suspended(&self) -> bool {
        self.entry.flags.is_suspended
    }

    /// The tools whose objects in its output become sets.
    pub(super) fn tools(&self) -> BTreeSet<Expand> {
        tools(&self.entry, self.bundle())
    }

    pub(super) fn hash(&self) -> Option<String> {
        Some(self.bundle()?.hash.to_string())
    }

    pub(super) fn desired(&self) -> Option<DesiredBundle> {
        Some(self.spec.desired(self.bundle()?.clone()))
    }

    /// Whether other CRDs on the cluster could give it other objects.
    pub(super) fn may_depend_on_apis(&self) -> bool {
        let stamp = self.bundle().and_then(|it| it.source.render.as_ref());
        self.error().is_some() || stamp.is_some_and(|it| !it.capabilities.is_empty())
    }

    /// Whether a load could give something else once the sets that it follows are there.
    pub(super) fn may_depend_on_cluster(&self) -> bool {
        self.may_depend_on_apis() || self.bundle().is_some_and(|it| it.uses_lookup)
    }

    pub(super) fn with(&self, content: Content) -> Self {
        Self {
            entry: self.entry.clone(),
            owner: self.owner.clone(),
            spec: self.spec.clone(),
            taken_out: self.taken_out.clone(),
            content,
        }
    }

    fn outline(&self) -> SetOutline<'_> {
        SetOutline {
            name: self.name(),
            account: self.entry.account.as_ref(),
            contents: match &self.content {
                Content::Loaded(_, contents) => Some(&**contents),
                _ => None,
            },
        }
    }
}

impl Platform {
    pub(super) fn new(
        outline: Arc<Outline>,
        mut sets: BTreeMap<String, Arc<LoadedSet>>,
        only: Option<BTreeSet<String>>,
        references: Answers,
    ) -> Result<Self, Problems> {
        let home = &outline.owner.namespace;
        let outlines = Vec::from_iter(sets.values().map(|it| it.outline()));
        let taken_out = sets
            .values()
            .filter(|it| it.entry.account.is_none())
            .flat_map(|it| &it.taken_out);
        let claims = Claims::new(&outlines, home).sparing(taken_out.map(|it| &it.key), home);
        let (mut problems, mut blamed) = (Problems::default(), BTreeMap::new());
        for twice in claims.in_two_sets() {
            match tenant_to_blame(&twice, |name| sets.get(name)?.entry.account.as_ref()) {
                Some(name) => {
                    _ = blamed
                        .entry(name.to_owned())
                        .or_insert(format!("{}: {twice}", twice.second.1))
                }
                None => problems.push(&twice.second.1, &twice),
            }
        }
        if !problems.is_empty() {
            return Err(problems);
        } else if !blamed.is_empty() {
            for (name, error) in blamed {
                sets.entry(name)
                    .and_modify(|set| *set = set.with(Content::Failed(error)).into());
            }
            return Self::new(outline, sets, only, references);
        }
        let mut needs = outline.declared_needs();
        needs.retain(|name, _| sets.contains_key(name));
        let entries = Vec::from_iter(sets.values().map(|it| &*it.entry));
        let implied = implied_needs(&outlines, &claims, home);
        declared::add_needs(&mut needs, &entries, implied, &|key| {
            claims.wanted_by(key).next().map(|it| it.to_string())
        });
        Ok(Self {
            order: outline.order(needs)?,
            claims: claims.into(),
            outline,
            sets,
            only,
            references,
        })
    }

    pub fn owner(&self) -> &Owner {
        &self.outline.owner
    }

    pub(super) fn is_chosen(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(name))
    }

    /// The sets that `--only` chooses, each after the sets that it depends on.
    pub fn chosen(&self) -> impl Iterator<Item = &Arc<LoadedSet>> {
        let names = self.order.levels().into_iter().flatten();
        names
            .filter(|it| self.is_chosen(it))
            .filter_map(|it| self.sets.get(it))
    }

    /// `None` unless all chosen sets are loaded. With `--only` of one set, it is that set's hash.
    pub fn hash(&self) -> Option<Digest> {
        let chosen = self.sets.values().filter(|it| self.is_chosen(it.name()));
        let hashes: Vec<_> = chosen
            .filter(|it| !it.is_suspended() || it.bundle().is_some())
            .map(|it| Some((it.name(), it.hash()?)))
            .collect::<Option<_>>()?;
        match (&hashes[..], &self.only) {
            ([(_, hash)], Some(_)) => Digest::parse(hash),
            _ => Some(platform_hash(
                hashes.iter().map(|(name, hash)| (*name, &**hash)),
            )),
        }
    }

    pub fn check_loaded(&self) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for set in self.chosen() {
            problems.append(&set.problems());
        }
        problems.is_empty().then_some(()).ok_or(problems)
    }

    /// What a set that cannot be loaded defines or uses is unknown, so its recorded order stands.
    pub(super) fn order_after(&self, record: &PlatformRecord) -> SetOrder {
        let is_unknown = |name: &str| {
            self.sets
                .get(name)
                .is_some_and(|it| it.bundle().is_none() && !it.is_suspended())
        };
        let mut order = self.order.clone();
        let recorded = SetOrder::recorded(&record.sets);
        for name in record.sets.keys() {
            let needs = recorded.stages(name);
            for (need, stage) in needs.filter(|(it, _)| is_unknown(name) || is_unknown(it)) {
                order.follow_any(name, std::slice::from_ref(need), stage);
            }
        }
        order
    }

    /// What its record is to say of the sets that stay.
    pub(super) fn to_record(&self, order: &SetOrder) -> PlatformRecord {
        let listed = |set: &LoadedSet| ListedSet {
            hash: set.hash(),
            error: set.error().map(shortened),
            needs: order.needs(set.name()).cloned().collect(),
            needs_applied: order
                .stages(set.name())
                .filter(|(_, it)| *it == Stage::Applied)
                .map(|(it, _)| it.clone())
                .collect(),
            is_suspended: set.is_suspended(),
            declared_by: set.entry.parent.clone(),
            restricts_sets: set.entry.account.is_none()
                && set
                    .taken_out
                    .iter()
                    .any(|it| set.tools().iter().any(|tool| tool.restricts_sets(it))),
            objects: set.bundle().map_or(0, |it| it.objects.len()),
            left: None,
        };
        let source = &self.outline.source.source;
        PlatformRecord {
            source: source.description.clone(),
            source_ids: source.ids.clone(),
            sets: self
                .sets
                .iter()
                .map(|(name, it)| (name.clone(), listed(it)))
                .collect(),
        }
    }

    /// One line for all the tools' own objects that its sets leave out.
    pub fn note(&self) -> Option<String> {
        let (mut tools, mut count) = (BTreeSet::new(), 0);
        for set in self.sets.values() {
            for tool in set.tools() {
                let objects = set
                    .taken_out
                    .iter()
                    .filter(|it| tool.role(it) == Role::LeftOut)
                    .count();
                let is_chart = set
                    .entry
                    .declared
                    .as_ref()
                    .is_some_and(|it| it.set.is_left_out && tool.has_kind_of(&it.key));
                let left_out = objects + usize::from(is_chart);
                tools.extend((left_out > 0).then_some(tool));
                count += left_out;
            }
        }
        let tools = tools.iter().join(" and ");
        (count > 0).then(|| format!("left out: {count} of the objects, which install or set up {tools}, or serve its alerts or image updates"))
    }

    /// Whether a new load has changed nothing.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let is_same = |(a, b): (&Arc<LoadedSet>, &Arc<LoadedSet>)| {
            let has_same_error = a.error().is_some() && a.error() == b.error();
            let has_same_error = has_same_error
                || matches!(
                    (&a.content, &b.content),
                    (Content::Skipped, Content::Skipped)
                );
            Arc::ptr_eq(a, b) || (has_same_error && a.entry.digest() == b.entry.digest())
        };
        self.outline.source.source == other.outline.source.source
            && self.sets.len() == other.sets.len()
            && self.sets.values().zip(other.sets.values()).all(is_same)
    }
}

/// The `sync.yaml` in a set's folder may name more than its entry.
pub(super) fn tools(entry: &Entry, bundle: Option<&Bundle>) -> BTreeSet<Expand> {
    let of_folder = bundle.iter().flat_map(|it| &it.expand);
    entry.expand.iter().chain(of_folder).copied().collect()
}

pub(super) fn shortened(error: &str) -> String {
    error[..error.floor_char_boundary(ERROR_BYTES)].into()
}

/// A tenant must not be able to stop the platform, nor another tenant, by listing their objects.
fn tenant_to_blame<'a, 'k>(
    twice: &'a InTwoSets,
    account_of: impl Fn(&str) -> Option<&'k Key>,
) -> Option<&'a str> {
    let tenants = [&*twice.first.0, &*twice.second.0].into_iter();
    let tenants = tenants.filter_map(|name| Some((name, account_of(name)?)));
    let found = tenants.max_by_key(|(_, account)| account.namespace() != twice.key.namespace());
    found.map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tenant_who_reaches_out_is_blamed_for_an_object_in_two_sets() {
        let accounts =
            ["a", "b"].map(|it| (it, Key::new(&"ServiceAccount".into(), Some(it), "deployer")));
        let accounts = BTreeMap::from(accounts);
        for (first, second, namespace, expected) in [
            ("infra", "shop", "a", None),
            ("a", "infra", "a", Some("a")),
            ("infra", "b", "a", Some("b")),
            ("a", "b", "a", Some("b")),
            ("a", "b", "b", Some("a")),
        ] {
            let twice = InTwoSets {
                key: Key::new(&"ConfigMap".into(), Some(namespace), "x"),
                first: (first.into(), String::new()),
                second: (second.into(), String::new()),
            };
            assert_eq!(
                tenant_to_blame(&twice, |it| accounts.get(it)),
                expected,
                "{twice}"
            );
        }
    }
}
