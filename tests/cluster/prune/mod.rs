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

use crate::harness::Scenario;

#[track_caller]
fn assert_many_are_deleted_once_allowed(s: &Scenario, count: usize) {
    let report = s.sync_with(&["--allow-prune", "many"]);
    assert_eq!(report.keys("deleted").len(), count);
    s.assert_settled();
}
