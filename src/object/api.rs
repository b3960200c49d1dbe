//! What a cluster serves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Kind;

/// One kind at one version: enough to address its objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Api {
    pub kind: Kind,
    pub version: String,
    pub plural: String,
    pub namespaced: bool,
    /// Whether objects can be listed and deleted, unlike reviews and metrics.
    pub stored: bool,
    pub has_status: bool,
}

impl Api {
    /// A kind that every supported cluster serves at `v1`.
    pub fn v1(kind: &str, plural: &str, namespaced: bool) -> Arc<Self> {
        let (kind, version, plural) = (kind.into(), "v1".into(), plural.into());
        Arc::new(Self {
            kind,
            version,
            plural,
            namespaced,
            stored: true,
            has_status: false,
        })
    }

    pub fn api_version(&self) -> String {
        match self.kind.group() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// `plural.group`, as kubectl and RBAC name a resource.
    pub fn resource(&self) -> String {
        Kind::new(self.kind.group(), &self.plural).to_string()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    /// The versions of each kind, the preferred one first.
    kinds: BTreeMap<Kind, Vec<Arc<Api>>>,
    /// Groups whose server does not answer. What they hold is unknown, not absent.
    down: BTreeSet<String>,
    short_names: BTreeMap<String, Kind>,
}

impl Catalog {
    pub fn add(&mut self, api: Api) {
        self.kinds
            .entry(api.kind.clone())
            .or_default()
            .push(Arc::new(api));
    }

    pub fn add_short_name(&mut self, name: String, kind: &Kind) {
        self.short_names.entry(name).or_insert_with(|| kind.clone());
    }

    pub fn add_down(&mut self, group: &str) {
        self.down.insert(group.into());
    }

    pub fn versions(&self, kind: &Kind) -> &[Arc<Api>] {
        self.kinds.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn preferred(&self, kind: &Kind) -> Option<&Arc<Api>> {
        self.versions(kind).first()
    }

    pub fn at(&self, kind: &Kind, version: &str) -> Option<&Arc<Api>> {
        self.versions(kind)
            .iter()
            .find(|api| api.version == version)
    }

    /// The versions of the resource `plural.group`.
    pub fn resource(&self, resource: &str) -> &[Arc<Api>] {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let is_it = |versions: &&Vec<Arc<Api>>| {
            versions
                .iter()
                .any(|api| api.plural == plural && api.kind.group() == group)
        };
        self.kinds.values().find(is_it).map_or(&[], Vec::as_slice)
    }

    /// Finds a kind as people name it to kubectl. Built-in groups win where the group is left out.
    pub fn search(&self, text: &str) -> Option<&Arc<Api>> {
        let text = text.to_lowercase();
        let (name, group) = text
            .split_once('.')
            .map_or((text.as_str(), None), |(name, group)| (name, Some(group)));
        let is_named = |api: &&Arc<Api>| {
            api.plural == name
                || api.kind.name().eq_ignore_ascii_case(name)
                || self.short_names.get(name) == Some(&api.kind)
        };
        let found = self
            .stored()
            .filter(is_named)
            .filter(|api| group.is_none_or(|group| group == api.kind.group()));
        found.min_by_key(|api| !is_built_in(api.kind.group()))
    }

    /// Every stored kind, at its preferred version.
    pub fn stored(&self) -> impl Iterator<Item = &Arc<Api>> {
        self.kinds
            .values()
            .filter_map(|versions| versions.first())
            .filter(|api| api.stored)
    }

    pub fn down(&self) -> &BTreeSet<String> {
        &self.down
    }
}

/// Whether kube-apiserver itself implements this group, rather than a CRD or an aggregated server.
pub fn is_built_in(group: &str) -> bool {
    const QUALIFIED: [&str; 14] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    matches!(group, "" | "apps" | "autoscaling" | "batch" | "policy")
        || group
            .strip_suffix(".k8s.io")
            .is_some_and(|name| QUALIFIED.contains(&name))
}
