//! The narrowest roles that can sync a bundle.

pub(super) mod bindings;
mod features;
mod grants;
mod roles;
mod write_rights;

pub use features::{DEFINITIONS, LEASES, Leftovers, MANAGE};
pub use grants::Grants;
pub use roles::cluster_admin;
