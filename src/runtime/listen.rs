//! Opens the HTTP port.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::net::TcpListener;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {error}; choose another --http-port or --http-address")]
pub struct ListenError {
    address: SocketAddr,
    error: io::Error,
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener, ListenError> {
    let listener = match TcpListener::bind(address).await {
        // A host without IPv6 cannot bind `[::]`, so "all interfaces" is `0.0.0.0` there.
        Err(error) if address.ip().is_unspecified() && error.kind() != io::ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        result => result,
    };
    let listener = listener.map_err(|error| ListenError { address, error })?;
    tracing::info!("listening on {}", listener.local_addr().unwrap_or(address));
    Ok(listener)
}
