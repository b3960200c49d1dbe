//! Loads one set of a platform, unless nothing that it was loaded from has changed.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    bundle::{Bundle, File, PlatformKey, Problems, is_settings, read_values},
    inventory::SourceInfo,
    object::{Digest, json::escape_for_yaml},
    platform::{
        entry::{Entry, Place},
        loaded::{Content, LoadedSet},
        outline::Outline,
    },
    render::{Member, Survey},
    set::{BundleSpec, InputError},
    source::{Footprint, Remote, Root, Sources, Tree, address::Location},
};

/// What all loads of one round have in common.
pub struct Round {
    pub spec: BundleSpec,
    pub outline: Arc<Outline>,
    pub shared_names: BTreeSet<String>,
    /// The CRDs of the platform's own sets, each with its set's name.
    pub definitions: Vec<(String, Value)>,
    pub definitions_digest: Digest,
}

/// Why a set is loaded although its files are the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// A server or the cluster may have something new for it.
    MayDiffer,
    /// Its chart was rendered before the sets that it follows were there.
    TooEarly,
}

pub struct Job {
    pub round: Arc<Round>,
    pub entry: Arc<Entry>,
    /// Of the entry and the platform's values.
    pub input: Digest,
    pub remote: Option<Arc<Remote>>,
    pub earlier: Option<Load>,
    pub doubt: Option<Doubt>,
}

/// A set, and what it was loaded from.
#[derive(Clone)]
pub struct Load {
    pub set: Arc<LoadedSet>,
    pub input: Digest,
    pub definitions: Digest,
    /// `None` if the load ended before it had its files.
    files: Option<Arc<Files>>,
}

struct Files {
    of_platform: Footprint,
    of_own_source: Option<Footprint>,
    /// Of an artifact or a download.
    digest: Option<String>,
}

/// The folders through which a set's files are read.
pub(super) struct Roots {
    platform: Root,
    own: Option<(Root, SourceInfo)>,
    digest: Option<String>,
}

impl Job {
    /// This blocks.
    pub fn run(self) -> Load {
        match catch_unwind(AssertUnwindSafe(|| self.load())) {
            Ok(Ok(load)) => load,
            Ok(Err(problems)) => self.without_files(Content::Failed(problems.to_string())),
            Err(_) => self.without_files(Content::Failed(
                "sync failed while loading it; see the log".into(),
            )),
        }
    }

    pub fn without_files(&self, content: Content) -> Load {
        self.finish(self.spec(), content, None)
    }

    fn load(&self) -> Result<Load, Problems> {
        let is_same = |it: &&Load, roots: Roots| {
            it.input == self.input && it.files.as_ref().is_some_and(|it| roots.have(it))
        };
        let roots = self.roots()?;
        let own_source = roots.own.as_ref().map(|(_, source)| source.clone());
        let same = self.earlier.as_ref().filter(|it| is_same(it, roots));
        let same = same.map(|it| it.at(own_source));
        let has_same_apis = |it: &Load| {
            it.definitions == self.round.definitions_digest || !it.set.may_depend_on_apis()
        };
        if let Some(same) = same
            .as_ref()
            .filter(|it| self.doubt.is_none() && has_same_apis(it))
        {
            return Ok(same.clone());
        }
        tracing::debug!(set = self.entry.name, "rendering");
        let (roots, spec) = (self.roots()?, self.spec());
        let content = match self.build(&spec, &roots) {
            Ok(bundle) => Content::of(bundle),
            Err(error) => Content::Failed(error.to_string()),
        };
        let mut load = self.finish(spec, content, Some(roots.files()));
        let result = |set: &LoadedSet| {
            let stamp = set.bundle().map(|it| it.source.render.clone());
            (set.hash(), stamp, set.error().map(String::from))
        };
        if let Some(same) = same.filter(|it| {
            result(&it.set) == result(&load.set) && self.doubt != Some(Doubt::TooEarly)
        }) {
            load.set = same.set;
        }
        Ok(load)
    }

    fn finish(&self, spec: BundleSpec, content: Content, files: Option<Files>) -> Load {
        Load {
            set: Arc::new(LoadedSet {
                entry: self.entry.clone(),
                owner: self.round.outline.owner.member(&self.entry.name),
                spec,
                content,
            }),
            input: self.input,
            definitions: self.round.definitions_digest,
            files: files.map(Arc::new),
        }
    }

    pub(super) fn roots(&self) -> Result<Roots, Problems> {
        let source = &self.round.outline.source;
        let mut roots = Roots {
            platform: source.root.apart(),
            own: None,
            digest: self.remote.as_ref().and_then(|it| it.digest()),
        };
        let Place::Address(address) = &self.entry.place else {
            return Ok(roots);
        };
        let failed =
            |why: &dyn std::fmt::Display| Problems::one(self.entry.settings.origin_of("from"), why);
        let top = match (&address.location, &self.remote) {
            (Location::Local(path), _) => {
                let root = source.root.beside(path);
                let root = root.map_err(|it| {
                    failed(&format!("{}: {it}; check --source-map", path.display()))
                })?;
                let source = SourceInfo {
                    description: root.name(),
                    ..SourceInfo::default()
                };
                Some((root, source))
            }
            (_, remote) => remote.as_ref().and_then(|it| it.checkout()).transpose()?,
        };
        if let Some((top, mut source)) = top {
            let root = match address.start.as_deref().filter(|it| !it.is_empty()) {
                Some(start) => top.apart().at(start).map_err(|it| failed(&it))?,
                None => top.apart(),
            };
            source.places = vec![root.name()];
            roots.own = Some((root, source));
        }
        Ok(roots)
    }

    /// A tenant's set gets only the keys that its entry lists.
    pub(super) fn spec(&self) -> BundleSpec {
        let (entry, mut spec) = (&self.entry, self.round.spec.clone());
        spec.sources = Sources::new(Vec::new(), Vec::new(), Vec::from_iter(self.remote.clone()));
        spec.name = Some(entry.release_name.clone());
        spec.namespace.clone_from(&entry.namespace);
        spec.expect_hash = None;
        spec.may_be_empty |= entry.flags.allow.empty;
        let render = &mut spec.render;
        let earlier = self.earlier.as_ref().filter(|it| it.input == self.input);
        render.remote.bases = earlier
            .map(|it| it.set.spec.render.remote.bases.clone())
            .unwrap_or_default();
        render.survey = render.survey.as_ref().map(|_| Survey::default());
        render.sops.is_withheld = !entry.has_key(PlatformKey::Sops);
        render.withholds_registry_logins = !entry.has_key(PlatformKey::Registry);
        if render.withholds_registry_logins {
            render.remote.registry.config = None;
        }
        if !entry.has_key(PlatformKey::Git) {
            render.remote.git = render.remote.git.without_logins();
        }
        spec
    }

    fn build(&self, spec: &BundleSpec, roots: &Roots) -> Result<Bundle, InputError> {
        let (entry, round) = (&self.entry, &self.round);
        let source = &round.outline.source;
        let given = |files: &[File]| match entry.has_key(PlatformKey::Sops) {
            true => files.to_vec(),
            false => files.iter().map(without_decrypted).collect(),
        };
        let mut tree = self.tree(spec, roots)?;
        tree.values = given(&source.overrides);
        tree.pipes.clone_from(&source.pipes);

        let others = round
            .definitions
            .iter()
            .filter(|(set, _)| *set != entry.name);
        let mut spec = spec.clone();
        spec.render.member = Some(Arc::new(Member {
            owner: round.outline.owner.member(&entry.name),
            account: entry.account.clone(),
            entry: entry.settings.clone(),
            root: roots.platform.clone(),
            sops: round.spec.render.sops.clone(),
            shared_values: given(&source.values),
            shared_names: round.shared_names.clone(),
            definitions: others.map(|(_, it)| it.clone()).collect(),
        }));
        let earlier = self
            .earlier
            .as_ref()
            .filter(|_| self.doubt != Some(Doubt::TooEarly));
        let mut bundle = spec.build_from(tree, earlier.and_then(|it| it.set.desired()).as_ref())?;
        spec.name = None;
        spec.check(&bundle)?;
        if !matches!(entry.place, Place::Address(_)) {
            bundle
                .source
                .description
                .clone_from(&source.source.description);
            bundle.source.ids.clone_from(&source.source.ids);
            bundle.source.is_platforms = true;
        }
        Ok(bundle)
    }

    pub(super) fn tree(&self, spec: &BundleSpec, roots: &Roots) -> Result<Tree, Problems> {
        let path = match (&self.entry.place, &roots.own) {
            (Place::None, _) => return Ok(Tree::default()),
            (Place::Address(_), Some((root, source))) => {
                return Tree::of_root(root.clone(), source.clone());
            }
            (Place::Address(_), None) => return spec.sources.fetch(),
            (Place::Path(path), _) => path,
        };
        let root = roots.platform.at(path);
        let root = root.map_err(|it| Problems::one(self.entry.settings.origin_of("path"), it))?;
        let is_platforms_folder = root.start == roots.platform.start;
        let origin = SourceInfo {
            places: vec![path.clone()],
            ..SourceInfo::default()
        };
        let mut tree = Tree::of_root(root, origin)?;
        if is_platforms_folder {
            tree.files.retain(|it| !is_settings(it));
            let source = &self.round.outline.source;
            for file in source.values.iter().chain(&source.overrides) {
                tree.leave_out(&file.name);
            }
        }
        Ok(tree)
    }
}

impl Load {
    /// The same objects, at a later commit of the set's own source.
    fn at(&self, source: Option<SourceInfo>) -> Self {
        let mut load = self.clone();
        if let (Some(source), Some(bundle)) = (source, self.set.bundle())
            && source.ids != bundle.source.ids
        {
            let mut bundle = bundle.clone();
            (bundle.source.description, bundle.source.ids) = (source.description, source.ids);
            load.set = self.set.with(Content::of(bundle)).into();
        }
        load
    }
}

impl Roots {
    fn files(&self) -> Files {
        Files {
            of_platform: self.platform.footprint(),
            of_own_source: self.own.as_ref().map(|(root, _)| root.footprint()),
            digest: self.digest.clone(),
        }
    }

    fn have(&self, files: &Files) -> bool {
        let own = self.own.as_ref().zip(files.of_own_source.as_ref());
        self.digest == files.digest
            && self.platform.has(&files.of_platform)
            && own.is_none_or(|((root, _), footprint)| root.has(footprint))
    }
}

/// A file of values with only those that its source has in plain text.
fn without_decrypted(file: &File) -> File {
    if file.decrypted.is_empty() {
        return file.clone();
    }
    let mut values = read_values(file)
        .and_then(|it| it.as_object().cloned())
        .unwrap_or_default();
    file.decrypted.remove_from(&mut values, &[]);
    File::new(
        file.name.clone(),
        escape_for_yaml(Value::from(values).to_string()).into(),
    )
}
