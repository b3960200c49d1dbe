//! What becomes of one set's orphan, given what the other sets of the platform want.

use std::sync::Arc;

use super::{Claims, Want, is_set, namespace_key};
use crate::{
    inventory::Owner,
    object::{Key, Kind, Live, controller_fields::CRD},
    plan::{Hold, Reason, State, prune::PruneAction},
};

impl Claims {
    /// The first other set for whose sake an orphan stays.
    fn heir(&self, key: &Key, owner: &Owner) -> Option<&Want> {
        let own_account = self
            .tenants
            .get(owner.set_name())
            .filter(|_| owner.is_member());
        // Another tenant's wish counts only for a harmless object. Otherwise a tenant could keep the rights that
        // the platform takes from it, or strand any object.
        let counts = |want: &&Want| {
            let account = self.tenants.get(&want.set);
            let is_harmless = !governs_rights(key) && want.object.directives.hook.is_none();
            account.is_none() || account == own_account || is_harmless
        };
        let mut others = self.wants(key).filter(|want| !is_set(owner, &want.set));
        others.find(counts)
    }

    /// The set to which an orphan moves, unless that set has it as a hook.
    pub fn moves_to(&self, live: &Live, owner: &Owner) -> Option<&Arc<str>> {
        let heir = self.heir(&live.key, owner)?;
        let is_shared = owner.member(&heir.set).share_of(live).is_some() || !owner.owns(live);
        (heir.object.directives.hook.is_none() && !is_shared).then_some(&heir.set)
    }

    pub fn has_heir(&self, key: &Key, owner: &Owner) -> bool {
        self.heir(key, owner).is_some()
    }

    pub fn hook_heir(&self, key: &Key, owner: &Owner) -> Option<Owner> {
        let heir = self.heir(key, owner)?;
        let is_hook = heir.object.directives.hook.is_some();
        is_hook.then(|| owner.member(&heir.set))
    }

    /// What is left of the action for an orphan, given what the other sets want.
    pub fn restrict(
        &self,
        action: PruneAction,
        live: &Live,
        owner: &Owner,
        is_uninstall: bool,
    ) -> PruneAction {
        if !matches!(action, PruneAction::Delete | PruneAction::Disown) {
            return action;
        } else if let Some(set) = self.moves_to(live, owner) {
            return PruneAction::Stay(State::Skipped.because(Reason::MovesTo(set.clone())));
        } else if action == PruneAction::Disown
            || self.has_heir(&live.key, owner)
            || self.spared.contains(&live.key)
        {
            return PruneAction::Disown;
        }
        if let Some(set) = self.may_want(&live.key, owner) {
            return Hold::MayMove(set.clone()).into();
        }
        match self.user_of(&live.key, owner) {
            Some(_) if is_uninstall => PruneAction::Disown,
            Some(set) => Hold::NeededBy(set.clone()).into(),
            None => action,
        }
    }

    /// Another set that may want the object, because its bundle is unknown. A tenant counts only in its own
    /// Namespace, or any tenant could stop all pruning.
    pub fn may_want(&self, key: &Key, owner: &Owner) -> Option<&Arc<str>> {
        let is_within = |account: &Key| {
            let home = account.namespace().unwrap_or_default();
            (key.namespace() == Some(home) && !governs_rights(key))
                || key.as_stored() == namespace_key(home)
        };
        let mut others = self.unknown.iter().filter(|set| !is_set(owner, set));
        others.find(|set| self.tenants.get(*set).is_none_or(is_within))
    }

    /// Another set with objects in this Namespace, or of this CRD's kind.
    fn user_of(&self, key: &Key, owner: &Owner) -> Option<&Arc<str>> {
        let is_other = |set: &&Arc<str>| !is_set(owner, set);
        let key = key.as_stored();
        match key.kind_str() {
            "Namespace" => {
                let of_accounts = self.tenants.iter();
                let of_accounts = of_accounts.filter(|(_, it)| it.namespace() == Some(key.name()));
                let users = self.users.get(key.name()).into_iter().flatten();
                users.chain(of_accounts.map(|(set, _)| set)).find(is_other)
            }
            CRD => {
                let wanted = self.wanted.iter();
                let mut of_kind = wanted.filter(|(it, _)| is_defined_by(&it.kind(), key.name()));
                of_kind.find_map(|(_, wants)| wants.iter().map(|it| &it.set).find(is_other))
            }
            _ => None,
        }
    }
}

/// Whether the object says what an account or its pods may do. Every cluster-scoped object counts, unless it holds
/// data.
fn governs_rights(key: &Key) -> bool {
    let key = key.as_stored();
    let kind = key.kind();
    match (key.namespace(), kind.name()) {
        (None, name) => !matches!(
            name,
            "Namespace" | "CustomResourceDefinition" | "PersistentVolume"
        ),
        (_, name) => {
            matches!(
                name,
                "Role" | "RoleBinding" | "ResourceQuota" | "LimitRange"
            ) || name.ends_with("NetworkPolicy")
        }
    }
}

/// Whether the CRD named `definition` may define this kind. A kind does not give its plural, so every kind of the
/// CRD's group that starts like the CRD's name counts.
fn is_defined_by(kind: &Kind, definition: &str) -> bool {
    let (plural, group) = definition.split_once('.').unwrap_or_default();
    let singular = kind.name().to_lowercase();
    let stem = &singular[..singular.floor_char_boundary(singular.len().saturating_sub(1))];
    kind.group() == group && plural.starts_with(stem) && plural.len() <= singular.len() + "es".len()
}
