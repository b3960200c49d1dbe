//! How the long-running process keeps other writers away from its set.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    cluster::{Cluster, Lease, LeaseError, RunLease},
    reconcile::Engine,
    runtime::{release, with_election},
};

const ERROR_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Writer<'a> {
    /// It keeps the Lease, or stands by.
    Elected(&'a Lease),
    /// It takes the Lease while it writes, as a one-off run does.
    Unelected(&'a RunLease),
    /// `--leader-elect=false`. Only the record stops it.
    Unguarded,
}

impl<'a> Writer<'a> {
    pub(super) fn elected(self) -> Option<&'a Lease> {
        match self {
            Self::Elected(lease) => Some(lease),
            _ => None,
        }
    }

    /// A handle that writes only while this process may.
    pub(super) fn guard(self, cluster: Cluster) -> Cluster {
        match self {
            Self::Elected(lease) => cluster.fenced(lease.fence()),
            Self::Unelected(lease) => lease.guard(&cluster),
            Self::Unguarded => cluster,
        }
    }

    /// Runs the engine. It ends only if an elected pod turns out to keep the set.
    pub(super) async fn run(self, engine: &Engine, on_election: impl Fn(bool)) -> LeaseError {
        let Self::Unelected(lease) = self else {
            with_election(self.elected(), engine.run(), on_election).await
        };
        let catch_up = async || engine.catch_up().await.err().filter(|it| it.is_transient());
        let mut result = lease.start().await;
        loop {
            match result {
                Err(held @ LeaseError::HeldByPod(_)) => return held,
                Err(_) => sleep(ERROR_RETRY).await,
                Ok(()) => {}
            }
            let run = lease.run(async || engine.run().await, catch_up);
            result = Box::pin(run).await.map(drop);
        }
    }

    /// An unelected process leaves its short term to expire, since a write may still be on its way.
    pub(super) async fn release(self) {
        if let Self::Elected(lease) = self {
            release(lease).await;
        }
    }
}
