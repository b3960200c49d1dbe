//! A set that no `sync.yaml` describes. A [`Recipe`] says which files it has, and how they are rendered.

mod builder;
mod chart;
mod edit;
mod source;

pub use builder::SetBuilder;
pub use chart::{ChartPlace, ChartRequest};
pub use edit::{Edit, kustomize_manifests};
pub use source::{OpenSource, SourceRef};

use super::{RenderError, RenderOptions, SetContext, finish};
use crate::{
    bundle::{Bundle, Input, Problems},
    object::{Digest, Kind, Object, secret::KnownSecrets},
};

/// Whether objects of a kind have a Namespace. `None` if nothing defines the kind yet.
pub type ScopeOf<'a> = &'a dyn Fn(&Kind) -> Option<bool>;

pub trait Recipe: Send + Sync {
    /// A digest of all that [`Self::build`] and [`Self::check`] depend on, apart from the sources' files.
    fn digest(&self) -> Digest;

    /// The sources that [`Self::build`] opens. A chart's repository is not among them.
    fn sources(&self) -> Vec<SourceRef>;

    /// Reads files only through a [`Root`], which is how a change of them is noticed. This blocks.
    fn build(&self, builder: &mut SetBuilder) -> Result<(), RenderError>;

    /// Refuses objects that this set may not have. It also sees those that declare other sets.
    fn check(&self, _objects: &[&Object], _scope_of: ScopeOf) -> Result<(), Problems> {
        Ok(())
    }
}

/// `input` has what the set has beside the recipe's output. This blocks, as [`super::load`] does.
pub fn load_recipe(
    recipe: &dyn Recipe,
    open: OpenSource,
    (input, secrets): (Input, KnownSecrets),
    options: &RenderOptions,
    set: &SetContext,
) -> Result<Bundle, RenderError> {
    options.remote.bases.begin_load();
    let mut builder = SetBuilder::new(open, input, secrets, options.clone());
    recipe.build(&mut builder)?;
    let (options, form) = (builder.options.clone(), builder.form);
    let mut bundle = finish(builder.into_inputs(&options)?, &options, set)?;
    bundle.form = form;
    Ok(bundle)
}
