//! The set's Lease, for a process that is not elected: it is held only while the process writes.
//!
//! Each take names the version of the Lease that this process saw last. If that succeeds, nobody else
//! has written the set since, so what the process has read is still valid. Otherwise it starts over.

use std::{future::pending, time::Duration};

use k8s_openapi::api::coordination::v1 as coordination;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    ObservedLease, holder,
    write_lock::{Access, WriteLock},
};
use crate::{
    cluster::{ApiError, Backoff, Cause, Cluster, Lease, retry_transient},
    object::Key,
};

/// How long the next writer has to wait if the holder is killed.
const DURATION: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);
const POD_POLL: Duration = Duration::from_millis(250);
const ERROR_RETRY: Duration = Duration::from_secs(1);
const SERVER_RETRY: Backoff = Backoff::millis(100, 2000);
/// Begins the identity of a holder that is not an elected pod. No host name has a colon.
const PREFIX: &str = "run:";

pub struct RunLease {
    lease: Lease,
    lock: WriteLock,
    identity: String,
    /// The Lease as it was when it was last free or ours. `None` if another run had it.
    known: Mutex<Option<coordination::Lease>>,
    /// The bound on the wait for the server.
    patience: Duration,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum LeaseError {
    #[error("{0} holds this set's Lease and keeps it in sync; change its bundle, or stop it first")]
    HeldByPod(String),
    #[error("{0} is still writing this set; run this again, or with a longer --timeout")]
    HeldByRun(String),
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// Another process has had the Lease.
struct Contended;

fn is_pod(holder: &str) -> bool {
    !holder.starts_with(PREFIX)
}

impl RunLease {
    pub fn new(cluster: &Cluster, key: Key, patience: Duration) -> Self {
        Self {
            lease: Lease::new(cluster, key, DURATION),
            lock: WriteLock::default(),
            identity: format!("{PREFIX}{}", Lease::identity()),
            known: Mutex::default(),
            patience,
        }
    }

    /// A handle that writes only under this Lease, and so only within [`Self::run`].
    pub fn guard(&self, cluster: &Cluster) -> Cluster {
        cluster.locked(self.lock.clone())
    }

    /// The elected pod that the Lease names. It may be dead.
    pub async fn named_pod(&self) -> Result<Option<String>, ApiError> {
        let lease = self.read().await?.unwrap_or_default();
        Ok(holder(&lease).filter(|it| is_pod(it)).map(Into::into))
    }

    /// Reads the Lease, which has to come before any other read of the set. It fails if a pod keeps
    /// the set, and also waits for the server to be reachable.
    pub async fn start(&self) -> Result<(), LeaseError> {
        self.wait_for(|holder| !is_pod(holder)).await
    }

    /// Runs `work`, and takes the Lease whenever it writes. If another process has had the Lease, `work`
    /// is dropped. It starts again once the Lease is free, unless `catch_up` returns a result.
    pub async fn run<T>(
        &self,
        work: impl AsyncFn() -> T,
        catch_up: impl AsyncFn() -> Option<T>,
    ) -> Result<T, LeaseError> {
        let result = self.restarting(work, catch_up).await;
        self.release().await;
        result
    }

    /// [`Self::run`] for a long-running process, which tries again after every error.
    /// Returns only if an elected pod turns out to hold the Lease.
    pub async fn run_forever<T>(
        &self,
        work: impl AsyncFn() -> T,
        catch_up: impl AsyncFn() -> Option<T>,
    ) -> LeaseError {
        let mut result = self.start().await;
        loop {
            match result {
                Err(held @ LeaseError::HeldByPod(_)) => return held,
                Err(_) => sleep(ERROR_RETRY).await,
                Ok(()) => {}
            }
            result = Box::pin(self.run(&work, &catch_up)).await.map(drop);
        }
    }

    async fn restarting<T>(
        &self,
        work: impl AsyncFn() -> T,
        catch_up: impl AsyncFn() -> Option<T>,
    ) -> Result<T, LeaseError> {
        let mut is_held = false;
        loop {
            tokio::select! {
                biased;
                Contended = self.serve_writes(is_held) => {}
                done = Box::pin(work()) => return Ok(done),
            }
            self.lock.set(Access::Contended);
            is_held = loop {
                let free = self.wait_for(|_| false).await;
                if let Some(done) = catch_up().await {
                    *self.known.lock() = None;
                    return Ok(done);
                }
                free?;
                if let Ok(is_held) = self.take().await {
                    break is_held;
                }
            };
            // Keep the Lease while `work` reads again, or the other process could write before its first write.
            self.lock.reserve(DURATION);
        }
    }

    /// Clears the holder, so that the next writer need not wait for the term to end.
    async fn release(&self) {
        self.lock.set(Access::Closed);
        let known = self.known.lock().clone();
        if known.is_some_and(|it| self.is_ours(&it))
            && !self.lock.is_off()
            && let Err(error) = self.write("").await
        {
            tracing::debug!("cannot release the Lease; it will expire: {error}");
        }
    }

    async fn serve_writes(&self, mut is_held: bool) -> Contended {
        loop {
            if is_held && let Err(contended) = self.renew_until_idle().await {
                return contended;
            }
            self.lock.wanted().await;
            match self.take().await {
                Ok(is_taken) => is_held = is_taken,
                Err(contended) => return contended,
            }
        }
    }

    async fn renew_until_idle(&self) -> Result<(), Contended> {
        let mut renewed = Instant::now();
        loop {
            sleep(POLL).await;
            if self.lock.is_off() {
                return pending().await;
            } else if self.lock.is_idle() {
                self.release().await;
                return Ok(());
            } else if renewed.elapsed() >= RENEWAL {
                renewed = Instant::now();
                self.take().await?;
            }
        }
    }

    /// Takes or renews the Lease, and tells the writes. Returns whether it is ours.
    async fn take(&self) -> Result<bool, Contended> {
        if self.known.lock().is_none() {
            return Err(Contended);
        }
        let began = Instant::now();
        let access = match self.write(&self.identity).await {
            Ok(()) => Access::Held(began + DURATION * 2 / 3),
            Err(error) if error.is_conflict() => return Err(Contended),
            Err(error) if error.cause == Cause::NotFound => Access::NoNamespace,
            Err(error) if error.is_transient() || error.cause == Cause::Unauthorized => {
                if self.lock.is_open() {
                    return Ok(true);
                }
                // The write that waits is tried again as if its own request had failed.
                Access::Failed(match error.cause {
                    Cause::Expired => ApiError::new(Cause::Busy, error.message),
                    _ => error,
                })
            }
            // Write without the Lease. The record still stops a process that a later one has replaced.
            Err(error) => {
                tracing::debug!("writing without the Lease: {error}");
                Access::Off
            }
        };
        let is_held = matches!(access, Access::Held(_));
        self.lock.set(access);
        Ok(is_held)
    }

    /// A conflict with a write of our own, whose answer was lost, does not count.
    async fn write(&self, holder: &str) -> Result<(), ApiError> {
        let known = self.known.lock().clone().unwrap_or_default();
        let written = match self.lease.write(&known, holder).await {
            Err(error) if error.is_conflict() => match self.lease.read().await? {
                Some(found) if self.is_ours(&found) => self.lease.write(&found, holder).await,
                _ => Err(error),
            },
            written => written,
        };
        *self.known.lock() = Some(written?);
        Ok(())
    }

    /// Watches the Lease until it is free, its term has ended, or its holder `may_stay`. A pod is alive
    /// if it is seen to renew, so no clock of another machine is read.
    async fn wait_for(&self, may_stay: impl Fn(&str) -> bool) -> Result<(), LeaseError> {
        let deadline = Instant::now() + self.patience.max(DURATION * 2);
        let mut observed = ObservedLease::update(None, self.read().await?);
        let mut has_told = false;
        loop {
            let other = observed.current_holder().filter(|it| *it != self.identity);
            let Some(other) = other.map(String::from) else {
                *self.known.lock() = Some(observed.lease);
                return Ok(());
            };
            if may_stay(&other) {
                return Ok(());
            } else if !is_pod(&other) && Instant::now() >= deadline {
                return Err(LeaseError::HeldByRun(other));
            } else if !std::mem::replace(&mut has_told, true) {
                tracing::info!(
                    "{other} has the set's Lease; waiting for a renewal, or for its end"
                );
            }
            sleep(if is_pod(&other) { POD_POLL } else { POLL }).await;
            let (before, read) = (observed.lease.spec.clone(), self.read().await?);
            let is_gone = read.is_none();
            observed = ObservedLease::update(Some(observed), read);
            match observed.current_holder() {
                Some(pod) if is_pod(pod) && observed.lease.spec != before => {
                    return Err(LeaseError::HeldByPod(pod.into()));
                }
                // An uninstall deletes the Lease, and has at most the record left to delete.
                Some(run) if is_gone && !is_pod(run) => {
                    observed = ObservedLease::update(None, None)
                }
                _ => {}
            }
        }
    }

    /// A user who may not read the Lease writes without it.
    async fn read(&self) -> Result<Option<coordination::Lease>, ApiError> {
        let warn = |error: &ApiError| {
            let patience = humantime::format_duration(self.patience);
            tracing::warn!("{error}; trying again for up to {patience}");
        };
        let deadline = Instant::now() + self.patience;
        let read = async || self.lease.read().await;
        match retry_transient(SERVER_RETRY, deadline, read, warn).await {
            Err(error) if error.cause == Cause::Forbidden => {
                self.lock.set(Access::Off);
                Ok(None)
            }
            read => read,
        }
    }

    fn is_ours(&self, lease: &coordination::Lease) -> bool {
        holder(lease) == Some(&self.identity)
    }
}
