//! Decrypts files that SOPS has encrypted for age. It reads no file, and no error quotes a value.

mod cipher;
mod decrypt;
mod dotenv;
mod error;
mod rule;
mod tree;

pub use cipher::AgeKeys;
pub use decrypt::EncryptedFile;
pub use dotenv::Dotenv;
pub use error::SopsError;
