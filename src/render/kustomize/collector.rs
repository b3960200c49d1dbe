//! Copies what a kustomization reaches, and rewrites its references to fit the copy.

use std::{
    collections::{HashMap, HashSet},
    fmt::Display,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use serde_json::Value;

use super::{
    helm_charts::ChartHome,
    references::{OF_KUSTOMIZATION, OF_PLUGIN, Role, is_inline, is_key, select},
    remote_base,
};
use crate::{
    bundle::{File, Form, Problems, read_documents, read_live},
    object::{Digest, secret::KnownSecrets},
    render::{RenderOptions, decryption::Decryptor, private_copy::PrivateCopy},
    source::{
        Base, PathError, Root,
        address::{Address, inner_path},
        normalize,
    },
};

/// Of kustomizations inside each other, and of all together. Only a circle gets near either.
const DEPTH: usize = 50;
const FOLDERS: usize = 20_000;

#[derive(Default)]
pub struct Collected {
    pub copy: PrivateCopy,
    pub decrypted: KnownSecrets,
    /// What goes into a Secret through a generator, encrypted or not.
    pub generator_secrets: Vec<String>,
    pub blank_files: Vec<File>,
    /// The folder of each source in the copy, and what stands for it in a message.
    pub places: Vec<(PathBuf, String)>,
    pub uses_helm: bool,
    /// Whether a plugin's configuration is itself the output of a kustomization.
    pub has_built_plugins: bool,
}

pub struct Collector<'a> {
    options: &'a RenderOptions,
    decryptor: &'a Decryptor,
    collected: Collected,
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
        options: &'a RenderOptions,
        decryptor: &'a Decryptor,
    ) -> Result<(PathBuf, Collected), Problems> {
        let mut collector = Self {
            options,
            decryptor,
            collected: Collected::default(),
            visited: HashSet::new(),
            visits: 0,
            repositories: HashMap::new(),
        };
        let folder = collector.add_source(root.clone());
        collector.kustomization(&folder, None)?;
        Ok((folder.in_copy(), collector.collected))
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

    /// With `plugin_user`, its resources configure plugins, whose paths start from that folder.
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
        let Ok([(name, file)]) = <[_; 1]>::try_from(found) else {
            return Err(folder.problem("it needs exactly one kustomization.yaml; check the path, and that its submodule is there"));
        };
        let file = self.decrypt(file)?;
        let mut documents = read_documents(&file)?.into_iter();
        let mut kustomization = documents.next().unwrap_or_default();
        let in_file = |problems: Problems| problems.inside(&file.name);
        self.add_charts(folder, &mut kustomization)
            .map_err(in_file)?;
        self.follow(folder, &mut kustomization, OF_KUSTOMIZATION, plugin_user)?;
        // kustomize reads what was followed here, and not a text that it might read differently.
        self.add(
            folder,
            name,
            &File {
                bytes: to_text([kustomization]).into(),
                ..file
            },
        )
    }

    fn add_charts(&mut self, folder: &Folder, kustomization: &mut Value) -> Result<(), Problems> {
        if !select(kustomization, "helmChartInflationGenerator").is_empty() {
            return Err(Problems::one(
                "helmChartInflationGenerator",
                "it is not supported; use helmCharts",
            ));
        }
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

    /// Returns what takes its place in the copy.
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
        let start = &folder.root.start;
        let addresses = remote_base::candidates(written);
        let is_local =
            addresses.is_empty() || (!written.contains(':') && start.join(written).exists());
        let target = match folder.root.at(written) {
            _ if !is_local => self.fetch(folder, &addresses, role)?,
            Ok(root) if root.start.is_dir() && matches!(role, Role::Resource | Role::Plugin) => {
                Target::Folder(Folder {
                    root,
                    ..folder.clone()
                })
            }
            // A chart that was pulled has brought it.
            Err(PathError::Missing(_))
                if self
                    .collected
                    .copy
                    .get(normalize(&folder.in_copy().join(written)))
                    .is_some() =>
            {
                return Ok(written.into());
            }
            _ => Target::File(
                folder
                    .root
                    .read(start, written)
                    .map_err(|it| folder.problem(it))?,
            ),
        };
        let file = match target {
            Target::File(file) => file,
            Target::Folder(inner) => {
                self.collected.has_built_plugins |= role == Role::Plugin;
                let inner = Folder {
                    depth: folder.depth + 1,
                    ..inner
                };
                self.kustomization(&inner, plugin_user)?;
                return Ok(relative(&folder.in_copy(), &inner.in_copy())
                    .display()
                    .to_string());
            }
        };
        let file = self.prepare(file, role, plugin_user)?;
        let is_data = matches!(role, Role::Data { .. } | Role::Env { .. });
        // A generator's decrypted file gets a place of its own, since a resource of that name has another text.
        let stays =
            is_local && !written.starts_with('/') && (file.decrypted.is_empty() || !is_data);
        let path = inner_path(written).filter(|_| stays).unwrap_or_else(|| {
            format!(
                ".sync-files/{:.16}/{}",
                Digest::of_bytes(written),
                file.base_name()
            )
        });
        self.add(folder, &path, &file)?;
        Ok(path)
    }

    /// Decrypts a file, and follows the references of the plugins in it.
    fn prepare(
        &mut self,
        file: File,
        role: Role,
        plugin_user: Option<&Folder>,
    ) -> Result<File, Problems> {
        let (Role::Data { is_secret } | Role::Env { is_secret }) = role else {
            let file = self.decrypt(file)?;
            if role == Role::Resource && file.bytes.trim_ascii().is_empty() {
                self.collected.blank_files.push(file.clone());
            }
            let text = plugin_user
                .map(|user| self.plugins(&file, user))
                .transpose()?;
            return Ok(File {
                bytes: text.map_or(file.bytes.clone(), Into::into),
                ..file
            });
        };
        let file = self
            .decryptor
            .decrypt_verbatim(file, &mut self.collected.decrypted)?;
        if is_secret {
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

    fn decrypt(&mut self, file: File) -> Result<File, Problems> {
        let file = self.decryptor.decrypt(file)?;
        if !file.decrypted.is_empty() {
            for document in read_documents(&file)? {
                self.collected.decrypted.learn(&document, &file.decrypted);
            }
        }
        Ok(file)
    }

    /// The configurations in this file, with their references rewritten.
    fn plugins(&mut self, file: &File, user: &Folder) -> Result<Vec<u8>, Problems> {
        let mut documents = read_documents(file)?;
        for document in &mut documents {
            let is_function = |it: &str| document["metadata"]["annotations"].get(it).is_some();
            let is_built_in = document["apiVersion"] == "builtin";
            if !is_built_in
                || ["config.kubernetes.io/function", "config.k8s.io/function"]
                    .into_iter()
                    .any(is_function)
            {
                let message = "this is not a built-in generator or transformer, and plugins never run; use a built-in one, or pipe in the output of kustomize";
                return Err(Problems::one(&file.name, message));
            }
            if document["kind"] == "HelmChartInflationGenerator" {
                let home = ChartHome::take(document);
                self.add_chart(user, &home, document)?;
            }
            self.follow(user, document, OF_PLUGIN, None)?;
        }
        Ok(to_text(documents))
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
            // A repository's page is no file of manifests.
            let is_usable = |file: &File| {
                addresses.len() == 1
                    || role != Role::Resource
                    || read_live(std::slice::from_ref(file), |_, _| {}).is_ok()
            };
            match self.fetch_one(address) {
                Ok(Target::File(file)) if !is_usable(&file) => {}
                Ok(target) => return Ok(target),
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

    fn add(&mut self, folder: &Folder, path: &str, file: &File) -> Result<(), Problems> {
        let (path, is_secret) = (folder.in_copy().join(path), !file.decrypted.is_empty());
        let added = self.collected.copy.add(path, &file.bytes, is_secret);
        added.map_err(|limit| Problems::one(&file.name, limit))
    }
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

/// The way from one folder of the copy to a path in it.
pub fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    let path: PathBuf = up.chain(to.iter().skip(shared)).collect();
    if path.as_os_str().is_empty() {
        ".".into()
    } else {
        path
    }
}
