//! A platform's list of sets, before any of them is fetched or rendered.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;

use super::{
    each,
    entry::{Entry, Place, Reach},
};
use crate::{
    bundle::{Problems, SETTINGS_NAME, read_documents},
    inventory::Owner,
    object::{is_dns_label, secret::REDACTED},
    plan::platform::{Need, NeedCause, SetOrder},
    render::PlatformSource,
    set::{BundleSpec, InputError},
    source::{Remote, Server, Tree, is_manifest},
};

pub struct Outline {
    pub owner: Owner,
    pub source: PlatformSource,
    pub entries: BTreeMap<String, Arc<Entry>>,
}

impl Outline {
    /// This blocks.
    pub fn read(spec: &BundleSpec, tree: Tree) -> Result<Self, InputError> {
        let source = PlatformSource::read(tree, &spec.render)?.ok_or(InputError::NoSets)?;
        let outline = Self {
            owner: owner(spec, &source)?,
            entries: entries(spec, &source)?,
            source,
        };
        if outline.entries.is_empty() && !spec.may_be_empty {
            let message = "`sets` is empty, which would remove every set; list them, or give --allow-prune empty";
            return Err(
                Problems::one(outline.source.settings.own.origin_of("sets"), message).into(),
            );
        }
        outline.check_names()?;
        outline.order(outline.declared_needs())?;
        outline.check_stray_manifests()?;
        Ok(outline)
    }

    /// The sets that `--only` names. `None` if it was not given.
    pub fn choose(&self, only: &[String]) -> Result<Option<BTreeSet<String>>, Problems> {
        match only.iter().find(|it| !self.entries.contains_key(*it)) {
            Some(name) => Err(Problems::one("--only", self.unknown(name))),
            None => Ok((!only.is_empty()).then(|| only.iter().cloned().collect())),
        }
    }

    pub(super) fn declared_needs(&self) -> BTreeMap<String, Vec<Need>> {
        let needs_of = |entry: &Entry| {
            Vec::from_iter(entry.depends_on.iter().map(|name| Need {
                sets: vec![name.clone()],
                cause: NeedCause::Declared(entry.settings.origin_of("dependsOn")),
                is_optional: false,
            }))
        };
        let entries = self.entries.iter();
        entries
            .map(|(name, it)| (name.clone(), needs_of(it)))
            .collect()
    }

    pub(super) fn order(&self, needs: BTreeMap<String, Vec<Need>>) -> Result<SetOrder, Problems> {
        SetOrder::new(&needs).map_err(|cycle| {
            let first = cycle.0.first().and_then(|(name, _)| self.entries.get(name));
            let settings = first.map_or(&self.source.settings.own, |it| &it.settings);
            Problems::one(settings.origin_of("dependsOn"), cycle)
        })
    }

    fn unknown(&self, name: &str) -> String {
        let names = self.entries.keys().take(20).join(", ");
        let more = if self.entries.len() > 20 { ", …" } else { "" };
        format!("there is no set {name:?}; name one of {names}{more}")
    }

    fn check_names(&self) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for entry in self.entries.values() {
            for name in entry
                .depends_on
                .iter()
                .filter(|it| !self.entries.contains_key(*it))
            {
                let origin = entry.settings.origin_of("dependsOn");
                problems.push(
                    format_args!("{origin}: dependsOn of {}", entry.name),
                    self.unknown(name),
                );
            }
        }
        problems.is_empty().then_some(()).ok_or(problems)
    }

    /// Nothing applies them, and they would be pruned if the folder was a single set before.
    fn check_stray_manifests(&self) -> Result<(), Problems> {
        let root = &self.source.root;
        let paths = self
            .entries
            .values()
            .filter_map(|entry| match &entry.place {
                Place::Path(path) => root.locate(&root.start, path).ok(),
                _ => None,
            });
        let covered = BTreeSet::from_iter(paths);
        let names = root
            .list(&root.start)
            .map_err(|it| Problems::one(root.name(), it))?;
        let mut problems = Problems::default();
        for name in names
            .iter()
            .filter(|it| is_manifest(it) && it.as_os_str() != SETTINGS_NAME)
        {
            let real = root.locate(&root.start, name).unwrap_or_default();
            let is_hidden = name.to_string_lossy().starts_with('.');
            if !is_hidden
                && !covered.contains(&root.start)
                && !covered.contains(&real)
                && let Ok(file) = root.read(&root.start, name)
                && let mut documents = read_documents(&file).into_iter().flatten()
                && documents.any(|it| it["apiVersion"].is_string() && it["kind"].is_string())
            {
                let message = "this manifest is in no set; move it into a set's folder, or name it with `path`";
                problems.push(format_args!("{}:1", file.name), message);
            }
        }
        problems.is_empty().then_some(()).ok_or(problems)
    }
}

fn owner(spec: &BundleSpec, source: &PlatformSource) -> Result<Owner, InputError> {
    let choose = |what, flag: &Option<String>, written: Option<&str>| {
        let Some(text) = flag.as_deref().or(written) else {
            return Ok(None);
        };
        let may_be_decrypted = flag.is_none() && source.has_decrypted_files;
        let shown = if may_be_decrypted { REDACTED } else { text };
        let valid = is_dns_label(text).then(|| Some(text.to_owned()));
        valid.ok_or_else(|| InputError::BadName(what, shown.into()))
    };
    let name = choose(
        "the platform's name",
        &spec.name,
        source.settings.name.as_deref(),
    )?;
    let namespace = choose(
        "the Namespace",
        &spec.namespace,
        source.settings.own.namespace(),
    )?;
    if let Some(name) = name.as_deref().filter(|it| Owner::OF_HUB.contains(it)) {
        let message =
            format!("a hub uses the name {name} for its own records; give the platform another");
        return Err(Problems::one(source.settings.own.origin_of("name"), message).into());
    }
    Ok(Owner::new(
        &name.ok_or(InputError::Unnamed)?,
        namespace.as_deref().unwrap_or("default"),
    ))
}

fn entries(
    spec: &BundleSpec,
    source: &PlatformSource,
) -> Result<BTreeMap<String, Arc<Entry>>, Problems> {
    let is_local = |it: &Arc<Remote>| matches!(&it.server, Server::Git(git) if git.url.is_local());
    let reach = Reach {
        remote: &spec.render.remote,
        is_local: spec.sources.remotes().iter().all(is_local),
    };
    let (mut entries, mut problems) = (BTreeMap::<_, Arc<Entry>>::new(), Problems::default());
    for written in &source.settings.entries {
        let found = match written
            .spec
            .each
            .as_ref()
            .map(|it| each::matches(&source.root, it))
        {
            None => vec![None],
            Some(Ok(found)) => found.into_iter().map(Some).collect(),
            Some(Err(why)) => {
                problems.push(written.settings.origin_of("each"), why);
                continue;
            }
        };
        for found in found {
            match Entry::new(written, found.as_ref(), reach) {
                Err(mistake) => problems.append(&mistake),
                Ok(entry) => match entries.get(&entry.name) {
                    None => _ = entries.insert(entry.name.clone(), entry.into()),
                    Some(first) => problems.push(
                        entry.settings.origin_of("name"),
                        format_args!(
                            "the set {} is listed at {} too; rename one",
                            entry.name,
                            first.settings.origin_of("name")
                        ),
                    ),
                },
            }
        }
    }
    problems.is_empty().then_some(entries).ok_or(problems)
}
