//! The process's one connection, which any thread can ask for.

use std::{path::PathBuf, sync::Arc};

use tokio::sync::OnceCell;

use crate::cluster::{Cluster, ConnectError, Settings, find_config};

#[derive(Clone)]
pub struct Connector {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    pub(super) settings: Settings,
    cluster: Arc<OnceCell<Cluster>>,
}

impl Connector {
    pub(super) fn new(
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
        settings: Settings,
    ) -> Self {
        Self {
            kubeconfig,
            context,
            settings,
            cluster: Arc::default(),
        }
    }

    /// The first call gets the credentials.
    pub async fn cluster(&self) -> Result<Cluster, ConnectError> {
        let connect = async || {
            let found = find_config(self.kubeconfig.as_deref(), self.context.as_deref())?;
            Box::pin(Cluster::new(found, &self.settings)).await
        };
        self.cluster.get_or_try_init(connect).await.cloned()
    }
}
