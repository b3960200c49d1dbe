//! `--print-install`: all that runs this command as a pod, in an order that one `kubectl apply` accepts.

mod existing;
mod flags;
mod manifests;
mod mounts;

pub use existing::Destination;
pub use flags::{HubAccess, PodFlags};
pub use manifests::{Installation, POD_IP};
