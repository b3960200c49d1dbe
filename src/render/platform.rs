//! Reads a platform's own files: its `sync.yaml`, and the values that every set gets.

use std::{collections::BTreeSet, sync::Arc};

use super::{RenderOptions, decryption::Decryptor};
use crate::{
    bundle::{self, File, PlatformSettings, Problems, RenderSettings, read_documents},
    inventory::SourceInfo,
    object::json::entries,
    source::{Root, Sources, Tree},
};

pub struct PlatformSource {
    pub settings: PlatformSettings,
    /// The folder of its `sync.yaml`.
    pub root: Root,
    pub source: SourceInfo,
    /// The values of `valuesFiles` and `values`, decrypted.
    pub values: Vec<File>,
    /// The files of `--values`, decrypted. They win over each set's own values.
    pub overrides: Vec<File>,
    pub pipes: Vec<Arc<str>>,
    pub has_decrypted_files: bool,
}

impl PlatformSource {
    /// `None` for a single set. Without `sets`, the tree is left as it is. This blocks.
    pub fn read(
        tree: &mut Tree,
        sources: &Sources,
        options: &RenderOptions,
    ) -> Result<Option<Self>, Problems> {
        let decryptor = Decryptor::new(options.sops.clone(), options.timeout());
        let file = match tree.files.iter().find(|it| bundle::is_settings(it)) {
            Some(file) => decryptor.decrypt(file.clone())?,
            None if !tree.problems.is_empty() && options.expand.is_empty() => {
                return Err(tree.problems.clone());
            }
            None => File::new("--expand", Vec::new()),
        };
        let written = RenderSettings::read(std::slice::from_ref(&file), None)?;
        if !written.has_sets && written.expand.is_empty() && options.expand.is_empty() {
            return Ok(None);
        }
        let settings = PlatformSettings::read(&file)?;
        let refuse = |message: &str| Problems::one(settings.own.origin_of("sets"), message);
        let root = match settings.has_sets {
            true => tree
                .settings_root
                .take()
                .filter(|_| tree.origins() <= 1)
                .ok_or_else(|| {
                    refuse(
                        "a platform's sets start from its folder; give that folder as the only -f",
                    )
                })?()?,
            false => sources.root()?,
        };
        let mut values = Vec::new();
        for path in settings.own.values_files() {
            let read = root.read(&root.start, path);
            let place = || format!("{}: valuesFiles", file.name);
            values.push(decryptor.decrypt(read.map_err(|it| Problems::one(place(), it))?)?);
        }
        values.extend(settings.own.values_file());
        if tree.values.len() < tree.named_values {
            return Err(tree.problems.clone());
        }
        let overrides = tree.values.iter().map(|it| decryptor.decrypt(it.clone()));
        let overrides = overrides.collect::<Result<Vec<_>, _>>()?;
        let is_decrypted = |file: &File| !file.decrypted.is_empty();
        let has_decrypted_files = values
            .iter()
            .chain(&overrides)
            .chain([&file])
            .any(is_decrypted);
        Ok(Some(Self {
            has_decrypted_files,
            source: tree.source(),
            pipes: tree.pipes.clone(),
            settings,
            root,
            values,
            overrides,
        }))
    }

    /// The top-level names of the values that every set gets. `sets` are those of `--set`.
    pub fn shared_names(&self, sets: &[String]) -> BTreeSet<String> {
        let files = self.values.iter().chain(&self.overrides);
        let documents = Vec::from_iter(files.flat_map(read_documents).flatten());
        let in_files = documents
            .iter()
            .flat_map(entries)
            .map(|(name, _)| name.as_str());
        let in_flags = sets.iter().filter_map(|set| set.split(['=', '.']).next());
        in_files.chain(in_flags).map(Into::into).collect()
    }
}
