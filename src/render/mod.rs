//! Turns fetched files into manifests.

pub mod decryption;
pub mod plain_secrets;
pub mod sops;
