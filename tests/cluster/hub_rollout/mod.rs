//! A rollout through the hub.
