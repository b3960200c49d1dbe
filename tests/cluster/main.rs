//! Tests of `sync` against real API servers. They form one binary, so that most can share one control plane.

#[path = "../harness/mod.rs"]
mod harness;

mod applying;
mod checksums;
mod corpus;
mod demo;
mod embedded;
mod lifecycle;
mod phases;
mod protection;
mod pruning;
mod readiness;
mod record;
mod rig;
mod routes;
mod toolbox;
