//! Logs and exec for the pods behind a link's copies.

pub(super) mod finder;
pub(super) mod streams;
