//! The flags of a process that keeps running.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use clap::Args;

use super::{ClusterArgs, parse::duration};
use crate::{
    cluster::in_pod,
    runtime::{Process, ProcessOptions},
};

#[derive(Args)]
pub struct ServeArgs {
    /// The time between full passes, a safety net under the watches
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration)]
    pub interval: Duration,
    /// Serve HTTP on this port; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    pub http_port: u16,
    /// Serve HTTP on this address [default: all interfaces in a pod, else loopback]
    #[arg(long, value_name = "IP")]
    pub http_address: Option<IpAddr>,
    /// Write only while holding the Lease [default: true in a pod]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub leader_elect: Option<bool>,
    /// What notifications and a platform's page call the cluster [default: the kubeconfig's context, else its address]
    #[arg(long, value_name = "NAME")]
    pub cluster_name: Option<String>,
    /// The ServiceAccount that --print-rbac and --print-install bind their roles to
    #[arg(long, value_name = "NAME", default_value = "sync")]
    pub service_account: String,
}

impl ServeArgs {
    pub fn process(&self, cluster: &ClusterArgs) -> Process {
        Process::new(ProcessOptions {
            interval: self.interval,
            http_socket: self.http_socket(),
            elects: self.leader_elect.unwrap_or_else(in_pod),
            ..cluster.options()
        })
    }

    pub fn http_socket(&self) -> SocketAddr {
        let default = if in_pod() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::LOCALHOST.into()
        };
        SocketAddr::new(self.http_address.unwrap_or(default), self.http_port)
    }
}
