//! A connection's bytes, and when the last of them arrived.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};
use tokio_util::io::InspectReader;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// When a socket last received anything.
#[derive(Clone)]
pub struct LastRead(Arc<Mutex<Instant>>);

impl LastRead {
    pub fn get(&self) -> Instant {
        *self.0.lock()
    }
}

pub struct Socket {
    pub stream: Box<dyn Stream>,
    pub last_read: LastRead,
}

impl Socket {
    pub fn new(stream: impl Stream + 'static) -> Self {
        let time = Arc::new(Mutex::new(Instant::now()));
        let last_read = LastRead(time.clone());
        let stream = Box::new(InspectReader::new(stream, move |_| {
            *time.lock() = Instant::now()
        }));
        Self { stream, last_read }
    }
}
