//! `--print-install`: all that runs this command as a pod, in an order that one `kubectl apply` accepts.

mod addresses;
mod credentials;
mod existing;
mod flags;
mod manifests;
mod mounts;
mod packing;

pub use existing::Destination;
pub use flags::{HubAccess, PodFlags};
pub use manifests::{Installation, POD_IP};
pub use packing::LocalFiles;
