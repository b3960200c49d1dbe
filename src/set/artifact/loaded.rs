//! The load before a push. Without a key, it checks all that does not depend on an encrypted value.

use super::limits::Limits;
use crate::{
    bundle::{Bundle, File, Form, Problems, is_settings, read_values},
    render::{Locked, StandIns},
    set::{BundleSpec, InputError},
    source::Tree,
};

pub struct Loaded {
    /// `None` after an error that the real values might not cause.
    pub bundle: Option<Bundle>,
    pub limits: Limits,
    /// The manifests and settings, and the files of `--values`. All are still encrypted.
    pub files: Vec<File>,
    pub values: Vec<File>,
    pub is_for_chart: bool,
    /// Whether the load reads other files than these.
    pub needs_folder: bool,
}

impl Loaded {
    /// `stand_ins` must be the ones that `spec` was made with. This blocks.
    pub fn new(
        spec: &BundleSpec,
        mut tree: Tree,
        stand_ins: &StandIns,
    ) -> Result<Self, InputError> {
        tree.read_all();
        let (files, values) = (tree.files.clone(), tree.values.clone());
        let settings = files.iter().find(|it| is_settings(it));
        let settings = settings.and_then(read_values).unwrap_or_default();
        let is_for_chart =
            !settings["chart"].is_null() || tree.units.iter().any(|it| it.form == Form::Chart);
        let needs_folder =
            is_for_chart || !tree.units.is_empty() || !settings["valuesFiles"].is_null();
        let built = spec.build_from(tree, None);
        let mut limits = Limits::new(stand_ins.locked());
        let bundle = match built {
            Ok(bundle) => Some(checked(spec, bundle, &limits.locked)?),
            Err(InputError::Bundle(problems)) if limits.excuse(problems.lines()) => None,
            Err(error) if limits.locked.files.is_empty() => return Err(error),
            Err(error) => return Err(limits.advise(error.into_problems()).into()),
        };
        bundle.iter().for_each(|it| limits.add(it));
        Ok(Self {
            bundle,
            limits,
            files,
            values,
            is_for_chart,
            needs_folder,
        })
    }

    pub fn settings(&self) -> Option<&File> {
        self.files.iter().find(|it| is_settings(it))
    }
}

fn checked(spec: &BundleSpec, bundle: Bundle, locked: &Locked) -> Result<Bundle, InputError> {
    match spec.check(&bundle) {
        Err(InputError::Empty) if locked.hides_paths => {}
        Err(InputError::Empty) => {
            return Err(Problems::one("-f", "the bundle is empty; check it").into());
        }
        other => other?,
    }
    if let Some(pipe) = &bundle.empty_pipe {
        let message = format!("{pipe} is an empty pipe; check the command that feeds it");
        return Err(Problems::one("-f", message).into());
    }
    bundle.log_warnings();
    Ok(bundle)
}
