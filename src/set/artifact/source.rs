//! The source as it is, so that ciphertext stays ciphertext.

use std::path::Path;

use super::{
    limits::Limits,
    loaded::Loaded,
    prepared::{Prepared, PushOptions, problem, refuse_each},
};
use crate::{
    bundle::{File, Problems},
    object::Digest,
    render::{PushedSettings, UsedValues, plain_secrets},
    set::{BundleSpec, InputError},
    source::{archive::Contents, is_manifest},
};

pub fn prepare(
    spec: &BundleSpec,
    loaded: &Loaded,
    options: PushOptions,
) -> Result<Prepared, InputError> {
    let (limits, timeout) = (&loaded.limits, spec.render.remote.registry.timeout);
    let export = spec
        .sources
        .export(loaded.needs_folder, limits.locked.hides_paths, timeout)?;
    let (contents, start, given) = match export {
        Some(export) => (export.contents, Some(export.start), export.values),
        None => (in_one_folder(&loaded.files)?, None, Vec::new()),
    };
    let folder = start.as_deref().unwrap_or_default();
    let settings = loaded.settings();
    let settings = settings.map(|file| PushedSettings::of_file(file, folder, &spec.render));
    let used = loaded.bundle.as_ref().map(|bundle| UsedValues {
        bundle,
        settings: Vec::from_iter(settings),
        given: &given,
        is_for_chart: loaded.is_for_chart,
        manifests: loaded.files.iter().map(|it| it.name.clone()).collect(),
    });
    let hash = loaded.bundle.as_ref().map(|it| it.hash);
    let used = used.as_slice();
    let prepared = pack_source(spec, (&contents, start), used, hash, limits, options)?;
    if prepared.archive.is_some() && prepared.start.is_some() && limits.is_whole() {
        prepared.check_pull(spec, &loaded.values)?;
    }
    Ok(prepared)
}

/// `start` is the folder of `contents` that a pull loads, and `hash` what the load has given.
pub fn pack_source(
    spec: &BundleSpec,
    (contents, start): (&Contents, Option<String>),
    used: &[UsedValues],
    hash: Option<Digest>,
    limits: &Limits,
    options: PushOptions,
) -> Result<Prepared, Problems> {
    if !options.allows_plain_secrets {
        refuse_each(plain_secrets(contents, used), "encrypt it with sops")?;
    }
    limits.log();
    let hash = limits.hash(hash);
    match spec.sources.whole_artifact() {
        Some(_) => Ok(Prepared {
            archive: None,
            start,
            hash,
        }),
        None => Prepared::pack(contents, start, hash),
    }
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
