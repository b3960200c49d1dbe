//! What `sync push` sends of a platform. Every set is checked before anything is sent.

use std::{collections::BTreeSet, sync::Arc};

use itertools::Either;
use serde_json::{Value, json};

use super::{
    entry::{Entry, Place},
    load::Loader,
    loaded::{LoadedSet, Platform},
    outline::Outline,
};
use crate::{
    bundle::{File, Form, Problems, Settings, WrittenEntry, is_settings, read_values},
    render::{PushedSettings, StandIns, UsedValues, unlock_platform},
    runtime::blocking,
    set::{
        BundleSpec, InputError, Prepared, PushOptions,
        artifact::{Limits, Output, RENDER_REMEDY, judge_pull, pack_source, without_nulls},
    },
    source::{
        Tree,
        address::{Address, Location},
    },
};

/// The platform's `sync.yaml` and the files of `--values`, still encrypted.
struct Written {
    name: Arc<str>,
    settings: Value,
    values: Vec<File>,
}

/// What a set is loaded from, still encrypted.
struct SetFiles {
    settings: Option<File>,
    manifests: BTreeSet<Arc<str>>,
    is_for_chart: bool,
}

/// Pulls, checks and packs a platform or a single set.
pub async fn prepare_push(spec: &BundleSpec, options: PushOptions) -> Result<Prepared, InputError> {
    let stand_ins = StandIns::default();
    let (spec, of_spec) = (spec.for_push(&stand_ins), stand_ins.clone());
    let read = spec.pull_and(move |spec| {
        let mut tree = spec.sources.fetch()?;
        Ok(match Written::unlock(&mut tree, &spec)? {
            Some(written) => Either::Right((Outline::read(&spec, tree)?, written)),
            None => Either::Left(spec.prepare_push(tree, &of_spec, options)?),
        })
    });
    let (outline, written) = match read.await? {
        Either::Left(of_single_set) => return Ok(of_single_set),
        Either::Right(read) => read,
    };
    let loader = Loader::new(&spec, &[], false);
    let expands = outline.expands();
    if expands && options.renders {
        let why = "the objects that declare sets are in no set's output; push the source instead";
        return Err(Problems::one("--render", why).into());
    }
    if expands && !outline.source.settings.has_sets && outline.root_path.is_none() {
        let why = "a platform is pushed with its folder; name that, as ROOT//PATH";
        return Err(Problems::one("-f", why).into());
    }
    let platform = Arc::new(loader.load_entries(outline.into()).await?);
    let limits = check(&platform, &stand_ins)?;
    if options.renders {
        let prepared = output(&platform, &limits, options)?;
        check_pull(&prepared, &platform, BundleSpec::default(), Vec::new()).await?;
        return Ok(prepared);
    }
    refuse_local_repositories(&platform.outline)?;
    let entries = Vec::from_iter(platform.outline.entries.values());
    let files = loader.look_at(&platform.outline, &entries, SetFiles::of);
    let (files, is_whole, values) = (files.await?, limits.is_whole(), written.values.clone());
    let (for_pull, loaded) = (spec.for_pull(), platform.clone());
    let prepared = blocking(move || source(&spec, &loaded, &written, files, &limits, options));
    let prepared = prepared.await?;
    if prepared.archive.is_some() && is_whole && !expands {
        check_pull(&prepared, &platform, for_pull, values).await?;
    }
    Ok(prepared)
}

impl Written {
    /// `None` for a single set. A platform's `sync.yaml` is decrypted in the tree, as far as it can be.
    fn unlock(tree: &mut Tree, spec: &BundleSpec) -> Result<Option<Self>, Problems> {
        let file = tree.files.iter_mut().find(|it| is_settings(it));
        let settings = file.as_deref().and_then(read_values);
        let has_sets = |it: &Value| it.get("sets").or(it.get("expand")).is_some();
        let (Some(file), Some(settings)) = (file, settings.filter(has_sets)) else {
            return Ok((!spec.render.expand.is_empty()).then(|| Self {
                name: "--expand".into(),
                settings: Value::Null,
                values: tree.values.clone(),
            }));
        };
        *file = unlock_platform(file, &settings, &spec.render)?;
        Ok(Some(Self {
            name: file.name.clone(),
            settings,
            values: tree.values.clone(),
        }))
    }
}

impl SetFiles {
    fn of(entry: &Entry, mut tree: Tree) -> Result<Self, Problems> {
        tree.read_all();
        let settings = tree.files.iter().find(|it| is_settings(it)).cloned();
        let written = settings.as_ref().and_then(read_values).unwrap_or_default();
        Ok(Self {
            is_for_chart: entry.settings.chart().is_some()
                || !written["chart"].is_null()
                || tree.units.iter().any(|it| it.form == Form::Chart),
            manifests: tree.files.into_iter().map(|it| it.name).collect(),
            settings,
        })
    }
}

fn check(platform: &Platform, stand_ins: &StandIns) -> Result<Limits, Problems> {
    let (mut limits, mut problems) = (Limits::new(stand_ins.locked()), Problems::default());
    limits.has_decrypted_files = platform.outline.source.has_decrypted_files;
    for set in platform.chosen() {
        let errors = Vec::from_iter(set.error().unwrap_or_default().lines());
        if let Some(bundle) = set.bundle() {
            bundle.log_warnings();
            limits.add(bundle);
        } else if !limits.excuse(&errors) {
            for error in errors {
                problems.push(format_args!("the set {}", set.name()), error);
            }
        }
    }
    match problems.is_empty() {
        true => Ok(limits),
        false => Err(limits.advise(problems)),
    }
}

/// A pod refuses an artifact that names a repository on the local machine, so the push does too.
fn refuse_local_repositories(outline: &Outline) -> Result<(), Problems> {
    let mut problems = Problems::default();
    for WrittenEntry { spec, settings } in &outline.source.settings.entries {
        if let Some(Ok(Address { location, .. })) = spec.from.as_deref().map(str::parse)
            && matches!(location, Location::Git { url, .. } if url.is_local())
        {
            let message = "this repository is on this machine, so a pull would refuse it; name its server, and read it from here with --source-map";
            problems.push(settings.origin_of("from"), message);
        }
    }
    problems.is_empty().then_some(()).ok_or(problems)
}

/// `files` are in the order of the sets' names. This blocks.
fn source(
    spec: &BundleSpec,
    platform: &Platform,
    written: &Written,
    files: Vec<SetFiles>,
    limits: &Limits,
    options: PushOptions,
) -> Result<Prepared, Problems> {
    let timeout = spec.render.remote.registry.timeout;
    let export = spec
        .sources
        .export(true, limits.locked.hides_paths, timeout)?;
    let no_folder = || Problems::one("-f", "a platform is pushed with its folder; name that");
    let export = export.ok_or_else(no_folder)?;
    let pushed = |tree: &Value, settings: &Settings| {
        PushedSettings::new(&written.name, tree, &export.start, settings.values_files())
    };
    let shared = pushed(&written.settings, &platform.outline.source.settings.own);
    let mut used = Vec::new();
    let sets = platform
        .outline
        .entries
        .keys()
        .map(|it| platform.sets.get(it));
    for (set, files) in sets
        .zip(files)
        .filter_map(|(set, files)| Some((set?, files)))
    {
        let (Some(bundle), Some((index, _))) = (set.bundle(), written_entry(platform, set)) else {
            continue;
        };
        let of_entry = pushed(&written.settings["sets"][index], &set.entry.settings);
        let mut settings = vec![shared.clone(), of_entry];
        // A source of its own is not pushed.
        if let (Place::Path(path), Some(file)) = (&set.entry.place, &files.settings) {
            let folder = format!("{}/{path}", export.start);
            settings.push(PushedSettings::of_file(file, &folder, &set.spec.render));
        }
        used.push(UsedValues {
            bundle,
            settings,
            given: &export.values,
            is_for_chart: files.is_for_chart,
            manifests: files.manifests,
        });
    }
    let pushed = (&export.contents, Some(export.start.clone()));
    pack_source(spec, pushed, &used, platform.hash(), limits, options)
}

/// A folder of plain manifests for each set.
fn output(
    platform: &Platform,
    limits: &Limits,
    options: PushOptions,
) -> Result<Prepared, Problems> {
    let mut problems = limits.against_rendering();
    for LoadedSet { entry, .. } in platform.sets.values().map(|it| &**it) {
        if entry.account.is_some() && matches!(entry.place, Place::Address(_)) {
            let why =
                "is a tenant's with a source of its own, whose commits would no longer arrive";
            let message = format!("the set {} {why}; {RENDER_REMEDY}", entry.name);
            problems.push("--render", message);
        }
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    let (mut output, mut entries) = (Output::default(), Vec::new());
    for set in platform.sets.values() {
        let (Some(bundle), Some((_, written))) = (set.bundle(), written_entry(platform, set))
        else {
            continue;
        };
        let (entry, spec) = (&set.entry, &written.spec);
        output.add_set(&format!("{}/", entry.name), bundle, json!({}))?;
        entries.push(without_nulls(json!({
            "name": entry.name,
            "path": entry.name,
            "namespace": bundle.namespace,
            "dependsOn": Some(&entry.depends_on).filter(|it| !it.is_empty()),
            "serviceAccount": entry.account.as_ref().map(|it| it.path()),
            "timeout": spec.timeout,
            "rollbackOnFailure": spec.rollback_on_failure,
            "prune": spec.prune,
            "allowPrune": spec.allow_prune,
        })));
    }
    let owner = platform.owner();
    let settings = json!({"name": owner.name, "namespace": owner.namespace, "sets": entries});
    output.add_settings("", settings)?;
    output.pack(platform.hash(), options)
}

/// The set's entry, and its index in `sets`. All sets of one `each` have the same entry.
fn written_entry<'a>(platform: &'a Platform, set: &LoadedSet) -> Option<(usize, &'a WrittenEntry)> {
    let mut entries = platform.outline.source.settings.entries.iter().enumerate();
    entries.find(|(_, it)| Arc::ptr_eq(&it.settings, &set.entry.settings))
}

/// Loads the archive as a pull would. If the archive lacked sets, a pod would uninstall them.
async fn check_pull(
    prepared: &Prepared,
    platform: &Platform,
    spec: BundleSpec,
    values: Vec<File>,
) -> Result<(), Problems> {
    let (loader, pushed) = (Loader::new(&spec, &[], false), prepared.clone());
    let outline = blocking(move || {
        let mut tree = pushed.pulled(&values)?;
        Written::unlock(&mut tree, &spec)?;
        Outline::read(&spec, tree)
    });
    let is_same = async {
        let pulled = loader.load_sets(outline.await?.into()).await?;
        pulled.check_loaded()?;
        let has_same_hash = prepared.hash.is_none() || prepared.hash == pulled.hash();
        Ok(has_same_hash && pulled.order == platform.order)
    };
    judge_pull(is_same.await)
}
