//! An ApplicationSet, as a set whose objects are the Applications that it generates.

mod generators;
mod git;
mod go_template;
mod parameters;
mod reader;
mod recipe;
mod spec;
mod template;

pub use reader::read_into;
