//! OCI registries: artifacts, their signatures, and the requests for both.

mod auth;
mod client;
mod docker_config;
mod error;
mod manifest;
mod reference;
mod remote;
mod repository;
mod signature;

pub use client::RegistryOptions;
pub use manifest::Packaging;
pub use reference::Reference;
pub use remote::Remote;
pub use repository::{Artifact, Repository};
