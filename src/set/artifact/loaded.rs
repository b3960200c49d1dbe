//! The load before a push. Without a key, it checks all that does not depend on an encrypted value.

use itertools::Itertools;

use crate::{
    bundle::{Bundle, File, Form, Problems, is_settings, read_values},
    object::Digest,
    render::{Locked, StandIns},
    set::{BundleSpec, InputError},
};

pub struct Loaded {
    /// An error is one that the real values might not cause.
    pub bundle: Result<Bundle, Problems>,
    pub locked: Locked,
    /// The manifests and settings, and the files of `--values`. All are still encrypted.
    pub files: Vec<File>,
    pub values: Vec<File>,
    pub is_for_chart: bool,
    /// Whether the load reads other files than these.
    pub needs_folder: bool,
}

impl Loaded {
    /// `stand_ins` are those of the spec. This blocks.
    pub fn new(spec: &BundleSpec, stand_ins: &StandIns) -> Result<Self, InputError> {
        let mut tree = spec.sources.fetch()?;
        tree.read_all();
        let (files, values) = (tree.files.clone(), tree.values.clone());
        let settings = files.iter().find(|it| is_settings(it));
        let settings = settings.and_then(read_values).unwrap_or_default();
        let is_for_chart =
            !settings["chart"].is_null() || tree.units.iter().any(|it| it.form == Form::Chart);
        let needs_folder =
            is_for_chart || !tree.units.is_empty() || !settings["valuesFiles"].is_null();
        let built = spec.build_from(tree, None);
        let locked = stand_ins.locked();
        let bundle = match built {
            Ok(bundle) => Ok(checked(spec, bundle, &locked)?),
            Err(InputError::Bundle(problems))
                if problems.lines().iter().all(|it| locked.may_explain(it)) =>
            {
                Err(problems)
            }
            Err(error) if locked.files.is_empty() => return Err(error),
            Err(error) => {
                let mut problems = error.into_problems();
                let advice = "this was checked with stand-ins for its encrypted values; if they are the cause, give the key";
                problems.push(locked.files.iter().join(", "), advice);
                return Err(problems.into());
            }
        };
        Ok(Self {
            bundle,
            locked,
            files,
            values,
            is_for_chart,
            needs_folder,
        })
    }

    pub fn settings(&self) -> Option<&File> {
        self.files.iter().find(|it| is_settings(it))
    }

    /// `None` if a pull may give another.
    pub fn hash(&self) -> Option<Digest> {
        let bundle = self.bundle.as_ref().ok()?;
        (self.locked.files.is_empty() && bundle.notes.is_empty()).then_some(bundle.hash)
    }

    /// Says what could not be checked, and why there is no hash.
    pub fn log_limits(&self) {
        if !self.locked.files.is_empty() {
            tracing::warn!(
                "there is no key for {}, so the encrypted values are not checked, and the hash is not known",
                self.locked.files.iter().join(", ")
            );
        }
        if self.locked.hides_paths {
            tracing::warn!(
                "the paths of other files are encrypted, so those are not checked; if any is outside the folder, give the key or -f ROOT//PATH"
            );
        }
        match &self.bundle {
            Ok(bundle) if bundle.notes.is_empty() => {}
            Ok(_) => tracing::warn!(
                "this render cannot be repeated, so it has no hash; --hash names the fields"
            ),
            Err(problems) => tracing::warn!(
                "the check ended early, perhaps for lack of the real values, and no value was followed into a Secret: {}",
                problems.lines().join("; ")
            ),
        }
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
