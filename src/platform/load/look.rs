//! Fetches the files of sets without loading them.

use std::sync::Arc;

use futures::future::join_all;

use super::{Loader, remotes::confirm};
use crate::{
    bundle::Problems,
    platform::{entry::Entry, outline::Outline},
    runtime::blocking,
    source::Tree,
};

impl Loader {
    /// Calls `look` on the tree of each entry. Fails with the errors of all entries together.
    pub async fn look_at<T: Send + 'static>(
        &self,
        outline: &Arc<Outline>,
        entries: &[&Arc<Entry>],
        look: fn(&Entry, Tree) -> Result<T, Problems>,
    ) -> Result<Vec<T>, Problems> {
        let round = self.round(outline);
        let look_at_one = async |entry: &Arc<Entry>| {
            let job = self.job(&round, entry, None);
            let _permit = self.renders[0].acquire().await;
            let pulled = confirm(&job.remotes).await;
            pulled.map_err(|it| it.inside(entry.origin_of("from")))?;
            blocking(move || look(&job.entry, job.tree(&job.spec(), &job.roots()?)?)).await
        };
        let results = join_all(entries.iter().map(|it| look_at_one(it))).await;
        let (mut found, mut problems) = (Vec::new(), Problems::default());
        for (entry, result) in entries.iter().zip(results) {
            match result {
                Ok(result) => found.push(result),
                Err(more) => problems.append(&more.inside(format_args!("the set {}", entry.name))),
            }
        }
        problems.is_empty().then_some(found).ok_or(problems)
    }
}
