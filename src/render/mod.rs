//! Turns a fetched tree into the manifests of a bundle. Plain manifests need only decrypting.
//!
//! A renderer for another form of tree is a folder here, which [`render`] chooses.

mod decryption;
mod plain_secrets;
mod sops;
pub mod template_process;

pub use decryption::SopsOptions;
pub use plain_secrets::plain_secrets;

use self::decryption::decryptor;
use crate::{
    bundle::{self, File, Input, Problems},
    source::Tree,
};

#[derive(Clone, Default)]
pub struct RenderOptions {
    pub sops: SopsOptions,
    /// The values of `--set`.
    pub sets: Vec<String>,
    pub ignore_waves: bool,
}

/// Settings and values are decrypted now, and each manifest when its turn comes.
pub fn render(mut tree: Tree, options: &RenderOptions) -> Result<Input, Problems> {
    let decrypt = decryptor(options.sops.clone());
    let (source, warnings) = (tree.description().into(), tree.warnings());
    let is_first = |file: &File| bundle::is_needed_first(file.base_name());
    let manifests = Vec::from_iter(tree.files.extract_if(.., |file| !is_first(file)));
    let decrypt_all = |files: Vec<File>| Result::from_iter(files.into_iter().map(&decrypt));
    let (files, values) = (decrypt_all(tree.files)?, decrypt_all(tree.values)?);
    let manifests = manifests.into_iter().map(Ok).chain(tree.unread);
    Ok(Input {
        source,
        files,
        values,
        stream: Some(Box::new(manifests.map(move |file| decrypt(file?)))),
        aliases: tree.aliases,
        start_template_process: Some(template_process::start),
        sets: options.sets.clone(),
        pipes: tree.pipes,
        ignore_waves: options.ignore_waves,
        earlier: Vec::new(),
        problems: tree.problems,
        warnings,
    })
}
