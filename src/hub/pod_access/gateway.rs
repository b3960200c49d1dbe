//! The routes of the aggregated API. The hub's API server has authorized each request by its path
//! and method, so nothing else may choose the Namespace or the action.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::Query,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, Method, Request, StatusCode, Uri, header};
use hyper::{body::Incoming, upgrade};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    log_fan_out,
    protocol::{
        EXEC_UPGRADE, GROUP, PodAction, PodRefusal, PodRequest, TUNNEL_UPGRADE, VERSION,
        is_plain_name,
    },
    splice::splice,
    tunnel,
};
use crate::hub::{api::SyncTarget, requests::read_namespace, state::Hub};

#[derive(Debug, PartialEq)]
enum Route {
    Discovery,
    Pods {
        request: PodRequest,
        target: Option<String>,
    },
    Tunnel(String),
}

/// Exec takes a POST, so that it needs `create`, and a role that may get everything gives no shell.
fn route(method: &Method, uri: &Uri) -> Result<Route, PodRefusal> {
    let Query(query) = Query::<Vec<(String, String)>>::try_from_uri(uri)
        .map_err(|error| PodRefusal::Invalid(error.to_string()))?;
    let all = |name: &'static str| {
        query
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.clone())
    };
    let (text, switch) = (
        |name| all(name).next(),
        |name| all(name).any(|value| value == "true"),
    );
    let path = Vec::from_iter(uri.path().split('/'));
    let (namespace, name, action) = match (
        method.as_str(),
        path.strip_prefix(&["", "apis", GROUP, VERSION]),
    ) {
        ("GET", Some([])) => return Ok(Route::Discovery),
        ("POST", Some(["tunnels", target, "proxy"])) => return Ok(Route::Tunnel((*target).into())),
        ("GET", Some(["namespaces", namespace, "workloads", name, "log"])) => {
            let tail = text("tail")
                .map(|it| it.parse())
                .transpose()
                .map_err(|_| PodRefusal::Invalid("tail is not a number of lines".into()))?;
            let action = PodAction::Logs {
                follow: switch("follow"),
                previous: switch("previous"),
                tail,
            };
            (namespace, name, action)
        }
        ("POST", Some(["namespaces", namespace, "workloads", name, "exec"])) => (
            namespace,
            name,
            PodAction::Exec {
                command: all("command").collect(),
                stdin: switch("stdin"),
                tty: switch("tty"),
            },
        ),
        _ => return Err(PodRefusal::NotFound("there is no such path".into())),
    };
    if !is_plain_name(namespace) || !is_plain_name(name) {
        return Err(PodRefusal::Invalid(
            "that is not the name of a workload".into(),
        ));
    }
    let request = PodRequest {
        namespace: (*namespace).into(),
        kind: text("kind").ok_or(PodRefusal::Invalid("the parameter kind is missing".into()))?,
        name: (*name).into(),
        container: text("container"),
        action,
    };
    Ok(Route::Pods {
        request,
        target: text("target"),
    })
}

#[derive(Clone)]
pub struct Gateway {
    pub hub: Arc<Hub>,
    /// Closes when this process stops leading.
    pub term: watch::Receiver<()>,
}

impl Gateway {
    pub async fn answer(&self, user: &str, http: Request<Incoming>) -> Response {
        self.try_answer(user, http).await.unwrap_or_else(|refusal| {
            let (code, message) = (refusal.code(), refusal.to_string());
            // `details.name` is set, because our client reads a 404 without it as "this API is not served".
            let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "message": message, "details": {"name": ""}});
            json_response(code, &status)
        })
    }

    async fn try_answer(
        &self,
        user: &str,
        http: Request<Incoming>,
    ) -> Result<Response, PodRefusal> {
        let (request, named) = match route(http.method(), http.uri())? {
            Route::Discovery => return Ok(json_response(StatusCode::OK, &discovery())),
            Route::Tunnel(target) => return self.accept_tunnel(target, http),
            Route::Pods { request, target } => (request, target),
        };
        let slot = self.hub.streams.take(&request.namespace)?;
        let targets = self.targets(&request.namespace, named.as_deref()).await?;
        let object = format!("{}/{}", request.namespace, request.name);
        tracing::info!(
            user,
            object,
            member = named,
            "{}",
            request.action.access().name()
        );
        if let PodAction::Logs { .. } = request.action {
            let events = log_fan_out::start(&self.hub, targets, request, slot);
            let headers = [(header::CONTENT_TYPE, "application/jsonl")];
            return Ok((headers, Body::from_stream(events)).into_response());
        }
        let (Some(_), [target]) = (named, &targets[..]) else {
            return Err(PodRefusal::Invalid("exec needs a target".into()));
        };
        let mut response = switch_to(EXEC_UPGRADE, &http)?;
        let member = self.hub.call_router.call_target(target, request).await?;
        if let Some(subprotocol) = member.subprotocol {
            response
                .headers_mut()
                .insert(header::SEC_WEBSOCKET_PROTOCOL, subprotocol);
        }
        self.after_upgrade(http, move |user| async move {
            splice(TokioIo::new(user), member.stream).await;
            drop(slot);
        });
        Ok(response)
    }

    /// The targets that receive the Namespace. A tenant learns nothing of the others.
    async fn targets(
        &self,
        namespace: &str,
        named: Option<&str>,
    ) -> Result<Vec<Arc<SyncTarget>>, PodRefusal> {
        let found = read_namespace(&self.hub.cluster.unqueued(), namespace).await?;
        let mut targets = self.hub.targets();
        targets.retain(|target| {
            named.is_none_or(|name| name == target.name())
                && found
                    .as_ref()
                    .is_some_and(|it| self.hub.selects(target, it))
        });
        if targets.is_empty() {
            let which = named
                .map(|name| format!(" called {name:?}"))
                .unwrap_or_default();
            return Err(PodRefusal::NotFound(format!(
                "no target{which} receives the Namespace {namespace}; check -n"
            )));
        }
        Ok(targets)
    }

    fn accept_tunnel(&self, name: String, http: Request<Incoming>) -> Result<Response, PodRefusal> {
        if self
            .hub
            .target(&name)
            .is_none_or(|target| target.is_push() || target.spec.pod_access.is_empty())
        {
            return Err(PodRefusal::NotOffered(
                "there is no such pull target with spec.podAccess".into(),
            ));
        }
        let (response, hub) = (switch_to(TUNNEL_UPGRADE, &http)?, self.hub.clone());
        self.after_upgrade(http, move |tunnel| async move {
            if let Err(error) = tunnel::pass_calls(&hub, &name, tunnel).await {
                tracing::warn!(
                    target = name,
                    "the tunnel for pod access has broken: {error}"
                );
            }
        });
        Ok(response)
    }

    fn after_upgrade<F: Future<Output = ()> + Send>(
        &self,
        http: Request<Incoming>,
        work: impl FnOnce(upgrade::Upgraded) -> F + Send + 'static,
    ) {
        let mut term = self.term.clone();
        tokio::spawn(async move {
            if let Ok(upgraded) = upgrade::on(http).await {
                tokio::select! {
                    () = work(upgraded) => {}
                    _ = term.changed() => {}
                }
            }
        });
    }
}

fn switch_to(protocol: &'static str, http: &Request<Incoming>) -> Result<Response, PodRefusal> {
    if http.headers().get(header::UPGRADE) != Some(&HeaderValue::from_static(protocol)) {
        return Err(PodRefusal::Invalid(format!(
            "this needs an upgrade to {protocol}, which a proxy before the hub must pass on"
        )));
    }
    let headers = [(header::CONNECTION, "Upgrade"), (header::UPGRADE, protocol)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

fn json_response(code: StatusCode, body: &Value) -> Response {
    let headers = [(header::CONTENT_TYPE, "application/json")];
    (code, headers, body.to_string()).into_response()
}

/// The API's discovery document. No resource has `list`, so the Namespace controller and the garbage collector ignore them.
fn discovery() -> Value {
    let resource = |name: &str, kind: &str, verbs: &[&str]| json!({"name": name, "singularName": "", "kind": kind, "namespaced": kind == "Workload", "verbs": verbs});
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{GROUP}/{VERSION}"), "resources": [
        resource("workloads", "Workload", &[]),
        resource("workloads/log", "Workload", &["get"]),
        resource("workloads/exec", "Workload", &["create"]),
        resource("tunnels", "Tunnel", &[]),
        resource("tunnels/proxy", "Tunnel", &["create"]),
    ]})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_path_and_method_choose_the_namespace_and_the_action() {
        for (method, path, expected) in [
            (
                "GET",
                "namespaces/a/workloads/web/log?kind=pod",
                Some("a logs"),
            ),
            (
                "GET",
                "namespaces/a/workloads/web/log?kind=pod&namespace=b&command=sh",
                Some("a logs"),
            ),
            (
                "POST",
                "namespaces/a/workloads/web/exec?kind=pod",
                Some("a exec"),
            ),
            ("GET", "namespaces/a/workloads/web/exec?kind=pod", None),
            ("POST", "namespaces/a/workloads/web/log?kind=pod", None),
            (
                "GET",
                "namespaces/a/workloads/web/log/../exec?kind=pod",
                None,
            ),
            ("GET", "namespaces/a/workloads/../log?kind=pod", None),
            ("GET", "namespaces/a/workloads/..%2Fb/log?kind=pod", None),
            ("GET", "namespaces/a/workloads/web/log/?kind=pod", None),
            ("GET", "namespaces//workloads/web/log?kind=pod", None),
            ("GET", "namespaces/a/workloads/web/log", None),
            ("GET", "tunnels/west/proxy", None),
        ] {
            let uri = format!("/apis/{GROUP}/{VERSION}/{path}").parse().unwrap();
            let found = route(&method.parse().unwrap(), &uri)
                .ok()
                .map(|route| match route {
                    Route::Pods { request, .. } => {
                        format!("{} {}", request.namespace, request.action.access().name())
                    }
                    other => format!("{other:?}"),
                });
            assert_eq!(found.as_deref(), expected, "{method} {path}");
        }
    }
}
