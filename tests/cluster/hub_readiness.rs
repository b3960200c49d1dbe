//! When a hub and its targets count as ready.
