//! An Application, as a set.

mod directory;
mod environment;
mod helm;
mod ignore;
mod kustomize;
mod output;
mod reader;
mod recipe;
mod source;
mod spec;
mod sync_options;

pub use reader::read_into;
