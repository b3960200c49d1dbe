//! Argo CD's objects: Applications, the ApplicationSets that generate them, and the AppProjects that restrict them.

mod application;
mod application_set;
mod fields;
mod files;
mod marks;
mod pattern;
mod project;
mod repository;
mod role;
#[cfg(test)]
mod testing;

pub use role::{restricts_sets, role};

use super::{Awaited, Declaration, DeclaredSet, References};

pub fn read(declaration: &Declaration, references: &dyn References) -> DeclaredSet {
    let namespace = declaration.key.namespace().unwrap_or_default();
    DeclaredSet::filled_by(namespace, |set| {
        set.wave = marks::wave(declaration.manifest).unwrap_or_default();
        set.awaited = Awaited::WithChildren;
        match declaration.key.kind_str() {
            marks::APPLICATION_SET => application_set::read_into(set, declaration, references),
            _ => application::read_into(set, declaration, references),
        }
    })
}
