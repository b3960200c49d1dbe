//! What of this machine's folders goes into the archive in a pod's Secret.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;

use crate::{
    bundle::{Form, SETTINGS_NAME},
    cli::exit::{Fatal, bad_input},
    source::{address::split_start, is_manifest},
};

/// The folders and files of `-f`, and what their load has read beside plain manifests.
#[derive(Default)]
pub struct LocalFiles {
    /// The paths of `-f`, with symbolic links resolved.
    starts: Vec<PathBuf>,
    /// The other paths that the load has read, as the bundle names them. Each exists.
    reached: BTreeSet<PathBuf>,
    is_rendered: bool,
}

/// The archive for one folder.
pub(super) struct Packing {
    /// A shell command that prints it.
    pub command: String,
    /// What follows `//` in the pod's `-f`.
    pub start: Option<String>,
}

impl LocalFiles {
    pub fn new(paths: &[PathBuf], reached: Vec<PathBuf>, is_rendered: bool) -> Self {
        // Among plain manifests, a file of such a name is read only to tell that it is a manifest.
        let is_marker = |path: &Path| Form::FILE_NAMES.iter().any(|it| path.ends_with(it));
        let counts = |path: &PathBuf| match is_rendered {
            true => path.exists(),
            false => path.is_file() && !is_marker(path),
        };
        let starts = paths.iter().filter_map(|it| fs::canonicalize(it).ok());
        Self {
            starts: starts.collect(),
            reached: reached.into_iter().filter(counts).collect(),
            is_rendered,
        }
    }

    /// `folders` are those of its sets. A folder above one has only been searched, and stays behind.
    pub fn of_platform(paths: &[PathBuf], mut reached: Vec<PathBuf>, folders: &[PathBuf]) -> Self {
        let above = folders.iter().flat_map(|it| it.ancestors().skip(1));
        let mut above = BTreeSet::from_iter(above);
        for folder in folders {
            above.remove(&**folder);
        }
        reached.retain(|path| !above.contains(&**path));
        Self::new(paths, reached, true)
    }

    /// Whether the pod has to write its archive out, for a values file that is not among the manifests.
    pub fn need_scratch(&self) -> bool {
        let is_hidden = |part: &std::ffi::OsStr| part.as_encoded_bytes().starts_with(b".");
        !self.reached.iter().all(|path| {
            let mut inner = self.starts.iter().flat_map(|it| path.strip_prefix(it));
            is_manifest(path) && inner.any(|it| !it.iter().any(is_hidden))
        })
    }

    /// Refuses a lone `sync.yaml` that refers to other files, since its Secret would hold only itself.
    pub(super) fn check_file(&self, path: &str) -> Result<(), Fatal> {
        match self.reached.first() {
            Some(other) if Path::new(path).ends_with(SETTINGS_NAME) => Err(bad_input(format!(
                "-f {path} needs {}, which its Secret would lack; give its folder with -f",
                other.display()
            ))),
            _ => Ok(()),
        }
    }

    /// `folder` may be `ROOT//PATH`.
    pub(super) fn pack(&self, folder: &str) -> Result<Packing, Fatal> {
        let real = |path: &str| {
            fs::canonicalize(path).map_err(|error| bad_input(format!("-f {folder}: {error}")))
        };
        let (root, inner) = split_start(folder).map_err(bad_input)?;
        let start = real(folder)?;
        let top = match inner {
            Some(_) => Some(real(root)?),
            None => work_tree(&start),
        };
        let outside = self.reached_from(&start, top.as_deref())?;
        let is_plain = inner.is_none() && outside.is_empty() && !self.is_rendered;
        // A reference may climb to the top of the source and come down again, so the paths stay whole.
        let Some(top) = top.filter(|_| !is_plain) else {
            return Ok(Packing {
                command: format!("tar -czhf - -C {} .", quote(folder)?),
                start: None,
            });
        };
        let below = |path: &Path| {
            let path = path.strip_prefix(&top).unwrap_or(path);
            path.to_string_lossy().into_owned()
        };
        let members = outermost(outside.into_iter().chain([&*start]));
        let members = members.iter().map(|it| quote(&format!("./{}", below(it))));
        let members: Vec<_> = members.try_collect()?;
        let shown_top = match inner {
            Some(_) => quote(root)?,
            None => quote(&top.to_string_lossy())?,
        };
        Ok(Packing {
            command: format!(
                "tar -czhf - --exclude=.git -C {shown_top} {}",
                members.join(" ")
            ),
            start: Some(below(&start)).filter(|it| !it.is_empty()),
        })
    }

    /// What the folder needs of the rest of its source.
    fn reached_from(&self, start: &Path, top: Option<&Path>) -> Result<Vec<&Path>, Fatal> {
        let mut names = Form::FILE_NAMES.iter().chain([&SETTINGS_NAME]);
        if !names.any(|name| start.join(name).exists()) {
            return Ok(Vec::new());
        }
        let refuse = |path: &Path, why: &str| {
            let (start, path) = (start.display(), path.display());
            Err(bad_input(format!("{start} needs {path}, {why}")))
        };
        let mut outside = Vec::new();
        for path in &self.reached {
            let real = fs::canonicalize(path).unwrap_or_else(|_| path.clone());
            let mut names = Form::KUSTOMIZATION_NAMES.iter();
            if real != *path && real != start && names.any(|name| real.join(name).exists()) {
                let why = "a link to a kustomization, whose paths would lead elsewhere in the pod's Secret; name that folder itself, or use sync push";
                return refuse(path, why);
            } else if path.starts_with(start) || real == start {
                continue;
            } else if top.is_some_and(|top| path.starts_with(top)) {
                outside.push(&**path);
            } else if top.is_none() && !self.starts.iter().any(|it| path.starts_with(it)) {
                let why = "which the pod's Secret would lack; give the folder that has both, as in -f ROOT//PATH";
                return refuse(path, why);
            }
        }
        Ok(outside)
    }
}

fn work_tree(start: &Path) -> Option<PathBuf> {
    let found = start.ancestors().find(|it| it.join(".git").exists());
    found.map(Into::into)
}

/// Sorted, and without those that lie inside another.
fn outermost<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<&'a Path> {
    let mut paths = Vec::from_iter(paths.sorted());
    paths.dedup_by(|later, kept| later.starts_with(*kept));
    paths
}

pub(super) fn quote(word: &str) -> Result<String, Fatal> {
    Ok(shlex::try_quote(word).map_err(bad_input)?.into())
}
