//! Secret values, and the texts that stand in for them.

mod decrypted;
mod hidden;
mod known;
mod parts;
mod placeholder;
mod redactor;
mod status_mask;
mod values;

pub use decrypted::DecryptedFields;
pub use hidden::{Hidden, hidden, hidden_in_secret, is_plain_key};
pub use known::{KnownSecrets, SecretFinder};
pub use placeholder::{is_placeholder, placeholder};
pub use redactor::Redactor;
pub use status_mask::StatusMask;
pub use values::*;
