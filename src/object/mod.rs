//! Kubernetes objects as values: their identity, what we want them to be, and what we saw.

mod desired;
mod digest;
mod key;
pub mod marks;
pub mod path;
pub mod pod;
pub mod secret;

pub use desired::{Checksum, Directives, InvalidObject, Object, Origin};
pub use digest::Digest;
pub use key::{Key, Kind};
