//! OCI registries: artifacts, their signatures, and the requests for both.

mod auth;
mod client;
mod copy;
mod docker_config;
mod error;
pub mod manifest;
mod reference;
mod repository;
mod signature;

pub use client::RegistryOptions;
pub(super) use reference::ContentDigest;
pub use reference::{BadReference, Reference};
pub use repository::{Artifact, Repository};
