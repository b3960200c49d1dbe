//! A kind's resource and scope, for the modes that have no cluster to ask.

use kube::core::{ApiResource, GroupVersionKind};

use super::placement::Providers;
use crate::object::{Kind, known_scope};

pub struct Resource {
    /// `plural.group`
    pub name: String,
    pub namespaced: bool,
    /// Whether the plural and the scope are only what is usual for such a kind.
    pub is_guess: bool,
}

impl Resource {
    /// `has_namespace` says whether a manifest of the kind names a Namespace.
    pub fn of(kind: &Kind, has_namespace: bool, providers: &Providers) -> Self {
        let resource = |plural: &str, namespaced, is_guess| Self {
            name: Kind::new(kind.group(), plural).to_string(),
            namespaced,
            is_guess,
        };
        if let Some(definition) = providers.definition(kind) {
            return resource(&definition.plural, definition.namespaced, false);
        }
        let plural = match kind.name() {
            "SecurityContextConstraints" => kind.name().to_lowercase(),
            name => ApiResource::from_gvk(&GroupVersionKind::gvk(kind.group(), "", name)).plural,
        };
        match known_scope(kind) {
            Some(namespaced) => resource(&plural, namespaced, false),
            None => resource(
                &plural,
                has_namespace || !kind.name().starts_with("Cluster"),
                true,
            ),
        }
    }

    pub fn warning(&self, kind: &Kind) -> Option<String> {
        let scope = match self.namespaced {
            true => "namespaced",
            false => "cluster-scoped",
        };
        let plural = self.name.split('.').next().unwrap_or_default();
        self.is_guess.then(|| {
            format!("guessed that {kind} is {scope} and that its plural is {plural}; check with kubectl api-resources")
        })
    }
}
