//! What the upgrade tests share with `scripts/record-release`, so that both look at a build in the same way.

// The tests and the recorder each use a part of this module.
#![allow(dead_code)]

pub mod clusters;
pub mod interface;
pub mod objects;
pub mod release;
pub mod revisions;
pub mod roles;
pub mod snapshot;
