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

pub use role::role;

use super::{Declaration, DeclaredSet, References};

pub fn read(declaration: &Declaration, references: &dyn References) -> DeclaredSet {
    match declaration.key.kind_str() {
        marks::APPLICATION_SET => application_set::read(declaration, references),
        _ => application::read(declaration, references),
    }
}
