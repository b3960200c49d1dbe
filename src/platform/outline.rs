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
    bundle::{Bundle, Expand, Form, Problems, SETTINGS_NAME, read_documents, read_values},
    expand::flux_root_recipe,
    inventory::Owner,
    object::{is_dns_label, secret::REDACTED},
    plan::platform::{Need, NeedCause, SetOrder, Stage},
    render::{Member, PlatformSource, recipe::SourceRef},
    set::{BundleSpec, InputError},
    source::{Remote, Server, Tree, is_manifest},
};

/// The set of the folder itself, in a platform without `sets`.
pub const ROOT: &str = "root";

pub struct Outline {
    pub owner: Owner,
    pub source: PlatformSource,
    /// Without the sets that their objects declare.
    pub entries: BTreeMap<String, Arc<Entry>>,
    /// The tools that `--expand` and the platform's `sync.yaml` name.
    pub expand: Vec<Expand>,
    /// The folder of [`ROOT`], from the top of its source.
    pub root_path: Option<String>,
}

impl Outline {
    /// This blocks.
    pub fn read(spec: &BundleSpec, mut tree: Tree) -> Result<Self, InputError> {
        let source = PlatformSource::read(&mut tree, &spec.sources, &spec.render)?
            .ok_or(InputError::NoSets)?;
        let mut outline = Self {
            owner: owner(spec, &source)?,
            entries: BTreeMap::new(),
            expand: [&spec.render.expand, source.settings.own.expand()].concat(),
            root_path: None,
            source,
        };
        if !outline.source.settings.has_sets {
            outline.add_root(spec, tree)?;
            return Ok(outline);
        }
        outline.entries = entries(outline.reach(spec), &outline.source)?;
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

    fn add_root(&mut self, spec: &BundleSpec, tree: Tree) -> Result<(), InputError> {
        let root = &self.source.root;
        if spec.sources.is_one_place() && root.start.is_dir() {
            let path = root.start.strip_prefix(root.whole().start).ok();
            self.root_path = path.map(|it| it.display().to_string());
        }
        let is_for_flux = self.expand.contains(&Expand::Flux)
            && !self.source.settings.describes_one_set
            && tree.units.iter().all(|it| it.form != Form::Chart);
        let place = match self.root_path.as_ref().filter(|_| is_for_flux) {
            Some(path) => Place::Recipe(flux_root_recipe(path), vec![(SourceRef::Own, None)]),
            None => Place::Loaded(self.load_root(spec, tree)?.into()),
        };
        let entry = Entry {
            expand: self.expand.iter().copied().collect(),
            ..Entry::unlisted(ROOT, place)
        };
        self.entries.insert(ROOT.into(), entry.into());
        Ok(())
    }

    /// Loads the folder as if it were a single set. This happens here because a pipe can be read only once.
    fn load_root(&self, spec: &BundleSpec, tree: Tree) -> Result<Bundle, InputError> {
        let mut spec = BundleSpec {
            name: Some(self.owner.name.clone()),
            namespace: Some(self.owner.namespace.clone()),
            expect_hash: None,
            ..spec.clone()
        };
        if spec.sources.is_embedded() && self.source.settings.own.expand().is_empty() {
            return Err(InputError::ForgottenFile(self.owner.name.clone()));
        }
        spec.render.member = Some(Arc::new(Member {
            owner: self.owner.member(ROOT),
            account: None,
            entry: Arc::default(),
            root: self.source.root.clone(),
            sops: spec.render.sops.clone(),
            shared_values: Vec::new(),
            shared_names: BTreeSet::new(),
            definitions: Vec::new(),
        }));
        let bundle = spec.build_from(tree, None)?;
        spec.check(&bundle)?;
        Ok(bundle)
    }

    pub(super) fn reach<'a>(&'a self, spec: &'a BundleSpec) -> Reach<'a> {
        let is_local =
            |it: &Arc<Remote>| matches!(&it.server, Server::Git(git) if git.url.is_local());
        Reach {
            remote: &spec.render.remote,
            is_local: spec.sources.remotes().iter().all(is_local),
            expand: &self.expand,
        }
    }

    /// Whether it may have more sets than its entries.
    pub fn expands(&self) -> bool {
        self.entries.values().any(|it| !it.expand.is_empty())
    }

    pub(super) fn declared_needs(&self) -> BTreeMap<String, Vec<Need>> {
        let needs_of = |entry: &Entry| {
            Vec::from_iter(entry.depends_on.iter().map(|name| Need {
                sets: vec![name.clone()],
                cause: NeedCause::Declared(entry.settings.origin_of("dependsOn")),
                is_optional: false,
                stage: Stage::Ready,
            }))
        };
        let entries = self.entries.iter();
        entries
            .map(|(name, it)| (name.clone(), needs_of(it)))
            .collect()
    }

    pub(super) fn order(&self, needs: BTreeMap<String, Vec<Need>>) -> Result<SetOrder, Problems> {
        SetOrder::new(&needs).map_err(|cycle| {
            let mut causes = cycle.0.iter().map(|(_, cause)| cause);
            if let Some(NeedCause::Declared(origin)) = causes.next() {
                return Problems::one(origin, &cycle);
            }
            let first = cycle.0.first().and_then(|(name, _)| self.entries.get(name));
            let settings = first.map_or(&self.source.settings.own, |it| &it.settings);
            Problems::one(settings.origin_of("dependsOn"), cycle)
        })
    }

    /// An empty `--values` pipe would fail every set with the same error, so it is reported once, for the
    /// platform. If an entry allows empty input, each set decides for itself.
    pub(super) fn check_values(&self, spec: &BundleSpec) -> Result<(), InputError> {
        let may_be_empty =
            spec.may_be_empty || self.entries.values().any(|it| it.flags.allow.empty);
        let source = &self.source;
        let mut pipes = source
            .overrides
            .iter()
            .filter(|it| source.pipes.contains(&it.name));
        match pipes.find(|it| read_values(it).is_some_and(|values| values.is_null())) {
            Some(pipe) if source.settings.has_sets && !may_be_empty => {
                Err(InputError::EmptyValues(pipe.name.to_string()))
            }
            _ => Ok(()),
        }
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
                    unknown(name, &self.entries),
                );
            }
        }
        problems.is_empty().then_some(()).ok_or(problems)
    }

    /// Refuses manifests that are in no set. Nothing would apply them, and if the folder was a single set
    /// before, their objects would be pruned.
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

/// The sets that `--only` names. `None` if it was not given.
pub fn choose<T>(
    only: &[String],
    sets: &BTreeMap<String, T>,
) -> Result<Option<BTreeSet<String>>, Problems> {
    match only.iter().find(|it| !sets.contains_key(*it)) {
        Some(name) => Err(Problems::one("--only", unknown(name, sets))),
        None => Ok((!only.is_empty()).then(|| only.iter().cloned().collect())),
    }
}

fn unknown<T>(name: &str, sets: &BTreeMap<String, T>) -> String {
    let names = sets.keys().take(20).join(", ");
    let more = if sets.len() > 20 { ", …" } else { "" };
    format!("there is no set {name:?}; name one of {names}{more}")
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
    reach: Reach,
    source: &PlatformSource,
) -> Result<BTreeMap<String, Arc<Entry>>, Problems> {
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
