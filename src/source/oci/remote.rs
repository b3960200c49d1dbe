//! An artifact as a source.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Artifact, Reference, Repository};
use crate::bundle::Problems;

/// A reference, and the artifact that it last named. That stays packed, for a reload after a
/// change of values while the registry is down.
pub struct Remote {
    pub repository: Repository,
    pulled: Mutex<Option<Arc<Artifact>>>,
}

impl Remote {
    pub fn new(repository: Repository) -> Arc<Self> {
        Arc::new(Self {
            repository,
            pulled: Mutex::default(),
        })
    }

    pub fn name(&self) -> String {
        format!("{}{}", Reference::SCHEME, self.repository.reference)
    }

    pub fn pulled(&self) -> Option<Arc<Artifact>> {
        self.pulled.lock().clone()
    }

    pub fn artifact(&self) -> Result<Arc<Artifact>, Problems> {
        let missing = || Problems::one(self.name(), "it has not been pulled yet");
        self.pulled().ok_or_else(missing)
    }

    /// Returns whether there is a new artifact.
    pub async fn pull(&self) -> Result<bool, Problems> {
        let pulled = self.repository.pull(self.pulled().as_deref()).await;
        let Some(artifact) = pulled.map_err(|error| Problems::one(self.name(), error))? else {
            return Ok(false);
        };
        *self.pulled.lock() = Some(Arc::new(artifact));
        Ok(true)
    }
}
