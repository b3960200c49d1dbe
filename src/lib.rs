//! The `sync` program. The library lets two binaries share it, and tests run sets in their own process.

// A module imports only from the groups above its own.
mod object;
mod queue;

mod program;

mod cluster;

mod health;

mod inventory;

mod bundle;

mod diff;
mod plan;

mod history;
mod report;

mod source;

mod render;

mod probe;

mod reconcile;

mod release;

mod notify;

mod expand;
mod runtime;

mod hub;
pub mod set;

mod fleet;
mod platform;

mod compare;

pub mod cli;

#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::{
        bundle::{Bundle, File, Input, to_yaml},
        render::sops::{AgeKeys, EncryptedFile},
        source::{
            address::Address,
            archive::{Part, unpack},
            oci::{Reference, manifest::OciManifest},
        },
    };
}
