//! The sources that a recipe reads.

use std::fmt;

use crate::{
    bundle::Problems,
    object::Digest,
    source::{Login, Root, address::Address},
};

/// A Git repository or an artifact.
#[derive(Clone, PartialEq, Eq)]
pub enum SourceRef {
    /// The one that `-f` is a part of.
    Own,
    /// The address has no `//PATH`, and `--source-map` is yet to be applied to it.
    Remote(Address, Box<Login>),
}

/// Gives the top of one of a recipe's sources.
pub type OpenSource<'a> = &'a dyn Fn(&SourceRef) -> Result<Root, Problems>;

/// Shows a digest in place of the login, so a recipe's digest may be taken from its `Debug` form.
impl fmt::Debug for SourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own => f.write_str("Own"),
            Self::Remote(address, login) => {
                write!(f, "{address:?} {}", Digest::of(&serde_json::json!(login)))
            }
        }
    }
}
