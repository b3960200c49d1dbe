//! `--print-install`: all that runs this command as a pod, in an order that one `kubectl apply` accepts.

mod flags;
mod manifests;
mod mounts;

pub use flags::{HubAccess, PodFlags};
pub use manifests::{Installation, POD_IP};
