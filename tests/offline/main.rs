//! Tests of the modes of `sync` that need no cluster.

#[path = "../harness/mod.rs"]
mod harness;

mod architecture;
mod checksums;
mod corpus;
mod database;
mod encrypted;
mod files;
mod folder;
mod health;
mod imports;
mod kubectl;
mod limits;
mod mistakes;
mod order;
mod properties;
mod translations;
mod usage;
