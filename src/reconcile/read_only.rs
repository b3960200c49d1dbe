//! Finds out whether a preview's account may only read. Such a preview goes on without dry runs.
//!
//! An account that may write the set's record is taken to be the one that releases the set, so a
//! right that it lacks stays a failure.

use tokio::sync::OnceCell;

use crate::{cluster::Cluster, inventory::Owner, object::apis};

#[derive(Default)]
pub struct ReadOnly(OnceCell<bool>);

impl ReadOnly {
    /// Whether [`Self::ask`] has said yes.
    pub fn is_known(&self) -> bool {
        self.0.get() == Some(&true)
    }

    /// Takes one request, the first time.
    pub async fn ask(&self, cluster: &Cluster, owner: &Owner) -> bool {
        let ask = async || {
            let (api, record) = (apis::config_maps(), owner.record_key());
            let may_write = cluster.can_i("patch", &api, record.namespace(), Some(record.name()));
            matches!(Box::pin(may_write).await, Ok(false))
        };
        *self.0.get_or_init(ask).await
    }
}
