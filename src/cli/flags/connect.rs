//! From the cluster flags to a client.

use std::{sync::Arc, time::Duration};

use super::groups::ClusterArgs;
use crate::{
    cli::exit::{Fatal, bad_input},
    cluster::{self, Cluster, Settings},
    report::Metrics,
};

impl ClusterArgs {
    /// For a command that watches nothing.
    pub fn settings_without_watches(&self) -> Settings {
        self.settings(&Arc::default(), Duration::MAX)
    }

    pub fn settings(&self, metrics: &Arc<Metrics>, interval: Duration) -> Settings {
        let metrics = metrics.clone();
        Settings {
            concurrency: self.concurrency.into(),
            timeout: self.timeout,
            interval,
            on_request: Arc::new(move |verb, code| metrics.count_request(verb, code)),
        }
    }

    pub async fn connect(&self, settings: &Settings) -> Result<Cluster, Fatal> {
        let config = cluster::find_config(self.kubeconfig.as_deref(), self.context.as_deref());
        Cluster::new(config.map_err(bad_input)?, settings)
            .await
            .map_err(bad_input)
    }
}
