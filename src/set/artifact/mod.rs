//! What `sync push` sends: a source as it is, or its output. All is checked before anything is sent.

mod limits;
mod loaded;
mod output;
mod prepared;
mod source;

use self::loaded::Loaded;
pub use self::prepared::{Prepared, PushOptions};
pub(crate) use self::{
    limits::{Limits, RENDER_REMEDY},
    output::{Output, without_nulls},
    prepared::judge_pull,
    source::pack_source,
};
use super::{BundleSpec, InputError};
use crate::{
    render::{Repeatability, StandIns},
    source::Tree,
};

impl BundleSpec {
    /// A spec that also loads without a key, and notes the fields that differ between renders.
    pub(crate) fn for_push(&self, stand_ins: &StandIns) -> Self {
        let mut spec = self.clone();
        spec.render.sops.stand_ins = Some(stand_ins.clone());
        spec.render.repeatability = Repeatability::Noted;
        spec
    }

    /// A spec that loads the packed archive. The load before the push has compared the renders already.
    pub(crate) fn for_pull(&self) -> Self {
        let mut spec = self.clone();
        spec.render.repeatability = Repeatability::Unchecked;
        spec
    }

    /// Checks and packs one set. The spec is from [`Self::for_push`]. This blocks.
    pub(crate) fn prepare_push(
        &self,
        tree: Tree,
        stand_ins: &StandIns,
        options: PushOptions,
    ) -> Result<Prepared, InputError> {
        let loaded = Loaded::new(self, tree, stand_ins)?;
        match options.renders {
            true => output::prepare(self, &loaded, options),
            false => source::prepare(self, &loaded, options),
        }
    }
}
