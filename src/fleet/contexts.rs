//! Reaches a fleet through the contexts of a kubeconfig.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeMap,
    convert::Infallible,
    future::pending,
    time::Duration,
};

use futures::future::join_all;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::clusters::{Candidate, Clusters, NotWritten};
use crate::{
    cluster::{ApiError, Cause, Cluster, ConnectError, KubeconfigContexts, Settings},
    inventory::{ClusterPin, Owner, PinRequest, PinState, PodAnswer},
    release::{PinWriteError, PinnedRecord},
};

/// Between looks at a cluster that has been pinned and has no verdict yet...
const AWAITED: Duration = Duration::from_millis(200);
/// ...and at any other. A large fleet takes longer, so that looks at rest stay under 200 a second.
const AT_REST: Duration = Duration::from_secs(1);
const AT_REST_FOR_EACH: Duration = Duration::from_millis(5);
/// A look that takes longer is reported, but goes on: a credential plugin may wait for a login.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Contexts {
    kubeconfig: KubeconfigContexts,
    settings: Settings,
    owner: Owner,
    contexts: BTreeMap<String, Context>,
}

#[derive(Default)]
struct Context {
    cluster: OnceCell<Cluster>,
    is_written: Cell<bool>,
    written: Notify,
}

impl Contexts {
    pub fn new(kubeconfig: KubeconfigContexts, settings: Settings, owner: &Owner) -> Self {
        let names = kubeconfig.names();
        let contexts = names.map(|it| (it.into(), Context::default())).collect();
        Self {
            kubeconfig,
            settings,
            owner: owner.clone(),
            contexts,
        }
    }

    /// Its requests are tried once, because the next look is the retry.
    async fn connect(&self, name: &str) -> Result<Cluster, ConnectError> {
        let cluster = Cluster::new(self.kubeconfig.select(name)?, &self.settings);
        Ok(Box::pin(cluster).await?.unqueued())
    }

    async fn look(
        &self,
        name: &str,
        context: &Context,
        record: &mut Option<PinnedRecord>,
    ) -> ClusterPin {
        let record = match record {
            Some(record) => record,
            None => match self.connect(name).await {
                Ok(cluster) => {
                    let cluster = context.cluster.get_or_init(|| cluster);
                    record.insert(PinnedRecord::new(cluster, &self.owner))
                }
                Err(error) => return unread(PodAnswer::Unreachable(error.to_string())),
            },
        };
        record.read().await.unwrap_or_else(|error| {
            unread(match error.cause {
                Cause::Forbidden => PodAnswer::NotPinned(lacks_right(&error)),
                _ => PodAnswer::Unreachable(error.to_string()),
            })
        })
    }

    async fn follow_one(&self, name: &str, at_rest: Duration, report: &dyn Fn(&str, ClusterPin)) {
        let Some(context) = self.contexts.get(name) else {
            return;
        };
        let (mut record, mut last) = (None, None);
        let mut note = |seen: ClusterPin| {
            if last.as_ref() != Some(&seen) {
                last = Some(seen.clone());
                report(name, seen);
            }
        };
        loop {
            let mut look = Box::pin(self.look(name, context, &mut record));
            let seen = tokio::select! {
                seen = &mut look => seen,
                () = sleep(PATIENCE) => {
                    let why = "its API server or its credential plugin does not answer";
                    note(unread(PodAnswer::Unreachable(why.into())));
                    look.await
                }
            };
            let is_awaited = context.is_written.get()
                && matches!(&seen.pod, PodAnswer::Status(status)
                    if status.request != seen.request || status.state == PinState::Progressing);
            let pause = match seen.pod {
                _ if is_awaited => AWAITED,
                PodAnswer::Status(_) => at_rest,
                _ => AT_REST,
            };
            note(seen);
            let _ = timeout(pause, context.written.notified()).await;
        }
    }
}

impl Clusters for Contexts {
    fn candidates(&self) -> Vec<Candidate> {
        let candidate = |name: &String| Candidate {
            name: name.clone(),
            labels: BTreeMap::new(),
        };
        self.contexts.keys().map(candidate).collect()
    }

    async fn follow(&self, names: &[String], report: &dyn Fn(&str, ClusterPin)) -> Infallible {
        let at_rest = AT_REST.max(AT_REST_FOR_EACH * names.len() as u32);
        join_all(names.iter().map(|it| self.follow_one(it, at_rest, report))).await;
        pending().await
    }

    async fn write(&self, name: &str, request: &PinRequest) -> Result<(), NotWritten> {
        let context = self.contexts.get(name);
        let Some((context, cluster)) = context.and_then(|it| Some((it, it.cluster.get()?))) else {
            return Err(NotWritten::Unreachable("it has not answered yet".into()));
        };
        let written = PinnedRecord::new(cluster, &self.owner).write(request).await;
        context.is_written.set(true);
        context.written.notify_one();
        written.map_err(|error| match error {
            PinWriteError::Superseded(later) => NotWritten::Superseded(later),
            PinWriteError::Api(error) if error.cause == Cause::Forbidden => {
                NotWritten::Refused(lacks_right(&error))
            }
            PinWriteError::Api(error)
                if error.is_transient() || error.cause == Cause::Unauthorized =>
            {
                NotWritten::Unreachable(error.to_string())
            }
            error => NotWritten::Refused(error.to_string()),
        })
    }
}

fn unread(pod: PodAnswer) -> ClusterPin {
    ClusterPin {
        request: PinRequest::default(),
        pod,
    }
}

fn lacks_right(error: &ApiError) -> String {
    format!("{error}; a rollout needs get and patch on the record, and get on the Lease")
}
