//! The open connections to one server.
//!
//! hyper-util's pool keeps one HTTP/2 connection, and queues requests once it has as many streams as
//! the server allows: 100 on kube-apiserver, which watches can fill for good. This one opens another.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use super::{
    Body, ClientCertificate, Endpoint, NetError,
    dial::Protocol,
    http1::Http1Connection,
    http2::{Http2Connection, StreamPermit},
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// Requests wait for one dial together. If it takes longer than this, another starts beside it.
const DIAL_PATIENCE: Duration = Duration::from_secs(3);
/// The lowest limit that RFC 9113 recommends.
const ASSUMED_STREAM_LIMIT: usize = 100;
/// A connection that received data this shortly before a timeout stays in use.
const RECENTLY: Duration = Duration::from_secs(1);

pub struct Pool {
    endpoint: Mutex<Arc<Endpoint>>,
    state: Mutex<PoolState>,
    /// The result of the latest shared dial.
    dialed: watch::Sender<Result<(), NetError>>,
    /// A connection that has received nothing since this time gets no request.
    suspect_before: watch::Sender<Instant>,
}

#[derive(Default)]
struct PoolState {
    certificate: Option<ClientCertificate>,
    /// What the server chose last.
    protocol: Option<Protocol>,
    stream_limit: usize,
    http1: Vec<Http1Connection>,
    http2: Vec<Http2Connection>,
    /// When the shared dial began, while it runs.
    dialing_since: Option<Instant>,
}

/// The right to send one request on an open connection.
pub struct Checkout<'a> {
    pool: &'a Pool,
    /// The pool's client certificate at checkout. If it has changed since, the connection is not returned to the pool.
    certificate: Option<ClientCertificate>,
    sender: Sender,
}

enum Sender {
    Http1(Http1Connection),
    Http2(StreamPermit),
}

impl Pool {
    pub fn new(endpoint: Endpoint) -> Arc<Self> {
        Arc::new(Self {
            endpoint: Mutex::new(Arc::new(endpoint)),
            state: Mutex::new(PoolState {
                stream_limit: ASSUMED_STREAM_LIMIT,
                ..PoolState::default()
            }),
            dialed: watch::Sender::new(Ok(())),
            suspect_before: watch::Sender::new(Instant::now()),
        })
    }

    pub fn endpoint(&self) -> Arc<Endpoint> {
        self.endpoint.lock().clone()
    }

    /// For the next dial. It must be the same server, since open connections stay in use.
    pub fn set_endpoint(&self, endpoint: Endpoint) {
        *self.endpoint.lock() = Arc::new(endpoint);
    }

    /// Whether the server chose HTTP/2 for the latest connection.
    pub fn is_multiplexed(&self) -> bool {
        self.state.lock().protocol == Some(Protocol::Http2)
    }

    /// Sets the client certificate. Connections that presented another finish their requests and close.
    pub fn present(&self, certificate: Option<&ClientCertificate>) {
        let mut state = self.state.lock();
        if state.certificate.as_ref() != certificate {
            state.certificate = certificate.cloned();
            state.http1.clear();
            state.http2.clear();
        }
    }

    /// A request got no answer in time. Connections tend to go silent together, as when a NAT
    /// gateway restarts, so the next request takes none that has not shown itself alive since.
    pub fn note_timeout(&self) {
        let now = Instant::now();
        self.suspect_before
            .send_replace(now.checked_sub(RECENTLY).unwrap_or(now));
    }

    pub async fn checkout(self: &Arc<Self>) -> Result<Checkout<'_>, NetError> {
        loop {
            if let Some(checkout) = self.take() {
                return Ok(checkout);
            }
            if self.state.lock().protocol == Some(Protocol::Http1) {
                // Each request needs a connection of its own, so there is no dial to share.
                Box::pin(self.dial()).await?;
                continue;
            }
            let mut dialed = self.dialed.subscribe();
            let since = self.ensure_shared_dial();
            let ended = timeout_at(since + DIAL_PATIENCE, dialed.changed()).await;
            if ended.is_ok() {
                dialed.borrow().clone()?;
            }
        }
    }

    fn take(&self) -> Option<Checkout<'_>> {
        let suspect_before = *self.suspect_before.borrow();
        let mut state = self.state.lock();
        state.http2.retain_mut(|open| !open.is_closed());
        state
            .http1
            .retain(|open| open.is_worth_keeping(suspect_before));
        if let Some(oldest) = state.http2.first() {
            state.stream_limit = oldest.stream_limit().min(ASSUMED_STREAM_LIMIT);
        }
        // Filling the oldest connections first lets the others fall idle and close.
        let reserve = |open: &Http2Connection| open.reserve(suspect_before);
        let sender = match state.http2.iter().find_map(reserve) {
            Some(slot) => Sender::Http2(slot),
            None => {
                let idle = state.http1.iter().rposition(Http1Connection::is_idle)?;
                Sender::Http1(state.http1.remove(idle))
            }
        };
        Some(Checkout {
            pool: self,
            certificate: state.certificate.clone(),
            sender,
        })
    }

    /// Starts a dial unless a recent one is running, and returns the time at which it began. Its own task
    /// lets it outlast a request that gives up.
    fn ensure_shared_dial(self: &Arc<Self>) -> Instant {
        let mut state = self.state.lock();
        if let Some(since) = state.dialing_since
            && since.elapsed() < DIAL_PATIENCE
        {
            return since;
        }
        let since = *state.dialing_since.insert(Instant::now());
        let pool = self.clone();
        tokio::spawn(async move {
            let result = pool.dial().await;
            let mut state = pool.state.lock();
            state.dialing_since.take_if(|latest| *latest == since);
            pool.dialed.send_modify(|latest| *latest = result);
        });
        since
    }

    /// Adds a connection, unless the client certificate changes meanwhile.
    async fn dial(&self) -> Result<(), NetError> {
        let (certificate, stream_limit) = {
            let state = self.state.lock();
            (state.certificate.clone(), state.stream_limit)
        };
        let endpoint = self.endpoint();
        let dial = endpoint.dial(certificate.as_ref(), &["h2", "http/1.1"]);
        let (socket, protocol) = timeout(DIAL_TIMEOUT, dial)
            .await
            .map_err(|_| NetError::DialTimeout)??;
        let (mut http1, mut http2) = (None, None);
        match protocol {
            Protocol::Http1 => http1 = Some(Http1Connection::start(socket).await?),
            Protocol::Http2 => {
                let suspect_before = self.suspect_before.subscribe();
                http2 = Some(Http2Connection::start(socket, stream_limit, suspect_before).await?);
            }
        }
        let mut state = self.state.lock();
        state.protocol = Some(protocol);
        if state.certificate == certificate {
            state.http1.extend(http1);
            state.http2.extend(http2);
        }
        Ok(())
    }
}

impl Checkout<'_> {
    /// Returns with the answer's headers. The request's URI is absolute.
    pub async fn send(self, request: Request<Bytes>) -> Result<Response<Body>, NetError> {
        match self.sender {
            Sender::Http2(slot) => Ok(slot.send(request).await?.map(Body::Http2)),
            Sender::Http1(mut connection) => {
                let response = connection.send(&self.pool.endpoint(), request).await?;
                let mut state = self.pool.state.lock();
                if state.certificate == self.certificate {
                    state.http1.push(connection);
                }
                Ok(response.map(Body::Http1))
            }
        }
    }
}
