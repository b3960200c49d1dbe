//! Reads an optional setting so that a key without a value is not taken for a missing key.

use serde::{Deserialize, Deserializer};

/// Otherwise `chart:` or `sets:` with nothing under it would prune their objects, and an empty `when:` would always hold.
pub fn never_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
