//! Kubernetes objects as values: their identity, what we want them to be, and what we saw.

mod api;
mod desired;
mod digest;
mod field_set;
pub mod fields;
pub mod hook;
mod key;
mod live;
pub mod marks;
pub mod path;
pub mod pod;
pub mod secret;
pub mod selector;

pub use api::{Api, Catalog, is_built_in};
pub use desired::{Checksum, Directives, Object, Origin};
pub use digest::Digest;
pub use key::{Key, Kind};
pub use live::{Health, Live, OwnerReference, Tool};
