//! A hub and its members. A link joins the hub to one member, fails independently of other links,
//! and writes and prunes with the sync pod's engine.

pub mod agent_setup;
pub mod api;
pub mod bind;
mod deselection;
mod finalizers;
mod heartbeat;
mod install;
mod link;
mod options;
pub mod overview;
pub mod pin_view;
pub mod pod_access;
mod requests;
pub mod rules;
mod scoped_watch;
mod state;
mod summary;
mod supervisor;
mod target_controller;
mod view;
mod watches;

pub use options::{Options, ProcessRole};
pub use pod_access::server::PodAccessServer;
pub use requests::{RequestError, read_targets};
pub use supervisor::Supervisor;
