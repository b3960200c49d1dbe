//! Finds the set's objects among those that were listed, and the ones that are no longer desired.

use std::{cell::LazyCell, collections::HashSet, sync::Arc};

use super::{OrphanFacts, PruneAction};
use crate::{
    inventory::{Owner, Revision},
    object::Live,
    plan::{DesiredSet, Policy, prune},
};

/// An object that is provably ours and no longer desired.
#[derive(Clone, Debug)]
pub struct Orphan {
    pub live: Arc<Live>,
    /// What its metadata calls for. The guards may still hold it.
    pub action: PruneAction,
}

impl Orphan {
    pub fn is_to_be_deleted(&self) -> bool {
        self.action == PruneAction::Delete
    }
}

/// The listed objects that are provably ours, or that we share.
pub fn owned(listed: &[Arc<Live>], desired: &DesiredSet, owner: &Owner) -> Vec<Arc<Live>> {
    // One stored object may be served under two groups. It is ours only under the key that
    // the bundle uses.
    let wanted = listed.iter().filter(|live| desired.wants(&live.key));
    let wanted_uids = LazyCell::new(|| HashSet::<_>::from_iter(wanted.map(|live| &live.uid)));
    let is_alias = |live: &Live| !desired.wants(&live.key) && wanted_uids.contains(&live.uid);
    let owned = listed.iter().filter(|live| owner.includes(live));
    owned.filter(|live| !is_alias(live)).cloned().collect()
}

/// The object of a hook with `generateName` is no orphan for as long as its `revision` is the current one.
pub fn orphans(
    owned: &[Arc<Live>],
    desired: &DesiredSet,
    revision: Option<&Revision>,
    owner: &Owner,
    policy: &Policy,
) -> Vec<Orphan> {
    let orphan = |live: &Arc<Live>| {
        let manifest = desired.get(&live.key).map(|object| &object.directives);
        let action = prune::action(live, OrphanFacts::new(owner, policy, manifest));
        Orphan {
            action: among_sets(action, live, desired, owner),
            live: live.clone(),
        }
    };
    let unwanted = owned.iter().filter(|live| !desired.may_want(&live.key));
    let is_hook_run =
        |live: &Live| revision.is_some_and(|revision| revision.event_of(live).is_some());
    unwanted
        .filter(|live| !is_hook_run(live))
        .map(orphan)
        .collect()
}

/// The action, less what would take away an object that another set of the platform wants.
pub fn among_sets(
    action: PruneAction,
    live: &Live,
    desired: &DesiredSet,
    owner: &Owner,
) -> PruneAction {
    match &desired.claims {
        Some(claims) => claims.restrict(action, live, owner, desired.is_uninstalling()),
        None => action,
    }
}
