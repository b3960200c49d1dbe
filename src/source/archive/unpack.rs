//! Reads the manifests out of archives. The first of two passes keeps no content, so that an archive
//! which expands past the limit is refused before it takes any memory.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Read},
    path::Path,
};

use flate2::bufread::MultiGzDecoder;
use tar::{Archive, EntryType};

use super::{
    Skipped, skipped,
    tree::{ArchiveEntry, ArchiveError, ArchiveTree, ContentLocation, ENTRIES, ManifestFile},
};
use crate::{
    bundle::{Alias, File, limits::Limit},
    source::git::submodule_paths,
};

const SUBMODULES: usize = 1000;
const BLOCK: u64 = 512;
/// What may lie between the content of two entries: headers, long names and extended attributes.
const HEADER_BYTES: u64 = 1 << 20;

/// One piece of a tree: a tar archive, or a file by itself.
pub struct Part<'a> {
    /// `None` for a tar archive.
    pub(super) path: Option<&'a str>,
    is_compressed: bool,
    /// Whether it counts as a manifest whatever its name.
    is_manifest: bool,
    bytes: &'a [u8],
}

pub struct ArchiveFiles {
    /// The folder of the archive in which the search for manifests started.
    pub start: String,
    pub files: Vec<File>,
    pub aliases: Vec<Alias>,
    /// The paths of the files that were left out although they may hold manifests.
    pub skipped: Vec<(String, Skipped)>,
}

/// What the first pass finds.
struct Index {
    tree: ArchiveTree,
    /// The files that may hold manifests, whether or not they will be read.
    candidates: Vec<(String, Skipped, ContentLocation)>,
    /// The paths in `.gitmodules`. `git archive` writes an empty folder for each submodule.
    submodules: Vec<String>,
}

impl Index {
    fn add_file(
        &mut self,
        path: &str,
        content: ContentLocation,
        bytes: impl Read,
    ) -> Result<(), ArchiveError> {
        self.tree.add(path, ArchiveEntry::File(content))?;
        if Path::new(path).ends_with(".gitmodules") && self.submodules.len() < SUBMODULES {
            let mut text = Vec::new();
            bytes
                .take(HEADER_BYTES)
                .read_to_end(&mut text)
                .map_err(damaged)?;
            let text = String::from_utf8_lossy(&text);
            let folder = path.trim_end_matches(".gitmodules");
            let paths = submodule_paths(&text).take(SUBMODULES);
            self.submodules
                .extend(paths.map(|it| format!("{folder}{it}")));
        } else if self.candidates.len() < ENTRIES
            && let Some(found) = Skipped::recognise(Path::new(path), bytes)
        {
            self.candidates.push((path.into(), found, content));
        }
        Ok(())
    }
}

impl<'a> Part<'a> {
    pub fn is_archive(name: &str) -> bool {
        let part = Part::named(name, &[]);
        part.path.is_none() || part.is_compressed
    }

    /// The extension of `name` says whether the bytes are tar or gzip. Any other file counts as a manifest, since the
    /// user named it.
    pub fn named(name: &'a str, bytes: &'a [u8]) -> Self {
        let ends_with = |suffix| name.to_ascii_lowercase().ends_with(suffix);
        let path = if ends_with(".gz") {
            &name[..name.len() - ".gz".len()]
        } else {
            name
        };
        let is_tar = [".tar", ".tar.gz", ".tgz"].into_iter().any(ends_with);
        Self {
            path: (!is_tar).then_some(path),
            is_compressed: ends_with(".gz") || ends_with(".tgz"),
            is_manifest: true,
            bytes,
        }
    }

    /// A layer of an artifact. If its title has no extension, the bytes say what they are.
    pub fn titled(title: &'a str, bytes: &'a [u8]) -> Self {
        let mut part = Self::named(title, bytes);
        let Some(path) = part.path.map(Path::new) else {
            return part;
        };
        part.is_manifest = path.extension().is_none() && !skipped::is_project_file(path);
        if part.is_manifest {
            part.is_compressed |= skipped::is_gzip(bytes);
            if skipped::is_tar(&skipped::head(part.open())) {
                part.path = None;
            }
        }
        part
    }

    pub(super) fn open(&self) -> Box<dyn Read + 'a> {
        match self.is_compressed {
            true => Box::new(MultiGzDecoder::new(self.bytes)),
            false => Box::new(self.bytes),
        }
    }

    /// Adds its entries to the tree, and returns its length when expanded.
    fn index(&self, number: usize, found: &mut Index, budget: u64) -> Result<u64, ArchiveError> {
        let meter = ReadLimit::default();
        let mut stream = LimitedReader(self.open(), &meter);
        let mut least = 0;
        if let Some(path) = self.path {
            let content = ContentLocation {
                part: number,
                entry: 0,
                length: 0,
                is_manifest: self.is_manifest,
            };
            found.add_file(path, content, self.open())?;
        } else {
            meter.limit.set(HEADER_BYTES);
            let mut archive = Archive::new(&mut stream);
            for (index, entry) in archive.entries().map_err(damaged)?.enumerate() {
                let entry = entry.map_err(damaged)?;
                let end = entry.raw_file_position().saturating_add(entry.size());
                if end > budget {
                    return Err(Limit::Input.into());
                }
                least = end.next_multiple_of(BLOCK);
                meter.limit.set(least + HEADER_BYTES);
                let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                let target =
                    || String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into();
                let kind = match entry.header().entry_type() {
                    EntryType::XGlobalHeader => continue,
                    EntryType::Regular | EntryType::Continuous => {
                        let content = ContentLocation {
                            part: number,
                            entry: index,
                            length: entry.size(),
                            is_manifest: false,
                        };
                        found.add_file(&path, content, entry)?;
                        continue;
                    }
                    EntryType::Directory => ArchiveEntry::Folder,
                    EntryType::Symlink => ArchiveEntry::Symlink(target()),
                    EntryType::Link => ArchiveEntry::HardLink(target()),
                    _ => ArchiveEntry::Special,
                };
                found.tree.add(&path, kind)?;
            }
            // Without the empty block at its end, an archive may have been cut off between two files.
            least += BLOCK;
        }
        // gzip's checksum comes last.
        meter.limit.set(budget + 1);
        let mut has_content = false;
        for byte in io::BufReader::new(&mut stream).bytes() {
            has_content |= byte.map_err(damaged)? != 0;
        }
        match meter.read.get() {
            length if length > budget => Err(Limit::Input.into()),
            length if length < least => Err(ArchiveError::Damaged),
            // Entries after an empty block would be left out, and so pruned.
            _ if self.path.is_none() && has_content => Err(ArchiveError::Damaged),
            length => Ok(length),
        }
    }

    /// `wanted` maps the index of an entry to the files that get its content.
    fn extract(&self, mut wanted: HashMap<usize, Vec<&mut File>>) -> io::Result<()> {
        let mut fill = |index, content: &mut dyn Read| {
            if let Some([first, links @ ..]) = wanted.get_mut(&index).map(Vec::as_mut_slice) {
                content.read_to_end(first.bytes.to_mut())?;
                links
                    .iter_mut()
                    .for_each(|link| link.bytes = first.bytes.clone());
            }
            Ok(())
        };
        if self.path.is_some() {
            return fill(0, &mut self.open());
        }
        for (index, entry) in Archive::new(self.open()).entries()?.enumerate() {
            fill(index, &mut entry?)?;
        }
        Ok(())
    }
}

/// The manifests in the tree that the parts make. Their length when expanded is taken from `budget`.
pub fn unpack(
    name: &str,
    parts: &[Part],
    start: Option<&str>,
    budget: &mut u64,
) -> Result<ArchiveFiles, ArchiveError> {
    let allowed = *budget;
    let mut index = Index {
        tree: ArchiveTree::new(),
        candidates: Vec::new(),
        submodules: Vec::new(),
    };
    for (number, part) in parts.iter().enumerate() {
        *budget -= part.index(number, &mut index, *budget)?;
    }
    let (node, found_start) = index.tree.start(start)?;
    let mut submodules = index.submodules.into_iter();
    if let Some(path) = submodules.find(|it| index.tree.is_empty_folder(it, node)) {
        return Err(ArchiveError::Submodule(path));
    }
    let (manifests, aliases) = index.tree.manifests(node)?;
    let is_inside = |path: &str| Path::new(path.trim_start_matches("./")).starts_with(&found_start);
    index
        .candidates
        .retain(|(path, ..)| start.is_none() || is_inside(path));
    let name = start
        .filter(|it| !it.is_empty())
        .map_or(name.into(), |it| format!("{name}//{it}"));
    let skipped = skipped_among(index.candidates, &manifests)?;
    // Hard links repeat content without taking room in the archive.
    let lengths = manifests.iter().map(|found| found.content.length);
    if lengths.sum::<u64>() > allowed {
        return Err(Limit::Input.into());
    }
    let mut files = Vec::from_iter(manifests.iter().map(|found| File {
        folder: found.folder.clone(),
        ..File::new(format!("{name}/{}{}", found.folder, found.name), Vec::new())
    }));
    let mut wanted = Vec::from_iter(parts.iter().map(|_| HashMap::<_, Vec<_>>::new()));
    for (found, file) in manifests.iter().zip(&mut files) {
        wanted[found.content.part]
            .entry(found.content.entry)
            .or_default()
            .push(file);
    }
    for (part, wanted) in parts.iter().zip(wanted) {
        part.extract(wanted).map_err(damaged)?;
    }
    Ok(ArchiveFiles {
        start: found_start,
        files,
        aliases,
        skipped,
    })
}

/// The candidates that are not read. The user gave each part on purpose, so a part of which nothing is read is an
/// error.
fn skipped_among(
    candidates: Vec<(String, Skipped, ContentLocation)>,
    manifests: &[ManifestFile],
) -> Result<Vec<(String, Skipped)>, ArchiveError> {
    let read: HashSet<_> = manifests
        .iter()
        .map(|it| (it.content.part, it.content.entry))
        .collect();
    let read_parts: HashSet<_> = read.iter().map(|(part, _)| *part).collect();
    let mut skipped = Vec::new();
    for (path, found, ContentLocation { part, entry, .. }) in candidates {
        if found != Skipped::Template && !read_parts.contains(&part) {
            return Err(ArchiveError::Unread(path, found));
        }
        if !read.contains(&(part, entry)) {
            skipped.push((path, found));
        }
    }
    Ok(skipped)
}

fn damaged(_: io::Error) -> ArchiveError {
    ArchiveError::Damaged
}

/// Shared, because the limit moves while the tar reader holds the stream.
#[derive(Default)]
struct ReadLimit {
    read: std::cell::Cell<u64>,
    limit: std::cell::Cell<u64>,
}

/// A stream that ends once the shared limit is reached.
struct LimitedReader<'a, R>(R, &'a ReadLimit);

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ReadLimit { read, limit } = self.1;
        let count = self
            .0
            .by_ref()
            .take(limit.get().saturating_sub(read.get()))
            .read(buffer)?;
        read.set(read.get() + count as u64);
        Ok(count)
    }
}
