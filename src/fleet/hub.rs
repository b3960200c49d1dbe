//! Reaches a fleet through the SyncTargets of a hub.
