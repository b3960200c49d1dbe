//! `sync push` for sources that are rendered.

mod copies;
mod keyless;
mod output;
mod plain_secrets;
mod platform;
mod project;
mod source;
