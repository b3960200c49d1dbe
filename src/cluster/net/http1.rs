//! One HTTP/1.1 connection, which carries one request at a time.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::Full;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::time::Instant;

use super::{
    ClientCertificate, Endpoint, NetError,
    socket::{LastRead, Socket},
};
use crate::cluster::error::root_cause;

/// Below the 60 s after which many load balancers forget a connection, some without closing it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// Sends the request on a connection of its own, which closes with the answer or is upgraded by it.
pub async fn send_alone(
    endpoint: &Endpoint,
    certificate: Option<&ClientCertificate>,
    request: Request<Bytes>,
) -> Result<Response<Incoming>, NetError> {
    let (socket, _) = endpoint.dial(certificate, &["http/1.1"]).await?;
    Http1Connection::start(socket)
        .await?
        .send(endpoint, request)
        .await
}

pub struct Http1Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    last_read: LastRead,
}

impl Http1Connection {
    pub async fn start(Socket { stream, last_read }: Socket) -> Result<Self, NetError> {
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(NetError::failed)?;
        tokio::spawn(connection.with_upgrades());
        sender.ready().await.map_err(NetError::failed)?;
        Ok(Self { sender, last_read })
    }

    /// Whether the last answer has been read to its end.
    pub fn is_idle(&self) -> bool {
        self.sender.is_ready()
    }

    /// HTTP/1.1 has no ping, so an idle connection that has received nothing since `suspect_before` is dropped.
    pub fn is_worth_keeping(&self, suspect_before: Instant) -> bool {
        let last_read = self.last_read.get();
        let is_recent = last_read >= suspect_before && last_read.elapsed() < IDLE_TIMEOUT;
        !self.sender.is_closed() && (is_recent || !self.is_idle())
    }

    pub async fn send(
        &mut self,
        endpoint: &Endpoint,
        mut request: Request<Bytes>,
    ) -> Result<Response<Incoming>, NetError> {
        let host = HeaderValue::try_from(&endpoint.url.authority).map_err(NetError::failed)?;
        request.headers_mut().entry(header::HOST).or_insert(host);
        if let Some(proxy) = endpoint.forwarding_proxy() {
            let authorization = proxy.authorization();
            let entry = authorization.map(|value| (header::PROXY_AUTHORIZATION, value));
            request.headers_mut().extend(entry);
        } else if let Some(path) = request.uri().path_and_query().cloned() {
            *request.uri_mut() = Uri::from(path);
        }
        let sent = self.sender.try_send_request(request.map(Full::new)).await;
        sent.map_err(|error| match error.message() {
            Some(_) => NetError::Unprocessed(root_cause(error.error())),
            None => NetError::Failed(root_cause(error.error())),
        })
    }
}
