//! Copies what a kustomization reaches, and rewrites its references to fit the copy.

use std::{
    collections::{HashMap, HashSet},
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;
use serde_json::Value;

use super::{
    helm_charts::{self, ChartHome},
    moved::MovedFiles,
    plugins,
    references::{OF_KUSTOMIZATION, OF_PLUGIN, Role, is_inline, is_key, select},
    remote_base,
    remote_origins::RemoteOrigins,
};
use crate::{
    bundle::{File, Form, Problems, read_documents, read_live},
    object::secret::KnownSecrets,
    render::{RenderOptions, decryption::Decryptor, private_copy::PrivateCopy},
    source::{
        Base, PathError, Root,
        address::{Address, Location, inner_path},
        normalize, relative,
    },
};

/// How deeply kustomizations may nest, and how many there may be in all. Only a circle gets near either limit.
const DEPTH: usize = 50;
const FOLDERS: usize = 20_000;

#[derive(Default)]
pub struct Collected {
    pub copy: PrivateCopy,
    pub decrypted: KnownSecrets,
    /// What goes into a Secret through a generator, encrypted or not.
    pub generator_secrets: Vec<String>,
    pub blank_files: Vec<File>,
    /// An empty file that a `secretGenerator` reads.
    pub blank_secret_file: Option<Arc<str>>,
    /// The folder of each source in the copy, and what stands for it in a message.
    pub places: Vec<(PathBuf, String)>,
    pub moved: MovedFiles,
    pub origins: RemoteOrigins,
    pub has_build_metadata: bool,
    pub uses_helm: bool,
    /// Whether a plugin's configuration is made or edited by a kustomization.
    pub has_built_plugins: bool,
}

/// Gets the kustomization of the first folder, if that has one, and returns the one to build.
pub type TopEdit<'a> = &'a dyn Fn(Option<Value>) -> Result<Value, Problems>;

pub struct Collector<'a> {
    edit: Option<TopEdit<'a>>,
    options: &'a RenderOptions,
    decryptor: &'a Decryptor,
    collected: Collected,
    /// Kustomizations and the configurations of plugins. They go into the copy last, so that no
    /// other reference to one of them puts its unchecked text back.
    checked: PrivateCopy,
    visited: HashSet<PathBuf>,
    visits: usize,
    /// The remote repositories that have been fetched, by their address without a folder.
    repositories: HashMap<String, Folder>,
}

/// One kustomization's folder.
#[derive(Clone)]
struct Folder {
    root: Root,
    /// The folder of the copy that stands for the top of this source.
    top: PathBuf,
    depth: usize,
}

impl Folder {
    fn in_copy(&self) -> PathBuf {
        let top = self.root.top.as_deref().unwrap_or(Path::new("/"));
        let start = &self.root.start;
        self.top.join(start.strip_prefix(top).unwrap_or(start))
    }

    fn problem(&self, error: impl Display) -> Problems {
        Problems::one(self.root.name(), error)
    }
}

impl<'a> Collector<'a> {
    /// Also returns the kustomization's folder in the copy.
    pub fn collect(
        root: &Root,
        edit: Option<TopEdit<'a>>,
        decrypted: KnownSecrets,
        options: &'a RenderOptions,
        decryptor: &'a Decryptor,
    ) -> Result<(PathBuf, Collected), Problems> {
        let mut collector = Self {
            options,
            decryptor,
            edit,
            collected: Collected {
                decrypted,
                ..Collected::default()
            },
            checked: PrivateCopy::default(),
            visited: HashSet::new(),
            visits: 0,
            repositories: HashMap::new(),
        };
        let folder = collector.add_source(root.clone());
        collector.kustomization(&folder, None)?;
        let mut collected = collector.collected;
        let added = collected.copy.add_all(Path::new(""), &collector.checked);
        added.map_err(|limit| folder.problem(limit))?;
        Ok((folder.in_copy(), collected))
    }

    fn add_source(&mut self, root: Root) -> Folder {
        let places = &mut self.collected.places;
        let top = PathBuf::from(format!("source-{}", places.len()));
        places.push((top.clone(), root.shown_top()));
        Folder {
            root,
            top,
            depth: 0,
        }
    }

    /// Copies a kustomization and all that it names. `plugin_user` is set if its resources are plugin configurations:
    /// it is the kustomization that uses them, from whose folder their paths start.
    fn kustomization(
        &mut self,
        folder: &Folder,
        plugin_user: Option<&Folder>,
    ) -> Result<(), Problems> {
        if !self.visited.insert(folder.in_copy()) && plugin_user.is_none() {
            return Ok(());
        }
        self.visits += 1;
        if folder.depth > DEPTH || self.visits > FOLDERS {
            return Err(folder.problem("its bases name each other in a circle; remove one"));
        }
        let mut found = Vec::new();
        for name in Form::KUSTOMIZATION_NAMES {
            match folder.root.read(&folder.root.start, name) {
                Err(PathError::Missing(_)) => {}
                file => found.push((name, file.map_err(|it| folder.problem(it))?)),
            }
        }
        let (edit, has_own) = (self.edit.take(), !found.is_empty());
        if edit.is_some() && !has_own {
            found.push((
                Form::KUSTOMIZATION_NAMES[0],
                File::new(folder.root.name(), Vec::new()),
            ));
        }
        let Ok([(name, file)]) = <[_; 1]>::try_from(found) else {
            return Err(folder.problem("it needs exactly one kustomization.yaml; check the path, and that its submodule is there"));
        };
        let file = self.decrypt(file, Role::Document)?;
        let mut documents = read_documents(&file)?.into_iter();
        let mut kustomization = documents.next().unwrap_or_default();
        if let Some(edit) = edit {
            kustomization = edit(has_own.then_some(kustomization))?;
        }
        self.collected.has_built_plugins |=
            plugin_user.is_some() && !plugins::only_lists_resources(&kustomization);
        self.collected.has_build_metadata |=
            !select(&mut kustomization, "buildMetadata").is_empty();
        let in_file = |problems: Problems| problems.inside(&file.name);
        self.add_charts(folder, &mut kustomization)
            .map_err(in_file)?;
        self.follow(folder, &mut kustomization, OF_KUSTOMIZATION, plugin_user)?;
        // Write the parsed document and not the original text, in which kustomize might find references that we
        // missed.
        let bytes = to_text([kustomization]).into();
        add(&mut self.checked, folder, name, &File { bytes, ..file })
    }

    fn add_charts(&mut self, folder: &Folder, kustomization: &mut Value) -> Result<(), Problems> {
        helm_charts::convert_old_form(kustomization);
        if select(kustomization, "helmCharts").is_empty() {
            return Ok(());
        }
        let mut globals = select(kustomization, "helmGlobals")
            .pop()
            .map(Value::take)
            .unwrap_or_default();
        let home = ChartHome::take(&mut globals);
        if let Value::Object(map) = kustomization {
            map.retain(|key, _| !is_key(key, "helmGlobals"));
            map.insert("helmGlobals".into(), globals);
        }
        let mut entries = select(kustomization, "helmCharts").into_iter();
        entries.try_for_each(|entry| self.add_chart(folder, &home, entry))
    }

    fn add_chart(
        &mut self,
        folder: &Folder,
        home: &ChartHome,
        entry: &mut Value,
    ) -> Result<(), Problems> {
        let (path, files) = home.chart(entry, &folder.root, self.options)?;
        self.collected.uses_helm = true;
        let added = self
            .collected
            .copy
            .add_all(&folder.in_copy().join(path), &files);
        added.map_err(|limit| folder.problem(limit))
    }

    fn follow(
        &mut self,
        folder: &Folder,
        document: &mut Value,
        fields: &[(&str, Role)],
        plugin_user: Option<&Folder>,
    ) -> Result<(), Problems> {
        for (path, role) in fields {
            for reference in select(document, path) {
                if let Some(written) = reference.as_str().filter(|it| !it.is_empty()) {
                    *reference = self.reference(folder, written, *role, plugin_user)?.into();
                }
            }
        }
        Ok(())
    }

    /// Copies what one reference names, and returns the reference as the copy has to spell it.
    fn reference(
        &mut self,
        folder: &Folder,
        written: &str,
        role: Role,
        plugin_user: Option<&Folder>,
    ) -> Result<String, Problems> {
        match role {
            Role::SecretLiteral => {
                let value = written.split_once('=').map_or(written, |(_, value)| value);
                self.collected.generator_secrets.push(value.into());
                Ok(written.into())
            }
            Role::Document if is_inline(written) => Ok(written.into()),
            Role::Plugin if is_inline(written) => {
                let text = self.plugins(&File::new(folder.root.name(), written.into()), folder)?;
                Ok(String::from_utf8_lossy(&text).into())
            }
            Role::Plugin => self.file_or_folder(folder, written, role, Some(folder)),
            Role::Resource => self.file_or_folder(folder, written, role, plugin_user),
            Role::Data { .. } if let Some((key, path)) = written.split_once('=') => Ok(format!(
                "{key}={}",
                self.file_or_folder(folder, path, role, None)?
            )),
            _ => self.file_or_folder(folder, written, role, None),
        }
    }

    fn file_or_folder(
        &mut self,
        folder: &Folder,
        written: &str,
        role: Role,
        plugin_user: Option<&Folder>,
    ) -> Result<String, Problems> {
        let addresses = remote_base::candidates(written);
        let is_local = addresses.is_empty()
            || (!written.contains(':') && folder.root.start.join(written).exists());
        let target = match is_local {
            true => self.find(folder, written, role)?,
            false => self.fetch(folder, &addresses, role)?,
        };
        let path = match target {
            Target::Folder(inner) => {
                let depth = folder.depth + 1;
                let inner = Folder { depth, ..inner };
                self.kustomization(&inner, plugin_user)?;
                let path = relative(&folder.in_copy(), &inner.in_copy());
                path.display().to_string()
            }
            Target::File(file) => {
                let file = self.prepare(file, role, plugin_user)?;
                let path = own_place(written, role, &file).filter(|_| is_local);
                let moved = &mut self.collected.moved;
                let path = path.unwrap_or_else(|| moved.add(written, role, file.base_name()));
                let copy = match plugin_user {
                    Some(_) => &mut self.checked,
                    None => &mut self.collected.copy,
                };
                add(copy, folder, &path, &file)?;
                path
            }
        };
        if role == Role::Plugin && path.contains(':') {
            let message = "has a colon in its path, so kustomize may take the path for a configuration; rename it";
            return Err(folder.problem(format!("{written} {message}")));
        }
        Ok(match remote_base::candidates(&path).is_empty() {
            true => path,
            false => format!("./{path}"),
        })
    }

    fn find(&self, folder: &Folder, written: &str, role: Role) -> Result<Target, Problems> {
        let in_copy = normalize(&folder.in_copy().join(written));
        match (folder.root.at(written), self.collected.copy.get(in_copy)) {
            (Ok(root), _)
                if root.start.is_dir() && matches!(role, Role::Resource | Role::Plugin) =>
            {
                Ok(Target::Folder(Folder {
                    root,
                    ..folder.clone()
                }))
            }
            // The file is not in the source, but a pulled chart has put it into the copy.
            (Err(PathError::Missing(name)), Some(bytes)) => {
                Ok(Target::File(File::new(name, bytes.into())))
            }
            _ => {
                let file = folder.root.read(&folder.root.start, written);
                file.map(Target::File).map_err(|it| folder.problem(it))
            }
        }
    }

    /// Decrypts a file, and follows the references of the plugins in it.
    fn prepare(
        &mut self,
        file: File,
        role: Role,
        plugin_user: Option<&Folder>,
    ) -> Result<File, Problems> {
        let (Role::Data { is_secret } | Role::Env { is_secret }) = role else {
            let mut file = self.decrypt(file, role)?;
            if matches!(role, Role::Resource | Role::Plugin) && file.bytes.trim_ascii().is_empty() {
                self.collected.blank_files.push(file.clone());
            }
            if let Some(user) = plugin_user {
                file.bytes = self.plugins(&file, user)?.into();
            }
            return Ok(file);
        };
        let keeps_comments = matches!(role, Role::Data { .. });
        let secrets = &mut self.collected.decrypted;
        let file = self
            .decryptor
            .decrypt_verbatim(file, keeps_comments, secrets)?;
        if is_secret {
            if file.bytes.trim_ascii().is_empty() {
                self.collected.blank_secret_file = Some(file.name.clone());
            }
            let text = String::from_utf8_lossy(&file.bytes);
            let values = text
                .lines()
                .filter_map(|line| Some(line.split_once('=')?.1.to_owned()));
            self.collected
                .generator_secrets
                .extend(values.chain([text.to_string()]));
        }
        Ok(file)
    }

    fn decrypt(&mut self, file: File, role: Role) -> Result<File, Problems> {
        let file = self.decryptor.decrypt(file)?;
        if !file.decrypted.is_empty() {
            let secrets = &mut self.collected.decrypted;
            for document in read_documents(&file)? {
                match role {
                    Role::Values => secrets.learn_values(&document, &file.decrypted),
                    _ => secrets.learn(&document, &file.decrypted),
                }
            }
        }
        Ok(file)
    }

    /// The configurations in this file, with their references rewritten.
    fn plugins(&mut self, file: &File, user: &Folder) -> Result<Vec<u8>, Problems> {
        let written = plugins::without_lists(read_documents(file)?);
        let mut documents = written.clone();
        for document in &mut documents {
            if !plugins::is_built_in(document) {
                return Err(Problems::one(&file.name, plugins::NOT_BUILT_IN));
            } else if document["kind"] == plugins::CHART_GENERATOR {
                let home = ChartHome::take(document);
                self.add_chart(user, &home, document)?;
            }
            self.follow(user, document, OF_PLUGIN, None)?;
        }
        // kustomize reads these as YAML 1.2, in which `yes` is text, so their own text is more exact.
        Ok(
            match documents == written && !plugins::may_name_chart(&file.bytes) {
                true => file.bytes.to_vec(),
                false => to_text(documents),
            },
        )
    }

    /// The first of the addresses that has manifests or a kustomization.
    fn fetch(
        &mut self,
        folder: &Folder,
        addresses: &[String],
        role: Role,
    ) -> Result<Target, Problems> {
        let mut failures = Problems::default();
        for text in addresses {
            let address = text.parse::<Address>();
            let address =
                address.map_err(|error| folder.problem(format!("a remote base: {error}")))?;
            // If the address could also be a Git repository's, a download counts only if it has manifests.
            let is_guess = addresses.len() > 1 && matches!(address.location, Location::Download(_));
            match self.fetch_one(address) {
                Ok(Target::Folder(_)) if is_guess => {}
                Ok(Target::File(file))
                    if is_guess && role == Role::Resource && !has_objects(&file) => {}
                Ok(target) => {
                    if let Target::Folder(base) = &target {
                        self.collected.origins.add(&base.top, text);
                    }
                    return Ok(target);
                }
                Err(problems) => failures.append(&problems),
            }
        }
        Err(failures.inside(folder.root.name()))
    }

    fn fetch_one(&mut self, Address { location, start }: Address) -> Result<Target, Problems> {
        let key = format!("{location:?}");
        if !self.repositories.contains_key(&key) {
            let root = match self.options.remote.fetch(Address {
                location,
                start: None,
            })? {
                Base::File(file) => return Ok(Target::File(file)),
                Base::Root(root) => root,
            };
            let folder = self.add_source(root);
            self.repositories.insert(key.clone(), folder);
        }
        let top = &self.repositories[&key];
        let root = top
            .root
            .at(&start.unwrap_or_default())
            .map_err(|it| top.problem(it))?;
        match root.start.is_dir() {
            true => Ok(Target::Folder(Folder {
                root,
                ..top.clone()
            })),
            false => root
                .read(&root.start, "")
                .map(Target::File)
                .map_err(|it| top.problem(it)),
        }
    }
}

fn add(copy: &mut PrivateCopy, folder: &Folder, path: &str, file: &File) -> Result<(), Problems> {
    let (path, is_secret) = (folder.in_copy().join(path), !file.decrypted.is_empty());
    let added = copy.add(path, &file.bytes, is_secret);
    added.map_err(|limit| Problems::one(&file.name, limit))
}

/// A file's path below the folder that names it. `None` if it is from outside, or if the copy may
/// have another text under its name.
fn own_place(written: &str, role: Role, file: &File) -> Option<String> {
    let (name, is_input) = (file.base_name(), role.is_generator_input());
    let has_other_text = Form::KUSTOMIZATION_NAMES.contains(&name)
        || (!file.decrypted.is_empty() && (is_input || role == Role::Values));
    inner_path(written).filter(|_| !written.starts_with('/') && !has_other_text)
}

fn has_objects(file: &File) -> bool {
    let mut has_any = false;
    read_live(std::slice::from_ref(file), |_, _| has_any = true).is_ok() && has_any
}

enum Target {
    File(File),
    Folder(Folder),
}

fn to_text(documents: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let mut texts = documents
        .into_iter()
        .map(|it| crate::object::json::escape_for_yaml(it.to_string()));
    format!("{}\n", texts.join("\n---\n")).into()
}
