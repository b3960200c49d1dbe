//! A link joins the hub to one member. It opens a `MemberConnection`, negotiates which resources
//! can be synced, and runs one `Replicator` for each direction.

mod access;
mod connection;
mod context;
mod crd_import;
mod down;
mod down_finalizer;
mod down_namespace;
mod down_prune;
mod down_status;
mod first_copies;
mod flows;
mod lifecycle;
mod negotiator;
mod pod_finder;
mod pod_streams;
mod replica_index;
mod replica_writer;
mod replicator;
mod resolver;
mod resource;
mod restore;
mod sequence;
mod status;
mod up;
mod up_prune;
mod verifier;

pub use access::MemberAccess;
pub use lifecycle::Link;
