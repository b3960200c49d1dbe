//! Bundles that come in one piece: archives on disk, and artifacts in a registry.

use std::{io, path::Path, sync::Arc};

use parking_lot::Mutex;

use super::files::walk;
use crate::{
    bundle::{Alias, File, Problems, limits},
    source::{
        archive::{self, FileRules, Part, Skipped},
        oci::{Artifact, Packaging, Reference, Repository},
    },
};

const RULES: FileRules = FileRules {
    is_manifest: |name| walk::is_manifest(Path::new(name)),
    may_be_folder: |name| walk::may_be_folder(Path::new(name), &io::ErrorKind::NotFound.into()),
};

/// Unpacks the archives of one load, which share the limit on input.
pub struct Unpacker {
    bytes_left: u64,
    pub aliases: Vec<Alias>,
    pub skipped: Vec<(String, Skipped)>,
}

impl Unpacker {
    pub fn new() -> Self {
        Self {
            bytes_left: limits::INPUT as u64,
            aliases: Vec::new(),
            skipped: Vec::new(),
        }
    }

    pub fn archive(&mut self, file: &File) -> Result<Vec<File>, Problems> {
        let part = Part::named(file.base_name(), &file.bytes);
        // Like any file that is named by itself, a compressed one counts whatever its name.
        let rules = match part.is_tar() {
            true => RULES,
            false => FileRules {
                is_manifest: |_| true,
                ..RULES
            },
        };
        self.unpack(&file.name, &[part], rules)
    }

    pub fn artifact(&mut self, name: &str, artifact: &Artifact) -> Result<Vec<File>, Problems> {
        let parts = artifact
            .layers
            .iter()
            .map(|(packaging, bytes)| match packaging {
                Packaging::Folder => Part::named(".tgz", bytes),
                Packaging::File(path) => Part::titled(path, bytes),
            });
        self.unpack(name, &Vec::from_iter(parts), RULES)
    }

    /// An empty one beside other input would otherwise look like a bundle that has shrunk.
    fn unpack(
        &mut self,
        name: &str,
        parts: &[Part],
        rules: FileRules,
    ) -> Result<Vec<File>, Problems> {
        match archive::unpack(name, parts, rules, &mut self.bytes_left) {
            Ok(unpacked) if unpacked.files.is_empty() => Err(Problems::one(
                name,
                "it holds no .yaml, .yml or .json file; make it again",
            )),
            Ok(unpacked) => {
                self.aliases.extend(unpacked.aliases);
                let named = |(path, found)| (format!("{name}/{path}"), found);
                self.skipped.extend(unpacked.skipped.into_iter().map(named));
                Ok(unpacked.files)
            }
            Err(error) => Err(Problems::one(name, error)),
        }
    }
}

/// A reference, and the artifact that it last named. That stays packed, for a reload after a
/// change of values while the registry is down.
pub struct Remote {
    pub repository: Repository,
    pulled: Mutex<Option<Arc<Artifact>>>,
}

impl Remote {
    pub fn new(repository: Repository) -> Arc<Self> {
        Arc::new(Self {
            repository,
            pulled: Mutex::default(),
        })
    }

    pub fn name(&self) -> String {
        format!("{}{}", Reference::SCHEME, self.repository.reference)
    }

    pub fn pulled(&self) -> Option<Arc<Artifact>> {
        self.pulled.lock().clone()
    }

    /// Returns whether there is a new artifact. This blocks.
    pub fn pull(&self) -> Result<bool, Problems> {
        let pulled = self.repository.pull(self.pulled().as_deref());
        let Some(artifact) = pulled.map_err(|error| Problems::one(self.name(), error))? else {
            return Ok(false);
        };
        *self.pulled.lock() = Some(Arc::new(artifact));
        Ok(true)
    }
}
