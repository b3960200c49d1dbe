//! How objects are named and addressed: kinds, keys, and the APIs that serve them.

pub(super) mod api;
pub mod apis;
pub(super) mod catalog;
pub(super) mod key;
