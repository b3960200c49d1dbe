//! The files of a source as they are, for `sync push`.

mod selection;
mod work_tree;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use self::{
    selection::{Export, Selection},
    work_tree::Untracked,
};
use super::{
    Remote, Root, Server, Sources, Tree,
    address::split_start,
    archive::{self, Contents, Layers, Packaging, Part},
    files::snapshot::Reached,
    oci::{Artifact, Repository},
    remote::RemoteRevision,
};
use crate::bundle::{Problems, limits};

impl Sources {
    /// The files to push, or `None` if only the manifests are pushed. Call it after a load, which notes the files
    /// that a render reads. `needs_folder`: the render needs more than manifests. `hides_paths`: a file that could
    /// not be decrypted may name further files. This blocks.
    pub fn export(
        &self,
        needs_folder: bool,
        hides_paths: bool,
        timeout: Duration,
    ) -> Result<Option<Export>, Problems> {
        // A stray file, such as a decrypted copy, is no part of the source unless the render may read it.
        let untracked = match hides_paths {
            true => Untracked::Included,
            false => Untracked::Left,
        };
        let (name, export) = match (self.paths(), self.remotes()) {
            ([path], []) => (
                path.display().to_string(),
                self.export_path(path, needs_folder, untracked, timeout),
            ),
            ([], [remote]) => (remote.name(), export_remote(remote)),
            _ => ("-f".into(), Ok(None)),
        };
        match export
            .map_err(|it| Problems::one(&name, format_args!("it cannot be pushed: {it}")))?
        {
            None if needs_folder => Err(Problems::one(
                name,
                "a chart, a kustomization or valuesFiles is pushed with its folder; give that as the only -f, or push the output with --render",
            )),
            export => Ok(export),
        }
    }

    /// The commit, or the artifact's revision annotation, if there is exactly one remote source.
    pub fn revision(&self) -> Option<String> {
        let [remote] = self.remotes() else {
            return None;
        };
        match remote.pulled()? {
            RemoteRevision::Commit(checkout) => Some(checkout.commit.clone()),
            RemoteRevision::Artifact(artifact) => artifact.revision.clone(),
            RemoteRevision::Download(_) => None,
        }
    }

    /// Set if the only source is an artifact, without `//PATH`.
    pub fn whole_artifact(&self) -> Option<(&Repository, Arc<Artifact>)> {
        let ([], [remote]) = (self.paths(), self.remotes()) else {
            return None;
        };
        match (&remote.server, remote.pulled()?, &remote.start) {
            (Server::Registry(repository), RemoteRevision::Artifact(artifact), None) => {
                Some((repository, artifact))
            }
            _ => None,
        }
    }

    fn export_path(
        &self,
        path: &Path,
        needs_folder: bool,
        untracked: Untracked,
        timeout: Duration,
    ) -> io::Result<Option<Export>> {
        let (path, start) = match path.to_str().map(split_start) {
            Some(Ok((top, start))) => (Path::new(top), start),
            _ => (path, None),
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.is_file() && (Part::is_archive(&name) || start.is_some()) {
            let layers = Layers::file(&name, fs::read(path)?.into());
            return export_layers(&layers, start.as_deref(), layers.has_folder());
        } else if !path.exists() || (start.is_none() && !needs_folder) {
            return Ok(None);
        }
        // A sync.yaml that is named by itself has no manifests beside it.
        let folder = match path.parent().filter(|_| !path.is_dir()) {
            Some(parent) => Path::new(".").join(parent),
            None => path.into(),
        };
        let top = start.as_ref().map(|_| &*folder);
        let root = Root::local(&folder, top, Reached::default())?;
        let named = root.start.clone();
        let root = root.at(start.as_deref().unwrap_or_default());
        let mut selection = Selection::new(root.map_err(io::Error::other)?);
        if path.is_dir() {
            if start.is_some()
                || untracked == Untracked::Included
                || work_tree::is_in_work_tree(&named)
            {
                selection.add_all(work_tree::listed(&named, untracked, timeout)?);
            }
            selection.add_manifests()?;
        } else {
            selection.add_read(&named.join(&*name))?;
        }
        let values = self.files.values.iter();
        let values: Vec<PathBuf> = values.filter_map(|it| fs::canonicalize(it).ok()).collect();
        selection.remove(&values);
        for path in self.reached.paths() {
            selection.add_read(&path)?;
        }
        selection.read(&values).map(Some)
    }
}

fn export_remote(remote: &Remote) -> io::Result<Option<Export>> {
    let start = remote.start.as_deref();
    match (remote.pulled(), &remote.server) {
        (Some(RemoteRevision::Commit(checkout)), _) => {
            let mut selection =
                Selection::new(remote.root_of(&checkout).map_err(io::Error::other)?);
            selection.add_all(work_tree::all(checkout.folder.path())?);
            selection.read(&[]).map(Some)
        }
        (Some(RemoteRevision::Artifact(artifact)), _) => {
            export_layers(&artifact.layers, start.or(artifact.start.as_deref()), true)
        }
        (Some(RemoteRevision::Download(download)), Server::Web(file)) => {
            let layers = file.layers(&download);
            export_layers(&layers, start, layers.has_folder())
        }
        _ => Ok(None),
    }
}

fn export_layers(
    layers: &Layers,
    start: Option<&str>,
    is_folder: bool,
) -> io::Result<Option<Export>> {
    if !is_folder {
        return Ok(None);
    }
    let unpacked = archive::unpack("", &layers.parts(), start, &mut (limits::INPUT as u64));
    let start = unpacked.map_err(io::Error::other)?.start;
    Ok(Some(Export {
        contents: Contents::of_layers(layers)?,
        start: start.trim_end_matches('/').into(),
        values: Vec::new(),
    }))
}

impl Tree {
    /// The tree that a pull would give for an artifact with this archive.
    pub fn of_pushed(archive: bytes::Bytes, start: Option<&str>) -> Result<Self, Problems> {
        let (mut tree, layers) = (Self::default(), [(Packaging::Folder, archive)]);
        tree.add_archive("the artifact", Layers(layers.into()), start)?;
        Ok(tree)
    }
}
