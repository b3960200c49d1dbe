//! Argo CD's objects.

use super::{Declaration, DeclaredSet, References, Role};
use crate::object::Object;

pub fn role(_object: &Object) -> Role {
    Role::Applied
}

pub fn read(_declaration: &Declaration, _references: &dyn References) -> DeclaredSet {
    DeclaredSet::new("", Err("not written".into()))
}
