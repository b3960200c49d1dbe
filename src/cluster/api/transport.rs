//! Sends one request: the queue, the deadline, the retries and the server's warnings.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Response, StatusCode, header};
use tokio::time::{Instant, sleep, timeout};

use super::{
    own_queue::{OWN_QUEUE_RETRY_TIME, briefly_holding},
    request::{Request, decode},
};
use crate::cluster::{
    ApiError, Backoff, Cause, Cluster,
    auth::Credentials,
    net::{Body, NetError},
};

/// For one request. The caller outlasts a longer outage by repeating its whole pass.
const ATTEMPTS: u32 = 5;
const RETRY: Backoff = Backoff::millis(100, 2000);
/// The server gives a write 34 s, its webhooks included.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(35);
const UNQUEUED_TIMEOUT: Duration = Duration::from_secs(5);
/// How often one attempt moves to another connection, after a GOAWAY or a refused stream.
const RESENDS: u32 = 5;
const WARNINGS_REMEMBERED: usize = 1000;

pub(in crate::cluster) fn too_large(what: &str) -> ApiError {
    let message = format!(
        "the API server sent {what} that is larger than the limit; check the server and any proxy before it"
    );
    ApiError::new(Cause::Busy, message)
}

impl Cluster {
    pub(in crate::cluster) async fn send(&self, request: &Request) -> Result<Bytes, ApiError> {
        let answer = self.send_within_budget(request).await?;
        answer.ok_or_else(|| too_large("an answer"))
    }

    /// `None` if the answer is too large.
    pub(in crate::cluster) async fn send_within_budget(
        &self,
        request: &Request,
    ) -> Result<Option<Bytes>, ApiError> {
        if let Some(answer) = self.prefetched(request) {
            return answer.await;
        }
        let mut deadline = None;
        let mut attempt = 0;
        let shared = &self.connection.throttle;
        let (throttle, retry_time) = match &self.own_queue {
            Some(own_queue) => (
                &own_queue.throttle,
                self.connection.timeout.min(OWN_QUEUE_RETRY_TIME),
            ),
            None => (shared, self.connection.timeout),
        };
        let attempt_timeout = self.connection.timeout.min(match self.unqueued {
            true => UNQUEUED_TIMEOUT,
            false => ATTEMPT_TIMEOUT,
        });
        loop {
            let (slot, shared_slot) = match self.own_queue {
                _ if self.unqueued => (None, None),
                Some(_) => (throttle.enter().await, shared.enter().await),
                None => (throttle.enter().await, None),
            };
            // The deadline starts after the first wait for a slot, since that wait is not the server's doing.
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + retry_time);
            let exchange = async {
                let _write = match self.lock.as_ref().filter(|_| request.writes) {
                    Some(lock) => Some(lock.begin_write().await?),
                    None => None,
                };
                let body = self.open(request).await?;
                match body.collect_bytes(&self.connection.budget).await {
                    Err(NetError::TooLarge) => Ok(None),
                    read => read.map(Some).map_err(|error| self.unreachable(&error)),
                }
            };
            let exchange = briefly_holding(shared_slot, Box::pin(exchange));
            let result = timeout(attempt_timeout, exchange).await;
            let result = result.unwrap_or_else(|_| Err(self.timed_out(attempt_timeout)));
            if let Some(slot) = slot {
                let told_to_slow_down = result.as_ref().is_err_and(|it| it.retry_after.is_some());
                throttle.leave(slot, told_to_slow_down);
            }
            let error = match result {
                Ok(bytes) => return Ok(bytes),
                Err(error) => error,
            };
            let delay = RETRY.after(attempt).max(error.retry_after());
            attempt += 1;
            let worth_retrying = match error.cause {
                // The next attempt renews the credentials.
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
    pub(in crate::cluster) async fn open(&self, request: &Request) -> Result<Body, ApiError> {
        // Boxed, so that a watch does not carry this state for as long as it lasts.
        Box::pin(async {
            let response = self.exchange(request).await?;
            // Warnings on reads are dropped: lists also cover deprecated kinds that the bundle does not use.
            if request.method != Method::GET && self.shows_warnings {
                self.show_warnings(&response);
            }
            if response.status().is_success() {
                return Ok(response.into_body());
            }
            Err(self.read_error(response).await)
        })
        .await
    }

    pub(in crate::cluster) async fn credentials(&self) -> Result<Arc<Credentials>, ApiError> {
        let connection = &*self.connection;
        if let Some(follower) = &connection.follower {
            follower
                .lock()
                .update(&connection.pool, &connection.authenticator);
        }
        let credentials = connection.authenticator.credentials().await;
        credentials.map_err(|error| ApiError::new(Cause::Unauthorized, error.to_string()))
    }

    async fn exchange(&self, request: &Request) -> Result<Response<Body>, ApiError> {
        let connection = &*self.connection;
        self.check_fence(request)?;
        let credentials = self.credentials().await?;
        connection.pool.present(credentials.certificate.as_ref());
        let mut resends = 0;
        let response = loop {
            let outgoing = self.outgoing(request, credentials.authorization.as_ref())?;
            let checkout = match connection.pool.checkout().await {
                Ok(checkout) => checkout,
                Err(error) => break Err(error),
            };
            // The fence may have closed during the wait for credentials or a connection.
            self.check_fence(request)?;
            match checkout.send(outgoing).await {
                Err(NetError::Unprocessed(_)) if resends < RESENDS => resends += 1,
                result => break result,
            }
        };
        let status = response.as_ref().ok().map(Response::status);
        (connection.on_request)(request.verb, status.map(|status| status.as_u16()));
        match status {
            Some(StatusCode::UNAUTHORIZED) => connection.authenticator.note_refused(&credentials),
            Some(_) => connection.authenticator.note_accepted(&credentials),
            None => {}
        }
        response.map_err(|error| self.unreachable(&error))
    }

    fn check_fence(&self, request: &Request) -> Result<(), ApiError> {
        if request.writes && !self.may_write() {
            return Err(ApiError::new(
                Cause::Fenced,
                "another process may hold the Lease",
            ));
        }
        if request.writes && self.lock.as_ref().is_some_and(|lock| !lock.is_open()) {
            let message = "the set's Lease could not be renewed in time";
            return Err(ApiError::new(Cause::Busy, message));
        }
        Ok(())
    }

    pub(in crate::cluster) fn outgoing(
        &self,
        request: &Request,
        authorization: Option<&HeaderValue>,
    ) -> Result<http::Request<Bytes>, ApiError> {
        let mut outgoing = http::Request::builder()
            .method(&request.method)
            .uri(format!("{}{}", self.connection.base_url, request.url))
            .header(header::ACCEPT, request.accept)
            .header(header::CONTENT_TYPE, request.content_type)
            .header(
                header::USER_AGENT,
                concat!("sync/", env!("CARGO_PKG_VERSION")),
            );
        if let Some(authorization) = authorization {
            outgoing = outgoing.header(header::AUTHORIZATION, authorization);
        }
        if let Some(account) = &self.account {
            // The server adds the groups of a ServiceAccount.
            outgoing = outgoing.header("impersonate-user", &**account);
        } else {
            for (name, value) in &self.connection.headers {
                outgoing = outgoing.header(name, value);
            }
        }
        outgoing.body(request.body.clone()).map_err(|error| {
            ApiError::new(
                Cause::Rejected,
                format!("cannot address the object: {error}"),
            )
        })
    }

    pub(in crate::cluster) fn unreachable(&self, error: &dyn std::error::Error) -> ApiError {
        ApiError::unreachable(&self.connection.pool.endpoint().url.authority, error)
    }

    /// Also keeps the next request off connections that may have gone silent.
    pub(in crate::cluster) fn timed_out(&self, waited: Duration) -> ApiError {
        self.connection.pool.note_timeout();
        ApiError::timed_out(waited)
    }

    pub(in crate::cluster) async fn read_error(&self, response: Response<Body>) -> ApiError {
        let code = response.status().as_u16();
        let retry_after = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
        let body = response
            .into_body()
            .collect_bytes(&self.connection.budget)
            .await
            .unwrap_or_default();
        let mut error = ApiError::from_status(code, &decode(&body).unwrap_or_default());
        error.message = self.scrub(error.message);
        let refused = self.advice_on_rights.as_ref().zip(error.refused_account());
        if let Some((advice, (namespace, name))) = refused {
            error.message = format!("{}; {}", error.message, advice(namespace, name));
        }
        error.retry_after = retry_after
            .or((code == 429).then_some(1))
            .map(|seconds| Duration::from_secs(seconds.into()));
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
