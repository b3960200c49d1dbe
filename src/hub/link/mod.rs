//! A link joins the hub to one member. It opens a `MemberConnection`, negotiates which resources
//! can be synced, and runs one `Replicator` for each direction.

mod access;
mod connection;
mod context;
mod crd_import;
mod down;
mod flows;
mod informers;
mod lifecycle;
mod negotiator;
mod pin;
mod pods;
mod replicator;
mod resource;
mod restore;
mod status;
mod up;

pub use access::MemberAccess;
pub use lifecycle::Link;
