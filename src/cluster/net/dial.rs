//! Opens one connection: TCP, the proxy's handshake, and TLS.

use std::{future::ready, io, sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::Uri;
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::{ServiceExt, service_fn};

use super::{ClientCertificate, NetError, Scheme, Stream, Trust, Url, socket::Socket};

/// Shared among the addresses of a name, so that one dead address leaves time for the next.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

/// A server and the way to it.
#[derive(Clone)]
pub struct Endpoint {
    pub url: Url,
    pub proxy: Option<Url>,
    /// `None` stands for the system's authorities, which are then loaded only if TLS is used.
    pub trust: Option<Trust>,
    /// The name to ask for and verify, in place of the URL's host.
    pub server_name: Option<String>,
}

impl Endpoint {
    /// The proxy, if it takes whole requests instead of a tunnel, as Go's does for a plain HTTP server.
    pub(super) fn forwarding_proxy(&self) -> Option<&Url> {
        self.proxy
            .as_ref()
            .filter(|proxy| self.url.scheme == Scheme::Http && proxy.scheme != Scheme::Socks5)
    }

    /// Offers `protocols` by ALPN, and returns the server's choice.
    pub(super) async fn dial(
        &self,
        certificate: Option<&ClientCertificate>,
        protocols: &[&str],
    ) -> Result<(Socket, Protocol), NetError> {
        let stream = match &self.proxy {
            None => tcp(&self.url).await?,
            Some(proxy) => self.through(proxy).await.map_err(|error| NetError::Proxy {
                address: proxy.authority.clone(),
                cause: error.to_string(),
            })?,
        };
        if self.url.scheme != Scheme::Https {
            return Ok((Socket::new(stream), Protocol::Http1));
        }
        let mut config = self.tls_config(certificate)?;
        config.alpn_protocols =
            Vec::from_iter(protocols.iter().map(|name| name.as_bytes().to_vec()));
        let name = self.server_name.as_ref().unwrap_or(&self.url.host);
        let stream = tls(stream, config, name).await?;
        let protocol = match stream.get_ref().1.alpn_protocol() {
            Some(b"h2") => Protocol::Http2,
            _ => Protocol::Http1,
        };
        Ok((Socket::new(stream), protocol))
    }

    async fn through(&self, proxy: &Url) -> Result<Box<dyn Stream>, NetError> {
        let mut stream = tcp(proxy).await?;
        if proxy.scheme == Scheme::Https {
            // As in client-go, the proxy's certificate is checked against the cluster's authority.
            stream = Box::new(tls(stream, self.tls_config(None)?, &proxy.host).await?);
        }
        if self.forwarding_proxy().is_some() {
            return Ok(stream);
        }
        tunnel(stream, proxy, &self.url)?.await
    }

    fn tls_config(
        &self,
        certificate: Option<&ClientCertificate>,
    ) -> Result<ClientConfig, NetError> {
        let trust = self.trust.clone().map_or_else(Trust::system, Ok);
        Ok(trust.map_err(NetError::failed)?.client_config(certificate))
    }
}

/// Asks the proxy at the other end of `socket` for the server. The future is boxed because the
/// compiler cannot prove an `async` function that awaits these services to be `Send`.
fn tunnel<S: Stream + 'static>(
    socket: S,
    proxy: &Url,
    server: &Url,
) -> Result<BoxFuture<'static, Result<S, NetError>>, NetError> {
    let mut socket = Some(TokioIo::new(socket));
    let connected = service_fn(move |_: Uri| {
        let socket = socket.take().ok_or(io::ErrorKind::NotConnected);
        ready(socket.map_err(io::Error::from))
    });
    let opened = if proxy.scheme == Scheme::Socks5 {
        let mut socks = SocksV5::new(origin(proxy)?, connected);
        if let Some((user, password)) = proxy.login.clone() {
            socks = socks.with_auth(user, password);
        }
        let opened = socks.oneshot(origin(server)?);
        opened.map_err(NetError::failed).boxed()
    } else {
        let mut connect = Tunnel::new(origin(proxy)?, connected);
        if let Some(authorization) = proxy.authorization() {
            connect = connect.with_auth(authorization);
        }
        let opened = connect.oneshot(origin(server)?);
        opened.map_err(NetError::failed).boxed()
    };
    Ok(opened.map_ok(TokioIo::into_inner).boxed())
}

fn origin(url: &Url) -> Result<Uri, NetError> {
    Uri::try_from(url.origin()).map_err(NetError::failed)
}

async fn tcp(url: &Url) -> Result<Box<dyn Stream>, NetError> {
    #[cfg(test)]
    if let Some(stream) = super::in_memory::connect() {
        return Ok(Box::new(stream));
    }
    let mut connector = HttpConnector::new();
    // Nagle's algorithm would hold the first request back until the server's delayed ACK, 40 ms later.
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(TCP_TIMEOUT));
    let address = match url.host.contains(':') {
        true => format!("http://[{}]:{}", url.host, url.port),
        false => format!("http://{}:{}", url.host, url.port),
    };
    let address = Uri::try_from(address).map_err(NetError::failed)?;
    let stream = connector.oneshot(address).await.map_err(NetError::failed)?;
    Ok(Box::new(stream.into_inner()))
}

async fn tls(
    stream: Box<dyn Stream>,
    config: ClientConfig,
    name: &str,
) -> Result<TlsStream<Box<dyn Stream>>, NetError> {
    let name = ServerName::try_from(name.to_owned()).map_err(NetError::failed)?;
    TlsConnector::from(Arc::new(config))
        .connect(name, stream)
        .await
        .map_err(NetError::failed)
}
