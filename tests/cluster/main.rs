//! Tests of `sync` against real API servers. They form one binary, so that most can share one control plane.

#[path = "../harness/mod.rs"]
mod harness;

mod applying;
mod awaited;
mod checksums;
mod corpus;
mod demo;
mod drift;
mod embedded;
mod isolation;
mod lifecycle;
mod other_writers;
mod phases;
mod preview;
mod protection;
mod pruning;
mod readiness;
mod record;
mod recreation;
mod reloading;
mod rig;
mod routes;
mod secrecy;
mod throttling;
mod toolbox;
mod watching;
