//! The entries of an archive as a tree with links, and the manifests in it.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap},
    io::ErrorKind::NotFound,
    path::Path,
};

use super::Skipped;
use crate::{
    bundle::{
        Alias,
        limits::{self, Limit},
    },
    source::{files::walk, git},
};

pub const ENTRIES: usize = 200_000;
const PATH_BYTES: usize = 4096;
/// How many links one path may pass through, as on Linux.
pub const LINKS_IN_A_ROW: usize = 40;
/// The parts of paths that may be followed for all links together.
const LINK_STEPS: usize = 2_000_000;
const ROOT: usize = 0;

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("it is cut off or damaged, or is not what its name says; make the archive again")]
    Damaged,
    #[error(
        "{0:?} leads outside the archive; make it again with relative paths and without that link"
    )]
    Outside(String),
    #[error("{0:?} is not a regular file, or a link to one; repair or remove it")]
    NotAFile(String),
    #[error(
        "it passes the limit of {ENTRIES} entries, or has too many links or too long a path; pack only the bundle"
    )]
    TooComplex,
    #[error("nothing would be read of {0:?}, so its objects would be pruned: {advice}", advice = .1.advice())]
    Unread(String, Skipped),
    #[error("{0:?} {advice}", advice = git::NOT_CHECKED_OUT)]
    Submodule(String),
    #[error("it has no folder {0:?}; check the path after //")]
    NoFolder(String),
    #[error(transparent)]
    Limit(#[from] Limit),
}

/// Where a file's bytes are.
#[derive(Clone, Copy)]
pub struct ContentLocation {
    pub part: usize,
    pub entry: usize,
    /// Zero for a file outside any tar archive, since no hard link can repeat it.
    pub length: u64,
    /// Whether it counts as a manifest whatever its name.
    pub is_manifest: bool,
}

#[derive(Clone, Default)]
pub enum ArchiveEntry {
    #[default]
    Folder,
    File(ContentLocation),
    Symlink(String),
    /// Its target is a path from the root.
    HardLink(String),
    Special,
}

#[derive(Default)]
struct ArchiveNode {
    entry: ArchiveEntry,
    parent: usize,
    children: BTreeMap<String, usize>,
}

pub struct ArchiveTree {
    nodes: Vec<ArchiveNode>,
    /// The node and the path of each symbolic link.
    links: Vec<(usize, String)>,
    steps: Cell<usize>,
}

pub struct ManifestFile {
    pub folder: String,
    pub name: String,
    pub content: ContentLocation,
}

/// The folder in which each node was first met.
#[derive(Default)]
struct VisitedNodes {
    folders: HashMap<usize, String>,
    aliases: Vec<Alias>,
}

impl VisitedNodes {
    fn is_first(&mut self, node: usize, folder: &str) -> bool {
        let Some(first) = self.folders.get(&node) else {
            return self.folders.insert(node, folder.into()).is_none();
        };
        self.aliases.push([first.clone(), folder.into()]);
        false
    }
}

/// Where a path ends.
enum Resolved {
    Node(usize),
    Nowhere,
    Outside,
}

impl ArchiveTree {
    pub fn new() -> Self {
        Self {
            nodes: vec![ArchiveNode::default()],
            links: Vec::new(),
            steps: Cell::new(0),
        }
    }

    /// As for tar, a later entry replaces an earlier one with the same path.
    pub fn add(&mut self, path: &str, entry: ArchiveEntry) -> Result<(), ArchiveError> {
        if path.len() > PATH_BYTES || parts(path).count() > limits::DEPTH {
            return Err(ArchiveError::TooComplex);
        }
        if path.starts_with('/') || parts(path).any(|part| part == "..") {
            return Err(ArchiveError::Outside(path.into()));
        }
        let entry = match entry {
            ArchiveEntry::HardLink(target) => self.copy_of(path, &target)?,
            other => other,
        };
        let mut at = ROOT;
        for part in parts(path) {
            if !matches!(self.nodes[at].entry, ArchiveEntry::Folder) {
                return Err(ArchiveError::NotAFile(path.into()));
            }
            let (parent, next) = (at, self.nodes.len());
            at = *self.nodes[parent]
                .children
                .entry(part.into())
                .or_insert(next);
            if at == next {
                self.nodes.push(ArchiveNode {
                    parent,
                    ..ArchiveNode::default()
                });
            }
        }
        let hides_entries = at == ROOT || !self.nodes[at].children.is_empty();
        if hides_entries && !matches!(entry, ArchiveEntry::Folder) {
            return Err(ArchiveError::NotAFile(path.into()));
        }
        if matches!(entry, ArchiveEntry::Symlink(_)) {
            self.links.push((at, path.into()));
        }
        self.nodes[at].entry = entry;
        (self.nodes.len().max(self.links.len()) <= ENTRIES)
            .then_some(())
            .ok_or(ArchiveError::TooComplex)
    }

    /// The entry that a hard link names. Once unpacked, the link is a file like any other.
    fn copy_of(&self, path: &str, target: &str) -> Result<ArchiveEntry, ArchiveError> {
        if target.starts_with('/') || parts(target).any(|part| part == "..") {
            return Err(ArchiveError::Outside(path.into()));
        }
        let child = |at: usize, part| self.nodes[at].children.get(part).copied();
        let entry = parts(target)
            .try_fold(ROOT, child)
            .map(|at| self.nodes[at].entry.clone());
        entry
            .filter(|it| !matches!(it, ArchiveEntry::Folder))
            .ok_or_else(|| ArchiveError::NotAFile(path.into()))
    }

    /// Each file once, however many ways lead to it.
    pub fn manifests(&self, start: usize) -> Result<(Vec<ManifestFile>, Vec<Alias>), ArchiveError> {
        for (link, path) in &self.links {
            if matches!(self.resolve(*link, 0)?, Resolved::Outside) {
                return Err(ArchiveError::Outside(path.clone()));
            }
        }
        let mut found = Vec::new();
        let mut seen = VisitedNodes::default();
        let mut folders = vec![(String::new(), start)];
        while let Some((folder, at)) = folders.pop() {
            if folder.len() > PATH_BYTES {
                return Err(ArchiveError::TooComplex);
            }
            if !seen.is_first(at, &folder) {
                continue;
            }
            let deeper = folders.len();
            for (name, child) in self.visible(at) {
                let is_manifest = walk::is_manifest(Path::new(name))
                    || matches!(self.nodes[child].entry, ArchiveEntry::File(it) if it.is_manifest);
                let unreadable = || Err(ArchiveError::NotAFile(format!("{folder}{name}")));
                let Resolved::Node(target) = self.resolve(child, 0)? else {
                    match is_manifest || walk::may_be_folder(Path::new(name), &NotFound.into()) {
                        true => return unreadable(),
                        false => continue,
                    }
                };
                match self.nodes[target].entry {
                    ArchiveEntry::Folder if self.is_above(target, at) => {}
                    ArchiveEntry::Folder => folders.push((format!("{folder}{name}/"), target)),
                    _ if !is_manifest || !seen.is_first(target, &folder) => {}
                    ArchiveEntry::File(content) => found.push(ManifestFile {
                        folder: folder.clone(),
                        name: name.into(),
                        content,
                    }),
                    _ => return unreadable(),
                }
            }
            folders[deeper..].reverse();
        }
        Ok((found, seen.aliases))
    }

    fn visible(&self, folder: usize) -> impl Iterator<Item = (&str, usize)> {
        let children = self.nodes[folder].children.iter();
        children
            .filter(|(name, _)| !name.starts_with('.'))
            .map(|(name, at)| (name.as_str(), *at))
    }

    /// The folder that `//PATH` names, and its full path. `path` may leave out top folders that are the only entry of
    /// their parent, as in GitHub's archives. Without `path`, the innermost such folder is returned.
    pub fn start(&self, path: Option<&str>) -> Result<(usize, String), ArchiveError> {
        let only_folder = |(at, prefix): &(usize, String)| {
            let [(name, only)] = Vec::from_iter(self.visible(*at).take(2))[..] else {
                return None;
            };
            matches!(self.nodes[only].entry, ArchiveEntry::Folder)
                .then(|| (only, format!("{prefix}{name}/")))
        };
        let mut tops = std::iter::successors(Some((ROOT, String::new())), only_folder);
        let Some(path) = path else {
            return Ok(tops.last().unwrap_or_default());
        };
        let enter = |at: usize, part| match self.resolve(*self.nodes[at].children.get(part)?, 0) {
            Ok(Resolved::Node(it)) if matches!(self.nodes[it].entry, ArchiveEntry::Folder) => {
                Some(it)
            }
            _ => None,
        };
        let found =
            tops.find_map(|(top, prefix)| Some((parts(path).try_fold(top, enter)?, prefix + path)));
        found.ok_or_else(|| ArchiveError::NoFolder(path.into()))
    }

    /// Whether the path is a folder without entries, at `start` or below it.
    pub fn is_empty_folder(&self, path: &str, start: usize) -> bool {
        let child = |at: usize, part| self.nodes[at].children.get(part).copied();
        parts(path).try_fold(ROOT, child).is_some_and(|at| {
            let node = &self.nodes[at];
            matches!(node.entry, ArchiveEntry::Folder)
                && node.children.is_empty()
                && self.is_above(start, at)
        })
    }

    fn is_above(&self, folder: usize, other: usize) -> bool {
        let parent = |at: &usize| (*at != ROOT).then(|| self.nodes[*at].parent);
        std::iter::successors(Some(other), parent).any(|at| at == folder)
    }

    fn resolve(&self, node: usize, links: usize) -> Result<Resolved, ArchiveError> {
        let (mut at, target) = match &self.nodes[node].entry {
            ArchiveEntry::Symlink(target) => (self.nodes[node].parent, target),
            _ => return Ok(Resolved::Node(node)),
        };
        if target.starts_with('/') {
            return Ok(Resolved::Outside);
        }
        for part in target.split('/') {
            if self.steps.replace(self.steps.get() + 1) > LINK_STEPS {
                return Err(ArchiveError::TooComplex);
            }
            at = match (part, self.nodes[at].children.get(part)) {
                ("" | ".", _) => at,
                ("..", _) if at == ROOT => return Ok(Resolved::Outside),
                ("..", _) => self.nodes[at].parent,
                (_, Some(child)) if links < LINKS_IN_A_ROW => {
                    match self.resolve(*child, links + 1)? {
                        Resolved::Node(found) => found,
                        other => return Ok(other),
                    }
                }
                _ => return Ok(Resolved::Nowhere),
            };
        }
        Ok(Resolved::Node(at))
    }
}

pub fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !matches!(*part, "" | "."))
}
