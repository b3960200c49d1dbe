//! Checks that a Route answers: at the router, through a proxy or at its host.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{
    Method, Request, StatusCode,
    dns::{Addrs, Name, Resolve, Resolving},
};
use rustls::pki_types::DnsName;
use tokio::{net::lookup_host, time::timeout};

use crate::{
    cluster::{
        key_files,
        net::{self, NetError, Trust, Url},
    },
    object::RouteUrl,
};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot use --router-ca {file}: {problem}; give a PEM file with the router's CA certificate"
)]
pub struct BadCa {
    file: PathBuf,
    problem: String,
}

/// Why a Route does not count as answering.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("the system's certificate authorities cannot be loaded; give --router-ca")]
    NoRoots,
    #[error(transparent)]
    BadCa(#[from] BadCa),
    #[error("{0} is not a host name")]
    NotAHost(String),
    #[error("{0}")]
    Status(u16),
    #[error("no answer within {}s", TIMEOUT.as_secs())]
    Timeout,
    #[error(transparent)]
    Connection(#[from] NetError),
}

/// Where probes connect in place of a Route's host, as `HOST:PORT`.
#[derive(Clone, Default)]
pub struct Router {
    pub address: Option<String>,
    pub http_address: Option<String>,
}

impl Router {
    /// A router that has TLS on port 443 has plain HTTP on port 80.
    fn address_for(&self, has_tls: bool) -> Option<String> {
        if has_tls {
            return self.address.clone();
        }
        let beside_tls = |address: &String| match address.strip_suffix(":443") {
            Some(host) => format!("{host}:80"),
            None => address.clone(),
        };
        let derived = self.address.as_ref().map(beside_tls);
        self.http_address.clone().or(derived)
    }
}

#[derive(Clone, Default)]
pub struct Prober {
    router: Router,
    /// The CA file, which is read again for each probe. `None` stands for the system's authorities.
    ca: Option<PathBuf>,
}

impl Prober {
    pub fn new(router: Router, ca: Option<&Path>) -> Result<Self, BadCa> {
        ca.map(read_authority).transpose()?;
        let ca = ca.map(Into::into);
        Ok(Self { router, ca })
    }

    /// Succeeds if the URL answers 200. With `path`, that is asked for instead of the Route's own.
    pub async fn probe(&self, route: &RouteUrl, path: Option<&str>) -> Result<(), ProbeError> {
        let request = Request::new(Method::GET, url_of(route, path)?);
        let answer = timeout(TIMEOUT, Box::pin(self.status(route, request))).await;
        match answer.map_err(|_| ProbeError::Timeout)?? {
            StatusCode::OK => Ok(()),
            status => Err(ProbeError::Status(status.as_u16())),
        }
    }

    async fn status(&self, route: &RouteUrl, request: Request) -> Result<StatusCode, ProbeError> {
        let trust = match &self.ca {
            Some(file) => Some(read_authority(file)?),
            None if route.has_tls => Some(Trust::system().map_err(|_| ProbeError::NoRoots)?),
            None => None,
        };
        let builder = net::client_builder(trust);
        let Some(address) = self.router.address_for(route.has_tls) else {
            let client = builder.build().map_err(NetError::from)?;
            return Ok(net::send(&client, request).await?.status());
        };
        let router = Url::parse(&format!("{}://{address}", route.scheme()));
        let router = AtRouter(router.ok_or(ProbeError::NotAHost(address))?);
        let client = builder.no_proxy().dns_resolver(router).build();
        let answer = client.map_err(NetError::from)?.execute(request).await;
        Ok(answer.map_err(NetError::from)?.status())
    }
}

/// Resolves every name to the router's address and port.
struct AtRouter(Url);

impl Resolve for AtRouter {
    fn resolve(&self, _: Name) -> Resolving {
        let router = (self.0.host.clone(), self.0.port);
        Box::pin(async move { Ok(Box::new(lookup_host(router).await?) as Addrs) })
    }
}

/// The host must be a DNS name, since an address, a port or a login would choose where we connect.
fn url_of(route: &RouteUrl, path: Option<&str>) -> Result<url::Url, ProbeError> {
    let path = path.unwrap_or(&route.path);
    let path = path.strip_prefix('/').unwrap_or(path);
    let url = url::Url::parse(&format!("{}://{}/{path}", route.scheme(), route.host));
    url.ok()
        .filter(|url| url.domain().is_some() && DnsName::try_from(&*route.host).is_ok())
        .ok_or_else(|| ProbeError::NotAHost(route.host.to_string()))
}

fn read_authority(file: &Path) -> Result<Trust, BadCa> {
    let bad = |problem: String| BadCa {
        file: file.into(),
        problem,
    };
    let pem = key_files::read(file).map_err(|error| bad(error.to_string()))?;
    Trust::authority(&pem).map_err(|_| bad("it holds no certificate".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_goes_to_port_80_of_a_router_on_port_443() {
        for (address, http_address, expected) in [
            (None, None, None),
            (Some("r:443"), None, Some("r:80")),
            (Some("[::1]:443"), None, Some("[::1]:80")),
            (Some("r:8443"), None, Some("r:8443")),
            (Some("r:8443"), Some("r:8080"), Some("r:8080")),
        ] {
            let router = Router {
                address: address.map(Into::into),
                http_address: http_address.map(Into::into),
            };
            assert_eq!(router.address_for(false).as_deref(), expected);
            assert_eq!(router.address_for(true).as_deref(), address);
        }
    }

    #[test]
    fn only_a_dns_name_is_probed() {
        for host in [
            "127.0.0.1",
            "0x7f000001",
            "localhost:1",
            "a@localhost",
            "localhost/a",
        ] {
            let route = RouteUrl {
                has_tls: false,
                host: host.into(),
                path: "/".into(),
            };
            let url = url_of(&route, None);
            assert!(matches!(url, Err(ProbeError::NotAHost(_))), "{host}");
        }
    }
}
