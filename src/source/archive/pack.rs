//! Writes an archive that depends only on the names and the content of its files.

use std::{collections::BTreeMap, io};

use flate2::{Compression, write::GzEncoder};
use tar::{Builder, Header};

/// A tar archive in gzip, of the content under each path.
pub fn pack(files: &BTreeMap<String, &[u8]>) -> io::Result<Vec<u8>> {
    let mut builder = Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, content) in files {
        let mut header = Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(0);
        header.set_uid(0);
        header.set_gid(0);
        builder.append_data(&mut header, path, *content)?;
    }
    builder.into_inner()?.finish()
}
