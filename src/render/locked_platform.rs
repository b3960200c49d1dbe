//! A platform's `sync.yaml` for a push, which may lack its key.

use serde_json::Value;

use super::{RenderOptions, decryption::Decryptor};
use crate::{
    bundle::{File, Problems, SOPS_MARKER},
    object::{json::entries, pod::items},
};

/// Without a key, the values of the platform and of its entries get stand-ins. `written` is the
/// file's content.
pub fn unlock_platform(
    file: &File,
    written: &Value,
    options: &RenderOptions,
) -> Result<File, Problems> {
    // Decrypt it as a file of values. In settings, stand-ins drop each section with an encrypted value, which would
    // drop `sets`.
    let as_values = File {
        folder: "values/".into(),
        ..file.clone()
    };
    let plain = Decryptor::new(options.sops.clone(), options.timeout()).decrypt(as_values)?;
    let stand_ins = options.sops.stand_ins.as_ref();
    let is_locked = stand_ins.is_some_and(|it| it.locked().files.contains(&file.name));
    if is_locked && hides_more_than_values(written) {
        let message = "more than its `values` is encrypted, so its sets cannot be checked; give the key, or encrypt only those, as with sops --encrypted-regex '^values$'";
        return Err(Problems::one(&file.name, message));
    }
    Ok(File {
        folder: file.folder.clone(),
        ..plain
    })
}

fn hides_more_than_values(written: &Value) -> bool {
    let all = items(&written["sets"]).chain([written]).flat_map(entries);
    let mut others = all.filter(|(key, _)| !matches!(key.as_str(), "values" | "sets" | "sops"));
    others.any(|(_, value)| value.to_string().contains(SOPS_MARKER))
}
