//! What a chart does on a cluster, so that a pod's roles can allow it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;

use tokio::time::timeout;

use crate::{
    cluster::Cluster,
    object::{Api, Object},
};

/// With one in its options, a load renders a chart even if its input has not changed, and does
/// without a cluster that does not answer.
#[derive(Clone, Default)]
pub struct Survey(pub Arc<Mutex<ChartNeeds>>);

#[derive(Default)]
pub struct ChartNeeds {
    pub reads: BTreeSet<Read>,
    /// The database of an upgrade, where the load has rendered an install.
    pub upgrade: Vec<Arc<Object>>,
    /// Why the chart was rendered without its cluster.
    pub offline_because: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Read {
    /// `plural.group`
    pub resource: String,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// `None` for a list.
    pub name: Option<String>,
}

impl Survey {
    pub async fn reaches(cluster: &Cluster) -> bool {
        const PATIENCE: Duration = Duration::from_secs(5);
        matches!(timeout(PATIENCE, cluster.version()).await, Ok(Ok(_)))
    }

    pub(super) fn note_read(&self, api: &Api, namespace: Option<&str>, name: Option<&str>) {
        self.0.lock().reads.insert(Read {
            resource: api.resource(),
            namespace: namespace.map(Into::into),
            name: name.map(Into::into),
        });
    }

    pub fn take(&self) -> ChartNeeds {
        std::mem::take(&mut self.0.lock())
    }
}
