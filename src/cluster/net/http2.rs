//! One HTTP/2 connection: its streams, and the pings that notice when it is lost.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use h2::{Ping, PingPong, Reason, RecvStream, client};
use http::{Request, Response, header};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{
    NetError,
    socket::{LastRead, Socket},
};

/// A connection is pinged once it has been quiet for this long. That also keeps it open in load balancers.
const PING_AFTER: Duration = Duration::from_secs(5);
/// A connection that has been quiet for this long gets no new request.
const SUSPECT_AFTER: Duration = Duration::from_secs(7);
/// A connection that sends nothing for this many seconds after a ping is closed.
const PING_TIMEOUT_SECONDS: u32 = 10;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Lets one list arrive at 200 MB/s from 20 ms away. The connection's window bounds what is buffered.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;
const MAX_FRAME: u32 = 64 << 10;
/// An answer has one `Warning` header for each unknown or deprecated field.
const MAX_HEADERS: u32 = 1 << 20;

pub struct Http2Connection {
    sender: client::SendRequest<Bytes>,
    last_read: LastRead,
    usage: Arc<Mutex<Usage>>,
}

struct Usage {
    streams: usize,
    last_stream_ended: Instant,
    went_silent: bool,
}

impl Http2Connection {
    /// Takes no round trip: `stream_limit` is assumed until the server's settings arrive. The
    /// connection is pinged at once if it has been quiet since `suspect_before`.
    pub async fn start(
        Socket { stream, last_read }: Socket,
        stream_limit: usize,
        suspect_before: watch::Receiver<Instant>,
    ) -> Result<Self, NetError> {
        let (sender, mut connection) = client::Builder::new()
            .initial_max_send_streams(stream_limit)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME)
            .max_header_list_size(MAX_HEADERS)
            .enable_push(false)
            .handshake::<_, Bytes>(stream)
            .await
            .map_err(NetError::failed)?;
        let usage = Arc::new(Mutex::new(Usage {
            streams: 0,
            last_stream_ended: Instant::now(),
            went_silent: false,
        }));
        let keep_alive = KeepAlive {
            pings: connection.ping_pong().expect("nothing else has taken it"),
            last_read: last_read.clone(),
            usage: usage.clone(),
            suspect_before,
        };
        // Dropping h2's connection fails all of its streams.
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = connection => {}
                () = keep_alive.run() => {}
            }
        });
        Ok(Self {
            sender,
            last_read,
            usage,
        })
    }

    /// True after a GOAWAY too. Streams that are open by then go on without this handle.
    pub fn is_closed(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        matches!(self.sender.poll_ready(&mut context), Poll::Ready(Err(_)))
    }

    pub fn stream_limit(&self) -> usize {
        self.sender.current_max_send_streams().max(1)
    }

    /// `None` if the connection is full, or may be lost.
    pub fn reserve(&self, suspect_before: Instant) -> Option<StreamPermit> {
        let last_read = self.last_read.get();
        let is_suspect = last_read < suspect_before || last_read.elapsed() > SUSPECT_AFTER;
        let mut usage = self.usage.lock();
        if is_suspect || usage.streams >= self.stream_limit() {
            return None;
        }
        usage.streams += 1;
        Some(StreamPermit {
            sender: self.sender.clone(),
            usage: self.usage.clone(),
        })
    }
}

/// Room for one stream, until it is dropped.
pub struct StreamPermit {
    sender: client::SendRequest<Bytes>,
    usage: Arc<Mutex<Usage>>,
}

impl StreamPermit {
    pub async fn send(
        mut self,
        request: Request<Bytes>,
    ) -> Result<Response<ResponseBody>, NetError> {
        let (mut head, body) = request.into_parts();
        if !body.is_empty() {
            head.headers
                .insert(header::CONTENT_LENGTH, body.len().into());
        }
        let (response, mut upload) = self
            .sender
            .send_request(Request::from_parts(head, ()), body.is_empty())
            .map_err(|error| NetError::Unprocessed(error.to_string()))?;
        if !body.is_empty() {
            // If the stream has failed already, the response says why.
            let _ = upload.send_data(body, true);
        }
        match response.await {
            Ok(response) => Ok(response.map(|data| ResponseBody { data, slot: self })),
            Err(error) if is_unprocessed(&error) => Err(NetError::Unprocessed(error.to_string())),
            Err(error) => Err(self.explain(error)),
        }
    }

    fn explain(&self, error: h2::Error) -> NetError {
        if self.usage.lock().went_silent {
            NetError::Silent
        } else if error.is_reset() && error.is_remote() {
            NetError::StreamReset(error.to_string())
        } else {
            NetError::failed(error)
        }
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        let mut usage = self.usage.lock();
        usage.streams -= 1;
        usage.last_stream_ended = Instant::now();
    }
}

/// A GOAWAY fails only the streams that the server had not begun.
fn is_unprocessed(error: &h2::Error) -> bool {
    let is_refused = error.reason() == Some(Reason::REFUSED_STREAM);
    error.is_remote() && (is_refused || error.is_go_away())
}

/// The body of an answer.
pub struct ResponseBody {
    data: RecvStream,
    slot: StreamPermit,
}

impl ResponseBody {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, NetError> {
        match self.data.data().await {
            None => Ok(None),
            Some(Ok(bytes)) => {
                let _ = self.data.flow_control().release_capacity(bytes.len());
                Ok(Some(bytes))
            }
            // This is how a server ends an answer that it gave before it had read the whole request.
            Some(Err(error)) if error.is_reset() && error.reason() == Some(Reason::NO_ERROR) => {
                Ok(None)
            }
            Some(Err(error)) => Err(self.slot.explain(error)),
        }
    }
}

struct KeepAlive {
    pings: PingPong,
    last_read: LastRead,
    usage: Arc<Mutex<Usage>>,
    suspect_before: watch::Receiver<Instant>,
}

impl KeepAlive {
    /// Returns when the connection should be closed, because it is unused or silent.
    async fn run(mut self) {
        while !self.is_unused() {
            let last_read = self.last_read.get();
            let is_suspect = last_read < *self.suspect_before.borrow_and_update();
            if !is_suspect && last_read.elapsed() < PING_AFTER {
                tokio::select! {
                    () = sleep_until(last_read + PING_AFTER) => {}
                    Ok(()) = self.suspect_before.changed() => {}
                }
            } else if !self.answers_ping().await {
                self.usage.lock().went_silent = true;
                return;
            }
        }
    }

    fn is_unused(&self) -> bool {
        let usage = self.usage.lock();
        usage.streams == 0 && usage.last_stream_ended.elapsed() > IDLE_TIMEOUT
    }

    /// Any data restarts the wait, since on a slow link the answer queues behind it. Seconds are
    /// counted one by one, so that a pause of this process is not taken for the server's silence.
    async fn answers_ping(&mut self) -> bool {
        let mut pong = pin!(self.pings.ping(Ping::opaque()));
        let mut silent_seconds = 0;
        while silent_seconds < PING_TIMEOUT_SECONDS {
            let before = self.last_read.get();
            match timeout(Duration::from_secs(1), &mut pong).await {
                Ok(answer) => return answer.is_ok(),
                Err(_) if self.last_read.get() > before => silent_seconds = 0,
                Err(_) => silent_seconds += 1,
            }
        }
        false
    }
}
