//! Reads the objects of Flux and Argo CD as sets. Nothing below this module knows their fields.
//!
//! Each tool has a folder. Its `read` is a pure function from one object, and those that it refers to,
//! to a [`DeclaredSet`]. The [`Recipe`](crate::render::recipe::Recipe) in that reads the files.

mod argo;
mod declared;
mod fields;
mod flux;
mod json_pointer;
mod names;
mod strvals;

pub use declared::{Awaited, Declaration, DeclaredSet, References, Role};
pub use flux::root_recipe as flux_root_recipe;
pub use names::{object_name, set_name, unique_set_name};

use std::sync::Arc;

use crate::{bundle::Expand, object::Object};

impl Expand {
    pub fn role(self, object: &Object) -> Role {
        match self {
            Self::Flux => flux::role(object),
            Self::Argocd => argo::role(object),
        }
    }

    /// Whether it is among [`References::settings`].
    pub fn is_settings(self, object: &Object) -> bool {
        self == Self::Flux && flux::is_settings(object)
    }

    /// Whether removing this object would give other sets more rights, although none of them refers to it.
    pub fn restricts_sets(self, object: &Object) -> bool {
        match self {
            Self::Flux => flux::restricts_sets(object),
            Self::Argocd => argo::restricts_sets(object),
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

/// A note that suggests `--expand`, if the bundle applies an object that could become a set.
pub fn note_on_flag(objects: &[Arc<Object>]) -> Option<String> {
    let mut applied = objects.iter().filter(|it| it.directives.apply);
    applied.find_map(|object| {
        let is_of = |tool: &Expand| tool.has_kind_of(&object.key) && tool.role(object) == Role::Set;
        let (tool, key) = (Expand::ALL.into_iter().find(is_of)?, &object.key);
        Some(format!(
            "{key} is applied as an object, for {tool} to run; --expand {} makes it a set instead",
            tool.name()
        ))
    })
}
