//! The files that were fetched for one load, not yet decrypted or rendered.

use std::sync::Arc;

use super::{
    Snapshot,
    archive::{self, Part, Skipped},
    description,
    files::reader::{InputReader, UnreadFile},
    oci::{Artifact, Packaging},
};
use crate::bundle::{Alias, File, Problems, limits};

/// How many skipped files get a warning of their own.
const SKIPPED_SHOWN: usize = 20;

#[derive(Default)]
pub struct Tree {
    /// What is in memory: the content of archives, and the files that a load needs first.
    pub files: Vec<File>,
    /// The other manifests, which are read only when their turn comes.
    pub unread: InputReader,
    pub values: Vec<File>,
    /// The names of the inputs that are pipes.
    pub pipes: Vec<Arc<str>>,
    pub aliases: Vec<Alias>,
    /// The files that could not be read.
    pub problems: Problems,
    /// Of the local files, before they were read.
    pub snapshot: Snapshot,
    /// Each source, in words.
    pub(super) origins: Vec<String>,
    pub(super) skipped: Vec<(String, Skipped)>,
    /// All archives share the limit on input.
    unpacked_bytes: u64,
}

impl Tree {
    pub fn description(&self) -> String {
        description::of_all(&self.origins)
    }

    pub fn warnings(&self) -> Vec<String> {
        let skipped = &self.skipped;
        let (shown, rest) = skipped.split_at(skipped.len().min(SKIPPED_SHOWN));
        let each = shown
            .iter()
            .map(|(name, found)| format!("{name} is skipped: {}", found.advice()));
        let more = format!(
            "{} more files that may hold manifests are skipped",
            rest.len()
        );
        each.chain((!rest.is_empty()).then_some(more)).collect()
    }

    /// Reads the manifests that were left for later, each in one piece.
    pub fn read_all(&mut self) {
        for part in &mut self.unread {
            match (part, self.files.last_mut()) {
                (Ok(part), Some(file)) if part.lines_before > 0 => {
                    file.bytes.to_mut().extend_from_slice(&part.bytes)
                }
                (Ok(file), _) => self.files.push(file),
                (Err(problems), _) => self.problems.append(&problems),
            }
        }
    }

    pub(super) fn read(&mut self, unread: UnreadFile) -> Option<File> {
        let file = self.unread.read_whole(unread)?;
        file.map_err(|problems| self.problems.append(&problems))
            .ok()
    }

    pub(super) fn add_archive(&mut self, file: &File) -> Result<(), Problems> {
        self.unpack(&file.name, &[Part::named(file.base_name(), &file.bytes)])
    }

    pub(super) fn add_artifact(&mut self, name: &str, artifact: &Artifact) -> Result<(), Problems> {
        self.origins.push(description::of_artifact(artifact));
        let parts = artifact
            .layers
            .iter()
            .map(|(packaging, bytes)| match packaging {
                Packaging::Folder => Part::named(".tgz", bytes),
                Packaging::File(path) => Part::titled(path, bytes),
            });
        self.unpack(name, &Vec::from_iter(parts))
    }

    /// Refuses an archive without manifests, which beside other input would look like a bundle that has shrunk.
    fn unpack(&mut self, name: &str, parts: &[Part]) -> Result<(), Problems> {
        let mut left = limits::INPUT as u64 - self.unpacked_bytes;
        let unpacked = archive::unpack(name, parts, &mut left);
        self.unpacked_bytes = limits::INPUT as u64 - left;
        let unpacked = unpacked.map_err(|error| Problems::one(name, error))?;
        if unpacked.files.is_empty() {
            let message = "it holds no .yaml, .yml or .json file; make it again";
            return Err(Problems::one(name, message));
        }
        self.aliases.extend(unpacked.aliases);
        let named = |(path, found)| (format!("{name}/{path}"), found);
        self.skipped.extend(unpacked.skipped.into_iter().map(named));
        self.files.extend(unpacked.files);
        Ok(())
    }
}
