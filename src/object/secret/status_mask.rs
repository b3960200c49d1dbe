//! Removes a whole bundle's Secret values from what controllers write into statuses.

use std::{
    collections::{BTreeSet, HashMap},
    sync::OnceLock,
};

use parking_lot::Mutex;

use super::{Redactor, redactor::mask_spellings, values::is_distinctive};

/// The longest value that is recognised as a whole. Of a longer one, each line is.
const VALUE_BYTES: usize = 1024;
const REMEMBERED: usize = 4096;

/// Every readiness check sees the same status messages again, so the masked ones are cached.
#[derive(Default)]
pub struct StatusMask {
    spellings: OnceLock<BTreeSet<String>>,
    masked: Mutex<HashMap<Box<str>, Box<str>>>,
}

impl StatusMask {
    /// `redactor` is called for the first message only. Short values, such as `1` or `true`, stay.
    pub fn apply(&self, message: &str, redactor: impl FnOnce() -> Redactor) -> Box<str> {
        let spellings = self
            .spellings
            .get_or_init(|| redactor().spellings(VALUE_BYTES, &is_distinctive));
        let mut masked = self.masked.lock();
        if masked.len() > REMEMBERED {
            masked.clear();
        }
        let known = masked.entry(message.into());
        known
            .or_insert_with(|| mask_spellings(spellings, message).into())
            .clone()
    }
}
