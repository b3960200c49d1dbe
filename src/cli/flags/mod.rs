//! The flags that several commands share, and their parsers.

pub(super) mod connect;
pub(super) mod groups;
pub(super) mod input;
pub(super) mod parse;
pub(super) mod set;
pub(super) mod source;
pub(super) mod workload;
