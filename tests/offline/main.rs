//! Tests of the modes of `sync` that need no cluster.

#[path = "../harness/mod.rs"]
mod harness;

mod architecture;
mod archives;
mod checksums;
mod corpus;
mod database;
mod encrypted;
mod files;
mod folder;
mod health;
mod imports;
mod install;
mod kubectl;
mod limits;
mod long_files;
mod manual;
mod mistakes;
mod order;
mod overlays;
mod platform;
mod properties;
mod redaction;
mod registries;
mod repeats;
mod signatures;
mod sops;
mod translations;
mod usage;
