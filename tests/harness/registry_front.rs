//! Stands before an open registry, and plays what that lacks: tokens, redirects, referrers and faults.

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;

use super::Registry;
use super::server::{Request, Response, Script, Server};
use super::tls::http_client;

pub enum Reply {
    Forward,
    /// As for a request with this path.
    ForwardTo(String),
    /// The first half of the body, as if that were all.
    CutOff,
    Hang,
    Status(u16),
    Body(String),
    Header(u16, &'static str, String),
}

type Rewrite = Box<dyn Fn(&str) -> String + Send>;

pub struct RegistryFront {
    pub address: String,
    script: Arc<Script<Reply>>,
    rewrite: Arc<Mutex<Rewrite>>,
    _server: Server,
}

impl RegistryFront {
    pub fn of(registry: &Registry) -> Self {
        let script = Script::new(|_| Reply::Forward);
        let (shared, behind, client) =
            (script.clone(), registry.address.clone(), http_client(None));
        let rewrite: Arc<Mutex<Rewrite>> = Arc::new(Mutex::new(Box::new(str::to_owned)));
        let shared_rewrite = rewrite.clone();
        let server = Server::start(
            None,
            Arc::new(move |request: Request| {
                let (script, behind, client) = (shared.clone(), behind.clone(), client.clone());
                let rewrite = shared_rewrite.clone();
                async move {
                    let reply = script.decide(request.clone()).await?;
                    let mut response = respond(reply, request, &behind, &client).await?;
                    if let Some(location) = response.headers_mut().get_mut("location") {
                        *location = rewrite.lock()(location.to_str().unwrap()).parse().unwrap();
                    }
                    Ok(response)
                }
                .boxed()
            }),
        );
        Self {
            address: server.address.to_string(),
            script,
            rewrite,
            _server: server,
        }
    }

    pub fn url(&self, name: &str) -> String {
        format!("oci://{}/{name}", self.address)
    }

    pub fn rule(&self, rule: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.script.replace(rule);
    }

    pub fn rewrite_locations(&self, rewrite: impl Fn(&str) -> String + Send + 'static) {
        *self.rewrite.lock() = Box::new(rewrite);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.script.seen()
    }
}

async fn respond(
    reply: Reply,
    request: Request,
    behind: &str,
    client: &reqwest::Client,
) -> io::Result<Response> {
    let builder = http::Response::builder();
    let path = match &reply {
        Reply::Hang => return std::future::pending().await,
        Reply::Status(code) => return Ok(builder.status(*code).body("".into()).unwrap()),
        Reply::Body(body) => return Ok(builder.body(body.clone().into()).unwrap()),
        Reply::Header(code, name, value) => {
            return Ok(builder
                .status(*code)
                .header(*name, value)
                .body("".into())
                .unwrap());
        }
        Reply::ForwardTo(path) => path,
        Reply::Forward | Reply::CutOff => &request.uri,
    };
    let sent = client.request(request.method, format!("http://{behind}{path}"));
    let answer = sent
        .headers(request.headers)
        .body(request.body)
        .send()
        .await
        .map_err(io::Error::other)?;
    let (mut head, ()) = http::Response::new(()).into_parts();
    (head.status, head.headers) = (answer.status(), answer.headers().clone());
    let mut body = answer.bytes().await.map_err(io::Error::other)?;
    if matches!(reply, Reply::CutOff) {
        body.truncate(body.len() / 2);
        head.headers.remove("content-length");
    }
    Ok(Response::from_parts(head, body.into()))
}
