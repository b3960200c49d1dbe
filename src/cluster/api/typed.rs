//! `kube::Api` for the kinds that `sync` itself writes, over our transport. Users' manifests stay JSON.

use std::fmt::Debug;

use http::{Method, Response, header};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams, PostParams},
    client::Body,
};
use serde::{Serialize, de::DeserializeOwned};
use tower::{BoxError, service_fn};

use super::request::{APPLY_PATCH, Request, decode};
use crate::{
    cluster::{ApiError, Cause, Cluster},
    object::Key,
};

tokio::task_local! {
    /// The handle whose fence, lock and field manager apply to the request in progress. All handles
    /// share one `Client`, since each spawns a worker, and `Api` cannot attach a value to a request.
    static HANDLE: Cluster;
}

/// A kind that has a Rust type.
pub trait Typed: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Typed for K {}

/// kube's worker only creates this future. The caller's task polls it, so it sees the caller's
/// handle, and checks the fence after the request has left kube's queue.
async fn serve(request: http::Request<Body>) -> Result<Response<Body>, BoxError> {
    let cluster = HANDLE.try_with(Cluster::clone)?;
    let (head, body) = request.into_parts();
    let url = head.uri.to_string().trim_end_matches('?').to_owned();
    if head.method == Method::GET {
        let answer = cluster.send(&Request::get(url)).await?;
        return Ok(Response::new(answer.into()));
    }
    let body = decode(&body.collect_bytes().await?)?;
    let content_type = head.headers.get(header::CONTENT_TYPE);
    let request = match head.method {
        Method::POST => Request::create(url, &body),
        Method::PATCH if content_type.is_some_and(|it| it == APPLY_PATCH) => {
            Request::apply(url, &body)
        }
        method => return Err(format!("this {method} is not supported").into()),
    };
    let answer = cluster.redacting(&body).send_write(request).await?;
    Ok(Response::new(answer.into()))
}

impl Cluster {
    /// `None` only if the server says that this very object does not exist.
    pub async fn get_typed<K>(&self, key: &Key) -> Result<Option<K>, ApiError>
    where
        K: Typed<Scope = NamespaceResourceScope>,
    {
        let api = self.api_in(key.namespace().unwrap_or_default());
        match self.call(api.get(key.name())).await {
            Err(error) if error.cause == Cause::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    /// A forced server-side apply of a built-in kind.
    pub async fn apply_typed<K>(&self, key: &Key, object: &K) -> Result<K, ApiError>
    where
        K: Typed<Scope = NamespaceResourceScope>,
    {
        let api = self.api_in(key.namespace().unwrap_or_default());
        let (params, patch) = (
            PatchParams::default().validation_ignore(),
            Patch::Apply(object),
        );
        self.call(api.patch(key.name(), &params, &patch)).await
    }

    pub async fn create_in<K>(&self, namespace: &str, object: &K) -> Result<K, ApiError>
    where
        K: Typed<Scope = NamespaceResourceScope>,
    {
        let api = self.api_in(namespace);
        self.call(api.create(&PostParams::default(), object)).await
    }

    pub(super) async fn create_cluster_scoped<K: Typed>(&self, object: &K) -> Result<K, ApiError> {
        let api = Api::all(self.client());
        self.call(api.create(&PostParams::default(), object)).await
    }

    fn client(&self) -> Client {
        let new = || Client::new(service_fn(serve), "");
        self.connection.client.get_or_init(new).clone()
    }

    fn api_in<K: Typed<Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client(), namespace)
    }

    fn call<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = Result<T, ApiError>> {
        let request = HANDLE.scope(self.clone(), Box::pin(request));
        async { Ok(request.await?) }
    }
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, sync::Arc, time::Duration};

    use serde_json::json;

    use super::*;
    use crate::cluster::{Fence, Kubeconfig, Lease, Settings};

    #[tokio::test]
    async fn a_typed_write_stops_at_the_fence_of_its_own_handle() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", silent.local_addr().unwrap());
        let kubeconfig = Kubeconfig::from_value(json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": server}}],
        }));
        let settings = Settings {
            concurrency: 2,
            timeout: Duration::from_millis(100),
            interval: Duration::from_secs(3600),
            on_request: Arc::new(|_, _| {}),
        };
        let open = Cluster::from_kubeconfig(kubeconfig.unwrap(), &settings)
            .await
            .unwrap();
        let closed = open.fenced(Fence::default());
        let key = Key::parse("Lease.coordination.k8s.io/a/b").unwrap();
        let lease = Lease::renewal(&key, "me", Lease::DURATION);

        let (sent, fenced) = tokio::join!(
            open.apply_typed(&key, &lease),
            closed.apply_typed(&key, &lease)
        );

        assert_eq!(sent.unwrap_err().cause, Cause::Unreachable);
        assert_eq!(fenced.unwrap_err().cause, Cause::Fenced);
    }
}
