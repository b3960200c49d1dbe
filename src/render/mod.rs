//! Turns a fetched tree into a bundle. Plain manifests need only decrypting. Kustomizations and charts
//! go through the real programs.
//!
//! A renderer for another form of tree is a folder here, which `inputs` chooses.

mod decryption;
mod differences;
mod error;
mod helm;
mod inputs;
mod kustomize;
mod live_set;
mod live_text;
mod locked_platform;
mod on_cluster;
mod options;
mod plain_secrets;
mod platform;
mod private_copy;
pub mod recipe;
mod rendering;
pub mod sops;
mod sops_keys;
mod sops_program;
mod stand_ins;
mod stored_render;
mod survey;
mod take_over;
pub mod template_process;

pub use error::RenderError;
pub use helm::{Capabilities, ChartOptions, ChartValuesFile, is_from_crds_folder};
pub use locked_platform::unlock_platform;
pub use options::{Connect, Member, RenderOptions, Repeatability, SetContext};
pub use plain_secrets::{PushedSettings, UsedValues, plain_secrets};
pub use platform::PlatformSource;
pub use sops_keys::SopsOptions;
pub use stand_ins::{Locked, StandIns};
pub use survey::{ChartNeeds, Survey};

use self::inputs::Inputs;
use crate::{bundle::Bundle, source::Tree};

/// This blocks. For a chart or a remote base, the runtime must be running on another thread.
pub fn load(tree: Tree, options: &RenderOptions, set: &SetContext) -> Result<Bundle, RenderError> {
    options.remote.bases.begin_load();
    finish(inputs::gather(tree, options, set)?, options, set)
}

fn finish(
    inputs: Inputs,
    options: &RenderOptions,
    set: &SetContext,
) -> Result<Bundle, RenderError> {
    match inputs {
        Inputs::Manifests(input, stream) => Ok(Bundle::build_with(*input, stream)?),
        Inputs::Unrendered(rendering)
            if options.only_lists && !rendering.is_needed_for_listing() =>
        {
            Err(RenderError::Skipped)
        }
        Inputs::Unrendered(mut rendering) => match (set.connect, rendering.owner()) {
            (Some(connect), Some(owner)) if options.survey.is_some() => {
                on_cluster::load_if_reached(&mut rendering, connect, &owner)
            }
            (Some(connect), Some(owner)) => {
                let cluster = options.acting(connect(&owner)?);
                on_cluster::load(&mut rendering, &cluster, &owner, set.in_use)
            }
            _ => rendering.offline(),
        },
    }
}
