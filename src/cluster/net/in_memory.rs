//! Connections for tests on paused time, where the clock would jump ahead during a wait for a socket.

use std::cell::RefCell;

use tokio::{
    io::{DuplexStream, duplex},
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};

thread_local! {
    static LISTENER: RefCell<Option<UnboundedSender<DuplexStream>>> = const { RefCell::new(None) };
}

/// Takes every connection that this thread opens from now on, whatever its address.
pub fn listen() -> UnboundedReceiver<DuplexStream> {
    let (sender, connections) = unbounded_channel();
    LISTENER.set(Some(sender));
    connections
}

/// `None` unless something listens.
pub(super) fn connect() -> Option<DuplexStream> {
    LISTENER.with_borrow(|listener| {
        let listener = listener.as_ref()?;
        let (client, server) = duplex(64 << 10);
        listener.send(server).ok().map(|()| client)
    })
}
