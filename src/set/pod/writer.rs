//! How the long-running process keeps other writers away from its set.

use std::rc::Rc;

use crate::{
    cluster::{Cluster, LeaderState, Lease, LeaseError, RunLease},
    reconcile::Engine,
};

pub enum Writer {
    /// The process keeps the Lease, or stands by.
    Elected(Rc<Lease>),
    /// It takes the Lease while it writes, as a one-off run does.
    Unelected(Box<RunLease>),
    /// Only the record stops it.
    Unguarded,
}

impl Writer {
    pub(super) fn elected(&self) -> Option<&Lease> {
        match self {
            Self::Elected(lease) => Some(lease),
            _ => None,
        }
    }

    /// A handle that writes only while this process may.
    pub(super) fn guard(&self, cluster: Cluster) -> Cluster {
        match self {
            Self::Elected(lease) => cluster.fenced(lease.fence()),
            Self::Unelected(lease) => lease.guard(&cluster),
            Self::Unguarded => cluster,
        }
    }

    /// Runs the engine. It ends only if an elected pod turns out to keep the set.
    pub(super) async fn run(&self, engine: &Engine, on_election: impl Fn()) -> LeaseError {
        let lease = match self {
            Self::Elected(lease) => run_elected(lease, engine, on_election).await,
            Self::Unguarded => engine.run().await,
            Self::Unelected(lease) => lease,
        };
        let catch_up = async || engine.catch_up().await.err().filter(|it| it.is_transient());
        let work = async || engine.run().await;
        lease.run_forever(work, catch_up).await
    }
}

/// The engine starts after the first attempt at the Lease, as leader or as standby.
async fn run_elected(lease: &Lease, engine: &Engine, on_election: impl Fn()) -> ! {
    let mut states = lease.leader_state();
    let _ = states.wait_for(|it| *it != LeaderState::Unsure(None)).await;
    let elections = async {
        loop {
            on_election();
            // The sender lives in the Lease, so this waits.
            let _ = states.changed().await;
        }
    };
    tokio::select! {
        biased;
        never = elections => never,
        never = engine.run() => never,
    }
}
