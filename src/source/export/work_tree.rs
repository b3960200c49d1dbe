//! Lists the files and links under a folder. It follows no link, and never enters Git's own folder.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{program::ProgramError, source::git::GitOptions};

pub fn all(folder: &Path) -> io::Result<Vec<PathBuf>> {
    expand(entries(folder)?, all)
}

/// What becomes of files that Git neither tracks nor ignores.
#[derive(Clone, Copy, PartialEq)]
pub enum Untracked {
    Left,
    Included,
}

/// The files under the folder. Inside a Git work tree, these are only the ones that Git lists.
pub fn listed(folder: &Path, untracked: Untracked, timeout: Duration) -> io::Result<Vec<PathBuf>> {
    let paths = match known_to_git(folder, untracked, timeout)? {
        Some(paths) => paths,
        None => entries(folder)?,
    };
    expand(paths, |inner| listed(inner, untracked, timeout))
}

pub fn is_in_work_tree(folder: &Path) -> bool {
    folder.ancestors().any(|it| it.join(".git").exists())
}

/// `None` outside a work tree. Git names a folder only if that is a repository of its own.
fn known_to_git(
    folder: &Path,
    untracked: Untracked,
    timeout: Duration,
) -> io::Result<Option<Vec<PathBuf>>> {
    if !is_in_work_tree(folder) {
        return Ok(None);
    }
    let mut git = GitOptions::local(folder, timeout).map_err(io::Error::other)?;
    let others: &[&str] = match untracked {
        Untracked::Left => &[],
        Untracked::Included => &["--others", "--exclude-standard"],
    };
    git.args(["ls-files", "-z", "--cached"]);
    let listed = match git.args(others).run() {
        Err(ProgramError::Failed(_, why)) if why.contains("not a git repository") => {
            return Ok(None);
        }
        listed => listed.map_err(io::Error::other)?,
    };
    // Inside a submodule that is not checked out, Git names the folder itself.
    let names = listed.split(|byte| *byte == 0);
    let names = names.filter(|name| !matches!(*name, b"" | b"./"));
    let paths = names.map(|name| folder.join(OsStr::from_bytes(name)));
    // The index may still have a file whose folder has become a link.
    let is_direct = |path: &PathBuf| {
        let mut folders = path.ancestors().skip(1).take_while(|it| *it != folder);
        !folders.any(Path::is_symlink)
    };
    Ok(Some(paths.filter(is_direct).collect()))
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|all| all.map(|it| Ok(it?.path())).collect());
    paths.map_err(|error| io::Error::other(format!("{}: {error}", folder.display())))
}

/// Replaces each folder among `paths` by the files that `list` finds in it.
fn expand(
    paths: Vec<PathBuf>,
    list: impl Fn(&Path) -> io::Result<Vec<PathBuf>>,
) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        let name = path.file_name().unwrap_or_default();
        match path.symlink_metadata() {
            _ if name.eq_ignore_ascii_case(".git") => {}
            Ok(metadata) if metadata.is_dir() => found.extend(list(&path)?),
            Ok(metadata) if metadata.is_file() || metadata.is_symlink() => found.push(path),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(io::Error::other(format!("{}: {error}", path.display())));
            }
            _ => {}
        }
    }
    Ok(found)
}
