//! The database as plain manifests, which load without any program.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    loaded::Loaded,
    prepared::{Prepared, PushOptions, problem, refuse_each},
};
use crate::{
    bundle::{Bundle, Problems, SETTINGS_NAME, read_values, to_yaml},
    render::plain_secrets,
    set::{BundleSpec, InputError},
    source::archive::Contents,
};

const MANIFESTS: &str = "manifests.yaml";
const REMEDY: &str = "push the source, without --render";

pub fn prepare(
    spec: &BundleSpec,
    loaded: &Loaded,
    options: PushOptions,
) -> Result<Prepared, InputError> {
    let bundle = fit_to_push(loaded)?;
    let manifests = bundle.manifests(true).map(|it| to_yaml(&it)).join("---\n");
    let settings = to_yaml(&settings(spec, bundle, loaded));
    let mut contents = Contents::default();
    for (name, text) in [(MANIFESTS, manifests), (SETTINGS_NAME, settings)] {
        contents.add_file(name, text.as_bytes()).map_err(problem)?;
    }
    if !options.allows_plain_secrets {
        let remedy = format!("encrypt it with sops and {REMEDY}");
        refuse_each(plain_secrets(&contents, None), &remedy)?;
    }
    let prepared = Prepared::pack(&contents, None, Some(bundle.hash))?;
    prepared.check_pull(&BundleSpec::default(), &[])?;
    Ok(prepared)
}

/// Gives every reason at once, since one remedy serves all.
fn fit_to_push(loaded: &Loaded) -> Result<&Bundle, Problems> {
    let (bundle, mut problems) = (loaded.bundle.as_ref().ok(), Problems::default());
    let mut refuse = |why: &str| problems.push("--render", format_args!("{why}; {REMEDY}"));
    if !loaded.locked.files.is_empty() || bundle.is_some_and(|it| it.has_decrypted_files) {
        refuse("the bundle has encrypted files, and no decrypted value may be pushed");
    }
    if bundle.is_some_and(|it| it.uses_lookup) {
        refuse("the chart uses lookup, so its output depends on the cluster");
    }
    for note in bundle.iter().flat_map(|it| &it.notes) {
        refuse(&format!("this render cannot be repeated: {note}"));
    }
    bundle.filter(|_| problems.is_empty()).ok_or(problems)
}

/// Without the chart, the values, the translations and `namespaces`, which have had their effect.
fn settings(spec: &BundleSpec, bundle: &Bundle, loaded: &Loaded) -> Value {
    let written = loaded.settings().and_then(read_values).unwrap_or_default();
    let mut settings = json!({
        "name": spec.name.as_ref().or(bundle.name.as_ref()),
        "namespace": spec.namespace.as_ref().or(bundle.namespace.as_ref()),
        "wait": written["wait"],
        "health": written["health"],
    });
    // Each load writes the checksums anew. The salt is a template, so its text has to be a value.
    if !bundle.salt.is_empty() {
        settings["values"] = json!({"pushedSalt": bundle.salt});
        settings["checksumSalt"] = "{{ pushedSalt }}".into();
    }
    if let Value::Object(map) = &mut settings {
        map.retain(|_, value| !value.is_null());
    }
    settings
}
