//! Tests of `sync` against real API servers. They form one binary, so that most can share one control plane.

#[path = "../harness/mod.rs"]
mod harness;

mod apply;
mod chaos;
mod connect;
mod flux;
mod hub;
mod hub_rollout;
mod install;
mod notify;
mod output;
mod pinned;
mod platform;
mod platform_status;
mod pod;
mod prune;
mod pull_request;
mod ready;
mod release;
mod rig;
mod rollout;
mod source;
mod takeover;
mod toolbox;
