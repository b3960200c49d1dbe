//! Checks that a Route's host answers.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use reqwest::{
    Certificate, Client,
    dns::{Addrs, Name, Resolve, Resolving},
};

use crate::cluster::root_cause;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot use --router-ca {file}: {problem}; give a PEM file with the router's CA certificate"
)]
pub struct BadCa {
    file: PathBuf,
    problem: String,
}

/// Why a Route's host does not count as answering.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    #[error("{0}; give --router-ca")]
    NoClient(String),
    #[error("{0} is not a host name")]
    NotAHost(String),
    #[error("{0}")]
    Status(u16),
    #[error("no answer within {}s", TIMEOUT.as_secs())]
    Timeout,
    #[error("{0}")]
    Connection(String),
}

#[derive(Default)]
pub struct Prober {
    router: Option<String>,
    roots: Option<Vec<Certificate>>,
    /// Built on first use, because building fails without system roots and most bundles have no Route.
    client: OnceLock<Result<Client, ProbeError>>,
}

impl Prober {
    pub fn new(router: Option<String>, ca: Option<&Path>) -> Result<Self, BadCa> {
        let read = |file: &Path| {
            let bad = |problem: String| BadCa {
                file: file.into(),
                problem,
            };
            let pem = std::fs::read(file).map_err(|error| bad(error.to_string()))?;
            let roots =
                Certificate::from_pem_bundle(&pem).map_err(|error| bad(root_cause(&error)))?;
            if roots.is_empty() {
                Err(bad("it holds no certificate".into()))
            } else {
                Ok(roots)
            }
        };
        Ok(Self {
            router,
            roots: ca.map(read).transpose()?,
            client: OnceLock::new(),
        })
    }

    /// Succeeds if `https://HOST/PATH` answers 200.
    pub async fn probe(&self, host: &str, path: &str) -> Result<(), ProbeError> {
        let client = self
            .client
            .get_or_init(|| self.build())
            .as_ref()
            .map_err(Clone::clone)?;
        let url = reqwest::Url::parse(&format!(
            "https://{host}/{}",
            path.strip_prefix('/').unwrap_or(path)
        ));
        // An IP address or a port in `host` would bypass the resolver, and so --router-address.
        let url = url.ok().filter(|url| {
            url.domain()
                .is_some_and(|name| name.eq_ignore_ascii_case(host))
        });
        match client
            .get(url.ok_or_else(|| ProbeError::NotAHost(host.into()))?)
            .send()
            .await
        {
            Ok(response) if response.status() == 200 => Ok(()),
            Ok(response) => Err(ProbeError::Status(response.status().as_u16())),
            Err(error) if error.is_timeout() => Err(ProbeError::Timeout),
            Err(error) => Err(ProbeError::Connection(root_cause(&error))),
        }
    }

    fn build(&self) -> Result<Client, ProbeError> {
        let mut builder = Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0);
        if let Some(router) = &self.router {
            builder = builder
                .no_proxy()
                .dns_resolver(RouterResolver(router.clone()));
        }
        if let Some(roots) = &self.roots {
            builder = builder.tls_certs_only(roots.clone());
        }
        builder
            .build()
            .map_err(|error| ProbeError::NoClient(root_cause(&error)))
    }
}

/// Resolves every name to the router.
struct RouterResolver(String);

impl Resolve for RouterResolver {
    fn resolve(&self, _: Name) -> Resolving {
        let address = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host(address).await?) as Addrs) })
    }
}
