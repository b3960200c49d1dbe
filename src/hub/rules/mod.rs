//! What may cross between a hub and a member, and in what form. All of it is pure.

pub mod copy;
pub mod credential;
pub mod dns;
pub mod kinds;
mod link_id;
pub mod mirror;
pub mod namespace_map;
pub mod pin;
pub mod pod_security;
pub mod rights;
pub mod schema;
pub mod sequence;
mod spec_patch;
pub mod status;
mod strip;

pub use link_id::LinkId;
