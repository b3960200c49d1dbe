//! Sends the reads that a pass begins with, before its bundle is known.

use crate::{
    cluster::{Cluster, Lease},
    inventory::Owner,
    reconcile::usual_query,
    release::read_record,
};

/// `set` gives the set's handle and name, if that is known before the load. The reads keep the order of
/// a pass: the Lease, the record, the lists. An error stays in the answer, for the pass to meet.
pub async fn prefetch(
    cluster: &Cluster,
    set: Option<(Cluster, Owner)>,
    uses_lease: bool,
) -> Option<()> {
    let record = async {
        let (cluster, owner) = set?;
        let cluster = cluster.prefetching();
        let lease = Lease::new(&cluster, owner.lease_key(), Lease::DURATION);
        if uses_lease && !lease.is_free().await.ok()? {
            return None;
        }
        let record = read_record(&cluster, &owner).await.ok()??;
        Some((cluster, owner, record))
    };
    let discovering = cluster.prefetching();
    let (catalog, record) = tokio::join!(discovering.catalog(), record);
    let (catalog, (cluster, owner, record)) = (catalog.ok()?, record?);
    // Hooks and health settings change which kinds are listed whole.
    let newest = record.history.current();
    if record.revision.is_none() && newest.is_none_or(|it| !it.wait_all && !it.has_rules) {
        for api in record.kinds.iter().filter_map(|it| catalog.preferred(it)) {
            cluster.prefetch_list(&usual_query(&owner, api));
        }
    }
    Some(())
}
