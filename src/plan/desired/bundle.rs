//! A whole bundle, as the engine is given it.

use std::sync::Arc;

use crate::{
    inventory::SourceInfo,
    object::{Digest, HealthCheck, Object},
};

/// A whole bundle, with the settings that say how it is released.
#[derive(Clone)]
pub struct DesiredBundle {
    pub objects: Vec<Arc<Object>>,
    pub hash: Digest,
    pub health: HealthCheck,
    /// Whether readiness counts every kind.
    pub wait_all: bool,
    pub no_hooks: bool,
    /// A blank manifest file, which may stand for Secrets that could not be decrypted.
    pub empty_file: Option<Arc<str>>,
    pub provenance: Provenance,
}

/// Where a bundle comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// The files that `sync` was given.
    Source(Arc<SourceInfo>),
    /// The history, for the newest revision.
    Stored,
    /// The history, for an earlier revision. One that is partial may lack objects.
    Rollback { is_partial: bool },
}

impl DesiredBundle {
    /// Whether anything in it waits for anything else.
    pub fn is_ordered(&self) -> bool {
        let mut directives = self.objects.iter().map(|object| &object.directives);
        let first_wave = self.first_wave();
        directives.any(|directives| match &directives.hook {
            Some(hook) => !self.no_hooks && !hook.events.is_empty(),
            None => directives.wave() != first_wave || !directives.depends_on().is_empty(),
        })
    }

    pub(in crate::plan) fn first_wave(&self) -> i32 {
        let ordinary = self
            .objects
            .iter()
            .filter(|object| object.directives.hook.is_none());
        ordinary
            .map(|object| object.directives.wave())
            .min()
            .unwrap_or_default()
    }
}
