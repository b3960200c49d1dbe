//! A hub and its members.

pub mod binding;
pub mod crash;
pub mod deletion;
pub mod dns;
pub mod down;
pub mod guards;
pub mod health;
pub mod importing;
pub mod namespaces;
pub mod observing;
pub mod pod_access;
pub mod readiness;
pub mod restores;
pub mod rights;
pub mod rotation;
pub mod status;
pub mod tenants;
pub mod trust;
pub mod upsync;
pub mod upsync_inert;
