//! What a store tells its listeners.

use std::sync::Arc;

use crate::object::{Key, Live};

#[derive(Clone, Debug)]
pub enum Change {
    /// The object was added or modified.
    Object(Key),
    /// The object left the list, perhaps only by losing a label. This is its last state.
    Gone(Arc<Live>),
    /// The reflector of this Namespace, or of all, became current or stale.
    State(Option<String>),
}

impl Change {
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::State(namespace) => namespace.as_deref(),
            other => other.key()?.namespace(),
        }
    }

    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Object(key) => Some(key),
            Self::Gone(last) => Some(&last.key),
            Self::State(_) => None,
        }
    }
}
