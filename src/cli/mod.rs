//! The entry point: arguments, wiring and exit codes.

mod command;
mod commands;
mod entry;
mod exit;
mod flags;
mod help;
mod install;
mod output;

pub use entry::main;
