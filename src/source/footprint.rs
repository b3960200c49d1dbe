//! The files that one load has read. If a later revision has the same ones, the load need not be repeated.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use super::{
    Root,
    files::walk::{Walk, is_within},
};
use crate::{bundle::limits, object::Digest};

pub struct Footprint {
    /// From the top of the source, each with whether its entries were read.
    paths: Vec<(PathBuf, bool)>,
    digest: Digest,
}

impl Root {
    /// Notes the plain manifests in this folder, which the loader reads without a `Root`. Call it before the load.
    pub(super) fn note_manifests(&self, is_unit: bool) {
        self.reached.note_folder(&self.start);
        if is_unit {
            return;
        }
        let mut walk = Walk::default();
        walk.add_within(&self.start, &self.start, self.top.as_deref());
        for path in walk.real_paths() {
            match path.is_dir() {
                true => self.reached.note_folder(path),
                false => self.reached.note(path),
            }
        }
    }

    /// The footprint of the files that have been read since [`Self::apart`].
    pub fn footprint(&self) -> Footprint {
        let looks = self.reached.looks().into_iter();
        let paths = looks.map(|(path, is_listed)| (self.below_top(&path).into(), is_listed));
        let paths = Vec::from_iter(paths);
        Footprint {
            digest: self.digest_of(&paths),
            paths,
        }
    }

    /// Whether this source has the footprint's files unchanged. They are noted as read, so that a later change is
    /// noticed.
    pub fn has(&self, footprint: &Footprint) -> bool {
        for (path, is_listed) in &footprint.paths {
            match is_listed {
                true => self.reached.note_folder(&self.base().join(path)),
                false => self.reached.note(&self.base().join(path)),
            }
        }
        self.digest_of(&footprint.paths) == footprint.digest
    }

    fn base(&self) -> &Path {
        self.top.as_deref().unwrap_or(Path::new("/"))
    }

    fn below_top<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(self.base()).unwrap_or(path)
    }

    fn digest_of(&self, paths: &[(PathBuf, bool)]) -> Digest {
        let mut text = format!("{:?}\n", self.below_top(&self.start));
        for (path, is_listed) in paths {
            let _ = writeln!(text, "{:?}", self.describe(path, *is_listed));
        }
        Digest::of_bytes(text)
    }

    /// Where the path leads, and what is there. `None` if that cannot be read.
    fn describe(&self, path: &Path, is_listed: bool) -> Option<(PathBuf, String)> {
        let is_mapped = path.is_absolute();
        let real = fs::canonicalize(self.base().join(path)).ok();
        let real = real.filter(|real| is_mapped || is_within(real, self.base()))?;
        let metadata = fs::metadata(&real).ok()?;
        let content = if metadata.is_file() && metadata.len() <= limits::INPUT as u64 {
            Digest::of_bytes(fs::read(&real).ok()?).to_string()
        } else if metadata.is_dir() && is_listed {
            let names = self.list(&real).ok()?.into_iter();
            let entries = names.map(|name| (fs::read_link(real.join(&name)).ok(), name));
            format!("{:?}", Vec::from_iter(entries))
        } else {
            String::new()
        };
        Some((self.below_top(&real).into(), content))
    }
}
