//! The files that were fetched for one load, not yet decrypted or rendered.

use std::{path::Path, sync::Arc};

use super::{
    PathError, Root, Snapshot, Unit,
    archive::{self, Layers, Packaging, Part, Skipped},
    description,
    files::reader::{InputReader, UnreadFile},
};
use crate::{
    bundle::{self, Alias, File, Form, Problems, limits},
    inventory::SourceInfo,
    program::Scratch,
};

/// How many skipped files get a warning of their own.
const SKIPPED_SHOWN: usize = 20;

#[derive(Default)]
pub struct Tree {
    /// What is in memory: the content of archives, and the files that a load needs first.
    pub files: Vec<File>,
    /// The other manifests, which are read only when their turn comes.
    pub unread: InputReader,
    /// The kustomizations and charts, none of whose files is among the manifests.
    pub units: Vec<Unit>,
    /// Opens the folder of `sync.yaml`. It is lazy because an archive has to be written to disk first, which few
    /// bundles need.
    pub settings_root: Option<Box<dyn FnOnce() -> Result<Root, Problems>>>,
    pub values: Vec<File>,
    /// How many files `--values` names. One that could not be read is among the problems.
    pub named_values: usize,
    /// The names of the inputs that are pipes.
    pub pipes: Vec<Arc<str>>,
    pub aliases: Vec<Alias>,
    /// The files that could not be read.
    pub problems: Problems,
    /// A snapshot of the local files from before they were read.
    pub snapshot: Snapshot,
    origins: Vec<SourceInfo>,
    pub(super) skipped: Vec<(String, Skipped)>,
    /// All archives share the limit on input.
    unpacked_bytes: u64,
}

impl Tree {
    pub fn source(&self) -> SourceInfo {
        description::of_all(&self.origins)
    }

    /// How many sources it was fetched from.
    pub fn origins(&self) -> usize {
        self.origins.len()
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

    /// Takes the file of this name, or those in the folder of this name, out of the manifests. Returns
    /// the file if it is one of an archive.
    pub fn leave_out(&mut self, name: &str) -> Option<File> {
        let is_it = |other: &str| Path::new(other).starts_with(name);
        self.unread.queue.retain(|it| !it.path.starts_with(name));
        self.skipped.retain(|(other, _)| !is_it(other));
        let taken = Vec::from_iter(self.files.extract_if(.., |file| is_it(&file.name)));
        taken.into_iter().find(|file| *file.name == *name)
    }

    pub(super) fn add_origin(&mut self, origin: SourceInfo) {
        self.origins.push(origin);
    }

    pub(super) fn add_unit(&mut self, unit: Unit) -> Result<(), Problems> {
        let root = unit.root.clone();
        match root.read(&root.start, bundle::SETTINGS_NAME) {
            Ok(file) if bundle::is_settings(&file) => {
                self.files.push(file);
                self.settings_root = Some(Box::new(|| Ok(root)));
            }
            Ok(_) | Err(PathError::Missing(_)) => {}
            Err(error) => return Err(Problems::one(root.name(), error)),
        }
        self.units.push(unit);
        Ok(())
    }

    pub(super) fn add_download(
        &mut self,
        name: &str,
        layers: Layers,
        start: Option<&str>,
    ) -> Result<(), Problems> {
        match &*layers.0 {
            [(Packaging::Named(base_name), bytes)]
                if !Part::is_archive(base_name) && start.is_none() =>
            {
                self.files.push(File::new(name, bytes.to_vec()));
                Ok(())
            }
            _ => self.add_archive(name, layers, start),
        }
    }

    /// Refuses an archive without manifests, which beside other input would look like a bundle that has shrunk.
    pub(super) fn add_archive(
        &mut self,
        name: &str,
        layers: Layers,
        start: Option<&str>,
    ) -> Result<(), Problems> {
        let mut left = limits::INPUT as u64 - self.unpacked_bytes;
        let unpacked = archive::unpack(name, &layers.parts(), start, &mut left);
        self.unpacked_bytes = limits::INPUT as u64 - left;
        let unpacked = unpacked.map_err(|error| Problems::one(name, error))?;
        if unpacked.files.is_empty() {
            let message = "it holds no .yaml, .yml or .json file; make it again";
            return Err(Problems::one(name, message));
        }
        let owned_name = name.to_owned();
        let open = move || write_out(&owned_name, &layers, &unpacked.start);
        let at_start = unpacked.files.iter().filter(|file| file.folder.is_empty());
        if let Some(form) = at_start.filter_map(Form::of).min() {
            return self.add_unit(Unit {
                form,
                root: open()?,
            });
        } else if unpacked.files.iter().any(bundle::is_settings) {
            self.settings_root = Some(Box::new(open));
        }
        self.aliases.extend(unpacked.aliases);
        let named = |(path, found)| (format!("{name}/{path}"), found);
        self.skipped.extend(unpacked.skipped.into_iter().map(named));
        self.files.extend(unpacked.files);
        Ok(())
    }
}

impl Root {
    /// Checks the archive, and writes it to disk.
    pub(super) fn of_archive(
        name: &str,
        layers: &Layers,
        start: Option<&str>,
    ) -> Result<Self, Problems> {
        let unpacked = archive::unpack(name, &layers.parts(), start, &mut (limits::INPUT as u64));
        let unpacked = unpacked.map_err(|error| Problems::one(name, error))?;
        write_out(name, layers, &unpacked.start)
    }

    /// A new scratch folder, which lasts as long as this and its clones.
    pub fn empty(name: &str) -> Result<Self, Problems> {
        let folder = Scratch::new().map_err(|error| Problems::one(name, error))?;
        Ok(Self::fetched(name, folder.into()))
    }
}

fn write_out(name: &str, layers: &Layers, start: &str) -> Result<Root, Problems> {
    let failed = |error: &dyn std::fmt::Display| Problems::one(name, error);
    let folder = Scratch::new().map_err(|it| failed(&it))?;
    let written = layers.write_to(folder.path());
    written.map_err(|it| {
        failed(&format!(
            "it cannot be unpacked: {it}; check the room in TMPDIR"
        ))
    })?;
    let root = Root::fetched(name, folder.into()).at(start);
    root.map_err(|it| failed(&it))
}
