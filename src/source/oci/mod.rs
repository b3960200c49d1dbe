//! OCI registries: artifacts, their signatures, and the requests for both. Every call blocks.

mod auth;
mod client;
mod docker_config;
mod error;
mod manifest;
mod reference;
mod repository;
mod signature;

pub use client::RegistryOptions;
pub use manifest::Packaging;
pub use reference::Reference;
pub use repository::{Artifact, Repository};
