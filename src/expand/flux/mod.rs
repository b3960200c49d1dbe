//! Flux's objects.

use super::{Declaration, DeclaredSet, References, Role};
use crate::object::Object;

pub fn role(_object: &Object) -> Role {
    Role::Applied
}

pub fn read(_declaration: &Declaration, _references: &dyn References) -> DeclaredSet {
    DeclaredSet::new("", Err("not written".into()))
}

/// For the folder of `-f`, at this path from the top of its source. It is built as a Kustomization with only that path is.
pub fn root_recipe(_path: &str) -> std::sync::Arc<dyn crate::render::recipe::Recipe> {
    unimplemented!()
}
