//! Whether one desired object is written, and with what body.

pub(super) mod additions;
pub(super) mod admission;
pub(super) mod body;
pub mod checksums;
mod displaced;
pub(super) mod drift;
pub mod estimate;
pub(super) mod pre_apply;
pub mod preflight;
pub mod replacement;
pub(super) mod shared_field;
pub mod stale_versions;
pub mod stuck_pod;
pub mod unapplied;
pub mod update;
