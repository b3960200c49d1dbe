//! Tests with real pods. They share a one-node cluster, and the whole binary runs in that cluster's namespaces.

#[path = "../harness/mod.rs"]
mod harness;

mod causes;
mod checksums;
mod delivery;
mod deploy;
mod dns;
mod getting_back;
mod helm;
mod hub;
mod leadership;
mod migration;
mod operator;
mod platform;
mod pod_access;
mod reloading;
mod rendering;
mod rig;
mod rollback;
mod rollout;
mod tutorial;
mod waiting;
