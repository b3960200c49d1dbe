//! Requests to servers other than Kubernetes: registries, identity providers and routers.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, Proxy, Request, Response, redirect::Policy};
use tokio::time::timeout;

use super::{NetError, Trust, Url, proxy};

/// The longest silence while we wait for an answer, or for more of it.
pub const STALL: Duration = Duration::from_secs(20);
/// Shorter than [`STALL`], so that a port that drops packets counts as unreachable and not as slow.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// With the same trust and proxy rules as for a cluster. `None` stands for the system's authorities.
///
/// The client follows no redirect. reqwest compares each hop only with the one before it, so a
/// second hop within another host would get the credentials of the first request.
pub fn client_builder(trust: Option<Trust>) -> ClientBuilder {
    let mut tls = trust
        .unwrap_or_else(Trust::system_on_first_use)
        .client_config(None);
    // These requests go one at a time, so HTTP/2 would gain nothing.
    tls.alpn_protocols = vec![b"http/1.1".into()];
    Client::builder()
        .tls_backend_preconfigured(tls)
        .proxy(Proxy::custom(|url| proxy_for(url).ok()??.for_reqwest()))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(Policy::none())
        .user_agent(concat!("syncpod/", env!("CARGO_PKG_VERSION")))
}

/// Use this in place of reqwest's own `send`, which goes around a proxy whose URL is not valid.
pub async fn send(client: &Client, request: Request) -> Result<Response, NetError> {
    let proxy = proxy_for(request.url())?;
    client.execute(request).await.map_err(|error| match proxy {
        Some(proxy) if error.is_connect() => NetError::Proxy {
            address: proxy.authority,
            cause: NetError::from(error).to_string(),
        },
        _ => error.into(),
    })
}

pub async fn read_bounded(mut response: Response, limit: usize) -> Result<Vec<u8>, NetError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = timeout(STALL, response.chunk())
        .await
        .map_err(|_| NetError::Stalled)??
    {
        if bytes.len() + chunk.len() > limit {
            return Err(NetError::TooLarge);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

pub fn is_loopback(url: &url::Url) -> bool {
    url.host().is_some_and(|host| match host {
        url::Host::Domain(name) => name == "localhost",
        url::Host::Ipv4(address) => address.is_loopback(),
        url::Host::Ipv6(address) => address.is_loopback(),
    })
}

fn proxy_for(server: &url::Url) -> Result<Option<Url>, NetError> {
    let server = Url::parse(&server.origin().ascii_serialization());
    let server = server.ok_or_else(|| NetError::Failed("the URL is not valid".into()))?;
    proxy::from_environment(&server).map_err(NetError::failed)
}
