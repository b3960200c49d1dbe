//! Which hooks a revision runs, and how each run proceeds.

pub(super) mod events;
pub mod run;
pub(super) mod steps;

use super::DesiredSet;
use crate::object::{Key, Object};

/// The wanted objects that are no hooks.
pub(super) fn ordinary(desired: &DesiredSet) -> impl Iterator<Item = (&Key, &Object)> {
    let wanted = desired.wanted().map(|(key, object)| (key, &**object));
    wanted.filter(|(key, _)| desired.hook(key).is_none())
}
