//! The members that the gateway can call now.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::protocol::{PodRefusal, PodRequest};
use crate::cluster::Upgraded;

pub struct Call {
    pub request: PodRequest,
    pub reply: oneshot::Sender<Result<Upgraded, PodRefusal>>,
}

/// By target. The stream slots bound the queues.
#[derive(Default)]
pub struct Members(Mutex<HashMap<String, mpsc::UnboundedSender<Call>>>);

impl Members {
    /// Takes the target's calls, until the receiver is dropped or someone else attaches.
    pub fn attach(&self, target: &str) -> mpsc::UnboundedReceiver<Call> {
        let (sender, calls) = mpsc::unbounded_channel();
        let mut members = self.0.lock();
        members.retain(|_, sender| !sender.is_closed());
        members.insert(target.into(), sender);
        calls
    }

    /// `None` if nobody takes the call, or whoever did has gone.
    pub async fn call(
        &self,
        target: &str,
        request: PodRequest,
    ) -> Option<Result<Upgraded, PodRefusal>> {
        let (reply, answer) = oneshot::channel();
        self.0
            .lock()
            .get(target)?
            .send(Call { request, reply })
            .ok()?;
        answer.await.ok()
    }
}
