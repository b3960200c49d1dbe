//! The current build opens what each recorded release left on servers, and keeps that release's interface.

#[path = "../harness/mod.rs"]
mod harness;

mod hooks;
mod hub;
mod offline;
mod recording;
mod revisions;
mod sets;
