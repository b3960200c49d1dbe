//! Calls several members for their logs, and merges what they send.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{Stream, stream};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    sync::mpsc,
    task::JoinSet,
    time::timeout,
};

use super::{
    protocol::{LogEvent, PodRefusal, PodRequest},
    slots::StreamSlot,
};
use crate::hub::{api::SyncTarget, state::Hub};

/// Below the time after which load balancers drop a silent connection.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// More than any event of a link, so that an agent cannot fill the hub's memory.
const EVENT_BYTES: u64 = 256 << 10;

/// Returns the merged log events as JSON lines. Dropping the stream ends the calls.
pub fn start(
    hub: &Arc<Hub>,
    targets: Vec<Arc<SyncTarget>>,
    request: PodRequest,
    slot: StreamSlot,
) -> impl Stream<Item = Result<Vec<u8>, Infallible>> + use<> {
    let (sender, events) = mpsc::channel(16);
    let mut calls = JoinSet::new();
    for target in targets {
        calls.spawn(follow(hub.clone(), target, request.clone(), sender.clone()));
    }
    stream::unfold(Some((events, calls, slot)), |state| async {
        let mut state = state?;
        let next = timeout(KEEP_ALIVE, state.0.recv()).await;
        Some(match next.unwrap_or(Some(LogEvent::KeepAlive)) {
            Some(event) => (Ok(event.to_line()), Some(state)),
            None => (Ok(LogEvent::End.to_line()), None),
        })
    })
}

async fn follow(
    hub: Arc<Hub>,
    target: Arc<SyncTarget>,
    request: PodRequest,
    events: mpsc::Sender<LogEvent>,
) {
    let name = || target.name().to_owned();
    let relay = async {
        let mut lines = BufReader::new(hub.call_router.call_target(&target, request).await?.stream);
        loop {
            let mut line = Vec::new();
            let _ = (&mut lines)
                .take(EVENT_BYTES)
                .read_until(b'\n', &mut line)
                .await;
            let mut event = serde_json::from_slice(&line).map_err(PodRefusal::cut_off)?;
            match &mut event {
                LogEvent::End => return Ok(()),
                // An agent speaks only for its own target.
                LogEvent::Line { target, .. } | LogEvent::Error { target, .. } => *target = name(),
                _ => continue,
            }
            let _ = events.send(event).await;
        }
    };
    let last = match relay.await {
        Ok(()) => LogEvent::Done { target: name() },
        Err(PodRefusal::NotFound(message) | PodRefusal::NotOffered(message)) => LogEvent::Notice {
            target: name(),
            message,
        },
        Err(refusal) => LogEvent::Error {
            target: name(),
            message: refusal.to_string(),
        },
    };
    let _ = events.send(last).await;
}
