//! The version and the APIs that a chart is told of.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::facts::ChartFacts;
use crate::{
    bundle::{File, read_live},
    cluster::{ApiError, Cluster},
    inventory::SeenCapabilities,
    object::{Catalog, controller_fields::CRD, pod::items},
};

/// A cluster's version and APIs at one moment, and the connection to it.
pub struct ClusterView {
    pub cluster: Cluster,
    pub catalog: Catalog,
    pub capabilities: Capabilities,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// Such as `v1.34.3-eks-1`.
    pub(super) version: String,
    apis: BTreeMap<ServedKind, Resource>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ServedKind {
    group: String,
    version: String,
    kind: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Resource {
    plural: String,
    is_namespaced: bool,
}

impl ClusterView {
    pub async fn read(cluster: &Cluster) -> Result<Self, ApiError> {
        cluster.check_ready().await?;
        let (catalog, version) = tokio::try_join!(cluster.catalog(), cluster.version())?;
        Ok(Self {
            cluster: cluster.clone(),
            capabilities: Capabilities::of(&catalog, version),
            catalog,
        })
    }
}

impl ServedKind {
    fn new(group: &str, version: &str, kind: &str) -> Self {
        let [group, version, kind] = [group, version, kind].map(String::from);
        Self {
            group,
            version,
            kind,
        }
    }

    fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
            .trim_start_matches('/')
            .into()
    }

    fn name(&self) -> String {
        format!("{}/{}", self.api_version(), self.kind)
    }
}

impl Capabilities {
    pub async fn read(cluster: &Cluster) -> Result<Self, ApiError> {
        Ok(ClusterView::read(cluster).await?.capabilities)
    }

    fn of(catalog: &Catalog, version: String) -> Self {
        let apis = catalog.all().map(|api| {
            let resource = Resource {
                plural: api.plural.clone(),
                is_namespaced: api.namespaced,
            };
            (
                ServedKind::new(api.kind.group(), &api.version, api.kind.name()),
                resource,
            )
        });
        Self {
            version,
            apis: apis.collect(),
        }
    }

    /// These capabilities plus the APIs that the CRDs define.
    pub fn with(&self, definitions: impl IntoIterator<Item = Value>) -> Self {
        let mut wider = self.clone();
        wider
            .apis
            .extend(definitions.into_iter().flat_map(|it| defined_by(&it)));
        wider
    }

    /// Without the APIs of the CRDs with these names.
    pub fn without(&self, definitions: &[String]) -> Self {
        let mut narrower = self.clone();
        narrower.apis.retain(|it, resource| {
            !definitions.contains(&format!("{}.{}", resource.plural, it.group))
        });
        narrower
    }

    pub fn seen_by(&self, facts: &ChartFacts) -> SeenCapabilities {
        self.seen_like(&SeenCapabilities {
            version: facts.asks_for_version.then(String::new),
            groups: facts.groups.clone(),
            apis: Default::default(),
        })
    }

    /// What these capabilities have of the version and the API groups that `earlier` records.
    pub fn seen_like(&self, earlier: &SeenCapabilities) -> SeenCapabilities {
        let asked = self
            .apis
            .keys()
            .filter(|it| earlier.groups.contains(&it.group));
        SeenCapabilities {
            version: earlier.version.as_ref().map(|_| self.version.clone()),
            groups: earlier.groups.clone(),
            apis: asked.map(ServedKind::name).collect(),
        }
    }

    /// These capabilities, with the version and the API groups that the chart asks for put back to what `seen`
    /// records.
    pub fn as_seen(&self, seen: &SeenCapabilities) -> Self {
        let mut then = self.clone();
        then.version = seen.version.clone().unwrap_or(then.version);
        then.apis
            .retain(|it, _| !seen.groups.contains(&it.group) || seen.apis.contains(&it.name()));
        for name in &seen.apis {
            then.assume(name);
        }
        then
    }

    /// Adds `group/version/Kind`, of which only that name is known.
    pub(super) fn assume(&mut self, name: &str) {
        let mut parts = name.rsplit('/');
        let [kind, version, group] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let entry = self.apis.entry(ServedKind::new(group, version, kind));
        entry.or_insert(Resource {
            plural: kind.to_lowercase(),
            is_namespaced: true,
        });
    }

    /// As `--api-versions` takes them.
    pub(super) fn api_versions(&self) -> Vec<String> {
        let names = self
            .apis
            .keys()
            .flat_map(|it| [it.api_version(), it.name()]);
        names.unique().collect()
    }

    pub(super) fn kind_of(&self, api_version: &str, plural: &str) -> Option<&str> {
        let mut apis = self.apis.iter();
        let found = apis
            .find(|(it, resource)| resource.plural == plural && it.api_version() == api_version);
        found.map(|(it, _)| &*it.kind)
    }

    /// The answer to `/version`.
    pub(super) fn version_document(&self) -> Value {
        let mut numbers = self.version.trim_start_matches('v').split('.');
        json!({"gitVersion": self.version, "major": numbers.next(), "minor": numbers.next()})
    }

    /// The answer to `/api`, or else to `/apis`, in the aggregated form.
    pub(super) fn discovery_document(&self, is_core: bool) -> Value {
        let apis = self
            .apis
            .iter()
            .filter(|(it, _)| it.group.is_empty() == is_core);
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (
            ServedKind {
                group,
                version,
                kind,
            },
            resource,
        ) in apis
        {
            groups
                .entry(group)
                .or_default()
                .entry(version)
                .or_default()
                .push(json!({
                    "resource": resource.plural,
                    "responseKind": {"group": group, "version": version, "kind": kind},
                    "scope": if resource.is_namespaced { "Namespaced" } else { "Cluster" },
                    "verbs": ["get", "list"],
                }));
        }
        let items = Vec::from_iter(groups.into_iter().map(|(name, versions)| {
            let versions = versions.into_iter();
            let versions = versions
                .map(|(version, resources)| json!({"version": version, "resources": resources}));
            json!({"metadata": {"name": name}, "versions": Vec::from_iter(versions)})
        }));
        json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": items})
    }

    /// The answer to `/apis/GROUP/VERSION`, if that is served.
    pub(super) fn resources_document(&self, api_version: &str) -> Option<Value> {
        let apis = self
            .apis
            .iter()
            .filter(|(it, _)| it.api_version() == api_version);
        let resources = Vec::from_iter(apis.map(|(it, resource)| {
            json!({"name": resource.plural, "kind": it.kind, "namespaced": resource.is_namespaced})
        }));
        (!resources.is_empty())
            .then(|| json!({"groupVersion": api_version, "resources": resources}))
    }
}

fn defined_by(definition: &Value) -> Vec<(ServedKind, Resource)> {
    let spec = &definition["spec"];
    let text = |pointer: &str| {
        spec.pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let resource = Resource {
        plural: text("/names/plural").into(),
        is_namespaced: spec["scope"] != "Cluster",
    };
    let served = items(&spec["versions"]).filter(|it| it["served"] == true);
    let kinds = served.filter_map(|it| {
        Some(ServedKind::new(
            text("/group"),
            it["name"].as_str()?,
            text("/names/kind"),
        ))
    });
    kinds.map(|kind| (kind, resource.clone())).collect()
}

/// The CRDs in these files, as far as they can be read. The loader reports the rest.
pub fn definitions_in(files: &[File]) -> Vec<Value> {
    let mut found = Vec::new();
    let mentions_one = |file: &&File| {
        file.text()
            .is_ok_and(|it| it.contains("CustomResourceDefinition"))
    };
    for file in files.iter().filter(mentions_one) {
        let _ = read_live(std::slice::from_ref(file), |key, object| {
            found.extend((key.kind_str() == CRD).then(|| object.clone()));
        });
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::AskedGroups;

    fn with(groups: &[&str]) -> Capabilities {
        Capabilities::default().with(groups.iter().map(|group| {
            let versions = json!([{"name": "v1", "served": true}, {"name": "v0", "served": false}]);
            json!({"spec": {"group": group, "names": {"kind": "A", "plural": "as"}, "versions": versions}})
        }))
    }

    #[test]
    fn only_the_groups_that_a_chart_asks_for_are_seen_and_put_back() {
        let facts = ChartFacts {
            groups: AskedGroups::These(["a.io".into(), "b.io".into()].into()),
            ..ChartFacts::default()
        };
        let seen = with(&["a.io", "x.io"]).seen_by(&facts);
        assert_eq!(Vec::from_iter(&seen.apis), ["a.io/v1/A"]);
        assert_eq!(with(&["a.io", "y.io"]).seen_like(&seen), seen);
        assert_ne!(with(&["a.io", "b.io"]).seen_like(&seen), seen);
        let then = with(&["b.io", "y.io"]).as_seen(&seen);
        assert_eq!(
            then.api_versions(),
            ["a.io/v1", "a.io/v1/A", "y.io/v1", "y.io/v1/A"]
        );
    }
}
