//! Whether a set takes an object of its bundle that another set of the platform owns.

use std::sync::Arc;

use super::{Claims, is_set};
use crate::{
    inventory::{Claim, Owner},
    object::Key,
};

/// What a set does about an object of its bundle that another set owns.
#[derive(Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Nothing has moved: it is a conflict, or the object is shared.
    None,
    Take,
    /// It has moved to this set, and the bundle is from before that.
    Leave(Arc<str>),
}

impl Transfer {
    /// Without `claims`, the writer has no source, as in `sync rollback`.
    pub fn of(
        claims: Option<&Claims>,
        key: &Key,
        owner: &Owner,
        claim: &Claim,
        is_rollback: bool,
    ) -> Self {
        let Some(other) = owner.sibling(claim).filter(|_| owner.is_member()) else {
            return Self::None;
        };
        let is_wanted_by =
            |set: &Owner| claims.is_some_and(|it| it.wanted_by(key).any(|it| is_set(set, it)));
        let is_tenant = claims.is_some_and(|it| it.tenants.contains_key(owner.set_name()));
        let is_unknown = claims.is_some_and(|it| it.unknown.iter().any(|it| is_set(&other, it)));
        match (is_wanted_by(owner), is_wanted_by(&other)) {
            (true, false) if !(is_tenant && is_unknown) => Self::Take,
            (false, true) => Self::Leave(other.set_name().into()),
            (false, false) if is_rollback => Self::Leave(other.set_name().into()),
            _ => Self::None,
        }
    }
}
