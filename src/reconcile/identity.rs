//! Remembers which ServiceAccount we run as.

use tokio::sync::OnceCell;

use crate::{
    cluster::{ApiError, Cluster},
    object::Identity,
};

pub struct OwnIdentity {
    cluster: Cluster,
    answer: OnceCell<Option<Identity>>,
}

impl OwnIdentity {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            answer: OnceCell::new(),
        }
    }

    /// Asks the server until it has answered once. `None` for anyone but a ServiceAccount.
    pub async fn fetch(&self) -> Result<Option<&Identity>, ApiError> {
        let answer = self.answer.get_or_try_init(|| self.cluster.identity());
        Ok(answer.await?.as_ref())
    }

    /// Sends no request.
    pub fn known(&self) -> Option<&Identity> {
        self.answer.get()?.as_ref()
    }
}
