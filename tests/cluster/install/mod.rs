//! The manifests and roles that run `sync` on a cluster.

pub mod deploy;
pub mod installing;
pub mod printed_install;
pub mod printed_roles;
pub mod rbac;
