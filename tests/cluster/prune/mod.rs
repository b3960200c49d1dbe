//! Deleting objects, and the guards on that.

pub mod config_in_use;
pub mod data_guard;
pub mod keep_marks;
pub mod protection;
pub mod pruning;
pub mod refusing_orphans;
pub mod restraint;
pub mod teardown;
pub mod tracking;
pub mod uninstall;
pub mod unlisted;
