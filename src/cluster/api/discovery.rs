//! Asks the server which APIs it serves.

use serde::Deserialize;
use serde_json::Value;

use super::request::{Request, decode};
use crate::{
    cluster::{ApiError, Cause, Cluster},
    object::{Api, Catalog, Kind, pod::items},
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

#[derive(Deserialize)]
struct GroupDiscoveryList {
    items: Vec<GroupDiscovery>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupDiscovery {
    metadata: Named,
    versions: Vec<VersionDiscovery>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    #[serde(alias = "kind", alias = "subresource")]
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VersionDiscovery {
    version: String,
    freshness: String,
    resources: Vec<ResourceDiscovery>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceDiscovery {
    resource: String,
    response_kind: Option<Named>,
    scope: String,
    verbs: Option<Vec<String>>,
    short_names: Vec<String>,
    subresources: Vec<Named>,
}

impl ResourceDiscovery {
    fn allows(&self, verb: &str) -> bool {
        self.verbs.iter().flatten().any(|allowed| allowed == verb)
    }

    /// Sorts the resource that is best to sync a kind with first. OpenShift serves Templates both as
    /// `processedtemplates`, which stores nothing, and as `templates`.
    fn rank(&self) -> [bool; 4] {
        ["list", "patch", "delete", "get"].map(|verb| !self.allows(verb))
    }

    fn add_to(self, catalog: &mut Catalog, group: &str, version: &str) {
        let stored = self.allows("list") && self.allows("delete");
        let watchable = self.allows("watch");
        let Some(kind) = self.response_kind.filter(|kind| !kind.name.is_empty()) else {
            return;
        };
        let kind = Kind::new(group, &kind.name);
        for name in self.short_names {
            catalog.add_short_name(name, &kind);
        }
        catalog.add(Api {
            kind,
            version: version.into(),
            namespaced: self.scope == "Namespaced",
            stored,
            watchable,
            has_status: self.subresources.iter().any(|it| it.name == "status"),
            plural: self.resource,
        });
    }
}

fn catalog_of(groups: impl IntoIterator<Item = GroupDiscovery>) -> Catalog {
    let mut catalog = Catalog::default();
    for group in groups {
        for mut version in group.versions {
            if version.freshness == "Stale" {
                catalog.add_down(&group.metadata.name);
                continue;
            }
            version.resources.sort_by_key(ResourceDiscovery::rank);
            for resource in version.resources {
                resource.add_to(&mut catalog, &group.metadata.name, &version.version);
            }
        }
    }
    catalog
}

impl Cluster {
    pub async fn catalog(&self) -> Result<Catalog, ApiError> {
        let fetch = async |url| {
            let mut request = Request::get(url);
            request.verb = "discover";
            request.accept = AGGREGATED;
            decode::<GroupDiscoveryList>(&self.send(&request).await?)
        };
        let (core, named) = tokio::try_join!(fetch("/api"), fetch("/apis"))?;
        let catalog = catalog_of(core.items.into_iter().chain(named.items));
        // A server that is still starting answers with an empty document.
        let is_listed = |kind: &str| catalog.preferred(&kind.into()).is_some();
        if is_listed("ConfigMap") && is_listed("Deployment.apps") {
            return Ok(catalog);
        }
        let message = "the API server does not list its built-in kinds yet";
        Err(ApiError::new(Cause::Busy, message))
    }

    /// Such as `v1.34.3`.
    pub async fn version(&self) -> Result<String, ApiError> {
        let mut request = Request::get("/version");
        request.verb = "discover";
        let answer: Value = decode(&self.send(&request).await?)?;
        let missing = || ApiError::new(Cause::Busy, "the API server does not tell its version");
        Ok(answer["gitVersion"].as_str().ok_or_else(missing)?.into())
    }

    /// Fails while the server is starting, when its catalog may still lack whole groups.
    pub async fn check_ready(&self) -> Result<(), ApiError> {
        let mut request = Request::get("/readyz");
        request.verb = "discover";
        match self.send(&request).await {
            Err(error) if error.cause != Cause::Forbidden => Err(error),
            _ => Ok(()),
        }
    }

    /// Confirms with the group's own discovery documents that no version of the kind is served.
    pub async fn is_gone(&self, kind: &Kind) -> Result<bool, ApiError> {
        let fetch = async |path: &str| match self.send(&Request::get(format!("/apis/{path}"))).await
        {
            Ok(bytes) => decode::<Value>(&bytes),
            Err(error) if error.cause == Cause::NotServed => Ok(Value::Null),
            Err(error) => Err(error),
        };
        self.check_ready().await?;
        for version in items(&fetch(kind.group()).await?["versions"]) {
            let served = fetch(version["groupVersion"].as_str().unwrap_or_default()).await?;
            if items(&served["resources"]).any(|resource| resource["kind"] == kind.name()) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ALL: &str = "create delete get list patch update watch";

    /// Each version has resources of the kind Thing, given as plural and verbs.
    fn catalog(versions: &[&[(&str, &str)]]) -> Catalog {
        let resource = |(plural, verbs): &(&str, &str)| {
            let verbs = Vec::from_iter(verbs.split(' '));
            json!({"resource": plural, "responseKind": {"kind": "Thing"}, "verbs": verbs})
        };
        let versions = versions.iter().zip(1..).map(|(resources, number)| {
            let resources = Vec::from_iter(resources.iter().map(resource));
            json!({"version": format!("v{number}"), "resources": resources})
        });
        let group = json!({"metadata": {"name": "x.test"}, "versions": Vec::from_iter(versions)});
        catalog_of([GroupDiscovery::deserialize(group).unwrap()])
    }

    #[test]
    fn of_a_kinds_resources_the_one_that_can_be_listed_and_patched_is_used() {
        let kind = Kind::from("Thing.x.test");
        for verbs in ["create", "get list watch", "get patch", "get list delete"] {
            let (other, best) = (("others", verbs), ("things", ALL));
            for resources in [[other, best], [best, other]] {
                let catalog = catalog(&[&resources]);
                let plurals = catalog.versions(&kind).iter().map(|api| &api.plural);
                assert_eq!(Vec::from_iter(plurals), ["things"], "{verbs}");
                // A guard has to look into every resource that stores objects.
                let expected = 1 + usize::from(verbs.contains("delete"));
                assert_eq!(catalog.stored().count(), expected, "{verbs}");
            }
        }
    }

    #[test]
    fn a_version_that_stores_the_kind_is_preferred() {
        let catalog = catalog(&[
            &[("things", "create")],
            &[("things", ALL)],
            &[("things", ALL)],
        ]);
        let versions = catalog.versions(&"Thing.x.test".into()).iter();
        assert_eq!(
            Vec::from_iter(versions.map(|api| &api.version)),
            ["v2", "v3", "v1"]
        );
    }
}
