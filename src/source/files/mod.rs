//! Files, folders and pipes on this machine.

pub(super) mod reader;
pub(super) mod snapshot;
pub(super) mod walk;
