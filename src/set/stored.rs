//! The stored revision on which a pod starts while its registry has no usable bundle.

use super::{Fatal, error::bad_input};
use crate::{
    bundle::Problems,
    cluster::Cluster,
    history::Chunks,
    inventory::{Owner, Record},
    object::apis,
    plan::DesiredBundle,
};

/// The newest revision stands in for the source. If it was rejected, the pod keeps the rollback as usual.
pub async fn newest_revision(
    cluster: &Cluster,
    owner: &Owner,
    failure: &Problems,
) -> Result<DesiredBundle, Fatal> {
    let give_up = |why: &dyn std::fmt::Display| {
        bad_input(format!(
            "{failure}\nand no stored revision can take its place: {why}"
        ))
    };
    let found = cluster.get(&apis::config_maps(), &owner.record_key()).await;
    let found = found.map_err(|error| give_up(&error))?;
    let record = found.map(|it| Record::read(owner, &it)).transpose();
    let record = record.map_err(|error| give_up(&error))?;
    if record.as_ref().is_some_and(|it| it.platform.is_some()) {
        return Err(Fatal::HasSets);
    }
    let newest = record.as_ref().and_then(|it| it.history.revisions.last());
    let newest = newest.ok_or_else(|| give_up(&format!("the set {owner} has none")))?;
    let bundle = Chunks { cluster, owner }.load(newest).await;
    bundle.map_err(|error| give_up(&error))
}
