//! Requests that last: logs, and upgraded connections. Each has a connection of its own, so that a
//! slow reader holds up no other request.

use std::{io, time::Duration};

use futures::TryStreamExt;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::{io::AsyncBufRead, time::timeout};
use tokio_util::io::StreamReader;

use super::request::{Request, object_url};
use crate::{
    cluster::{
        ApiError, Cluster,
        net::{Body, Stream, send_alone},
    },
    object::{Api, Key},
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// A request to a subresource.
pub struct StreamRequest(Request);

impl StreamRequest {
    pub fn get(api: &Api, key: &Key, subresource: &str) -> Self {
        let mut request = Request::get(format!("{}/{subresource}", object_url(api, key)));
        (request.verb, request.accept) = ("connect", "application/json, */*");
        Self(request)
    }

    pub fn post(api: &Api, key: &Key, subresource: &str) -> Self {
        let mut request = Self::get(api, key, subresource);
        request.0.method = Method::POST;
        request
    }

    /// Adds a query parameter, unless its value is empty.
    pub fn with(self, name: &str, value: &str) -> Self {
        Self(self.0.with(name, value))
    }

    /// Adds the words of a command to run, the empty ones too.
    pub fn with_command(self, words: &[String]) -> Self {
        Self(words.iter().fold(self.0, |request, word| {
            request.with_even_if_empty("command", word)
        }))
    }
}

/// A connection that has left HTTP.
pub struct Upgraded {
    pub stream: Box<dyn Stream>,
    /// The WebSocket subprotocol that the server chose.
    pub subprotocol: Option<HeaderValue>,
}

impl Cluster {
    pub async fn read_stream(
        &self,
        request: &StreamRequest,
    ) -> Result<impl AsyncBufRead + Send + Unpin + use<>, ApiError> {
        let body = self
            .send_alone(request, HeaderMap::new())
            .await?
            .into_body();
        Ok(StreamReader::new(
            body.into_data_stream().map_err(io::Error::other),
        ))
    }

    pub async fn upgrade(
        &self,
        request: &StreamRequest,
        protocol: &'static str,
        mut headers: HeaderMap,
    ) -> Result<Upgraded, ApiError> {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static(protocol));
        let response = self.send_alone(request, headers).await?;
        let subprotocol = response
            .headers()
            .get(header::SEC_WEBSOCKET_PROTOCOL)
            .cloned();
        let upgraded = hyper::upgrade::on(response)
            .await
            .map_err(|error| self.unreachable(&error))?;
        Ok(Upgraded {
            stream: Box::new(TokioIo::new(upgraded)),
            subprotocol,
        })
    }

    async fn send_alone(
        &self,
        StreamRequest(request): &StreamRequest,
        headers: HeaderMap,
    ) -> Result<Response<Incoming>, ApiError> {
        let connection = &*self.connection;
        let exchange = async {
            let credentials = self.credentials().await?;
            let mut outgoing = self.outgoing(request, credentials.authorization.as_ref())?;
            outgoing.headers_mut().extend(headers);
            let response = send_alone(
                &connection.pool.endpoint(),
                credentials.certificate.as_ref(),
                outgoing,
            )
            .await;
            let status = response.as_ref().ok().map(Response::status);
            (connection.on_request)(request.verb, status.map(|status| status.as_u16()));
            let response = response.map_err(|error| self.unreachable(&error))?;
            match response.status() {
                // The log of a pod that has no node yet is answered with 204.
                StatusCode::OK | StatusCode::NO_CONTENT | StatusCode::SWITCHING_PROTOCOLS => {
                    return Ok(response);
                }
                StatusCode::UNAUTHORIZED => connection.authenticator.note_refused(&credentials),
                _ => {}
            }
            Err(self.read_error(response.map(Body::Http1)).await)
        };
        let answer = timeout(ANSWER_TIMEOUT, exchange).await;
        answer.unwrap_or_else(|_| Err(ApiError::timed_out(ANSWER_TIMEOUT)))
    }
}
