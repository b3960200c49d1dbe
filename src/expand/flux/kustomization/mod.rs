//! Flux's Kustomization, as a set.

mod reader;
mod recipe;
mod spec;

pub use reader::read;
pub use recipe::root_recipe;
