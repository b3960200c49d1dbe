//! What `sync push` sends: a source as it is, or its output. All is checked before anything is sent.

mod loaded;
mod output;
mod prepared;
mod source;

use self::loaded::Loaded;
pub use self::prepared::{Prepared, PushOptions};
use super::{BundleSpec, InputError};
use crate::render::{Repeatability, StandIns};

impl BundleSpec {
    /// Pulls, checks and packs.
    pub async fn prepare_push(&self, options: PushOptions) -> Result<Prepared, InputError> {
        let prepare = move |mut spec: Self| -> Result<Prepared, InputError> {
            let stand_ins = StandIns::default();
            spec.render.sops.stand_ins = Some(stand_ins.clone());
            spec.render.repeatability = Repeatability::Noted;
            let loaded = Loaded::new(&spec, &stand_ins)?;
            match options.renders {
                true => output::prepare(&spec, &loaded, options),
                false => source::prepare(&spec, &loaded, options),
            }
        };
        self.pull_and(prepare).await
    }
}
