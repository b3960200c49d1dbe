//! Reads files and pipes within the limit on input. A long one is handed over in parts.

use std::{
    collections::VecDeque,
    fs,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    bundle::{
        File, Problems, SOPS_MARKER,
        limits::{self, Limit},
    },
    source::Root,
};

/// A part ends at the first document separator after this many bytes.
const PART: u64 = 1 << 20;

/// A file or pipe that is still to be read.
pub struct UnreadFile {
    /// As messages show it.
    pub path: PathBuf,
    /// With its links as they were when the tree was listed.
    pub real_path: PathBuf,
    pub folder: String,
}

struct OpenFile {
    unread: UnreadFile,
    stream: BufReader<Box<dyn Read>>,
    /// A guess at the bytes that are left.
    length: u64,
    lines_before: usize,
}

/// As an iterator, it yields the parts of the queued inputs.
#[derive(Default)]
pub struct InputReader {
    pub queue: VecDeque<UnreadFile>,
    /// A checkout is deleted when its last `Root` is dropped, so these are kept until the files are read.
    pub roots: Vec<Root>,
    open: Option<OpenFile>,
    bytes_read: u64,
}

impl InputReader {
    /// How many more bytes the limit on input allows, or `None` once it is passed.
    fn bytes_left(&self) -> Option<u64> {
        (limits::INPUT as u64).checked_sub(self.bytes_read)
    }

    /// `None` once the limit on input has been passed.
    pub fn read_whole(&mut self, unread: UnreadFile) -> Option<Result<File, Problems>> {
        self.bytes_left()?;
        Some(OpenFile::new(unread).and_then(|open| self.read_part(open, u64::MAX)))
    }

    fn read_part(&mut self, mut open: OpenFile, part: u64) -> Result<File, Problems> {
        let name = display_name(&open.unread.path);
        let bytes_left = self.bytes_left().unwrap_or_default();
        let mut stream = open.stream.by_ref().take(bytes_left + 1);
        let mut bytes = Vec::with_capacity(open.length.min(part).min(bytes_left) as usize);
        let has_more = read_documents(&mut stream, part, &mut bytes)
            .map_err(|error| unreadable(&open.unread.path, &error))?;
        self.bytes_read += bytes.len() as u64;
        if self.bytes_left().is_none() {
            return Err(Problems::one(name, Limit::Input));
        }
        let file = File {
            folder: open.unread.folder.clone(),
            lines_before: open.lines_before,
            ..File::new(name, bytes)
        };
        if has_more {
            open.lines_before += file.bytes.iter().filter(|byte| **byte == b'\n').count();
            self.open = Some(open);
        }
        Ok(file)
    }
}

impl Iterator for InputReader {
    type Item = Result<File, Problems>;

    fn next(&mut self) -> Option<Self::Item> {
        self.bytes_left()?;
        let open = match self.open.take() {
            Some(open) => Ok(open),
            None => OpenFile::new(self.queue.pop_front()?),
        };
        Some(open.and_then(|open| self.read_part(open, PART)))
    }
}

impl OpenFile {
    fn new(unread: UnreadFile) -> Result<Self, Problems> {
        let open = || -> io::Result<(Box<dyn Read>, u64)> {
            if is_stdin(&unread.path) {
                return Ok((Box::new(io::stdin()), 0));
            }
            let file = fs::File::open(&unread.real_path)?;
            let length = file.metadata()?.len();
            Ok((Box::new(file), length))
        };
        let (stream, length) = open().map_err(|error| unreadable(&unread.path, &error))?;
        Ok(Self {
            unread,
            stream: BufReader::new(stream),
            length,
            lines_before: 0,
        })
    }
}

/// Reads `at_least` bytes and then up to the end of a YAML document. Returns whether more may follow.
fn read_documents(
    stream: &mut impl BufRead,
    at_least: u64,
    bytes: &mut Vec<u8>,
) -> io::Result<bool> {
    if (stream.by_ref().take(at_least).read_to_end(bytes)? as u64) < at_least {
        return Ok(false);
    }
    let is_utf16 = matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    if is_utf16 {
        return stream.read_to_end(bytes).map(|_| false);
    }
    stream.read_until(b'\n', bytes)?;
    // A separator that follows a directive such as `%YAML` belongs to the next document.
    let mut may_follow_directive = true;
    loop {
        let start = bytes.len();
        if stream.read_until(b'\n', bytes)? == 0 {
            return Ok(false);
        }
        let line = bytes[start..].trim_ascii_end();
        if line == b"---" && !may_follow_directive {
            // The MAC of an encrypted file covers all of its documents.
            return match String::from_utf8_lossy(bytes).contains(SOPS_MARKER) {
                true => stream.read_to_end(bytes).map(|_| false),
                false => Ok(true),
            };
        }
        if !matches!(line.trim_ascii_start(), [] | [b'#', ..]) {
            may_follow_directive = line.starts_with(b"%");
        }
    }
}

pub fn unreadable(path: &Path, error: &io::Error) -> Problems {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => "make it readable",
        _ if path.is_symlink() => "repair or remove the link",
        _ => "check the path",
    };
    Problems::one(
        path.display(),
        format_args!("cannot be read: {error}; {remedy}"),
    )
}

/// As messages show it.
pub fn display_name(path: &Path) -> Arc<str> {
    match is_stdin(path) {
        true => "<stdin>".into(),
        false => path.to_string_lossy().into(),
    }
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_ends_only_where_a_document_does() {
        for (text, rest) in [
            ("a: 1\nb: 2\n---\nc: 3\n", "c: 3\n"),
            ("a: 1\r\nb: 2\r\n\r\n---\r\nc: 3", "c: 3"),
            ("a: |\n  b\n  ---\n----\n--- c\n", ""),
            ("a:---\nb: 2\n", ""),
            ("%YAML 1.1\n# note\n---\na: 1\n---\nb: 2", "b: 2"),
            ("a: 1\n...\n%YAML 1.1\n---\nb: 2\n", ""),
        ] {
            let (mut stream, mut part) = (text.as_bytes(), Vec::new());
            let has_more = read_documents(&mut stream, 2, &mut part).unwrap();
            assert_eq!(
                (stream, has_more),
                (rest.as_bytes(), !rest.is_empty()),
                "{text}"
            );
            assert_eq!([&part[..], stream].concat(), text.as_bytes());
        }
    }
}
