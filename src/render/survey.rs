//! Notes what a chart reads from the cluster and would apply, so that `--print-rbac` and `--print-install` can grant
//! it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    cluster::Cluster,
    object::{Api, Object},
};

/// Collects a chart's [`ChartNeeds`] during a load. A load with a survey always renders the chart, since a stored
/// render would make no `lookup`. If the cluster does not answer, it renders offline.
#[derive(Clone, Default)]
pub struct Survey(pub Arc<Mutex<ChartNeeds>>);

#[derive(Default)]
pub struct ChartNeeds {
    pub reads: BTreeSet<Read>,
    /// The objects that an upgrade would have, if the load has rendered an install. The pod will need rights for
    /// both.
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
