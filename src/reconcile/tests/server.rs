//! Just enough of an API server to time the engine against. What a server decides is tested on a real one.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use axum::body::{Body, to_bytes};
use futures::{StreamExt, channel::mpsc};
use http::{Method, Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Cluster, Kubeconfig, Settings, net::in_memory},
    object::fields::MANAGER,
};

/// Objects are known by their name alone.
#[derive(Default)]
pub struct Server {
    objects: BTreeMap<String, Value>,
    /// The `resourceVersion` of each is `FIRST_VERSION` plus its index.
    events: Vec<Value>,
    watches: Vec<(Selection, mpsc::UnboundedSender<String>)>,
    /// Each apply and each delete that was asked for.
    writes: Vec<(String, Instant)>,
    /// The status for each request with this last segment in its path. Reads of objects are still answered.
    pub refusals: BTreeMap<&'static str, u16>,
}

const FIRST_VERSION: usize = 100;

struct Selection {
    plural: String,
    /// Without a name, any selector stands for the set, which is everything but its record.
    name: Option<String>,
}

impl Selection {
    fn has(&self, object: &Value) -> bool {
        let plural = format!("{}s", object["kind"].as_str().unwrap().to_lowercase());
        let record = crate::plan::testing::owner().record_key();
        let name = object["metadata"]["name"].as_str().unwrap();
        plural == self.plural
            && self
                .name
                .as_ref()
                .map_or(name != record.name(), |it| it == name)
    }
}

impl Server {
    pub async fn start() -> (Arc<Mutex<Self>>, Cluster) {
        let server = Arc::new(Mutex::new(Self::default()));
        let (mut connections, shared) = (in_memory::listen(), server.clone());
        tokio::spawn(async move {
            while let Some(stream) = connections.recv().await {
                let server = shared.clone();
                let service = service_fn(move |request| serve(server.clone(), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "http://in-memory.invalid"}}],
            "users": [{"name": "a", "user": {}}],
        });
        let settings = Settings {
            concurrency: 4,
            timeout: Duration::from_secs(5),
            interval: Duration::from_secs(3600),
            on_request: Arc::new(|_, _| {}),
        };
        let kubeconfig = Kubeconfig::from_value(kubeconfig).unwrap();
        let cluster = Cluster::from_kubeconfig(kubeconfig, &settings).await;
        (server, cluster.unwrap())
    }

    pub fn has(&self, name: &str) -> bool {
        self.objects.contains_key(name)
    }

    pub fn writes_of(&self, name: &str) -> Vec<Instant> {
        let writes = self.writes.iter().filter(|(written, _)| written == name);
        writes.map(|(_, time)| *time).collect()
    }

    pub fn make_ready(&mut self, deployment: &str) {
        let mut object = self.objects[deployment].clone();
        object["status"] = json!({
            "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        });
        let object = self.announce("MODIFIED", object);
        self.objects.insert(deployment.into(), object);
    }

    pub fn delete(&mut self, name: &str) -> Option<Value> {
        let object = self.objects.remove(name)?;
        Some(self.announce("DELETED", object))
    }

    fn apply(&mut self, name: &str, mut object: Value) -> Value {
        let mut fields = fields_of(&object);
        fields
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !["f:apiVersion", "f:kind"].contains(&&**name));
        let metadata = fields["f:metadata"].as_object_mut().unwrap();
        metadata.retain(|name, _| ["f:labels", "f:annotations"].contains(&&**name));
        object["metadata"]["managedFields"] = json!([{
            "manager": MANAGER, "operation": "Apply", "apiVersion": object["apiVersion"], "fieldsV1": fields,
        }]);
        let earlier = self
            .objects
            .get(name)
            .map(|it| it["metadata"]["uid"].clone());
        let change = if earlier.is_some() {
            "MODIFIED"
        } else {
            "ADDED"
        };
        object["metadata"]["uid"] = earlier.unwrap_or(self.events.len().to_string().into());
        if object["kind"] == "Deployment" {
            object["metadata"]["generation"] = 1.into();
        }
        let object = self.announce(change, object);
        self.objects.insert(name.into(), object.clone());
        object
    }

    fn announce(&mut self, change: &str, mut object: Value) -> Value {
        let version = FIRST_VERSION + self.events.len();
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let event = json!({"type": change, "object": object});
        for (_, watch) in self.watches.iter().filter(|(it, _)| it.has(&object)) {
            let _ = watch.unbounded_send(format!("{event}\n"));
        }
        self.events.push(event);
        object
    }

    fn watch(&mut self, selection: Selection, since: usize, seconds: u64) -> Body {
        let (sender, lines) = mpsc::unbounded();
        let missed = self.events.iter().skip(since + 1 - FIRST_VERSION);
        for event in missed.filter(|event| selection.has(&event["object"])) {
            sender.unbounded_send(format!("{event}\n")).unwrap();
        }
        self.watches.push((selection, sender));
        let lines = lines.take_until(sleep(Duration::from_secs(seconds)));
        Body::from_stream(lines.map(Ok::<_, Infallible>))
    }

    fn answer(&mut self, method: &Method, uri: &http::Uri, body: &[u8]) -> Result<Body, u16> {
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let query = BTreeMap::from_iter(query);
        let (parent, name) = uri.path().rsplit_once('/').unwrap();
        let is_object = ["/configmaps", "/deployments"]
            .iter()
            .any(|it| parent.ends_with(it));
        if method != Method::GET {
            self.writes.push((name.into(), Instant::now()));
        }
        if let Some(status) = self
            .refusals
            .get(name)
            .filter(|_| method != Method::GET || !is_object)
        {
            return Err(*status);
        }
        let selection = Selection {
            plural: name.into(),
            name: query
                .get("fieldSelector")
                .map(|it| it.replace("metadata.name=", "")),
        };
        let answer = match (method.as_str(), name) {
            ("PATCH", _) => self.apply(name, serde_json::from_slice(body).unwrap()),
            ("DELETE", _) => self.delete(name).ok_or(404_u16)?,
            _ if is_object => self.objects.get(name).ok_or(404_u16)?.clone(),
            (_, "api") => discovery("", "ConfigMap"),
            (_, "apis") => discovery("apps", "Deployment"),
            // As after a compaction, earlier versions are gone.
            _ if query
                .get("resourceVersionMatch")
                .is_some_and(|it| it == "Exact") =>
            {
                return Err(410);
            }
            _ if query.contains_key("watch") => {
                let since = query["resourceVersion"].parse().unwrap();
                return Ok(self.watch(selection, since, query["timeoutSeconds"].parse().unwrap()));
            }
            _ => {
                let items = Vec::from_iter(self.objects.values().filter(|it| selection.has(it)));
                let version = (FIRST_VERSION + self.events.len() - 1).to_string();
                json!({"metadata": {"resourceVersion": version}, "items": items})
            }
        };
        Ok(answer.to_string().into())
    }
}

async fn serve(
    server: Arc<Mutex<Server>>,
    request: Request<Incoming>,
) -> http::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = to_bytes(Body::new(body), usize::MAX).await.unwrap();
    let answer = server.lock().answer(&head.method, &head.uri, &body);
    answer.map(Response::new).or_else(|code| {
        let reason = if code == 404 { "NotFound" } else { "" };
        let status = json!({"kind": "Status", "code": code, "reason": reason, "message": "no", "details": {"name": "it"}});
        Response::builder().status(code).body(status.to_string().into())
    })
}

fn discovery(group: &str, kind: &str) -> Value {
    let resource = json!({
        "resource": format!("{}s", kind.to_lowercase()),
        "responseKind": {"kind": kind},
        "scope": "Namespaced",
        "verbs": ["get", "list", "watch", "patch", "delete"],
        "subresources": [{"subresource": "status"}],
    });
    json!({"items": [{"metadata": {"name": group}, "versions": [{"version": "v1", "resources": [resource]}]}]})
}

fn fields_of(value: &Value) -> Value {
    let entries = value.as_object().into_iter().flatten();
    Value::Object(
        entries
            .map(|(name, value)| (format!("f:{name}"), fields_of(value)))
            .collect(),
    )
}
