//! Flux's objects, with the meaning that they have in Flux 2.10.

mod artifact;
mod chart_address;
mod context;
mod controller;
mod drift;
mod envsubst;
mod fields;
mod generator;
mod helm_chart;
mod helm_output;
mod helm_release;
mod helm_values;
mod ignore;
mod kinds;
mod kustomization;
mod origin;
mod overlay;
mod post_build;
mod source;
#[cfg(test)]
mod testing;
mod variables;

pub use controller::{is_settings, restricts_sets};
pub use kinds::role;
pub use kustomization::root_recipe;

use self::context::Context;
use super::declared::{Declaration, DeclaredSet, References};

pub fn read(declaration: &Declaration, references: &dyn References) -> DeclaredSet {
    let context = Context::new(declaration, references);
    match declaration.key.kind_str() {
        kinds::KUSTOMIZATION => kustomization::read(&context),
        kinds::HELM_RELEASE => helm_release::read(&context),
        _ => {
            let kind = declaration.key.kind();
            let refusal = format!(
                "the kind {} is not supported; put the objects that it makes into the repository",
                kind.name()
            );
            DeclaredSet::new(context.namespace(), Err(refusal))
        }
    }
}
