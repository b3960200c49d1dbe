//! The flags that `sync logs` and `sync exec` share.

use clap::Args;

use super::{
    ClusterArgs,
    parse::{kind_and_name, name},
};
use crate::{
    cli::exit::{Fatal, bad_input},
    cluster::Cluster,
    hub::pod_access::protocol::{PodAction, PodRequest, is_plain_name},
};

#[derive(Args)]
pub struct WorkloadArgs {
    /// An object of the hub, such as deployment/web, or one of its pods on a member
    #[arg(value_name = "KIND/NAME", value_parser = kind_and_name)]
    object: (String, String),
    /// Its Namespace on the hub
    #[arg(short, long, value_name = "NS", default_value = "default", value_parser = name)]
    namespace: String,
    /// The container [default: as kubectl chooses it]
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    container: Option<String>,
    #[command(flatten, next_help_heading = "Cluster")]
    cluster: ClusterArgs,
}

impl WorkloadArgs {
    pub async fn prepare(&self, action: PodAction) -> Result<(Cluster, PodRequest), Fatal> {
        let (kind, name) = self.object.clone();
        if !is_plain_name(&name) {
            return Err(bad_input(format!(
                "{name:?} is not the name of a workload; use lower-case letters, digits, hyphens and dots"
            )));
        }
        let hub = self.cluster.connect().await?;
        Ok((
            hub,
            PodRequest {
                namespace: self.namespace.clone(),
                kind,
                name,
                container: self.container.clone(),
                action,
            },
        ))
    }
}
