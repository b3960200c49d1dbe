//! A proxy in front of an API server that fails requests as a test tells it to.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use http::header::{AUTHORIZATION, HOST, RETRY_AFTER};
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::{Value, json};

use super::Identity;
pub use super::server::Request;
use super::server::{Response, Script, Server, response};
use super::tls::{Authority, http_client_builder};

#[derive(Clone, Debug)]
pub enum Fault {
    Pass,
    /// Forwards to this path and query instead, for instance with a smaller `limit`.
    Rewrite(String),
    Delay(Duration),
    Hang,
    /// Closes the connection; the server never sees the request.
    DropRequest,
    /// Forwards at once, and holds the answer back.
    DelayResponse(Duration),
    /// Closes the connection after the server has acted.
    DropResponse,
    /// Answers with a Kubernetes `Status` of this code.
    Status(u16),
    /// Answers 429 with this `Retry-After`, in seconds.
    Throttle(u32),
    /// Answers 410 as the server does: inside the stream for a watch, else as the status.
    Expired,
    Answer(u16, Value),
    /// Answers with this code and a line that never ends. It stalls after 300 MiB, to spare the machine.
    Endless(u16),
}

pub struct Proxy {
    server: Server,
    script: Arc<Script<Fault>>,
    identity: Identity,
}

impl Proxy {
    pub fn http(upstream: &Identity) -> Self {
        Self::start(upstream, None, &[])
    }

    /// Speaks only HTTP/1.1, over which every watch is renewed within 20 s.
    pub fn https(upstream: &Identity) -> Self {
        Self::start(upstream, Some(Authority::generate()), &[])
    }

    /// Offers HTTP/2 as well. A dropped request or response then resets only its stream. Like nginx, it opens a
    /// connection to the server for each request.
    pub fn http2(upstream: &Identity) -> Self {
        Self::start(upstream, Some(Authority::generate()), &["h2", "http/1.1"])
    }

    fn start(upstream: &Identity, authority: Option<Authority>, protocols: &[&str]) -> Self {
        let script = Script::new(|_| Fault::Pass);
        let mut http = http_client_builder(upstream.ca_pem.as_deref());
        if protocols.contains(&"h2") {
            http = http.pool_max_idle_per_host(0);
        }
        let route = Arc::new(Route {
            script: script.clone(),
            http: http.build().unwrap(),
            upstream: upstream.clone(),
        });
        let handler = Arc::new(move |request| route.clone().handle(request).boxed());
        let tls = authority.as_ref().map(|ca| {
            let mut config = Arc::unwrap_or_clone(ca.server_config(&[]));
            config.alpn_protocols = protocols
                .iter()
                .map(|name| name.as_bytes().into())
                .collect();
            Arc::new(config)
        });
        let server = Server::start(tls, handler);
        let scheme = if authority.is_some() { "https" } else { "http" };
        let identity = upstream.via(
            format!("{scheme}://{}", server.address),
            authority.map(|ca| ca.pem()),
        );
        Self {
            server,
            script,
            identity,
        }
    }

    /// The same user, reaching the cluster through this proxy.
    pub fn identity(&self) -> Identity {
        self.identity.clone()
    }

    /// Decides the fate of each request from now on. The closure may block, for instance to change the cluster first.
    pub fn rule(&self, decide: impl Fn(&Request) -> Fault + Send + Sync + 'static) {
        self.script.replace(decide);
    }

    pub fn pass_all(&self) {
        self.rule(|_| Fault::Pass);
    }

    /// Closes open connections, watches included, and new ones until [`Self::restore`].
    pub fn cut_off(&self) {
        self.server.reset(false);
    }

    pub fn restore(&self) {
        self.server.reset(true);
    }

    /// Closes open connections, so that watches and hung requests start again.
    pub fn drop_connections(&self) {
        self.server.reset(true);
    }

    /// Sends GOAWAY on open HTTP/2 connections, and lets each new one have this many streams.
    pub fn limit_streams(&self, limit: u32) {
        self.server.limit_streams(limit);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.script.seen()
    }
}

struct Route {
    script: Arc<Script<Fault>>,
    http: reqwest::Client,
    upstream: Identity,
}

impl Route {
    async fn handle(self: Arc<Self>, request: Request) -> io::Result<Response> {
        let answer = |code, body: Value| response(code, format!("{body}\n"));
        let dropped = Err(io::ErrorKind::ConnectionReset.into());
        match self.script.decide(request.clone()).await? {
            Fault::Pass => self.forward(request).await,
            Fault::Rewrite(uri) => self.forward(Request { uri, ..request }).await,
            Fault::Delay(delay) => {
                tokio::time::sleep(delay).await;
                self.forward(request).await
            }
            Fault::DelayResponse(delay) => {
                let response = self.forward(request).await;
                tokio::time::sleep(delay).await;
                response
            }
            Fault::Hang => std::future::pending().await,
            Fault::DropRequest => dropped,
            Fault::DropResponse => self.forward(request).await.and(dropped),
            Fault::Status(code) => Ok(answer(code, status(code))),
            Fault::Throttle(seconds) => {
                let mut body = status(429);
                body["details"] = json!({"retryAfterSeconds": seconds});
                let mut response = answer(429, body);
                response.headers_mut().insert(RETRY_AFTER, seconds.into());
                Ok(response)
            }
            Fault::Expired if request.is_watch() => {
                Ok(answer(200, json!({"type": "ERROR", "object": status(410)})))
            }
            Fault::Expired => Ok(answer(410, status(410))),
            Fault::Answer(code, body) => Ok(answer(code, body)),
            Fault::Endless(code) => {
                let chunks = stream::repeat(Bytes::from(vec![b' '; 1 << 20])).take(300);
                let frames = chunks.map(|chunk| io::Result::Ok(Frame::data(chunk)));
                let body = StreamBody::new(frames.chain(stream::pending()));
                Ok(response(code, reqwest::Body::wrap(body)))
            }
        }
    }

    async fn forward(&self, mut request: Request) -> io::Result<Response> {
        request.headers.remove(HOST);
        // kubectl keeps its token to itself over plain HTTP.
        let token = format!("Bearer {}", self.upstream.token).parse().unwrap();
        request.headers.entry(AUTHORIZATION).or_insert(token);
        let outgoing = self.http.request(
            request.method,
            format!("{}{}", self.upstream.server, request.uri),
        );
        let response = outgoing
            .headers(request.headers)
            .body(request.body)
            .send()
            .await;
        response.map(Response::from).map_err(io::Error::other)
    }
}

fn status(code: u16) -> Value {
    let reason = match code {
        410 => "Expired".to_owned(),
        422 => "Invalid".to_owned(),
        500 => "InternalError".to_owned(),
        504 => "Timeout".to_owned(),
        _ => http::StatusCode::from_u16(code)
            .unwrap()
            .canonical_reason()
            .unwrap_or_default()
            .replace(' ', ""),
    };
    let message = format!("{reason}, says the fault proxy");
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}
