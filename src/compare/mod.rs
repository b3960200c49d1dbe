//! `--diff --against`: renders two sources, and says what a release of one after the other would do.
//! It asks no cluster.

mod changes;
mod encrypted;
mod objects;
mod side;
mod work_tree;

use std::path::PathBuf;

pub use work_tree::names_source;

use self::{side::Side, work_tree::AtRef};
use crate::{
    bundle::Problems,
    plan::Policy,
    report::Comparison,
    set::{BundleSpec, InputError},
};

pub struct CompareSpec {
    /// What `-f` names.
    pub after: BundleSpec,
    /// With the sources of `--against`, or for a ref with those of `-f`.
    pub before: BundleSpec,
    /// A ref of the work tree that `-f` is in.
    pub reference: Option<String>,
    /// The files of `--values`.
    pub values: Vec<PathBuf>,
    pub only: Vec<String>,
    pub policy: Policy,
}

pub async fn run(spec: CompareSpec) -> Result<Comparison, Problems> {
    let (mut before, mut after) = (spec.before, spec.after);
    if before.sources.has_pipe() && after.sources.has_pipe() {
        let why = "both sides would read the same pipe; save it to a file, and name that";
        return Err(Problems::one("--against", why));
    }
    before.expect_hash = None;
    let mut at_ref = None;
    if let Some(reference) = spec.reference {
        let values = spec.values;
        let check_out = after.pull_and(move |it| Ok(AtRef::new(&reference, &it, &values)?));
        let found = check_out.await.map_err(InputError::into_problems)?;
        found.redirect(&mut before, &mut after);
        at_ref = Some(found);
    }
    let new = Box::pin(Side::load(after, &spec.only)).await?;
    new.check_applicable()?;
    let mut old =
        match at_ref.as_ref().is_some_and(AtRef::has_nothing) {
            true => Side::default(),
            false => Box::pin(Side::load(before, &spec.only))
                .await
                .map_err(|problems| match &at_ref {
                    Some(at_ref) => at_ref.explain(&problems),
                    None => problems.inside("--against"),
                })?,
        };
    let mut notes = Vec::new();
    if let Some(at_ref) = &at_ref {
        old.source.clone_from(&at_ref.name);
        notes.clone_from(&at_ref.notes);
    }
    let mut comparison = changes::between(&old, &new, &spec.only, &spec.policy)?;
    comparison.notes.extend(notes);
    if let Some(at_ref) = &at_ref {
        for note in &mut comparison.notes {
            *note = at_ref.without_scratch(note);
        }
    }
    Ok(comparison)
}
