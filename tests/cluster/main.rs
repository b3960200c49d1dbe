//! Tests of `sync` against real API servers. They form one binary, so that most can share one control plane.

#[path = "../harness/mod.rs"]
mod harness;

mod apply;
mod chaos;
mod connect;
mod flux;
mod hub;
mod install;
mod output;
mod platform;
mod platform_status;
mod pod;
mod prune;
mod ready;
mod release;
mod rig;
mod source;
mod takeover;
mod toolbox;
