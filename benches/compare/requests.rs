//! What the guards cost in requests, those for the Lease aside.

use crate::Options;
use crate::contestant::Contestant::Sync;
use crate::site::Site;
use crate::table::{Targets, header, row};
use crate::workload::Workload;

const CHANGED_APPS: usize = 10;
/// Discovery, the record and a list of each kind.
const READS: usize = 13;
/// The stored revision, and the record before and after the writes.
const BOOKKEEPING: usize = 3;

pub fn requests(_: &Options, targets: &mut Targets) {
    let mut site = Site::new(Workload::apps(1000));
    header(&["1,000 objects", "Requests", "For the Lease"]);
    let mut measure = |site: &Site, work: &str, limit: usize| {
        let audit = site.audit();
        Sync.apply(&site.workload, &site.plane, &site.identity);
        let requests = audit.requests();
        let for_lease = requests.iter().filter(|it| it.is_set_lease()).count();
        let others = requests.len() - for_lease;
        row(&[&work, &others.to_string(), &for_lease.to_string()]);
        let work = format!("{work}, the Lease aside");
        targets.at_most(&work, others as f64, limit as f64, " requests");
    };
    measure(&site, "First sync", READS + BOOKKEEPING + 1000);
    measure(&site, "Nothing changed", READS);

    // Each ConfigMap changes its Deployment too. An object takes a dry run, a read and an apply.
    let changed = 2 * site.workload.change_config_maps(CHANGED_APPS).len();
    let work = format!("An upgrade of {changed} objects");
    measure(&site, &work, READS + BOOKKEEPING + 3 * changed);
}
