//! Where bundles come from.

pub mod corpus;
pub mod decrypting;
pub mod embedded;
pub mod input;
pub mod partial_input;
pub mod pipes;
pub mod pulling;
pub mod reloading;
