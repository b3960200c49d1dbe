//! The API server that Helm talks to, on loopback and for one run.
//!
//! It answers discovery from [`Capabilities`], and makes the reads of `lookup` with the set's own
//! connection. So Helm gets no credentials and cannot write, and what it reads of Secrets is masked.

use std::{io, net::Ipv4Addr, sync::Arc};

use axum::{
    Router,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Handle, task::AbortHandle};

use super::capabilities::{Capabilities, ClusterView};
use crate::{
    cluster::{ApiError, Cluster, Detail, Query},
    object::{
        Catalog, Key,
        secret::{DecryptedFields, KnownSecrets},
    },
    render::survey::Survey,
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

pub struct ApiProxy {
    /// Its path is a random token, so that no other user of this machine can read through it.
    pub url: String,
    state: Arc<ProxyState>,
    server: AbortHandle,
}

struct ProxyState {
    /// `None` for a chart without `lookup`. Helm asks for each of its objects all the same, and is told that none exists.
    cluster: Option<Cluster>,
    catalog: Catalog,
    capabilities: Capabilities,
    secrets: Arc<Mutex<KnownSecrets>>,
    failure: Mutex<Option<ApiError>>,
    survey: Option<Survey>,
}

impl ApiProxy {
    pub fn start(
        view: &ClusterView,
        capabilities: &Capabilities,
        uses_lookup: bool,
        secrets: Arc<Mutex<KnownSecrets>>,
        survey: Option<Survey>,
    ) -> io::Result<Self> {
        let state = Arc::new(ProxyState {
            cluster: uses_lookup.then(|| view.cluster.clone()),
            catalog: view.catalog.clone(),
            capabilities: capabilities.clone(),
            secrets,
            failure: Mutex::default(),
            survey,
        });
        let mut token = [0; 16];
        aws_lc_rs::rand::fill(&mut token).map_err(|_| io::Error::other("no random numbers"))?;
        let token = hex::encode(token);
        let router = Router::new().route(&format!("/{token}/{{*path}}"), get(answer));
        let (router, runtime) = (router.with_state(state.clone()), Handle::current());
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        Ok(Self {
            url: format!("http://{}/{token}", listener.local_addr()?),
            server: runtime
                .spawn(axum::serve(listener, router).into_future())
                .abort_handle(),
            state,
        })
    }

    /// The first read that failed.
    pub fn failure(&self) -> Option<ApiError> {
        self.state.failure.lock().clone()
    }
}

impl Drop for ApiProxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(State(state): State<Arc<ProxyState>>, Path(path): Path<String>) -> Response {
    let (capabilities, parts) = (&state.capabilities, Vec::from_iter(path.split('/')));
    let mut content_type = "application/json";
    let found = match parts[..] {
        ["version"] => Ok(Some(capabilities.version_document())),
        [root @ ("api" | "apis")] => {
            content_type = AGGREGATED;
            Ok(Some(capabilities.discovery_document(root == "api")))
        }
        ["api", version, ref rest @ ..] => state.read("", version, rest).await,
        ["apis", group, version, ref rest @ ..] => state.read(group, version, rest).await,
        _ => Ok(None),
    };
    let status = |code: StatusCode, reason: &str| {
        let message = format!("/{path}: {reason}");
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": reason, "message": message, "code": code.as_u16()});
        (code, status)
    };
    let (code, body) = match found {
        Ok(Some(found)) => (StatusCode::OK, found),
        Ok(None) => status(StatusCode::NOT_FOUND, "NotFound"),
        Err(error) => {
            state.failure.lock().get_or_insert(error);
            status(StatusCode::INTERNAL_SERVER_ERROR, "InternalError")
        }
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (code, headers, body.to_string()).into_response()
}

impl ProxyState {
    async fn read(
        &self,
        group: &str,
        version: &str,
        path: &[&str],
    ) -> Result<Option<Value>, ApiError> {
        let api_version = format!("{group}/{version}");
        let api_version = api_version.trim_start_matches('/');
        if self.catalog.down().contains(group) && self.cluster.is_some() {
            return Err(ApiError::group_unavailable(group));
        }
        let (namespace, plural, name) = match *path {
            [] => return Ok(self.capabilities.resources_document(api_version)),
            ["namespaces", namespace, plural] => (Some(namespace), plural, None),
            ["namespaces", namespace, plural, name] => (Some(namespace), plural, Some(name)),
            [plural] => (None, plural, None),
            [plural, name] => (None, plural, Some(name)),
            _ => return Ok(None),
        };
        let mut apis = self.catalog.all();
        let api = apis.find(|it| it.plural == plural && it.api_version() == api_version);
        let list = |kind: &str, items: Vec<Value>| json!({"apiVersion": api_version, "kind": format!("{kind}List"), "metadata": {}, "items": items});
        let Some((cluster, api)) = self.cluster.as_ref().zip(api) else {
            // A kind whose CRD the bundle is about to create has no objects.
            let kind = self.capabilities.kind_of(api_version, plural);
            return Ok(kind
                .filter(|_| name.is_none())
                .map(|it| list(it, Vec::new())));
        };
        if let Some(survey) = &self.survey {
            survey.note_read(api, namespace, name);
        }
        let learn = |object: &mut Value| {
            // The API server leaves `apiVersion` and `kind` out of the items of a list.
            (object["apiVersion"], object["kind"]) = (api_version.into(), api.kind.name().into());
            self.secrets
                .lock()
                .learn(object, &DecryptedFields::marked_on(object));
        };
        if let Some(name) = name {
            let mut found = cluster
                .get(api, &Key::new(&api.kind, namespace, name))
                .await?;
            found.iter_mut().for_each(learn);
            return Ok(found);
        }
        let (query, mut items) = (Query::all(api, namespace, Detail::Whole), Vec::new());
        cluster.list_each(&query, |item| items.push(item)).await?;
        items.iter_mut().for_each(learn);
        Ok(Some(list(api.kind.name(), items)))
    }
}
