//! Sorts a tree into settings, values, manifests, and what a program has to render.

use std::{path::Path, sync::Arc};

use serde_json::Value;

use super::{
    RenderError, RenderOptions, SetContext,
    decryption::Decryptor,
    helm::{Chart, ChartContent, ReleaseSettings},
    kustomize::Kustomization,
    rendering::{Generator, Rendering},
    template_process,
};
use crate::{
    bundle::{self, ChartSpec, File, Form, Input, Problems, RenderSettings},
    object::secret::KnownSecrets,
    source::{Root, Tree, Unit, address::inner_path},
};

/// What Helm itself calls a release that has no name.
const UNNAMED: &str = "release-name";

type Stream = Box<dyn Iterator<Item = Result<File, Problems>>>;

pub enum Inputs<'a> {
    /// The stream has more manifests, which are decrypted when their turn comes.
    Manifests(Box<Input>, Stream),
    /// A chart is still to be rendered, unless its last output can be used again.
    Unrendered(Box<Rendering<'a>>),
}

pub fn gather<'a>(
    mut tree: Tree,
    options: &'a RenderOptions,
    set: &SetContext,
) -> Result<Inputs<'a>, RenderError> {
    let decryptor = Decryptor::new(options.sops.clone(), options.timeout());
    let decrypt_all = |files: Vec<File>| -> Result<Vec<_>, _> {
        files.into_iter().map(|it| decryptor.decrypt(it)).collect()
    };
    let settings_files = decrypt_all(
        tree.files
            .extract_if(.., |it| bundle::is_settings(it))
            .collect(),
    )?;
    let member = options.member.as_deref();
    let marks_form = |file: &File| Form::named(file.base_name()).is_some();
    let is_plain = tree.units.is_empty() && !tree.files.iter().any(marks_form);
    let settings = match RenderSettings::read(&settings_files, member.map(|it| &*it.entry)) {
        Ok(settings) => settings,
        // The loader reports these beside the mistakes in the manifests.
        Err(_) if is_plain => RenderSettings::default(),
        Err(problems) => return Err(problems.into()),
    };
    match (settings.has_sets, settings_files.first(), member) {
        (true, Some(file), Some(_)) => {
            let message =
                "a set cannot have sets of its own; list them in the platform's sync.yaml";
            return Err(Problems::one(&file.name, message).into());
        }
        (true, ..) => return Err(RenderError::HasSets),
        (_, _, None) if !(settings.expand.is_empty() && options.expand.is_empty()) => {
            return Err(RenderError::HasSets);
        }
        _ => {}
    }
    let mut folder = SettingsFolder {
        file: settings_files.first().map(|it| it.name.clone()),
        root: None,
    };
    let values_files = settings.values_files.iter();
    let values_files = values_files.map(|path| folder.take_values(path, &mut tree));
    let mut values_files = decrypt_all(values_files.collect::<Result<_, _>>()?)?;
    let (mut chart, mut values) = (settings.chart.as_ref(), Vec::new());
    if let Some(member) = member {
        values_files.splice(..0, member.shared_values.iter().cloned());
        // The paths in a platform's entry start from the platform's folder, not the set's.
        let mut of_entry = SettingsFolder {
            file: Some(member.entry.origin(&[]).file),
            root: Some(member.root.clone()),
        };
        let with_keys = Decryptor::new(member.sops.clone(), options.timeout());
        for path in member.entry.values_files() {
            values.push(with_keys.decrypt(of_entry.take_values(path, &mut tree)?)?);
        }
        values.extend(member.entry.values_file());
        if let Some(spec) = member.entry.chart() {
            (chart, folder) = (Some(spec), of_entry);
        }
    }
    values.extend(decrypt_all(std::mem::take(&mut tree.values))?);
    let chart = chart.map(|spec| folder.chart(spec, &mut tree, options));
    let mut charts = Vec::from_iter(chart.transpose()?);
    let name = set.name.or(settings.name.as_deref());
    let namespace = set.namespace.or(settings.namespace.as_deref());
    let namespace = namespace.unwrap_or(member.map_or("default", |it| &it.owner.namespace));

    let is_first = |file: &mut File| bundle::is_needed_first(file.base_name());
    let first_files = decrypt_all(tree.files.extract_if(.., is_first).collect())?;
    let mut input = Input {
        source: tree.source(),
        warnings: tree.warnings(),
        files: [settings_files, first_files].concat(),
        values_files,
        values,
        entry: member.map(|it| it.entry.clone()),
        namespace: member.map(|_| namespace.into()),
        aliases: tree.aliases,
        start_template_process: Some(template_process::start),
        sets: options.sets.clone(),
        pipes: tree.pipes,
        ignore_waves: options.ignore_waves,
        problems: tree.problems,
        earlier: set.in_use.map(|it| it.objects.clone()).unwrap_or_default(),
        is_rendered: !(tree.units.is_empty() && charts.is_empty()),
        ..Input::default()
    };
    if input.is_rendered && !input.problems.is_empty() {
        return Err(input.problems.into());
    }

    input.source.has_units = !tree.units.is_empty();
    if input.is_rendered && !input.source.has_units {
        // `chart` in sync.yaml has taken the place of any unit on purpose.
        input.source.places.clear();
    }

    let (mut generators, mut secrets) = (Vec::new(), KnownSecrets::default());
    for Unit { form, root } in tree.units {
        if form == Form::Chart {
            charts.push(ChartContent::read(&root)?);
            continue;
        }
        let kustomization = Kustomization::read(&root, options, &decryptor)?;
        input.has_decrypted_files |= kustomization.has_decrypted_files();
        input.files.extend(kustomization.blank_files().cloned());
        input.blank_secret_file = input
            .blank_secret_file
            .or(kustomization.blank_secret_file());
        match kustomization.uses_helm() {
            true => generators.push(Generator::Kustomization(kustomization)),
            false => input.files.push(kustomization.build(options)?),
        }
    }
    let mut values = Value::Null;
    for content in charts {
        input.is_for_chart = true;
        input.files.extend(content.blank_templates());
        values = input.values_for_chart(&mut secrets)?.into();
        if name.is_none() {
            let warning =
                format!("the set has no name, so the chart is rendered as {UNNAMED}; give --name");
            input.warnings.push(warning);
        }
        let release = ReleaseSettings::new(
            name.unwrap_or(UNNAMED),
            namespace,
            values.clone(),
            bundle::single_values(&options.sets),
        )?;
        input.warnings.extend(joined_sets(&options.sets));
        generators.push(Generator::Chart(Chart::new(
            content,
            release,
            secrets.clone(),
        )));
    }

    let manifests = tree.files.into_iter().map(Ok).chain(tree.unread);
    let manifests = manifests.map(move |file| decryptor.decrypt(file?));
    let Some(generator) = generators.pop() else {
        return Ok(Inputs::Manifests(input.into(), Box::new(manifests)));
    };
    if let Some(other) = generators.first() {
        return Err(other.beside(generator.name()).into());
    }
    input
        .files
        .extend(manifests.collect::<Result<Vec<_>, _>>()?);
    Ok(Inputs::Unrendered(Box::new(Rendering {
        input,
        generator,
        options,
        name: name.map(Into::into),
        namespace: namespace.into(),
        values,
        edits: settings.edits,
        post_render: None,
        later_edits: Vec::new(),
    })))
}

/// Warns of `--set a=1,b=2`, which Helm takes for two values, and of `--set a={1,2}`, which is its list.
fn joined_sets(sets: &[String]) -> impl Iterator<Item = String> {
    let is_in_helms_form = |set: &str| {
        let (_, value) = set.split_once('=').unwrap_or_default();
        let has_second = value.split(',').skip(1).any(|it| it.contains('='));
        let is_list = value.starts_with('{') && value.ends_with('}');
        (has_second || is_list) && serde_json::from_str::<Value>(value).is_err()
    };
    let found = (1..).zip(sets).filter(move |(_, it)| is_in_helms_form(it));
    found.map(|(number, _)| {
        format!("--set number {number} is one text here, unlike in Helm; give --set for each value, and a list as JSON")
    })
}

/// The folder of `sync.yaml`, from which its paths start.
struct SettingsFolder {
    /// The name of that file.
    file: Option<Arc<str>>,
    root: Option<Root>,
}

impl SettingsFolder {
    fn problem(&self, key: &str, message: impl std::fmt::Display) -> Problems {
        let name = self.file.as_deref().unwrap_or(bundle::SETTINGS_NAME);
        Problems::one(format_args!("{name}: {key}"), message)
    }

    /// What the tree calls a file or folder inside this one.
    fn name_of(&self, path: &str) -> String {
        let file = self.file.as_deref().unwrap_or_default();
        let folder = file.rfind('/').map_or("", |slash| &file[..=slash]);
        format!("{folder}{path}")
    }

    fn root(&mut self, key: &str, tree: &mut Tree) -> Result<Root, Problems> {
        if self.root.is_none()
            && let Some(open) = tree.settings_root.take()
        {
            self.root = Some(open()?);
        }
        let missing = || {
            self.problem(
                key,
                "a path needs a folder to start from; give that folder with -f",
            )
        };
        self.root.clone().ok_or_else(missing)
    }

    /// Reads a file of `valuesFiles`, and takes it out of the manifests if it lies among them.
    fn take_values(&mut self, path: &str, tree: &mut Tree) -> Result<File, Problems> {
        let inner = inner_path(path).filter(|_| !path.starts_with('/'));
        if let Some(file) = inner.and_then(|path| tree.leave_out(&self.name_of(&path))) {
            return Ok(file);
        }
        let root = self.root("valuesFiles", tree)?;
        let file = root.read(&root.start, path);
        file.map_err(|error| self.problem("valuesFiles", error))
    }

    fn chart(
        &mut self,
        spec: &ChartSpec,
        tree: &mut Tree,
        options: &RenderOptions,
    ) -> Result<ChartContent, RenderError> {
        if options.only_lists && spec.from.contains("://") {
            return Err(RenderError::Skipped);
        } else if let Some(remote) = ChartContent::remote(spec, options) {
            return Ok(remote?);
        }
        if spec.version.is_some() || spec.name.is_some() {
            let message = "a chart in a folder has its own name and version; give only `from`";
            return Err(self.problem("chart", message).into());
        }
        let root = self.root("chart", tree)?;
        let chart = root.at(&spec.from);
        let chart = chart.map_err(|error| self.problem("chart", error))?;
        let written = inner_path(&spec.from);
        let real = chart
            .start
            .strip_prefix(&root.start)
            .ok()
            .and_then(Path::to_str);
        for folder in written
            .as_deref()
            .into_iter()
            .chain(real)
            .filter(|it| !it.is_empty())
        {
            tree.leave_out(&self.name_of(folder));
        }
        // `from: .` only repeats what the folder's Chart.yaml says.
        tree.units.retain(|unit| unit.root.start != chart.start);
        Ok(ChartContent::read(&chart)?)
    }
}
