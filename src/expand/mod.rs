//! Reads the objects of Flux and Argo CD as sets. Nothing below this module knows their fields.
//!
//! Each tool has a folder. Its `read` is a pure function from one object, and those that it refers to,
//! to a [`DeclaredSet`]. The [`Recipe`](crate::render::recipe::Recipe) in that reads the files.

mod argo;
mod declared;
mod flux;

pub use declared::{Awaited, Declaration, DeclaredSet, References, Role};
pub use flux::root_recipe as flux_root_recipe;

use crate::{bundle::Expand, object::Object};

impl Expand {
    pub fn role(self, object: &Object) -> Role {
        match self {
            Self::Flux => flux::role(object),
            Self::Argocd => argo::role(object),
        }
    }

    /// For an object whose role is [`Role::Set`].
    pub fn read(self, declaration: &Declaration, references: &dyn References) -> DeclaredSet {
        match self {
            Self::Flux => flux::read(declaration, references),
            Self::Argocd => argo::read(declaration, references),
        }
    }
}
