//! The flags that say how to reach a cluster's API server and its router.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueHint};

use super::{
    parse::{duration, host_and_port},
    source::SourceArgs,
};
use crate::{
    cli::exit::{Fatal, bad_input},
    cluster::{Cluster, in_pod},
    probe::{Prober, Router},
    runtime::{Process, ProcessOptions},
};

#[derive(Args)]
pub struct ClusterArgs {
    /// The cluster and credentials [default: KUBECONFIG, else ~/.kube/config, else the pod's service account]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The bound on each wait: for the server, for an API, for readiness [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// The most requests in flight
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=512))]
    pub concurrency: u16,
}

impl ClusterArgs {
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(SourceArgs::TIMEOUT)
    }

    pub fn options(&self) -> ProcessOptions {
        ProcessOptions {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            concurrency: self.concurrency.into(),
            timeout: self.timeout(),
            has_chosen_timeout: self.timeout.is_some(),
            is_pod: in_pod(),
            ..ProcessOptions::default()
        }
    }

    /// Connects, for a command that runs no set and so needs no `Process`.
    pub async fn connect(&self) -> Result<Cluster, Fatal> {
        let process = Process::new(self.options());
        process.cluster().await.map_err(bad_input)
    }
}

#[derive(Args)]
pub struct RouterArgs {
    /// Connect here, keeping the Route's host as SNI and Host
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub router_address: Option<String>,
    /// The same for Routes without TLS [default: --router-address, with port 80 for 443]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub router_http_address: Option<String>,
    /// Trust only these certificates: a CA's, or the router's own
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub router_ca: Option<PathBuf>,
}

impl RouterArgs {
    pub fn prober(&self) -> Result<Prober, Fatal> {
        let router = Router {
            address: self.router_address.clone(),
            http_address: self.router_http_address.clone(),
        };
        Prober::new(router, self.router_ca.as_deref()).map_err(bad_input)
    }
}
