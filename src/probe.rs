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

#[derive(Default)]
pub struct Prober {
    router: Option<String>,
    roots: Option<Vec<Certificate>>,
    /// Built on first use: that fails where there are no system roots, which most bundles never need.
    client: OnceLock<Result<Client, String>>,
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

    /// The error is the status, or why there was none.
    pub async fn probe(&self, host: &str, path: &str) -> Result<(), String> {
        let client = self
            .client
            .get_or_init(|| self.build())
            .as_ref()
            .map_err(Clone::clone)?;
        let url = reqwest::Url::parse(&format!(
            "https://{host}/{}",
            path.strip_prefix('/').unwrap_or(path)
        ));
        // Anything but a plain name would bypass --router-address.
        let url = url.ok().filter(|url| {
            url.domain()
                .is_some_and(|name| name.eq_ignore_ascii_case(host))
        });
        match client
            .get(url.ok_or_else(|| format!("{host} is not a host name"))?)
            .send()
            .await
        {
            Ok(response) if response.status() == 200 => Ok(()),
            Ok(response) => Err(response.status().as_u16().to_string()),
            Err(error) if error.is_timeout() => {
                Err(format!("no answer within {}s", TIMEOUT.as_secs()))
            }
            Err(error) => Err(root_cause(&error)),
        }
    }

    fn build(&self) -> Result<Client, String> {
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
            .map_err(|error| format!("{}; give --router-ca", root_cause(&error)))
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
