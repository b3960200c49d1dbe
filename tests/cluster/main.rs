//! Tests of `sync` against real API servers. They form one binary, so that most can share one control plane.

#[path = "../harness/mod.rs"]
mod harness;

mod rig;
mod toolbox;
