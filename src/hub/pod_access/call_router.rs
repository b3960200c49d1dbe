//! Routes each request for logs or exec to whoever serves its target: a link, or an agent's tunnel.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::protocol::{PodRefusal, PodRequest};
use crate::{cluster::Upgraded, hub::api::SyncTarget};

const CALL_TIMEOUT: Duration = Duration::from_secs(25);

pub struct Call {
    pub request: PodRequest,
    pub reply: oneshot::Sender<Result<Upgraded, PodRefusal>>,
}

/// One channel for each target name. The channels need no bound, because the stream slots limit the calls.
#[derive(Default)]
pub struct CallRouter(Mutex<HashMap<String, mpsc::UnboundedSender<Call>>>);

impl CallRouter {
    /// Takes the target's calls, until the receiver is dropped or someone else attaches.
    pub fn attach(&self, target: &str) -> mpsc::UnboundedReceiver<Call> {
        let (sender, calls) = mpsc::unbounded_channel();
        let mut senders = self.0.lock();
        senders.retain(|_, sender| !sender.is_closed());
        senders.insert(target.into(), sender);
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

    /// The gateway's call: it checks `spec.podAccess`, and turns silence into a refusal.
    pub async fn call_target(
        &self,
        target: &SyncTarget,
        request: PodRequest,
    ) -> Result<Upgraded, PodRefusal> {
        let access = request.action.access();
        if !target.spec.pod_access.contains(&access) {
            return Err(PodRefusal::NotOffered(format!(
                "the target's spec.podAccess does not name {}",
                access.name()
            )));
        }
        let absent = match target.is_push() {
            true => "the hub is not connected to this member; see sync status",
            false => "this member's agent holds no tunnel; it is down, or lacks --allow-pod-access",
        };
        let answer = timeout(CALL_TIMEOUT, self.call(target.name(), request)).await;
        let answer =
            answer.map_err(|_| PodRefusal::Unavailable("this member does not answer".into()))?;
        answer.unwrap_or(Err(PodRefusal::Unavailable(absent.into())))
    }
}
