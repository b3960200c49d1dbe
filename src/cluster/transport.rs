//! Sends one request: the queue, the deadline, the retries and the server's warnings.

use std::{fmt::Write, time::Duration};

use bytes::Bytes;
use http::{Method, Response, header};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::{ApiError, Backoff, Cause, Cluster};
use crate::object::{Api, Key};

/// Longer outages are for the caller to sit out, by trying the whole pass again.
const ATTEMPTS: u32 = 5;
const RETRY: Backoff = Backoff::millis(100, 2000);
/// The server gives a write 34 s, its webhooks included.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(35);
const UNQUEUED_TIMEOUT: Duration = Duration::from_secs(5);
const WARNINGS_REMEMBERED: usize = 1000;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) struct Request {
    method: Method,
    url: String,
    pub verb: &'static str,
    pub accept: &'static str,
    content_type: &'static str,
    body: Bytes,
    /// Whether it can change the cluster.
    pub writes: bool,
}

impl Request {
    pub fn get(url: impl Into<String>) -> Self {
        let json = "application/json";
        Self {
            method: Method::GET,
            url: url.into(),
            verb: "get",
            accept: json,
            content_type: json,
            body: Bytes::new(),
            writes: false,
        }
    }

    pub fn write(
        method: Method,
        verb: &'static str,
        url: String,
        content_type: &'static str,
        body: &Value,
    ) -> Self {
        Self {
            method,
            verb,
            content_type,
            body: body.to_string().into(),
            writes: true,
            ..Self::get(url)
        }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            let separator = if self.url.contains('?') { '&' } else { '?' };
            let _ = write!(
                self.url,
                "{separator}{name}={}",
                utf8_percent_encode(value, ESCAPED)
            );
        }
        self
    }
}

pub(super) fn collection_url(api: &Api, namespace: Option<&str>) -> String {
    let root = if api.kind.group().is_empty() {
        "api"
    } else {
        "apis"
    };
    let scope = namespace.map(|name| format!("/namespaces/{}", utf8_percent_encode(name, ESCAPED)));
    format!(
        "/{root}/{}{}/{}",
        api.api_version(),
        scope.unwrap_or_default(),
        api.plural
    )
}

pub(super) fn object_url(api: &Api, key: &Key) -> String {
    format!(
        "{}/{}",
        collection_url(api, key.namespace()),
        utf8_percent_encode(key.name(), ESCAPED)
    )
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(bytes).map_err(|error| ApiError::undecodable(&error))
}

impl Cluster {
    pub(super) async fn send(&self, request: &Request) -> Result<Bytes, ApiError> {
        let (mut deadline, mut attempt) = (None, 0);
        loop {
            let slot = if self.unqueued {
                None
            } else {
                self.connection.throttle.enter().await
            };
            // Time in our own queue does not count against the server.
            let deadline =
                *deadline.get_or_insert_with(|| Instant::now() + self.connection.timeout);
            let attempt_timeout = self.connection.timeout.min(if self.unqueued {
                UNQUEUED_TIMEOUT
            } else {
                ATTEMPT_TIMEOUT
            });
            let exchange = async {
                self.open(request)
                    .await?
                    .collect_bytes()
                    .await
                    .map_err(|error| self.unreachable(&error))
            };
            let result = timeout(attempt_timeout, exchange)
                .await
                .unwrap_or_else(|_| Err(ApiError::timed_out(attempt_timeout)));
            if let Some(slot) = slot {
                self.connection.throttle.leave(
                    slot,
                    result
                        .as_ref()
                        .is_err_and(|error| error.retry_after.is_some()),
                );
            }
            let error = match result {
                Ok(bytes) => return Ok(bytes),
                Err(error) => error,
            };
            let delay = RETRY.after(attempt).max(error.retry_after());
            attempt += 1;
            let worth_retrying = match error.cause {
                // The client has just been rebuilt, with the credentials as they are now.
                Cause::Unauthorized => attempt == 1,
                Cause::Busy if error.retry_after.is_some() => true,
                Cause::Busy | Cause::Unreachable => attempt < ATTEMPTS,
                _ => false,
            };
            if !worth_retrying || self.unqueued || Instant::now() + delay > deadline {
                return Err(error);
            }
            sleep(delay).await;
        }
    }

    /// One attempt, as far as the headers of a successful answer.
    pub(super) async fn open(&self, request: &Request) -> Result<Body, ApiError> {
        if request.writes && !self.may_write() {
            return Err(ApiError::new(
                Cause::Fenced,
                "another process may hold the Lease",
            ));
        }
        let outgoing = http::Request::builder()
            .method(&request.method)
            .uri(&request.url)
            .header(header::ACCEPT, request.accept)
            .header(header::CONTENT_TYPE, request.content_type)
            .header(
                header::USER_AGENT,
                concat!("sync/", env!("CARGO_PKG_VERSION")),
            )
            .body(Body::from(request.body.clone()))
            .map_err(|error| {
                ApiError::new(
                    Cause::Rejected,
                    format!("cannot address the object: {error}"),
                )
            })?;
        let client = self.connection.client.lock().clone();
        let response = client.send(outgoing).await;
        (self.connection.on_request)(
            request.verb,
            response
                .as_ref()
                .ok()
                .map(|response| response.status().as_u16()),
        );
        let response = response.map_err(|error| self.unreachable(&error))?;
        // Lists also cover kinds that the bundle does not use.
        if request.method != Method::GET {
            self.show_warnings(&response);
        }
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        Err(self.read_error(response).await)
    }

    pub(super) fn unreachable(&self, error: &dyn std::error::Error) -> ApiError {
        ApiError::unreachable(&self.connection.config.cluster_url, error)
    }

    async fn read_error(&self, response: Response<Body>) -> ApiError {
        let code = response.status().as_u16();
        let asked = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
        let body = response
            .into_body()
            .collect_bytes()
            .await
            .unwrap_or_default();
        let mut error = ApiError::from_status(code, &decode(&body).unwrap_or_default());
        error.message = self.scrub(error.message);
        error.retry_after = asked
            .or((code == 429).then_some(1))
            .map(|seconds| Duration::from_secs(seconds.into()));
        // kube rereads a token file once a minute, and never renews a plugin's certificate.
        if error.cause == Cause::Unauthorized
            && let Ok(client) = super::connect::client(&self.connection.config)
        {
            *self.connection.client.lock() = client;
        }
        error
    }

    fn show_warnings(&self, response: &Response<Body>) {
        for value in response.headers().get_all(header::WARNING) {
            let value = String::from_utf8_lossy(value.as_bytes());
            let quoted = value.find('"').map_or("", |start| &value[start..]);
            let text =
                self.scrub(serde_json::from_str(quoted).unwrap_or_else(|_| value.to_string()));
            let mut warned = self.connection.warned.lock();
            if warned.len() < WARNINGS_REMEMBERED && warned.insert(text.clone()) {
                tracing::warn!("the API server warns: {text}");
            }
        }
    }
}
