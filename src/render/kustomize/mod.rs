//! Kustomizations, through the `kustomize` program.
//!
//! kustomize runs on a private copy, with its own restriction to each kustomization's folder in force.
//! A file that is named from outside its folder is copied into it. So a reference that `collector`
//! does not know makes the build fail, and reads nothing.

mod collector;
mod helm_charts;
mod moved;
mod plugins;
mod references;
mod remote_base;
mod remote_origins;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Value, json};

use self::collector::{Collected, Collector, TopEdit};
use super::{RenderOptions, decryption::Decryptor, error::program_failed};
use crate::{
    bundle::{File, Problems, read_live},
    object::{Digest, secret::KnownSecrets},
    program::{self, Program, ProgramError, Scratch},
    source::{Root, relative},
};

/// A proxy address on which nothing listens, so kustomize cannot fetch. Every remote base is in the copy already.
const NO_NETWORK: &str = "http://127.0.0.1:0";

pub struct Kustomization {
    /// As messages show it.
    pub name: String,
    /// Its folder in the private copy.
    start: PathBuf,
    collected: Collected,
}

impl Kustomization {
    pub fn read(
        root: &Root,
        options: &RenderOptions,
        decryptor: &Decryptor,
    ) -> Result<Self, Problems> {
        Self::of(
            root,
            Collector::collect(root, None, KnownSecrets::default(), options, decryptor)?,
        )
    }

    /// `edit` gets the folder's own kustomization, if it has one, and returns the one to build.
    pub fn read_edited(
        root: &Root,
        edit: TopEdit,
        secrets: KnownSecrets,
        options: &RenderOptions,
        decryptor: &Decryptor,
    ) -> Result<Self, Problems> {
        Self::of(
            root,
            Collector::collect(root, Some(edit), secrets, options, decryptor)?,
        )
    }

    /// A kustomization over manifests in memory. They may hold secrets, so they are never written to a disk.
    pub fn of_manifests(
        name: &str,
        manifests: &[File],
        mut kustomization: Value,
    ) -> Result<Self, Problems> {
        let (mut collected, start) = (Collected::default(), PathBuf::from("rendered"));
        let text = Vec::from_iter(manifests.iter().map(|it| &*it.bytes)).join(&b"\n---\n"[..]);
        kustomization["resources"] = json!(["manifests.yaml"]);
        let own = File::default().with_documents(&[kustomization]).bytes;
        for (path, bytes) in [("manifests.yaml", &*text), ("kustomization.yaml", &*own)] {
            let added = collected.copy.add(start.join(path), bytes, true);
            added.map_err(|limit| Problems::one(name, limit))?;
        }
        let name = name.into();
        Ok(Self {
            name,
            start,
            collected,
        })
    }

    fn of(root: &Root, (start, collected): (PathBuf, Collected)) -> Result<Self, Problems> {
        let name = root.name();
        if collected.uses_helm && collected.has_built_plugins {
            let message = "helmCharts cannot be used beside a kustomization that edits generators or transformers, which could point Helm outside the source; give their final text in files";
            return Err(Problems::one(name, message));
        }
        Ok(Self {
            name,
            start,
            collected,
        })
    }

    pub fn uses_helm(&self) -> bool {
        self.collected.uses_helm
    }

    pub fn has_decrypted_files(&self) -> bool {
        self.collected.copy.has_secrets()
    }

    /// The resources that are empty, as a failed `command > FILE` leaves them.
    pub fn blank_files(&self) -> impl Iterator<Item = &File> {
        self.collected.blank_files.iter()
    }

    pub fn blank_secret_file(&self) -> Option<Arc<str>> {
        self.collected.blank_secret_file.clone()
    }

    /// A digest of all copied files, which does not depend on where the source is on disk.
    pub fn digest(&self) -> Digest {
        let line = |(path, bytes): (&Path, &[u8])| {
            let path = relative(&self.start, path);
            format!("{} {}\0", Digest::of_bytes(bytes), path.display())
        };
        let lines = std::collections::BTreeSet::from_iter(self.collected.copy.iter().map(line));
        Digest::of_bytes(String::from_iter(lines))
    }

    pub fn build(&self, options: &RenderOptions) -> Result<File, Problems> {
        let build = |folder: &Path| {
            let reword = |mut message: String| {
                // In reverse order, since `source-1` is a prefix of `source-10`.
                for (place, name) in self.collected.places.iter().rev() {
                    let path = folder.join("files").join(place).display().to_string();
                    message = message
                        .replace(&format!("{path}/"), name)
                        .replace(&path, name);
                }
                self.collected.moved.restore(&message)
            };
            let output = self.run_kustomize(folder, options);
            output.map_err(|error| program_failed(&self.name, error, &self.all_secrets(), reword))
        };
        let output = self.collected.copy.with_folder(build);
        let mut output = output.map_err(|error| Problems::one(&self.name, error))??;
        let Collected {
            moved,
            origins,
            has_build_metadata,
            ..
        } = &self.collected;
        if let Some(text) = str::from_utf8(&output).ok().filter(|_| !moved.is_empty()) {
            output = moved.restore(text).into();
        }
        if *has_build_metadata && let Ok(text) = str::from_utf8(&output) {
            output = origins.restore(text).into();
        }
        Ok(File {
            secrets: Some(Arc::new(self.collected.decrypted.finder())),
            ..File::new(format!("{} (built)", self.name), output)
        })
    }

    fn run_kustomize(
        &self,
        folder: &Path,
        options: &RenderOptions,
    ) -> Result<Vec<u8>, ProgramError> {
        let start = |name| Program::isolated(name, folder, options.timeout());
        let (mut kustomize, command) = match start("kustomize") {
            Ok(program) => (program, "build"),
            Err(missing) => (start("kubectl").map_err(|_| missing)?, "kustomize"),
        };
        kustomize
            .args([command])
            .args([folder.join("files").join(&self.start)]);
        kustomize
            .env("HTTP_PROXY", NO_NETWORK)
            .env("HTTPS_PROXY", NO_NETWORK);
        kustomize.env("GIT_ALLOW_PROTOCOL", "none");
        if self.uses_helm() {
            kustomize
                .args(["--enable-helm", "--helm-command"])
                .args([program::find("helm")?]);
            kustomize.args(
                options
                    .kube_version
                    .iter()
                    .map(|it| format!("--helm-kube-version={it}")),
            );
            kustomize.args(
                options
                    .api_versions
                    .iter()
                    .map(|it| format!("--helm-api-versions={it}")),
            );
        }
        // kustomize writes a chart's values to a temporary file.
        let in_memory = (self.uses_helm() && self.has_decrypted_files()).then(Scratch::in_memory);
        if let Some(Ok(scratch)) = &in_memory {
            kustomize.env("TMPDIR", scratch.path());
        }
        kustomize.run()
    }

    /// A message of kustomize may quote a whole Secret, also one that was never encrypted.
    fn all_secrets(&self) -> KnownSecrets {
        let mut secrets = self.collected.decrypted.clone();
        for text in &self.collected.generator_secrets {
            secrets.learn_text("", text);
        }
        for (_, bytes) in self.collected.copy.iter() {
            let _ = read_live(&[File::new("", bytes.into())], |_, object| {
                secrets.learn(object, &Default::default())
            });
        }
        secrets
    }
}
