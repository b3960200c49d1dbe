//! The loopback HTTP server under the fault proxy and the mocks.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, Method};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::{RUNTIME, Task};

/// Any free port there.
pub const LOOPBACK: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// Path and query.
    pub uri: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The name that the client asked for in the TLS handshake.
    pub sni: Option<String>,
}

impl Request {
    pub fn path(&self) -> &str {
        self.uri.split('?').next().unwrap_or_default()
    }

    /// A query parameter, still percent-encoded.
    pub fn query(&self, name: &str) -> Option<&str> {
        self.uri
            .split_once('?')?
            .1
            .split('&')
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body, or null where it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn is_watch(&self) -> bool {
        matches!(self.query("watch"), Some("true" | "1"))
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET && self.query("dryRun").is_none()
    }
}

pub type Response = http::Response<reqwest::Body>;

pub fn response(code: u16, body: impl Into<reqwest::Body>) -> Response {
    http::Response::builder()
        .status(code)
        .header("content-type", "application/json")
        .body(body.into())
        .unwrap()
}

/// An error closes the connection without an answer.
pub type Handler = Arc<dyn Fn(Request) -> BoxFuture<'static, io::Result<Response>> + Send + Sync>;

pub struct Server {
    pub address: SocketAddr,
    reachable: watch::Sender<bool>,
    _task: Task,
}

impl Server {
    pub fn start(tls: Option<Arc<ServerConfig>>, handler: Handler) -> Self {
        Self::start_at(LOOPBACK, tls, handler)
    }

    pub fn start_at(address: SocketAddr, tls: Option<Arc<ServerConfig>>, handler: Handler) -> Self {
        let (listener, address) = listen_at(address);
        let (reachable, mut state) = watch::channel(true);
        let task = Task::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    biased;
                    Ok(()) = state.changed() => connections.abort_all(),
                    Some(_) = connections.join_next() => {}
                    Ok((stream, _)) = listener.accept() => if *state.borrow() {
                        connections.spawn(accept(stream, tls.clone(), handler.clone()));
                    }
                }
            }
        });
        Self {
            address,
            reachable,
            _task: task,
        }
    }

    /// Closes every open connection, and new ones too for as long as the server is not reachable.
    pub fn reset(&self, reachable: bool) {
        self.reachable.send_replace(reachable);
    }
}

pub fn listen() -> (TcpListener, SocketAddr) {
    listen_at(LOOPBACK)
}

fn listen_at(address: SocketAddr) -> (TcpListener, SocketAddr) {
    let listener = RUNTIME
        .block_on(TcpListener::bind(address))
        .expect("listen");
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn accept(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    handler: Handler,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Some(config) = tls else {
        return serve(stream, None, handler).await;
    };
    let stream = TlsAcceptor::from(config).accept(stream).await?;
    let sni = stream.get_ref().1.server_name().map(str::to_owned);
    serve(stream, sni, handler).await
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    sni: Option<String>,
    handler: Handler,
) -> io::Result<()> {
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let (handler, sni) = (handler.clone(), sni.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
            handler(Request {
                method: head.method,
                uri: head.uri.to_string(),
                headers: head.headers,
                body,
                sni,
            })
            .await
        }
    });
    let connection =
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    connection.await.map_err(io::Error::other)
}

/// A test's closure that decides on each request, and the requests that it has seen.
pub struct Script<T> {
    decide: parking_lot::Mutex<Decide<T>>,
    seen: parking_lot::Mutex<Vec<Request>>,
}

type Decide<T> = Arc<dyn Fn(&Request) -> T + Send + Sync>;

impl<T: Send + 'static> Script<T> {
    pub fn new(decide: impl Fn(&Request) -> T + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            decide: parking_lot::Mutex::new(Arc::new(decide)),
            seen: Default::default(),
        })
    }

    pub fn replace(&self, decide: impl Fn(&Request) -> T + Send + Sync + 'static) {
        *self.decide.lock() = Arc::new(decide);
    }

    pub fn seen(&self) -> Vec<Request> {
        self.seen.lock().clone()
    }

    /// Runs the closure on a thread of its own, where it may block and use the rest of the harness.
    pub async fn decide(&self, request: Request) -> io::Result<T> {
        self.seen.lock().push(request.clone());
        let decide = self.decide.lock().clone();
        Ok(tokio::task::spawn_blocking(move || decide(&request)).await?)
    }
}
