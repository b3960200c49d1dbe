//! Chooses among the files and links on disk, and reads them under their paths in the source.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use crate::source::{
    Root,
    archive::Contents,
    files::walk::{Walk, is_within},
    relative,
};

pub struct Export {
    pub contents: Contents,
    /// The folder that is loaded. Empty for the top.
    pub start: String,
    /// The files of `--values` that a render reads too, and that therefore have to be pushed.
    pub values: Vec<String>,
}

/// All paths are absolute.
pub struct Selection {
    root: Root,
    files: BTreeSet<PathBuf>,
    /// Each with the real path that it leads to.
    links: BTreeMap<PathBuf, PathBuf>,
}

impl Selection {
    pub fn new(root: Root) -> Self {
        Self {
            root,
            files: BTreeSet::new(),
            links: BTreeMap::new(),
        }
    }

    /// Adds files and links. Adding a link does not add its target.
    pub fn add_all(&mut self, paths: Vec<PathBuf>) {
        for path in paths {
            if !path.is_symlink() {
                self.files.insert(path);
            } else if let Some(target) = self.target_inside(&path) {
                self.links.insert(path, target);
            }
        }
    }

    /// Adds the manifests of a plain folder. A load reads them even if Git ignores them.
    pub fn add_manifests(&mut self) -> io::Result<()> {
        if self.root.form().map_err(io::Error::other)?.is_some() {
            return Ok(());
        }
        let (mut walk, start) = (Walk::default(), self.root.start.clone());
        walk.add(&start);
        for found in walk.files {
            // A chart's files are not manifests. Those that the render has read are added by `add_read`.
            let mut folders = found.path.ancestors().take_while(|it| *it != start);
            if !folders.any(|it| it.join("Chart.yaml").is_file() && it.join("templates").is_dir()) {
                self.add_read(&found.path)?;
            }
        }
        Ok(())
    }

    /// Adds a file that the load has read or looked for, and each link on the way to it.
    pub fn add_read(&mut self, path: &Path) -> io::Result<()> {
        if !path.try_exists().unwrap_or_default() {
            return Ok(());
        }
        let mut real = PathBuf::new();
        for part in path {
            real.push(part);
            if real.is_symlink() {
                let Some(target) = self.target_inside(&real) else {
                    return Ok(());
                };
                let link = std::mem::replace(&mut real, target.clone());
                self.links.insert(link, target);
            }
        }
        if fs::metadata(&real)?.is_file() && self.is_inside(&real) {
            self.files.insert(real);
        }
        Ok(())
    }

    pub fn remove(&mut self, files: &[PathBuf]) {
        self.files.retain(|file| !files.contains(file));
    }

    /// `values` are the files of `--values`.
    pub fn read(self, values: &[PathBuf]) -> io::Result<Export> {
        // A link whose target is not pushed would dangle, which makes a load fail.
        let leads_to_file = |target: &Path| {
            let next = self.files.range(target.to_owned()..).next();
            next.is_some_and(|file| file.starts_with(target))
        };
        let links = Vec::from_iter(self.links.iter().filter(|it| leads_to_file(it.1)));
        let linked = links.iter().flat_map(|(link, target)| [*link, *target]);
        let top =
            self.root.top.clone().unwrap_or_else(|| {
                common_folder(&self.root.start, self.files.iter().chain(linked))
            });
        let name = |path: &Path| {
            let below = path.strip_prefix(&top).ok().and_then(Path::to_str);
            let unnamed = || format!("the name of {} is not UTF-8; rename it", path.display());
            let name = below.ok_or_else(|| io::Error::other(unnamed()));
            name.map(String::from)
        };
        let mut contents = Contents::default();
        for path in &self.files {
            let name = name(path)?;
            let added = fs::File::open(path).and_then(|file| contents.add_file(&name, file));
            added.map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        }
        for (link, target) in links {
            let (link, target) = (name(link)?, name(target)?);
            contents.add_link(&link, relative_target(&link, &target));
        }
        let values = values.iter().filter(|it| self.files.contains(*it));
        Ok(Export {
            contents,
            start: name(&self.root.start)?,
            values: values.map(|it| name(it)).collect::<Result<_, _>>()?,
        })
    }

    fn target_inside(&self, link: &Path) -> Option<PathBuf> {
        let target = fs::canonicalize(link).ok();
        target.filter(|target| self.is_inside(target))
    }

    fn is_inside(&self, path: &Path) -> bool {
        is_within(path, self.root.top.as_deref().unwrap_or(Path::new("/")))
    }
}

/// The deepest folder that holds all paths. It serves as the top of a source outside any Git work tree.
fn common_folder<'a>(start: &Path, paths: impl Iterator<Item = &'a PathBuf>) -> PathBuf {
    let mut top = start.to_owned();
    for path in paths {
        while !path.starts_with(&top) && top.pop() {}
    }
    top
}

/// Both paths are from the top of the source.
fn relative_target(link: &str, target: &str) -> String {
    let folder = Path::new(link).parent().unwrap_or(Path::new(""));
    relative(folder, target.as_ref()).display().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_names_its_target_from_its_own_folder() {
        for (link, target, expected) in [
            ("a/link", "a/file", "file"),
            ("a/b/link", "c/file", "../../c/file"),
            ("a/link", "a", "."),
            ("a/link", "", ".."),
        ] {
            assert_eq!(relative_target(link, target), expected);
        }
    }
}
