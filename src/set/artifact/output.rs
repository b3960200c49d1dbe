//! The database as plain manifests, which load without any program.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    limits::RENDER_REMEDY,
    loaded::Loaded,
    prepared::{Prepared, PushOptions, problem, refuse_each},
};
use crate::{
    bundle::{Bundle, Problems, SETTINGS_NAME, to_yaml},
    object::{Digest, pod::items},
    render::plain_secrets,
    set::{BundleSpec, InputError},
    source::archive::Contents,
};

const MANIFESTS: &str = "manifests.yaml";

#[derive(Default)]
pub struct Output(Contents);

pub fn prepare(
    spec: &BundleSpec,
    loaded: &Loaded,
    options: PushOptions,
) -> Result<Prepared, InputError> {
    let problems = loaded.limits.against_rendering();
    let bundle = loaded.bundle.as_ref().filter(|_| problems.is_empty());
    let bundle = bundle.ok_or(problems)?;
    let names = json!({
        "name": spec.name.as_ref().or(bundle.name.as_ref()),
        "namespace": spec.namespace.as_ref().or(bundle.namespace.as_ref()),
    });
    let mut output = Output::default();
    output.add_set("", bundle, names)?;
    let prepared = output.pack(Some(bundle.hash), options)?;
    prepared.check_pull(&BundleSpec::default(), &[])?;
    Ok(prepared)
}

impl Output {
    /// `folder` is empty or ends in a slash. The bundle adds to `settings`, but not its chart, values,
    /// translations and `namespaces`, which have had their effect.
    pub fn add_set(
        &mut self,
        folder: &str,
        bundle: &Bundle,
        mut settings: Value,
    ) -> Result<(), Problems> {
        let manifests = bundle.manifests(true).map(|it| to_yaml(&it)).join("---\n");
        self.add(&format!("{folder}{MANIFESTS}"), &manifests)?;
        let rules = Vec::from_iter(items(bundle.health.specs()).cloned().map(without_nulls));
        settings["health"] = json!(Some(rules).filter(|it| !it.is_empty()));
        settings["wait"] = json!(bundle.wait_all.then_some("all"));
        // Each load writes the checksums anew. The salt is a template, so its text has to be a value.
        if !bundle.salt.is_empty() {
            settings["values"] = json!({"pushedSalt": bundle.salt});
            settings["checksumSalt"] = "{{ pushedSalt }}".into();
        }
        self.add_settings(folder, settings)
    }

    pub fn add_settings(&mut self, folder: &str, settings: Value) -> Result<(), Problems> {
        let text = to_yaml(&without_nulls(settings));
        self.add(&format!("{folder}{SETTINGS_NAME}"), &text)
    }

    fn add(&mut self, path: &str, text: &str) -> Result<(), Problems> {
        self.0.add_file(path, text.as_bytes()).map_err(problem)
    }

    pub fn pack(self, hash: Option<Digest>, options: PushOptions) -> Result<Prepared, Problems> {
        if !options.allows_plain_secrets {
            let remedy = format!("encrypt it with sops and {RENDER_REMEDY}");
            refuse_each(plain_secrets(&self.0, &[]), &remedy)?;
        }
        Prepared::pack(&self.0, None, hash)
    }
}

pub fn without_nulls(mut settings: Value) -> Value {
    if let Value::Object(map) = &mut settings {
        map.retain(|_, value| !value.is_null());
    }
    settings
}
