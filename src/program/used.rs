//! The programs that this process has needed so far, which a pod with the same flags needs too.

use std::collections::BTreeSet;

use parking_lot::Mutex;

static USED: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());

pub(super) fn note(name: &'static str) {
    USED.lock().insert(name);
}

/// A scratch folder counts as `sh`, which removes it.
pub fn used() -> BTreeSet<&'static str> {
    USED.lock().clone()
}
