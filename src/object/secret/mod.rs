//! Secret values, and the texts that stand in for them.

mod placeholder;
mod redactor;
mod values;

pub use placeholder::{is_placeholder, placeholder};
pub use redactor::Redactor;
pub use values::*;
