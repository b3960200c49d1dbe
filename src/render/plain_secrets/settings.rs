//! What a `sync.yaml`, or an entry of its `sets`, shows to whoever has no key.

use serde_json::Value;

use crate::{
    bundle::{File, RenderSettings, read_values},
    render::{RenderOptions, decryption::Decryptor},
};

#[derive(Clone)]
pub struct PushedSettings {
    /// The name of the file.
    pub(super) name: String,
    /// This and `translations` are as they are pushed, so not decrypted.
    pub(super) values: Value,
    pub(super) translations: Value,
    /// From the top of the artifact.
    pub(super) values_files: Vec<String>,
}

impl PushedSettings {
    /// `written` is as it is pushed, and `folder` is that of its file in the artifact.
    pub fn new(name: &str, written: &Value, folder: &str, values_files: &[String]) -> Self {
        let paths = values_files.iter().map(|path| format!("{folder}/{path}"));
        Self {
            name: name.into(),
            values: written["values"].clone(),
            translations: written["translations"].clone(),
            values_files: paths.collect(),
        }
    }

    pub fn of_file(file: &File, folder: &str, options: &RenderOptions) -> Self {
        // The paths may be encrypted too.
        let decryptor = Decryptor::new(options.sops.clone(), options.timeout());
        let decrypted = decryptor.decrypt(file.clone()).ok();
        let settings = RenderSettings::read(decrypted.as_slice(), None).unwrap_or_default();
        let written = read_values(file).unwrap_or_default();
        Self::new(&file.name, &written, folder, &settings.values_files)
    }
}
