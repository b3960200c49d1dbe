//! Listening, leading and stopping.

use std::{future::pending, io, net::SocketAddr};

use tokio::net::TcpListener;

use crate::cluster::Lease;

pub struct Http(pub SocketAddr);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {error}; choose another --http-port or --http-address")]
pub struct ListenError {
    address: SocketAddr,
    error: io::Error,
}

impl Http {
    pub async fn listen(&self) -> Result<TcpListener, ListenError> {
        let listener = match TcpListener::bind(self.0).await {
            // "All interfaces" on a host without IPv6.
            Err(error)
                if self.0.ip().is_unspecified() && error.kind() != io::ErrorKind::AddrInUse =>
            {
                TcpListener::bind(SocketAddr::from(([0; 4], self.0.port()))).await
            }
            result => result,
        };
        let listener = listener.map_err(|error| ListenError {
            address: self.0,
            error,
        })?;
        tracing::info!("listening on {}", listener.local_addr().unwrap_or(self.0));
        Ok(listener)
    }
}

/// Contends for the Lease while `work` runs, starting it once it is known who leads.
pub async fn leading<T>(
    lease: Option<&Lease>,
    work: impl Future<Output = T>,
    on_change: impl Fn(bool),
) -> T {
    let Some(lease) = lease else {
        return work.await;
    };
    let (mut leader_state, mut first) = (lease.leader_state(), lease.leader_state());
    let announce = async {
        while leader_state.changed().await.is_ok() {
            let leader_state = leader_state.borrow_and_update().clone();
            tracing::info!("{leader_state}");
            on_change(leader_state.is_leading());
        }
        pending().await
    };
    let work = async {
        let _ = first.changed().await;
        work.await
    };
    tokio::select! {
        never = lease.keep() => never,
        never = announce => never,
        done = work => done,
    }
}

/// Ends on SIGTERM or Ctrl-C. As a container's first process we would otherwise ignore both.
pub async fn stop_signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
    {
        tokio::select! {
            _ = terminate.recv() => return,
            Ok(()) = tokio::signal::ctrl_c() => return,
        }
    }
    if tokio::signal::ctrl_c().await.is_err() {
        pending().await
    }
}
