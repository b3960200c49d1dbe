//! The files of some folders at one moment, with their links resolved.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    reader::{UnreadFile, unreadable},
    snapshot::{Reached, Snapshot},
    walk::{FoundFile, Walk},
};
use crate::{
    bundle::{self, Form, Problems},
    source::{
        Root, Tree, Unit,
        address::split_start,
        archive::{Layers, Part, Skipped},
        git,
    },
};

#[derive(Default)]
pub struct Listing {
    manifests: Walk,
    pub(super) values: Walk,
    /// Each `kustomization.yaml` and `Chart.yaml` of a unit. When a link above one is swapped, its real path changes.
    markers: Walk,
    units: Vec<Unit>,
    /// Each folder of manifests, under the name that its files are listed with.
    folders: Vec<(PathBuf, Root)>,
    /// Each archive that was named with `//PATH`.
    starts: Vec<(PathBuf, String)>,
    reached: Reached,
}

impl Listing {
    pub fn new(reached: &Reached) -> Self {
        Self {
            reached: reached.clone(),
            ..Self::default()
        }
    }

    /// A file, a folder, or `ROOT//PATH`.
    pub fn add(&mut self, path: &Path) -> Result<(), Problems> {
        let failed = |error: &dyn std::fmt::Display| Problems::one(path.display(), error);
        let split = path.to_str().map(split_start).transpose();
        let (top, start) = match split.map_err(|it| failed(&it))? {
            Some((top, Some(start))) => (Path::new(top), start),
            _ if path.is_dir() => {
                let root = Root::local(path, None, self.reached.clone());
                return self.add_root(path, root.map_err(|it| unreadable(path, &it))?);
            }
            _ => {
                self.manifests.add(path);
                return Ok(());
            }
        };
        if top.is_file() {
            self.starts.push((top.into(), start));
            self.manifests.add(top);
            return Ok(());
        }
        let root = Root::local(top, Some(top), self.reached.clone());
        let root = root.map_err(|it| unreadable(top, &it))?.at(&start);
        self.add_root(path, root.map_err(|it| failed(&it))?)
    }

    /// Adds a unit, or a folder of plain manifests. A link among those manifests may not leave the source.
    pub fn add_root(&mut self, shown: &Path, root: Root) -> Result<(), Problems> {
        let Some(form) = root.form()? else {
            let boundary = root.top.as_deref();
            self.manifests.add_within(shown, &root.start, boundary);
            self.folders.push((shown.into(), root));
            return Ok(());
        };
        let markers = Form::FILE_NAMES.map(|name| shown.join(name));
        let markers = markers.iter().filter(|path| path.exists());
        markers.for_each(|path| self.markers.add(path));
        self.units.push(Unit { form, root });
        Ok(())
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&[&self.manifests, &self.values, &self.markers])
    }

    /// The files in its folders that are not read although they may hold manifests.
    fn skipped(&self) -> Vec<(String, Skipped)> {
        let is_read = |path: &Path| self.manifests.has_found(path) || self.values.has_found(path);
        let others = self.manifests.others.iter();
        others
            .filter(|(_, real_path)| !is_read(real_path))
            .filter_map(|(path, real_path)| {
                let found = Skipped::recognise(path, fs::File::open(real_path).ok()?)?;
                Some((path.display().to_string(), found))
            })
            .collect()
    }

    /// A file that cannot be read is noted, so that the others are still checked.
    pub fn fetch_into(mut self, tree: &mut Tree) -> Result<(), Problems> {
        tree.skipped.extend(self.skipped());
        tree.aliases.append(&mut self.manifests.aliases);
        for (path, error) in &self.manifests.errors {
            tree.problems.append(&unreadable(path, error));
        }
        let empty_folders = self.manifests.empty_folders.iter();
        for (path, _) in empty_folders.filter(|(_, real_path)| git::is_submodule(real_path)) {
            let message = format!("this {}", git::NOT_CHECKED_OUT);
            tree.problems.push(path.display(), message);
        }
        for found in std::mem::take(&mut self.manifests.files) {
            // A values file may lie among the manifests.
            if self
                .values
                .files
                .iter()
                .all(|it| it.real_path != found.real_path)
            {
                self.fetch_file(found, tree)?;
            }
        }
        let roots = self.folders.into_iter().map(|(_, root)| root);
        tree.unread.roots.extend(roots);
        self.units.into_iter().try_for_each(|it| tree.add_unit(it))
    }

    fn fetch_file(&self, found: FoundFile, tree: &mut Tree) -> Result<(), Problems> {
        let base_name = found.path.file_name().unwrap_or_default();
        let base_name = base_name.to_string_lossy().into_owned();
        let start = self.starts.iter().find(|(path, _)| *path == found.path);
        let is_archive = Part::is_archive(&base_name) || start.is_some();
        let unread = UnreadFile {
            path: found.path.clone(),
            real_path: found.real_path,
            folder: found.folder,
        };
        if !is_archive && !bundle::is_needed_first(&base_name) {
            tree.unread.queue.push_back(unread);
            return Ok(());
        }
        let Some(file) = tree.read(unread) else {
            return Ok(());
        };
        if is_archive {
            let layers = Layers::file(&base_name, file.bytes.into_owned().into());
            return tree.add_archive(&file.name, layers, start.map(|(_, it)| it.as_str()));
        }
        if bundle::is_settings(&file) {
            let root = self.root_of_settings(&found.path);
            tree.settings_root = Some(Box::new(|| root));
        }
        tree.files.push(file);
        Ok(())
    }

    fn root_of_settings(&self, path: &Path) -> Result<Root, Problems> {
        let folder = path.parent().unwrap_or(path);
        let mut folders = self.folders.iter();
        match folders.find(|(shown, _)| shown == folder || shown == path) {
            Some((shown, root)) if shown == folder => Ok(root.clone()),
            Some((_, root)) => root
                .at("..")
                .map_err(|it| Problems::one(path.display(), it)),
            None => Root::local(&Path::new(".").join(folder), None, self.reached.clone())
                .map_err(|error| unreadable(folder, &error)),
        }
    }
}
