//! Tests of `sync` against real API servers. They form one binary, so that most can share one control plane.

#[path = "../harness/mod.rs"]
mod harness;

mod applying;
mod awaited;
mod chaos;
mod checksums;
mod corpus;
mod data_guard;
mod demo;
mod deploy;
mod drift;
mod embedded;
mod faults;
mod hub_down;
mod isolation;
mod leadership;
mod lifecycle;
mod observing;
mod other_writers;
mod ownership;
mod phases;
mod pipes;
mod preview;
mod protection;
mod pruning;
mod rbac;
mod readiness;
mod record;
mod recreation;
mod reloading;
mod restraint;
mod rig;
mod routes;
mod secrecy;
mod status;
mod terminal;
mod throttling;
mod toolbox;
mod tracking;
mod uninstall;
mod waiting;
mod watching;
