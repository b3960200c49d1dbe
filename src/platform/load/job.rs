//! Loads one set of a platform, unless nothing that it was loaded from has changed.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::{
    remotes::RemotesOfSet,
    roots::{Files, OwnSource, Roots},
};
use crate::{
    bundle::{Bundle, File, Input, PlatformKey, Problems, is_settings, read_values},
    expand::{Role, note_on_flag},
    inventory::SourceInfo,
    object::{
        Digest, Kind, Object, controller_fields::CRD, json::escape_for_yaml, known_scope,
        pod::items,
    },
    plan::DesiredBundle,
    platform::{
        entry::{Entry, Place},
        loaded::{Content, LoadedSet, tools},
        outline::Outline,
    },
    render::{
        Member, StandIns, Survey,
        recipe::{Recipe, SourceRef, load_recipe},
    },
    set::{BundleSpec, InputError},
    source::{Sources, Tree, address::Address},
};

/// The sets whose objects a load is for.
#[derive(Clone)]
pub enum Scope {
    All,
    /// The others only have to show which sets they declare.
    Only(Vec<String>),
}

impl Scope {
    pub fn only_lists(&self, name: &str) -> bool {
        matches!(self, Self::Only(names) if names.iter().all(|it| it != name))
    }
}

/// What all loads of one round have in common.
pub struct Round {
    pub spec: BundleSpec,
    pub outline: Arc<Outline>,
    pub shared_names: BTreeSet<String>,
    pub values_digest: Digest,
    /// The CRDs of the platform's own sets, each with its set's name.
    pub definitions: Vec<(String, Value)>,
    pub definitions_digest: Digest,
}

/// Why a set is loaded although its files are the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReloadReason {
    /// A server or the cluster may have something new for it.
    MayDiffer,
    /// Its chart was rendered before the sets that it follows were there.
    TooEarly,
}

pub struct Job {
    pub round: Arc<Round>,
    pub entry: Arc<Entry>,
    /// The digest of the entry and the platform's values.
    pub input: Digest,
    pub remotes: RemotesOfSet,
    pub only_lists: bool,
    pub earlier: Option<Load>,
    pub reason: Option<ReloadReason>,
}

/// A set, and what it was loaded from.
#[derive(Clone)]
pub struct Load {
    pub set: Arc<LoadedSet>,
    pub input: Digest,
    /// The digest of the platform's CRDs at the time of this load.
    definitions: Digest,
    pub own_definitions: Arc<[Value]>,
    /// `None` if the load ended before it had its files.
    files: Option<Arc<Files>>,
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
        self.finish(self.spec(), (content, Vec::new()), None)
    }

    fn load(&self) -> Result<Load, Problems> {
        let is_same = |it: &&Load, roots: Roots| {
            it.input == self.input && it.files.as_ref().is_some_and(|it| roots.have(it))
        };
        let roots = self.roots()?;
        let own_source = roots.own.first().map(|it| it.origin.clone());
        let same = self.earlier.as_ref().filter(|it| is_same(it, roots));
        let same = same.map(|it| it.at(own_source));
        if let Some(same) = same
            .as_ref()
            .filter(|it| self.reason.is_none() && !it.has_missed_apis(&self.round))
        {
            return Ok(same.clone());
        }
        tracing::debug!(set = self.entry.name, "rendering");
        let (roots, spec) = (self.roots()?, self.spec());
        let content = match self.build(&spec, &roots) {
            Ok((bundle, taken_out)) => (Content::of(bundle, &self.entry), taken_out),
            Err(InputError::Skipped) => (Content::Skipped, Vec::new()),
            Err(error) => (Content::Failed(self.scrub(&error.to_string())), Vec::new()),
        };
        let mut load = self.finish(spec, content, Some(roots.files()));
        let result = |set: &LoadedSet| {
            let stamp = set.bundle().map(|it| it.source.render.clone());
            let declared = Vec::from_iter(set.taken_out.iter().map(|it| it.digest));
            (set.hash(), stamp, set.error().map(String::from), declared)
        };
        if let Some(same) = same.filter(|it| {
            result(&it.set) == result(&load.set) && self.reason != Some(ReloadReason::TooEarly)
        }) {
            load.set = same.set;
        }
        Ok(load)
    }

    fn scrub(&self, message: &str) -> String {
        let declared = self.entry.declared.as_ref();
        declared.map_or(message.into(), |it| it.secrets.scrub(message))
    }

    fn finish(
        &self,
        spec: BundleSpec,
        (content, taken_out): (Content, Vec<Arc<Object>>),
        files: Option<Files>,
    ) -> Load {
        let set = LoadedSet {
            entry: self.entry.clone(),
            owner: self.round.outline.owner.member(&self.entry.name),
            spec,
            content,
            taken_out,
        };
        let objects = set
            .bundle()
            .filter(|_| set.spec.connector.is_some())
            .map_or(&[][..], |it| &it.objects);
        Load {
            own_definitions: definitions(objects).collect(),
            set: set.into(),
            input: self.input,
            definitions: self.round.definitions_digest,
            files: files.map(Arc::new),
        }
    }

    pub(super) fn roots(&self) -> Result<Roots, Problems> {
        let platform = &self.round.outline.source.root;
        let mut own = Vec::new();
        for ((address, _), remote) in self.entry.addresses().into_iter().zip(&self.remotes) {
            let source = OwnSource::new(
                address,
                remote.clone()?.map(|it| it.remote.clone()),
                platform,
            );
            own.push(source.map_err(|why| Problems::one(self.entry.origin_of("from"), why))?);
        }
        let platform = platform.apart();
        Ok(Roots { platform, own })
    }

    /// A tenant's set gets only the keys that its entry lists.
    pub(super) fn spec(&self) -> BundleSpec {
        let (entry, mut spec) = (&self.entry, self.round.spec.clone());
        let remotes = self
            .remotes
            .iter()
            .flatten()
            .flatten()
            .map(|it| it.remote.clone());
        spec.sources = Sources::new(Vec::new(), Vec::new(), remotes.collect());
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
        render.only_lists = self.only_lists;
        if self.only_lists {
            render.sops.stand_ins.get_or_insert_with(StandIns::default);
            render.repeatability = Default::default();
        }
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

    /// Also returns the objects that it has taken out of the bundle.
    fn build(
        &self,
        spec: &BundleSpec,
        roots: &Roots,
    ) -> Result<(Bundle, Vec<Arc<Object>>), InputError> {
        let (entry, source) = (&self.entry, &self.round.outline.source);
        let mut spec = spec.clone();
        spec.render.member = Some(self.member(roots).into());
        let earlier = self
            .earlier
            .as_ref()
            .filter(|_| self.reason != Some(ReloadReason::TooEarly));
        let in_use = earlier.and_then(|it| it.set.desired());
        let mut bundle = match &entry.place {
            Place::Refused(why) => return Err(Problems::of_text(why).into()),
            Place::Loaded(bundle) => Bundle::clone(bundle),
            Place::Recipe(recipe, sources) => {
                self.build_recipe(&spec, (&**recipe, sources), roots, in_use.as_ref())?
            }
            Place::Path(_) | Place::Address(_) | Place::None => {
                let mut tree = self.tree(&spec, roots)?;
                tree.values = self.given(&source.overrides);
                tree.pipes.clone_from(&source.pipes);
                let bundle = spec.build_from(tree, in_use.as_ref())?;
                spec.name = None;
                spec.check(&bundle)?;
                bundle
            }
        };
        if roots.own.is_empty() {
            bundle
                .source
                .description
                .clone_from(&source.source.description);
            bundle.source.ids.clone_from(&source.source.ids);
            bundle.source.is_platforms = true;
        }
        let tools = tools(entry, Some(&bundle));
        let is_read = |it: &Object| {
            it.key.kind_str() != "Namespace"
                && tools.iter().any(|tool| tool.role(it) != Role::Applied)
        };
        let taken_out = if tools.is_empty() {
            Vec::new()
        } else {
            bundle.take_out(is_read)?
        };
        bundle.warnings.extend(note_on_flag(&bundle.objects));
        Ok((bundle, taken_out))
    }

    fn build_recipe(
        &self,
        spec: &BundleSpec,
        (recipe, sources): (&dyn Recipe, &[(SourceRef, Option<Address>)]),
        roots: &Roots,
        in_use: Option<&DesiredBundle>,
    ) -> Result<Bundle, InputError> {
        let open = |wanted: &SourceRef| {
            let remote = sources.iter().filter(|(_, address)| address.is_some());
            match remote
                .zip(&roots.own)
                .find(|((source, _), _)| source == wanted)
            {
                Some((_, own)) => own.open(),
                None => Ok(roots.platform.whole()),
            }
        };
        let origin = roots
            .own
            .first()
            .map(|it| it.origin.clone())
            .unwrap_or_default();
        let input = Input {
            source: SourceInfo {
                places: Vec::new(),
                ..origin
            },
            entry: Some(self.entry.settings.clone()),
            namespace: self.entry.namespace.clone(),
            ignore_waves: spec.render.ignore_waves,
            earlier: in_use.map(|it| it.objects.clone()).unwrap_or_default(),
            ..Input::default()
        };
        let secrets = self
            .entry
            .declared
            .as_ref()
            .map(|it| it.secrets.clone())
            .unwrap_or_default();
        let bundle = spec.load_with(in_use, |set| {
            load_recipe(recipe, &open, (input, secrets), &spec.render, set)
        })?;
        let (own, catalog) = (OnceCell::new(), OnceCell::new());
        let scope_of = |kind: &Kind| {
            let is_it = |it: &&Value| {
                it["spec"]["group"] == kind.group() && it["spec"]["names"]["kind"] == kind.name()
            };
            let served = || {
                let read = async || {
                    spec.connector
                        .as_ref()?
                        .cluster()
                        .await
                        .ok()?
                        .catalog()
                        .await
                        .ok()
                };
                let catalog = catalog.get_or_init(|| Handle::current().block_on(Box::pin(read())));
                Some(catalog.as_ref()?.preferred(kind)?.namespaced)
            };
            let defined = || {
                let own = own.get_or_init(|| Vec::from_iter(definitions(&bundle.objects)));
                let mut all = self.round.definitions.iter().map(|(_, it)| it).chain(own);
                Some(all.find(is_it)?["spec"]["scope"] != "Cluster")
            };
            known_scope(kind).or_else(served).or_else(defined)
        };
        let objects = bundle
            .objects
            .iter()
            .filter(|it| it.directives.apply || it.is_taken_out());
        recipe.check(&Vec::from_iter(objects.map(|it| &**it)), &scope_of)?;
        Ok(bundle)
    }

    /// The platform's values, as this set may see them.
    fn given(&self, files: &[File]) -> Vec<File> {
        match self.entry.has_key(PlatformKey::Sops) {
            true => files.to_vec(),
            false => files.iter().map(without_decrypted).collect(),
        }
    }

    fn member(&self, roots: &Roots) -> Member {
        let (entry, round) = (&self.entry, &self.round);
        let others = round
            .definitions
            .iter()
            .filter(|(set, _)| *set != entry.name);
        // A recipe has all its values itself.
        let has_shared = !matches!(entry.place, Place::Recipe(..));
        Member {
            owner: round.outline.owner.member(&entry.name),
            account: entry.account.clone(),
            entry: entry.settings.clone(),
            root: roots.platform.clone(),
            sops: round.spec.render.sops.clone(),
            shared_values: self.given(&round.outline.source.values),
            shared_names: round
                .shared_names
                .iter()
                .filter(|_| has_shared)
                .cloned()
                .collect(),
            definitions: others.map(|(_, it)| it.clone()).collect(),
        }
    }

    pub(super) fn tree(&self, spec: &BundleSpec, roots: &Roots) -> Result<Tree, Problems> {
        let path = match (&self.entry.place, roots.own.first()) {
            (Place::Path(path), _) => path,
            (
                Place::Address(_),
                Some(OwnSource {
                    root: Some(root),
                    origin,
                    ..
                }),
            ) => {
                return Tree::of_root(root.clone(), origin.clone());
            }
            (Place::Address(_), _) => return spec.sources.fetch(),
            _ => return Ok(Tree::default()),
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
    pub fn has_missed_apis(&self, round: &Round) -> bool {
        self.definitions != round.definitions_digest && self.set.may_depend_on_apis()
    }

    /// This load with the commit of `source`, for a commit that changed none of the set's files.
    fn at(&self, source: Option<SourceInfo>) -> Self {
        let mut load = self.clone();
        if let (Some(source), Some(bundle)) = (source, self.set.bundle())
            && source.ids != bundle.source.ids
        {
            let mut bundle = bundle.clone();
            (bundle.source.description, bundle.source.ids) = (source.description, source.ids);
            load.set = self.set.with(Content::of(bundle, &self.set.entry)).into();
        }
        load
    }
}

/// What a chart can see of the CRDs among these objects.
fn definitions(objects: &[Arc<Object>]) -> impl Iterator<Item = Value> {
    let found = objects.iter().filter(|it| it.key.kind_str() == CRD);
    found.map(|definition| {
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
    })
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
