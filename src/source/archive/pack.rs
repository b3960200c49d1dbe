//! Files and links in memory, and an archive of them that depends only on their names and content.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use flate2::{Compression, write::GzEncoder};
use itertools::Itertools;
use tar::{Archive, Builder, EntryType, Header};

use super::{
    Layers,
    tree::{LINKS_IN_A_ROW, parts},
};
use crate::bundle::limits::{self, Limit};

#[derive(Clone)]
enum Entry {
    File(bytes::Bytes),
    /// Its target is relative to its folder.
    Link(String),
}

/// Each path is from the top of a source, and has no link among its folders.
#[derive(Default)]
pub struct Contents {
    entries: BTreeMap<String, Entry>,
    bytes: usize,
}

impl Contents {
    /// Every file and link outside `.git`. The layers must have passed `unpack`, which checks their paths and links.
    pub fn of_layers(layers: &Layers) -> io::Result<Self> {
        let mut contents = Self::default();
        for part in layers.parts() {
            match part.path {
                Some(path) => contents.add_file(&tidy(path), part.open())?,
                None => contents.add_archive(part.open())?,
            }
        }
        let is_gits = |path: &str| path.split('/').any(|it| it.eq_ignore_ascii_case(".git"));
        contents.entries.retain(|path, _| !is_gits(path));
        Ok(contents)
    }

    fn add_archive(&mut self, archive: impl Read) -> io::Result<()> {
        for entry in Archive::new(archive).entries()? {
            let entry = entry?;
            let path = tidy(&String::from_utf8_lossy(&entry.path_bytes()));
            let target = entry.link_name_bytes().unwrap_or_default();
            let target = String::from_utf8_lossy(&target).into_owned();
            match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous => self.add_file(&path, entry)?,
                EntryType::Symlink => self.add_link(&path, target),
                EntryType::Link => match self.entries.get(&tidy(&target)).cloned() {
                    Some(Entry::File(bytes)) => self.add_file(&path, &*bytes)?,
                    Some(Entry::Link(target)) => self.add_link(&path, target),
                    None => {}
                },
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails once all files together pass the limit on input, since no pull would accept such an artifact.
    pub fn add_file(&mut self, path: &str, content: impl Read) -> io::Result<()> {
        let (left, mut bytes) = (limits::INPUT.saturating_sub(self.bytes), Vec::new());
        self.bytes += content.take(left as u64 + 1).read_to_end(&mut bytes)?;
        if self.bytes > limits::INPUT {
            return Err(io::Error::other(Limit::Input));
        }
        self.entries.insert(path.into(), Entry::File(bytes.into()));
        Ok(())
    }

    pub fn add_link(&mut self, path: &str, target: String) {
        self.entries.insert(path.into(), Entry::Link(target));
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.entries.iter().filter_map(|(path, entry)| match entry {
            Entry::File(bytes) => Some((&**path, &**bytes)),
            Entry::Link(_) => None,
        })
    }

    /// Resolves links and `..` in `path`, and returns the file's real path and its content.
    pub fn find(&self, path: &str) -> Option<(&str, &[u8])> {
        let (mut reached, mut ahead) = (Vec::new(), Vec::from_iter(path.rsplit('/')));
        let mut links = 0..LINKS_IN_A_ROW;
        while let Some(part) = ahead.pop() {
            match part {
                "" | "." => continue,
                ".." => reached.truncate(reached.len().checked_sub(1)?),
                name => reached.push(name),
            }
            if let Some(Entry::Link(target)) = self.entries.get(&reached.join("/")) {
                links.next()?;
                reached.pop();
                ahead.extend(target.rsplit('/'));
            }
        }
        match self.entries.get_key_value(&reached.join("/"))? {
            (path, Entry::File(bytes)) => Some((path, bytes)),
            (_, Entry::Link(_)) => None,
        }
    }

    /// A tar archive in gzip.
    pub fn pack(&self) -> io::Result<Vec<u8>> {
        let mut builder = Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (path, entry) in &self.entries {
            let mut header = Header::new_gnu();
            header.set_mode(0o644);
            header.set_mtime(0);
            header.set_uid(0);
            header.set_gid(0);
            match entry {
                Entry::File(bytes) => {
                    header.set_size(bytes.len() as u64);
                    builder.append_data(&mut header, path, &**bytes)?;
                }
                Entry::Link(target) => {
                    header.set_size(0);
                    header.set_entry_type(EntryType::Symlink);
                    builder.append_link(&mut header, path, target)?;
                }
            }
        }
        builder.into_inner()?.finish()
    }
}

fn tidy(path: &str) -> String {
    parts(path).join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_followed_through_links_and_never_out_of_the_source() {
        let mut contents = Contents::default();
        contents.add_file("base/a", io::empty()).unwrap();
        contents.add_link("prod/shared", "../base".into());
        contents.add_link("loop", "loop".into());
        for (path, expected) in [
            ("./prod/../base/a", Some("base/a")),
            ("prod/shared/a", Some("base/a")),
            ("prod/shared", None),
            ("../base/a", None),
            ("loop", None),
        ] {
            assert_eq!(contents.find(path).map(|it| it.0), expected, "{path}");
        }
    }
}
