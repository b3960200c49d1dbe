//! What one set has, as far as other sets have to know.

use std::sync::Arc;

use crate::{
    object::{Key, Object},
    plan::{desired::placement::Providers, rbac::bindings::AccountRights},
};

pub struct SetContents {
    /// The Namespace of its objects that name none.
    pub namespace: String,
    /// Whether the set creates that Namespace, if no set has a manifest for it.
    pub creates_namespace: bool,
    /// The objects that may be applied, except hooks with `generateName`.
    pub objects: Vec<Arc<Object>>,
    pub(super) providers: Providers,
    pub(super) rights: AccountRights,
}

#[derive(Clone, Copy)]
pub struct SetOutline<'a> {
    pub name: &'a str,
    /// The ServiceAccount of a tenant's set.
    pub account: Option<&'a Key>,
    /// `None` if its bundle could not be loaded.
    pub contents: Option<&'a SetContents>,
}

impl SetContents {
    pub fn new(objects: &[Arc<Object>], namespace: &str) -> Self {
        let is_generated =
            |it: &Object| it.directives.hook.is_some() && it.value()["metadata"]["name"].is_null();
        let written = objects.iter().filter(|it| it.directives.apply);
        Self {
            namespace: namespace.into(),
            creates_namespace: true,
            objects: written.filter(|it| !is_generated(it)).cloned().collect(),
            providers: Providers::of(objects),
            rights: AccountRights::of(objects.iter().map(|it| &**it), namespace),
        }
    }

    pub fn providers(&self) -> &Providers {
        &self.providers
    }
}
