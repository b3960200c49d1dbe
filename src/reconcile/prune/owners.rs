//! The graph of owners around the deletes of one pass, which all guards share.

use std::collections::BTreeSet;

use super::Guard;
use crate::{
    cluster::ApiError,
    object::{Key, Live},
};

/// Adds these objects and all their owners to the graph.
pub async fn read(guard: &Guard<'_>, objects: &[Live]) -> Result<(), ApiError> {
    let context = guard.context;
    let owners_of = |live: &Live| {
        live.owners
            .iter()
            .map(|owner| (live.key.clone(), owner.clone()))
            .collect::<Vec<_>>()
    };
    for live in objects {
        guard.cascade.borrow_mut().add(live);
    }
    let mut pending: Vec<_> = objects.iter().flat_map(owners_of).collect();
    // A concurrent call may have added an owner but not yet that owner's owners. So each call follows
    // every chain to its end, whatever the graph already has.
    let mut visited: BTreeSet<_> = objects.iter().map(|live| live.uid.clone()).collect();
    while let Some((child, owner)) = pending.pop() {
        if guard.cascade.borrow().is_marked_deleted(&owner.uid)
            || !visited.insert(owner.uid.clone())
        {
            continue;
        }
        let catalog = context.desired().catalog().clone();
        if catalog.down().contains(owner.kind.group()) {
            return Err(ApiError::group_unavailable(owner.kind.group()));
        }
        let Some(api) = catalog.preferred(&owner.kind) else {
            continue;
        };
        let key = Key::new(
            &owner.kind,
            child.namespace().filter(|_| api.namespaced),
            &owner.name,
        );
        let found = context.cluster.get(api, &key).await?;
        let found = found.map(|object| Live::new(&api.kind, &object));
        match found.filter(|live| live.uid == owner.uid) {
            Some(live) => {
                pending.extend(owners_of(&live));
                guard.cascade.borrow_mut().add(&live);
            }
            None => guard.mark_deleted(&owner.uid),
        }
    }
    Ok(())
}
