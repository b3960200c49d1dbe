//! Remembers the objects that were deleted for recreation, and the replacements that were refused.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    object::{Digest, Key},
    plan::{DesiredSet, Reason},
};

/// A version of a manifest, and the set's revision with the number of times it was returned to.
/// A replacement that was refused is tried again only when one of these has changed.
pub type Round = (Digest, Option<(u32, u32)>);

#[derive(Default)]
pub struct Originals(Mutex<HashMap<Key, Original>>);

enum Original {
    /// It was read before its delete, and nothing has taken its place yet.
    Deleted(Value),
    PutBack(Round, Reason),
}

impl Originals {
    pub fn note_deleted(&self, key: &Key, found: &Value) {
        self.0
            .lock()
            .insert(key.clone(), Original::Deleted(found.clone()));
    }

    pub fn note_put_back(&self, key: &Key, round: Round, reason: Reason) {
        self.0
            .lock()
            .insert(key.clone(), Original::PutBack(round, reason));
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }

    pub fn retain_desired(&self, desired: &DesiredSet) {
        self.0.lock().retain(|key, _| desired.get(key).is_some());
    }

    pub fn deleted(&self, key: &Key) -> Option<Value> {
        match self.0.lock().get(key)? {
            Original::Deleted(found) => Some(found.clone()),
            Original::PutBack(..) => None,
        }
    }

    /// Why the replacement was refused, if it was in this round.
    pub fn refusal(&self, key: &Key, round: Round) -> Option<Reason> {
        match self.0.lock().get(key)? {
            Original::PutBack(refused_in, reason) if *refused_in == round => Some(reason.clone()),
            _ => None,
        }
    }
}
