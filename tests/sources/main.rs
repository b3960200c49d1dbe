//! Tests of Git, kustomizations and charts, beside the real programs. Every server is on loopback.

#[path = "../harness/mod.rs"]
mod harness;

mod against;
mod argo;
mod flux;
mod git;
mod helm;
mod install;
mod kustomize;
mod push;
