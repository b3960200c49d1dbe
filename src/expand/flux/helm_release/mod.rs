//! Flux's HelmRelease, as a set.

mod reader;
mod recipe;
mod spec;

pub use reader::read;
