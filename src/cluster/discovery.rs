//! Asks the server what it serves, and who we are.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ApiError, Cause, Cluster,
    transport::{Request, decode},
};
use crate::object::{Api, Catalog, Identity, Kind, apis, pod::items};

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

impl Cluster {
    pub async fn catalog(&self) -> Result<Catalog, ApiError> {
        let fetch = async |url| {
            let mut request = Request::get(url);
            (request.verb, request.accept) = ("discover", AGGREGATED);
            decode::<GroupDiscoveryList>(&self.send(&request).await?)
        };
        let (core, named) = tokio::try_join!(fetch("/api"), fetch("/apis"))?;
        let mut catalog = Catalog::default();
        for group in core.items.into_iter().chain(named.items) {
            for version in group.versions {
                if version.freshness == "Stale" {
                    catalog.add_down(&group.metadata.name);
                    continue;
                }
                for resource in version.resources {
                    let Some(kind) = resource.response_kind.filter(|kind| !kind.name.is_empty())
                    else {
                        continue;
                    };
                    let allows = |verb| {
                        resource
                            .verbs
                            .iter()
                            .flatten()
                            .any(|allowed| allowed == verb)
                    };
                    let kind = Kind::new(&group.metadata.name, &kind.name);
                    resource
                        .short_names
                        .into_iter()
                        .for_each(|name| catalog.add_short_name(name, &kind));
                    catalog.add(Api {
                        kind,
                        version: version.version.clone(),
                        namespaced: resource.scope == "Namespaced",
                        stored: allows("list") && allows("delete"),
                        has_status: resource
                            .subresources
                            .iter()
                            .any(|subresource| subresource.name == "status"),
                        plural: resource.resource,
                    });
                }
            }
        }
        // A server that is still starting answers with an empty document.
        match catalog
            .preferred(&"ConfigMap".into())
            .and(catalog.preferred(&"Deployment.apps".into()))
        {
            Some(_) => Ok(catalog),
            None => Err(ApiError::new(
                Cause::Busy,
                "the API server does not list its built-in kinds yet",
            )),
        }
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

    /// Confirms, apart from the catalog, that no version of the kind is served.
    pub async fn is_gone(&self, kind: &Kind) -> Result<bool, ApiError> {
        let fetch = async |url: String| match self.send(&Request::get(url)).await {
            Ok(bytes) => decode::<Value>(&bytes),
            Err(error) if error.cause == Cause::NotServed => Ok(Value::Null),
            Err(error) => Err(error),
        };
        self.check_ready().await?;
        for version in items(&fetch(format!("/apis/{}", kind.group())).await?["versions"]) {
            let served = fetch(format!(
                "/apis/{}",
                version["groupVersion"].as_str().unwrap_or_default()
            ))
            .await?;
            if items(&served["resources"]).any(|resource| resource["kind"] == kind.name()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The ServiceAccount that we run as, if we run as one.
    pub async fn identity(&self) -> Result<Option<Identity>, ApiError> {
        let api = apis::self_subject_reviews();
        let review = self
            .create(
                &api,
                None,
                &json!({"apiVersion": api.api_version(), "kind": api.kind.name()}),
            )
            .await?;
        Ok(Identity::read(&review["status"]["userInfo"]))
    }
}
