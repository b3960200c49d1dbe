//! The source as it is, so that ciphertext stays ciphertext.

use std::path::Path;

use super::{
    loaded::Loaded,
    prepared::{Prepared, PushOptions, problem, refuse_each},
};
use crate::{
    bundle::{File, Problems},
    render::{UsedValues, plain_secrets},
    set::{BundleSpec, InputError},
    source::{archive::Contents, is_manifest},
};

pub fn prepare(
    spec: &BundleSpec,
    loaded: &Loaded,
    options: PushOptions,
) -> Result<Prepared, InputError> {
    let timeout = spec.render.remote.registry.timeout;
    let export = spec
        .sources
        .export(loaded.needs_folder, loaded.locked.hides_paths, timeout)?;
    let (contents, start, given) = match export {
        Some(export) => (export.contents, Some(export.start), export.values),
        None => (in_one_folder(&loaded.files)?, None, Vec::new()),
    };
    if !options.allows_plain_secrets {
        let used = loaded.bundle.as_ref().ok().map(|bundle| UsedValues {
            bundle,
            options: &spec.render,
            settings: loaded.settings(),
            start: start.as_deref().unwrap_or_default(),
            given: &given,
            is_for_chart: loaded.is_for_chart,
            manifests: loaded.files.iter().map(|it| it.name.clone()).collect(),
        });
        let found = plain_secrets(&contents, used.as_ref());
        refuse_each(found, "encrypt it with sops")?;
    }
    loaded.log_limits();
    if spec.sources.whole_artifact().is_some() {
        return Ok(Prepared {
            archive: None,
            start,
            hash: loaded.hash(),
        });
    }
    let prepared = Prepared::pack(&contents, start, loaded.hash())?;
    if prepared.start.is_some() && loaded.bundle.is_ok() && !loaded.locked.hides_paths {
        prepared.check_pull(spec, &loaded.values)?;
    }
    Ok(prepared)
}

/// A file that was named by itself, or piped in, gets a name under which a folder would load it.
fn in_one_folder(files: &[File]) -> Result<Contents, Problems> {
    let mut contents = Contents::default();
    for file in files {
        let name = file.base_name().trim_start_matches(['.', '<']);
        let name = name.trim_end_matches('>');
        let extension = match is_manifest(Path::new(name)) {
            true => "",
            false => ".yaml",
        };
        let path = format!("{}{name}{extension}", file.folder);
        if contents.find(&path).is_some() {
            let message = format!(
                "another file would be {path} in the artifact too; rename one, or push the folder above both"
            );
            return Err(Problems::one(&file.name, message));
        }
        contents.add_file(&path, &*file.bytes).map_err(problem)?;
    }
    Ok(contents)
}
